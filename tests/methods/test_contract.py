"""What every registered method must do."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import explainkit
from explainkit.methods import METHODS
from explainkit.methods.presets import Setting
from explainkit.metrics.prediction import prediction_metrics
from explainkit.nn.backbones import GNN
from explainkit.training.checkpoint import Checkpoint
from explainkit.training.loop import initialise
from tests.helpers import (
    TASKS,
    make_method,
    packed,
    reached,
    step,
    toy_dataset,
    toy_graphs,
    undirected,
)

NAMES = METHODS.names()
CASES = [
    (name, kind)
    for name in NAMES
    for kind in TASKS
    if not (kind == "regression" and METHODS.get(name).no_regression)
]
STYLES = [("paper", "graphs", "gin"), ("tuned", "graphs", "gcn"), ("tuned", "molecules", "gin")]
SMALL = {"width": 16, "batch_size": 16, "learning_rate": 0.02, "structural_features": False}
# The toy values do not add up over nodes, as the sum pooling of tuned regression assumes.
SMALL["pooling"] = "norm"


class Interrupted(Exception):
    pass


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_it_fits_resumes_loads_and_reports(name, kind, tmp_path, monkeypatch):
    data, path = toy_dataset(kind), tmp_path / "ckpt.pt"
    options = {"epochs": 10, "settings": SMALL, "device": "cpu"}
    model = explainkit.train(name, data, **options)
    out = model.outputs(data.graphs)
    figures = prediction_metrics(model.task, out, data.graphs.y)
    assert figures["r2" if kind == "regression" else "roc_auc"] > 0.8

    save = Checkpoint.save

    def save_then_stop(checkpoint, where):
        save(checkpoint, where)
        if len(checkpoint.state.history) == 6:
            raise Interrupted

    monkeypatch.setattr(Checkpoint, "save", save_then_stop)
    with pytest.raises(Interrupted):
        explainkit.train(name, data, out=path, **options)
    explainkit.train(name, data, out=path, resume=True, **options)
    loaded = explainkit.load(path, device="cpu")
    assert torch.equal(loaded.outputs(data.graphs), out)

    report = explainkit.report(loaded, data, limit=3, budgets={"integrated_gradients": 4})
    assert not report.findings["models"][0]["evaluation"]["declined"]
    scores = report.findings["examples"][0]["results"][0]["scores"]
    assert ("rationale" in scores) == (name != "plain")
    assert all(each["nodes"] and each["edges"] for key, each in scores.items() if key != "random")
    assert "What this model looks at in toy" in report.html


@pytest.mark.parametrize(("name", "kind"), CASES)
@pytest.mark.parametrize(("preset", "domain", "backbone"), STYLES)
def test_awkward_batches_train_and_evaluation_ignores_the_batch(
    name, kind, preset, domain, backbone
):
    method = make_method(name, kind, preset, domain, backbone=backbone)
    graphs = method.prepare(toy_graphs(6, kind))
    lone = method.prepare(packed(undirected([[1, 0, 0]], []), y=graphs.y[:1].tolist()))
    unlabelled = replace(graphs, y=torch.full_like(graphs.y, torch.nan))
    initialise(method, graphs)
    method.start_epoch(method.config.epochs - 4)
    for batch in (graphs, graphs.take([0]), lone, lone.repeat(2), unlabelled):
        sum(step(method, batch)[2].values()).backward()
        assert all(p.grad.isfinite().all() for p in method.parameters() if p.grad is not None)
    method.end_epoch()

    def evaluate(batch):
        out = method.eval()(batch, method.embed(batch))
        return [part for part in (out.logits, out.node_scores, out.edge_scores) if part is not None]

    together = evaluate(graphs)
    assert_close(evaluate(graphs), together, rtol=0, atol=0)
    apart = zip(*(evaluate(graphs.take([i])) for i in range(6)), strict=True)
    assert_close([torch.cat(parts) for parts in apart], together, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "kind"), [case for case in CASES if case[0] != "plain"])
def test_the_prediction_loss_reaches_the_separator(name, kind):
    method = make_method(name, kind)
    inner = getattr(method, "inner", method)
    parts = [
        getattr(inner, n) for n in ("separator", "scorer", "node_attention") if hasattr(inner, n)
    ]
    loss = step(method, toy_graphs(8, kind))[2]["prediction"]
    assert parts
    assert all(reached(loss, part) for part in parts)


@pytest.mark.parametrize("name", NAMES)
def test_an_explainers_edge_weights_reach_every_network(name):
    method, graphs, given = make_method(name).eval(), toy_graphs(2), []
    h, ones = method.embed(graphs), torch.ones(graphs.num_edges)
    assert_close(method(graphs, h, ones).logits, method(graphs, h).logits)
    for network in (module for module in method.modules() if isinstance(module, GNN)):
        network.register_forward_pre_hook(lambda _, arguments: given.append(arguments[2]))
    method(graphs, h, 0 * ones)
    assert given
    assert not torch.cat(given).any()


@pytest.mark.parametrize("name", ["dir", "disc", "cal", "disc+c2r"])
def test_regression_is_declined_with_a_reason(name):
    with pytest.raises(explainkit.ExplainkitError, match=r"cannot do regression: its"):
        explainkit.train(name, toy_dataset("regression"))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("preset", "domain", "backbone"), STYLES)
def test_no_tensor_is_made_on_the_default_device(name, preset, domain, backbone):
    data = replace(toy_dataset("multilabel"), domain=domain)
    options = {
        "preset": preset,
        "backbone": backbone,
        "epochs": 3,
        "settings": {"width": 8, "layers": 1},
    }
    with torch.device("meta"):
        model = explainkit.train(name, data, device="cpu", **options)
        assert model.outputs(data.graphs).isfinite().all()


@pytest.mark.parametrize("name", NAMES)
def test_no_preset_has_a_virtual_node_that_could_get_round_a_mask(name):
    values = METHODS.get(name).preset(Setting("tuned", "molecules", "", 1000, tasks=30))
    assert values.get("virtual_node", False) == (name == "plain" or "mask_messages" in values)
