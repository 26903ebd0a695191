"""The scripts behind the published figures: their checks must be able to fail."""

import importlib

import pytest
import torch

import explainkit
from explainkit.benchmarking.tables import Spread
from explainkit.methods import METHODS
from explainkit.nn import fused
from explainkit.training.loop import initialise
from explainkit.training.run import preset_values
from tests.helpers import ROOT


@pytest.fixture
def script(monkeypatch):
    for folder in ("benchmarks", "benchmarks/page"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return importlib.import_module


@pytest.mark.parametrize("preset", ["tuned", "paper"])
@pytest.mark.parametrize(("name", "data"), [("c2r", "nci"), ("coco", "spmotif")])
def test_a_step_equals_pytorch_geometrics_unless_a_gradient_is_wrong(
    script, monkeypatch, name, data, preset
):
    dataset, kind = explainkit.load_dataset(data, graphs=200), METHODS.get(name)
    torch.manual_seed(0)
    values = preset_values(name, dataset, preset) | {"virtual_node": preset == "tuned"}
    method = kind(kind.Config(**values), dataset.features, dataset.task)
    graphs = method.prepare(dataset.graphs.take(range(128)))
    initialise(method, graphs)
    script("speed").check_same_step(method, graphs)

    def flipped(*arguments, right=fused._normalise_backward):
        passed, weight, *others = right(*arguments)
        return passed, -weight, *others

    monkeypatch.setattr(fused, "_normalise_backward", flipped)
    with pytest.raises(AssertionError, match="not close"):
        script("speed").check_same_step(method, graphs)


LOW, NOISY, HIGH = Spread((0.1, 0.11, 0.12)), Spread((0.0, 0.3, 0.9)), Spread((0.5, 0.51, 0.52))


@pytest.mark.parametrize(
    ("pairs", "verdict"),
    [
        ([(HIGH, LOW)], "Holds"),
        ([(HIGH, LOW), (HIGH, NOISY)], "Holds in part"),
        ([(HIGH, LOW), (LOW, HIGH)], "Mixed"),
        ([(LOW, HIGH), (NOISY, LOW)], "Does not hold"),
        ([(NOISY, LOW), (LOW, LOW)], "Not shown"),
        ([(HIGH, LOW), (HIGH, Spread(()))], "Holds, as far as run"),
        ([(HIGH, Spread((0.1,)))], "Not run"),
    ],
)
def test_a_claim_is_judged_by_its_clear_differences(script, pairs, verdict):
    assert script("claims").judged([("case", *pair) for pair in pairs])[0] == verdict
