"""Training and explaining, against the same models written with PyTorch Geometric.

python benchmarks/speed.py [--device cuda] [--only training|explaining] [--repeats N]

Both sides run in turn in this process, from the same weights, and must agree before they are timed.
"""

import argparse
import itertools
import os
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import replace

import plain_pyg
import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric import explain
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

import explainkit
from explainkit.data.graphs import Graphs
from explainkit.explainers.gnnexplainer import initial_masks
from explainkit.explainers.runner import Runner
from explainkit.methods import METHODS
from explainkit.methods.base import Method
from explainkit.methods.presets import Setting
from explainkit.models.trained import TrainedModel
from explainkit.runtime import hardware, resolve_device, tune_process
from explainkit.training.loop import make_optimiser, train_epoch, train_step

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


def ratio(slow: list[float], fast: list[float]) -> str:
    ratios = [a / b for a, b in zip(slow, fast, strict=True)]
    return f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def check_same_losses(ours: Method, twin: Method, graphs: Graphs) -> None:
    results = []
    batch = plain_pyg.as_graphs(Batch.from_data_list(plain_pyg.data_list(graphs)))
    for method, each in ((ours, graphs), (twin, batch)):
        torch.manual_seed(0)
        h = method.eval().embed(each)
        terms = method.losses(each, h, method(each, h))
        results.append((terms, torch.autograd.grad(sum(terms.values()), h)))
    assert_close(*results, atol=1e-3, rtol=1e-3)


def training_row(
    name: str, data: str, preset: str, settings: dict, options: argparse.Namespace
) -> None:
    device, kind = options.device, METHODS.get(name)
    dataset = explainkit.load_dataset(data).split("train")
    values = kind.preset(Setting(preset, dataset.domain, data, len(dataset))) | settings
    torch.manual_seed(0)
    ours = kind(kind.Config.from_values(values), dataset.features, dataset.task).to(device)
    size, count = ours.config.batch_size, min(len(dataset), options.graphs)
    graphs = ours.prepare(dataset.graphs.take(torch.randperm(len(dataset))[:count]))
    loader = DataLoader(plain_pyg.data_list(graphs), size, shuffle=True)
    graphs, first = graphs.to(device), graphs.take(range(size)).to(device)
    ours.start_training(first)
    twin = plain_pyg.plain_twin(ours)
    check_same_losses(ours, twin, first)
    optimisers = (
        make_optimiser(ours),
        torch.optim.Adam(
            twin.parameters(), ours.config.learning_rate, weight_decay=ours.config.weight_decay
        ),
    )

    def plain_epoch() -> None:
        twin.train()
        for batch in loader:
            train_step(twin, optimisers[1], plain_pyg.as_graphs(batch.to(device)))
        twin.end_epoch()

    with FlopCounterMode(display=False) as counter:
        train_step(ours.train(), optimisers[0], replace(first))
    floor = counter.get_total_flops() * graphs.num_nodes / first.num_nodes / options.rate
    memory = [
        peak_megabytes(
            lambda pair=pair: train_step(pair[0].train(), pair[1], replace(first)), device
        )
        for pair in zip((ours, twin), optimisers, strict=True)
    ]
    times = [
        (seconds(lambda: train_epoch(ours, optimisers[0], graphs, 0)), seconds(plain_epoch))
        for _ in range(options.repeats)
    ]
    fast, slow = map(list, zip(*times, strict=True))
    median = statistics.median(fast)
    row(
        *(
            name,
            f"{data}, {preset}",
            f"{count:,}",
            f"{median:.2f}",
            f"{statistics.median(slow):.2f}",
        ),
        *(ratio(slow, fast), f"{median / floor:.1f}", "{:.0f} / {:.0f}".format(*memory)),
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
    singles = list(graphs.take(range(0, MOLECULES, MOLECULES // options.singles)).batches(1))

    def ours() -> Tensor:
        return runner.score(name, data.graphs, target).nodes

    def library(batches: list[Graphs]) -> Work:
        return lambda: [library_scores(name, net, model, batch) for batch in batches]

    expected = library_scores(name, net, model, singles[0])
    assert_close(ours()[: len(expected)], expected, atol=5e-3, rtol=1e-2)
    # Batching changes GNNExplainer's masks in the library, so that column is for speed alone.
    batched = min(
        (library(list(graphs.batches(size))) for size in options.batch_sizes), key=seconds
    )
    times = [
        (seconds(ours), seconds(library(singles)) * MOLECULES / len(singles), seconds(batched))
        for _ in range(options.repeats)
    ]
    fast, one_by_one, together = map(list, zip(*times, strict=True))
    short = Runner(model, budgets={name: 2})
    with FlopCounterMode(display=False) as counter:
        h = model.embed(graphs).requires_grad_()
        model.predict(graphs, h).sum().backward()
    floor = counter.get_total_flops() * runner.budget(name) / options.rate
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
        *(f"{median / floor:.1f}", f"{memory:.0f}"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=resolve_device, default="auto")
    parser.add_argument("--only", choices=("training", "explaining"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--graphs", type=int, default=3072, help="most graphs in a timed epoch")
    parser.add_argument("--singles", type=int, default=16, help="molecules timed one by one")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[128, 512])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    tune_process()
    options.rate = matrix_rate(options.device)
    print(
        f"{hardware(options.device)}; torch {torch.__version__}; {options.rate / 1e9:.0f} GFLOP/s"
    )
    if options.only != "explaining":
        titles = (
            "Ours (s)",
            "Baseline (s)",
            "Times as fast",
            "Times the floor",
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
