import math
from dataclasses import replace

import pytest
import torch
from pytest import approx

from explainkit import ExplainkitError
from explainkit.data.task import Task
from tests.helpers import TASKS

NAN = math.nan


def test_losses_by_hand():
    half, quarter = 0.0, math.log(1 / 3)
    out, y = torch.tensor([[half, 5.0], [quarter, half]]), torch.tensor([[1, NAN], [1, 0]])
    assert TASKS["multilabel"].loss(out, y) == approx((2 * math.log(2) + math.log(4)) / 3)
    out = torch.tensor([[1.0, 2, 5], [1, 1, 1]]).log()
    assert TASKS["multiclass"].loss(out, torch.tensor([[1], [NAN]])) == approx(math.log(4))
    scaled = replace(TASKS["regression"], scale=(2.0,))
    assert scaled.loss(torch.tensor([[7.0], [0]]), torch.tensor([[1], [NAN]])) == approx(9)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_missing_labels_give_zero_loss_and_finite_gradients(task):
    out = torch.randn(3, task.outputs, requires_grad=True)
    loss = task.loss(out, torch.full((3, len(task.names)), NAN))
    loss.backward()
    assert loss == 0
    assert not out.grad.any()


def test_rare_class_weights_leave_the_optimum_at_the_true_rate():
    y = torch.tensor([[1.0]] + [[0.0]] * 16)
    task = TASKS["binary"].fitted(y, weigh_rare_classes=True)
    assert task.class_weights == approx((4,))
    logit = torch.tensor(math.log(1 / 16), requires_grad=True)
    task.loss(logit.expand(17, 1), y).backward()
    assert logit.grad == approx(0, abs=1e-6)
    assert not TASKS["binary"].fitted(y[:2], weigh_rare_classes=True).class_weights


def test_score_is_the_log_odds_of_the_class():
    out = torch.tensor([[1.0, 2, 5]]).log()
    assert TASKS["multiclass"].score(out + 9, 0, torch.tensor([2])) == approx(math.log(5 / 3), 1e-5)
    assert TASKS["multilabel"].score(out[:, :2], 1, torch.tensor([0])) == approx(-math.log(2))


def test_tasks_and_classes_are_found_by_name_or_number():
    task = Task("multilabel", ("NR-AR", "0"), (("no", "yes"), (-1, 1)))
    assert [task.find_column(name) for name in ("nr-ar", "0", 1, None)] == [0, 1, 1, 0]
    assert (task.find_class(0, "YES"), task.find_class(1, "-1")) == (1, 0)
    with pytest.raises(ExplainkitError, match="-1, 1"):
        task.find_class(1, 0)
