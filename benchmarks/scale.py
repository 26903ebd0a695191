"""Time and peak memory of whole commands, and how they grow with the input.

python benchmarks/scale.py [commands] [predict] [growth] [molhiv]

Each figure comes from a process of its own. Linux only.
"""

import itertools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path


def measure(*arguments: str) -> tuple[float, float, str]:
    """The seconds, peak megabytes and output of `python ARGUMENTS`."""
    started = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *arguments], text=True, **pipes) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(arguments)} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1e3, output


def command(line: str, repeats: int = 1) -> None:
    seconds, megabytes, _ = min(measure("-m", "explainkit", *line.split()) for _ in range(repeats))
    print(f"| `{line}` | {seconds:.2f} | {megabytes:,.0f} |", flush=True)


def commands() -> None:
    command("--help", 5)
    command("list methods", 5)
    command("train c2r spmotif --bias 0.9 --force")
    command("report ckpt.pt")


def molhiv() -> None:
    command("train c2r molhiv --epochs 1 --out hiv.pt")


def predict() -> None:
    from rdkit import RDConfig

    lines = (
        (Path(RDConfig.RDDataDir) / "NCI" / "first_5K.smi").read_text().splitlines(keepends=True)
    )
    measure("-m", "explainkit", "train", "c2r", "nci", "--epochs=1", "--out=nci.pt")
    for count in (50_000, 500_000):
        with open(f"{count}.smi", "w") as file:
            file.writelines(itertools.islice(itertools.cycle(lines), count))
        command(f"predict nci.pt --data {count}.smi --out predictions.csv")


def growth() -> None:
    measure("-m", "explainkit", "train", "c2r", "spmotif", "--epochs=1", "--out=growth.pt")
    cases = [("graphs", 1000), ("graphs", 10_000), ("nodes", 10_000), ("nodes", 100_000)]
    for shape, count in [*cases, ("hub", 50_000)]:
        print(measure(__file__, "--explain", shape, str(count))[2], end="", flush=True)


def explain_once(shape: str, count: int) -> None:
    """Rationale and saliency, with structural features, less the cost of the imports."""
    import networkx as nx
    import torch
    from torch_geometric.data import Data

    import explainkit

    def data(graph: nx.Graph) -> Data:
        return Data(torch.rand(len(graph), 4), torch.tensor(list(graph.edges)).T)

    if shape == "graphs":
        graphs, title = [data(nx.ladder_graph(25)) for _ in range(count)], "graphs of 50 nodes"
    elif shape == "nodes":
        graphs, title = [data(nx.random_regular_graph(4, count, seed=0))], "nodes of degree 4"
    else:
        graphs, title = [data(nx.star_graph(count))], "neighbours of one hub"
    model = explainkit.load("growth.pt", device="cpu")
    explainkit.explain(model, [data(nx.ladder_graph(100))], "rationale,saliency")
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6
    work = partial(explainkit.explain, model, graphs, "rationale,saliency")
    seconds = statistics.median(timeit.repeat(work, "import gc; gc.enable()", number=1, repeat=3))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"| explain {count:,} {title} | {seconds:.2f} | +{peak * 1024 / 1e6 - before:,.0f} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--explain"]:
        explain_once(sys.argv[2], int(sys.argv[3]))
        sys.exit()
    parts = {part.__name__: part for part in (commands, predict, growth, molhiv)}
    print("| Work | Seconds | Peak MB |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or parts:
            parts[name]()
