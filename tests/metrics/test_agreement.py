import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import spearmanr
from sklearn import metrics as sk

import explainkit
from explainkit.data.dataset import Record
from explainkit.data.molecules import import_ogb
from explainkit.data.task import Task
from explainkit.metrics import ranking
from explainkit.metrics.intervals import mean_interval
from explainkit.metrics.many_rankings import Rankings
from explainkit.metrics.mutual_information import adjusted_mutual_information
from explainkit.metrics.prediction import prediction_metrics, with_thresholds
from explainkit.metrics.truth import agreements
from tests.hand_models import MarkedEdges, marked_paths
from tests.helpers import TASKS

TIED = st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=2, max_size=6).filter(
    lambda pairs: len({flag for _, flag in pairs}) == 2
)


def rankings(lists):
    return Rankings(*([np.array([pair[i] for pair in pairs]) for pairs in lists] for i in (0, 1)))


def agreement(record, nodes, ends=None, edges=None):
    figures = agreements([record], [(nodes, ends, edges)])
    return {key: value for key, (value,) in figures.items() if not np.isnan(value)}


@given(TIED)
def test_rankings_equal_the_libraries_with_ties(pairs):
    scores, positive = map(np.array, zip(*pairs, strict=True))
    assert ranking.roc_auc(scores, positive) == approx(sk.roc_auc_score(positive, scores))
    assert ranking.average_precision(scores, positive) == approx(
        sk.average_precision_score(positive, scores)
    )
    if np.ptp(scores):
        assert ranking.spearman(scores, positive * 1.0) == approx(spearmanr(scores, positive)[0])


@given(TIED, st.integers(1, 7))
def test_precision_is_the_mean_over_every_way_to_break_ties(pairs, k):
    orders = (
        sorted(order, key=lambda pair: -pair[0])[:k] for order in itertools.permutations(pairs)
    )
    expected = np.mean([[flag for _, flag in top] for top in orders])
    assert rankings([pairs]).precision_at(k) == approx([expected])


@given(st.lists(TIED, min_size=1, max_size=5))
def test_many_rankings_at_once_equal_each_alone(lists):
    together, alone = rankings(lists), [[*map(np.array, zip(*x, strict=True))] for x in lists]
    assert together.roc_auc() == approx([ranking.roc_auc(*each) for each in alone])
    assert together.average_precision() == approx([ranking.average_precision(*x) for x in alone])
    assert together.precision_at(3) == approx([rankings([x]).precision_at(3)[0] for x in lists])


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=5, max_size=40))
def test_adjusted_mutual_information_equals_the_librarys(pairs):
    sides = [*map(np.array, zip(*pairs, strict=True))]
    assert adjusted_mutual_information(*sides) == approx(
        sk.adjusted_mutual_info_score(*sides), abs=1e-9
    )


def test_roc_auc_equals_ogbs_evaluator_and_counts_the_scored_tasks():
    import_ogb()
    from ogb.graphproppred import Evaluator

    torch.manual_seed(0)
    out, y = (30 * torch.randn(60, 12)).round(), torch.randint(2, (60, 12)).float()
    y[torch.rand(60, 12) < 0.3], y[:, 4], y[:, 5] = torch.nan, 0, torch.nan
    found = prediction_metrics(Task("multilabel", tuple("abcdefghijkl"), ((0, 1),) * 12), out, y)
    assert found["roc_auc"] == approx(
        Evaluator("ogbg-moltox21").eval({"y_true": y, "y_pred": out})["rocauc"]
    )
    assert (found["tasks_scored"], found["tasks"], found["rmse"]) == (10, 12, None)


def test_classification_and_regression_figures_by_hand():
    found = prediction_metrics(
        TASKS["binary"],
        torch.tensor([[2.0], [1], [-1], [-2]]),
        torch.tensor([[1.0], [0], [0], [0]]),
    )
    assert (found["accuracy"], found["balanced_accuracy"], found["pr_auc"]) == approx(
        (0.75, 5 / 6, 1)
    )
    found = prediction_metrics(
        TASKS["regression"], torch.tensor([[0.0], [3]]), torch.tensor([[0.0], [4]])
    )
    assert (found["rmse"], found["mae"], found["r2"], found["accuracy"]) == (
        approx(0.5**0.5),
        0.5,
        0.875,
        None,
    )


def test_a_threshold_separates_rare_actives_that_all_score_low():
    out, y = torch.tensor([[-2.0]] * 6 + [[-5.0]] * 60), torch.tensor([[1.0]] * 6 + [[0.0]] * 60)
    assert torch.equal(with_thresholds(TASKS["binary"], out, y).decide(out), y)
    assert with_thresholds(TASKS["binary"], out + 3, y).thresholds == (0.5,)


def test_agreement_takes_the_best_answer_and_reports_the_union():
    record = Record("g", truth=np.array([[1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 0]], bool))
    ends = np.array([[0, 1, 3], [1, 2, 4]])
    found = agreement(record, np.array([0, 0, 1, 5, 4, 1.0]), ends, np.array([0, 1, 2.0]))
    assert found == approx(
        {
            "precision_at_5": 0.4,
            "precision_at_k": 1,
            "node_auc": 1,
            "node_auc_union": 0.5,
            "average_precision": 1,
            "edge_auc": 1,
        }
    )
    values = Record("g", truth=np.array([[0.5, -1, 2]]))
    assert agreement(values, np.array([2, -1, 5.0])) == approx({"pearson": 1, "spearman": 1})


@pytest.mark.parametrize("truth", [[0, 0, 0], [1, 1, 1]])
def test_an_empty_or_full_truth_is_not_scored(truth):
    assert agreement(Record("g", truth=np.array([truth], bool)), np.arange(3.0)) == {}


def test_skipped_graphs_and_controls_are_reported():
    figures = explainkit.evaluate(
        explainkit.wrap(MarkedEdges(), "binary"), marked_paths(), explainers="input_x_gradient"
    )
    scored = figures["explainers"]["input_x_gradient"]
    assert (scored["graphs"], scored["skipped"], scored["node_auc"]) == (12, 12, 1)
    assert 0 <= scored["untrained"]["node_auc"] <= 1
    assert figures["explainers"]["random"]["node_auc"] == approx(0.5, abs=0.15)
    assert (figures["best_feature"]["name"], figures["best_feature"]["node_auc"]) == (
        "feature 0",
        1,
    )


def test_bootstrap_interval_matches_the_normal_one():
    values = np.random.default_rng(1).normal(size=400)
    margin = 1.96 * values.std() / 20
    assert mean_interval(np.append(values, np.nan)) == approx(
        [values.mean() - margin, values.mean() + margin], abs=0.015
    )
