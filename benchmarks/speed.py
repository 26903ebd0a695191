"""Training and explaining, against the same models written with PyTorch Geometric.

python benchmarks/speed.py [--device cuda] [--only training|explaining] [--repeats N]

Both sides run in turn in this process, from the same weights, and must agree before they are timed.
"""

import argparse
import copy
import itertools
import os
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import plain_pyg
import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric import explain
from torch_geometric.data import Batch, Data

import explainkit
from explainkit.data.graphs import Graphs
from explainkit.data.padding import padded
from explainkit.explainers.gnnexplainer import initial_masks
from explainkit.explainers.runner import Runner
from explainkit.methods import METHODS
from explainkit.methods.base import Method
from explainkit.models.trained import TrainedModel
from explainkit.nn.layers import Dropout
from explainkit.runtime import hardware, resolve_device, tune_process
from explainkit.training.loop import initialise, train_epoch, validate, validation_batches
from explainkit.training.replay import fastest_steps
from explainkit.training.run import preset_values
from explainkit.training.steps import Steps, batch_losses

Work = Callable[[], object]
MOLHIV = {"layers": 4, "separator_layers": 4, "width": 128, "batch_size": 256}
TRAINING = [("spmotif", "tuned", {}), ("spmotif", "paper", {}), ("molhiv", "paper", MOLHIV)]
EXPLAINING = [
    ("integrated_gradients", 3, 32),
    ("integrated_gradients", 5, 128),
    ("gnnexplainer", 3, 32),
]
MOLECULES = 512


def seconds(work: Work) -> float:
    synchronise = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    synchronise()
    started = time.perf_counter()
    work()
    synchronise()
    return time.perf_counter() - started


def peak_megabytes(work: Work, device: torch.device) -> float:
    """The most memory that tensors made by `work` hold at once."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    sizes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(sizes)) / 1e6


def matrix_rate(device: torch.device) -> float:
    """Floating-point operations a second, on a product the size of a molhiv layer's."""
    first, second = torch.randn(6400, 128, device=device), torch.randn(128, 256, device=device)
    best = min(seconds(lambda: [(first @ second).shape for _ in range(20)]) for _ in range(5))
    return 20 * 2 * first.numel() * second.shape[1] / best


def in_turn(works: Sequence[Work], options: argparse.Namespace) -> np.ndarray:
    """[works + 1, repeats] the seconds of each, and the matrix rate, which may drift."""
    rounds = range(options.repeats)
    return np.array([[*map(seconds, works), matrix_rate(options.device)] for _ in rounds]).T


def over_floor(times: np.ndarray, products: float, rates: np.ndarray) -> str:
    return f"{np.median(times * rates / products):.1f} at {np.median(rates) / 1e9:.0f} GFLOP/s"


def ratio(slow: Sequence[float], fast: Sequence[float]) -> str:
    ratios = [a / b for a, b in zip(slow, fast, strict=True)]
    return f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def check_same_step(ours: Method, graphs: Graphs) -> None:
    """Equal losses and gradients in training mode. Noise is off wherever its draws would differ."""
    ours, own_batch = copy.deepcopy(ours).double().train(), replace(graphs)
    if graphs.device.type == "cuda":
        own_batch = padded(graphs, len(graphs))
        for part in (each for each in ours.modules() if isinstance(each, Method)):
            part.config = replace(part.config, temperature=0)
    for dropout in (each for each in ours.modules() if isinstance(each, Dropout)):
        dropout.rate, dropout.scale = 0.0, 1.0
    twin = plain_pyg.plain_twin(ours)
    batch = plain_pyg.as_graphs(Batch.from_data_list(plain_pyg.data_list(graphs)))
    results = []
    for method, each in ((ours, own_batch), (twin, batch)):
        torch.manual_seed(0)
        terms = batch_losses(method, each)
        sum(terms.values()).backward()
        results.append(terms)
    assert_close(*results)
    assert_close({n: p.grad for n, p in ours.named_parameters()}, plain_pyg.gradients(twin))


def training_row(
    name: str, data: str, preset: str, settings: dict, options: argparse.Namespace
) -> None:
    device, kind, dataset = options.device, METHODS.get(name), explainkit.load_dataset(data)
    config = kind.Config.from_values(preset_values(name, dataset, preset) | settings)
    torch.manual_seed(0)
    ours = kind(config, dataset.features, dataset.task).to(device)
    share = min(options.graphs / len(dataset.splits["train"]), 1)
    train, valid = (
        ours.prepare(
            dataset.graphs.take(index[torch.randperm(len(index))[: round(share * len(index))]])
        )
        for index in (dataset.splits["train"], dataset.splits["valid"])
    )
    first = train.take(range(config.batch_size)).to(device)
    initialise(ours, first)
    check_same_step(ours, first)
    baseline = plain_pyg.Trainer(plain_pyg.plain_twin(ours), train, valid, device)
    train, valid = train.to(device), validation_batches(valid.to(device))
    steps, watchable = fastest_steps(ours.train(), device), Steps(ours)

    def step() -> None:
        watchable.take(replace(first), 1e-3)

    def baseline_step() -> None:
        baseline.step(replace(first))

    with FlopCounterMode(display=False) as counter:
        step()
    products = counter.get_total_flops() * train.num_nodes / first.num_nodes
    baseline_step()
    memory = [peak_megabytes(work, device) for work in (step, baseline_step)]
    works = (
        *(lambda: train_epoch(steps, train, 0), lambda: validate(ours, valid)),
        *(baseline.train_epoch, baseline.validate),
    )
    fast, fast_valid, slow, slow_valid, rates = in_turn(works, options)
    row(
        *(name, f"{data}, {preset}", f"{len(train):,}", f"{np.median(fast + fast_valid):.2f}"),
        *(ratio(slow + slow_valid, fast + fast_valid), ratio(slow, fast)),
        *(over_floor(fast, products, rates), "{:.0f} / {:.0f}".format(*memory)),
    )


