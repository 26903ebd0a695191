"""A GPU against the CPU, through the public functions."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import explainkit
from explainkit.explainers import EXPLAINERS
from explainkit.methods import METHODS
from explainkit.runtime import in_chunks
from tests.helpers import needs_cuda, toy_dataset, toy_graphs

pytestmark = needs_cuda
# These draw from PyTorch's generator, which differs between the devices.
DEVICE_NOISE = ("pgexplainer",)


@pytest.mark.parametrize("name", METHODS.names())
def test_a_model_trained_on_cuda_gives_the_same_results_on_cpu(name, tmp_path):
    data, path = toy_dataset("multiclass"), tmp_path / "ckpt.pt"
    model = explainkit.train(name, data, epochs=3, out=path, device="auto")
    on_cpu = explainkit.load(path, device="cpu")
    assert model.device.type == "cuda"
    assert_close(on_cpu.outputs(data.graphs), model.outputs(data.graphs), atol=1e-3, rtol=1e-3)
    for each in (model, on_cpu):
        assert not explainkit.evaluate(each, data, limit=4)["declined"]


@pytest.mark.parametrize("name", EXPLAINERS.names())
def test_an_explainer_gives_the_cpus_scores(molecule_model, name):
    options = {"limit": 4, "budgets": {name: 4} if EXPLAINERS.get(name).budget else None}
    models = molecule_model, explainkit.load(molecule_model.path, device="cuda")
    on_cpu, on_gpu = (
        np.concatenate(
            [each.scores[name].nodes for each in explainkit.explain(m, None, name, **options)]
        )
        for m in models
    )
    assert on_gpu.shape == on_cpu.shape and on_gpu.std() > 0
    if name not in DEVICE_NOISE:
        np.testing.assert_allclose(on_gpu, on_cpu, atol=0.01 * np.abs(on_cpu).max())


def test_a_chunk_that_really_exhausts_the_memory_is_halved():
    cuda = torch.device("cuda")
    capacity = torch.cuda.get_device_properties(cuda).total_memory

    def greedy(chunk):
        torch.empty(2 * capacity if len(chunk) > 2 else 1, dtype=torch.uint8, device=cuda)
        return len(chunk)

    assert in_chunks(greedy, toy_graphs(8), cuda) == [2, 2, 2, 2]