class SameStart(explain.GNNExplainer):
    """Starts from the masks that ours starts from, so that the results can be compared."""

    start: tuple[Tensor, Tensor]

    def _initialize_masks(self, x: Tensor, edge_index: Tensor) -> None:
        self.node_mask = torch.nn.Parameter(self.start[0][:, None].clone())
        self.edge_mask = torch.nn.Parameter(self.start[1].clone())


def library_scores(
    name: str, net: plain_pyg.Classifier, model: TrainedModel, graphs: Graphs
) -> Tensor:
    """[N] node scores from PyTorch Geometric's `Explainer`, for one graph or one batch."""
    h, net.summed = model.embed(graphs), name == "integrated_gradients"
    if net.summed:
        baselines = model.baseline(graphs, h)[None], h.new_zeros(1, graphs.num_edges)
        algorithm = explain.CaptumExplainer("IntegratedGradients", baselines=baselines, n_steps=50)
    else:
        algorithm = SameStart(epochs=100)
        algorithm.start = initial_masks(graphs, 0)
    mode = "regression" if net.summed else "binary_classification"
    config = {"mode": mode, "task_level": "graph", "return_type": "raw"}
    explainer = explain.Explainer(
        net, algorithm, "model", config, "attributes" if net.summed else "object", "object"
    )
    result: Data = explainer(
        h, graphs.edge_index, edge_attr=graphs.edge_attr, batch=graphs.graph_of_node
    )
    nodes = result.node_mask.sum(1).float()
    halves = result.edge_mask.float().repeat(2) / 2
    return (nodes.index_add(0, graphs.edge_index.flatten(), halves) if net.summed else nodes).cpu()


def explaining_row(name: str, layers: int, width: int, options: argparse.Namespace) -> None:
    data = explainkit.load_dataset("nci", graphs=MOLECULES)
    settings = {"layers": layers, "width": width, "batch_size": 64}
    model = explainkit.train(
        "plain", data, preset="paper", epochs=2, settings=settings, device=str(options.device)
    )
    net = plain_pyg.Classifier(model.method).eval().requires_grad_(False)
    runner, graphs = Runner(model), model.prepare(data.graphs)
    target = runner.target_for(model.outputs(graphs))
    step = MOLECULES // options.singles
    singles = list(graphs.take(range(0, MOLECULES, step)).batches(1))

    def ours() -> Tensor:
        return runner.score(name, data.graphs, target).nodes

    def library(batches: list[Graphs]) -> Work:
        return lambda: [library_scores(name, net, model, batch) for batch in batches]

    scores = ours().split(graphs.sizes.tolist())[::step]
    for i in (0, len(singles) // 2, -1):
        expected = library_scores(name, net, model, singles[i])
        assert_close(scores[i], expected, atol=1e-3 * float(expected.abs().max()), rtol=0)
    # Batching changes GNNExplainer's masks in the library, so that column is for speed alone.
    batched = min(
        (library(list(graphs.batches(size))) for size in options.batch_sizes), key=seconds
    )
    fast, one_by_one, together, rates = in_turn((ours, library(singles), batched), options)
    one_by_one *= MOLECULES / len(singles)
    short = Runner(model, budgets={name: 2})
    with FlopCounterMode(display=False) as counter:
        h = model.embed(graphs).requires_grad_()
        model.predict(graphs, h).sum().backward()
    products = counter.get_total_flops() * runner.budget(name)
    memory = peak_megabytes(lambda: short.score(name, data.graphs, target), options.device)
    median = statistics.median(fast)
    row(
        *(
            name,
            f"{layers} of {width}",
            f"{median:.2f}",
            ratio(one_by_one, fast),
            ratio(together, fast),
        ),
        *(over_floor(fast, products, rates), f"{memory:.0f}"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=resolve_device, default="auto")
    parser.add_argument("--only", choices=("training", "explaining"))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--graphs", type=int, default=3072, help="most graphs in a timed epoch")
    parser.add_argument("--singles", type=int, default=16, help="molecules timed one by one")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[32, 64, 128, 256, 512])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    tune_process()
    print(f"{hardware(options.device)}; torch {torch.__version__}")
    if options.only != "explaining":
        titles = (
            *("Our epoch (s)", "Times as fast", "Without validation", "Times the floor"),
            "MB a step, ours / baseline",
        )
        header("Method", "Data", "Graphs", *titles)
        for case, name in itertools.product(TRAINING, ("c2r", "coco")):
            training_row(name, *case, options)
    if options.only != "training":
        titles = "Times as fast as graph by graph", "Times as fast as batched", "Times the floor"
        header("Explainer", "Layers", "Ours (s)", *titles, "MB")
        for case in EXPLAINING:
            explaining_row(*case, options)


if __name__ == "__main__":
    main()
