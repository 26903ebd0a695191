"""Running a plan: find what its folder lacks, hand that to workers, and write the tables."""

import pickle
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from explainkit import files
from explainkit.benchmarking.cluster import Cluster, connected
from explainkit.benchmarking.formats import FORMATS
from explainkit.benchmarking.job import Job, described, failure
from explainkit.benchmarking.keys import code_key, data_key, digest
from explainkit.benchmarking.local import run_locally, usable_cores
from explainkit.benchmarking.plan import Cell, Plan, read_plan
from explainkit.benchmarking.store import Line, Store, opened_store
from explainkit.benchmarking.tables import Summary, newest, summarise
from explainkit.data.loading import load_dataset
from explainkit.errors import ExplainkitError, log
from explainkit.metrics.glossary import METRICS, number
from explainkit.runtime import resolve_device

Results = Generator[tuple[str, Line], None, None]
_GPU_SHARE = 0.5


@dataclass
class Resources:
    """Where runs go, and what each gets. None stands for the default."""

    device: str = "auto"
    workers: int | None = None
    threads: int | None = None
    ray_address: str | None = None
    gpu_share: float | None = None

    def __post_init__(self) -> None:
        for flag, count in (("--workers", self.workers), ("--threads", self.threads)):
            if count is not None and count < 1:
                raise ExplainkitError(f"{flag} cannot be {count}. Give 1 or more.")
        if self.ray_address is None:
            resolve_device(self.device)
            if self.gpu_share is not None:
                raise ExplainkitError("--gpu-share is for --ray-address. Here, use --workers.")
        elif self.workers is not None:
            raise ExplainkitError("Ray decides how many runs go at once. Leave out --workers.")
        elif self.device not in ("auto", "cpu", "cuda"):
            raise ExplainkitError("Ray assigns the GPUs. Give --device auto, cpu or cuda.")
        if self.gpu_share is not None and not 0 < self.gpu_share <= 1:
            raise ExplainkitError("--gpu-share is a part of one GPU. Give more than 0, up to 1.")


@dataclass(frozen=True)
class _Data:
    """A data set as workers get it, with the hash of its content."""

    key: str
    pickled: bytes


@dataclass
class _Missing:
    """A run to do: the start of its line, and its pickled data."""

    cell: Cell
    line: Line
    data: bytes


def run_plan(
    path: Path,
    folder: Path,
    resources: Resources,
    *,
    data_dir: Path | None = None,
    plugins: Sequence[Path] = (),
    keep_checkpoints: bool = False,
    any_version: bool = False,
) -> Summary:
    """Do the runs that `folder` lacks. With `any_version`, those of other code count as done."""
    plan, data_dir = read_plan(path), files.data_dir(data_dir)
    places = [path.parent, *([data_dir] if data_dir else []), Path.cwd()]
    sources = {cell.dataset: cell.source(places) for cell in plan.cells}
    with ExitStack() as stack:
        address = resources.ray_address
        cluster = None if address is None else stack.enter_context(connected(address))
        store = stack.enter_context(opened_store(folder))
        store.forget_failures()
        plugin_code = _contents(plugins)
        code = code_key(plugin_code)
        done, missing = _take_stock(plan, store, sources, data_dir, code, any_version)
        # After data or code is changed back, --tables-only must follow.
        latest = {line["key"] for line in newest(store.lines.values()).values()}
        store.move_to_end([line["key"] for line in done.values() if line["key"] not in latest])
        if cluster is None:
            results = _run_here(missing, resources, plugins, keep_checkpoints)
        else:
            results = _run_on(cluster, missing, resources, plugin_code, keep_checkpoints)
        try:
            for count, (key, figures) in enumerate(stack.enter_context(closing(results)), 1):
                cell, line = missing[key].cell, missing[key].line | figures
                _record(store, cell, line, f"[{count}/{len(missing)}] ")
                if key in store.lines:
                    done[cell.configuration] = store.lines[key]
        finally:
            summary = _write_tables(plan, store, done)
    return summary


def tabulate_plan(path: Path, folder: Path) -> Summary:
    """Write the tables from the newest stored run of each configuration, and run nothing."""
    plan = read_plan(path)
    with opened_store(folder) as store:
        store.recall_failures()
        lines = newest(store.lines.values())
        planned = {cell.configuration for cell in plan.cells}
        stored = {line["configuration"] for line in store.lines.values()} & planned
        if not stored:
            log.warning("%s holds no run of this plan.", folder)
        elif older := len(stored - set(lines)):
            log.warning(
                "%d run(s) are left out: later ones had other data of the same name.", older
            )
        return _write_tables(plan, store, lines)


def _take_stock(
    plan: Plan,
    store: Store,
    sources: dict[str, str | Path],
    data_dir: Path | None,
    code: str,
    any_version: bool,
) -> tuple[dict[str, Line], dict[str, _Missing]]:
    """The stored lines by configuration, and the missing runs by key."""
    done: dict[str, Line] = {}
    missing: dict[str, _Missing] = {}
    loaded: dict[str, _Data | Exception] = {}
    stored = {(line["configuration"], line["data_key"]): line for line in store.lines.values()}
    cells, outdated = {cell.configuration: cell for cell in plan.cells}, 0
    for configuration, cell in cells.items():
        if (recipe := digest([cell.dataset, cell.data])) not in loaded:
            loaded[recipe] = _loaded(sources[cell.dataset], data_dir, cell.data)
        line = {"configuration": configuration} | described(cell)
        if isinstance(data := loaded[recipe], Exception):
            _record(store, cell, line | failure(data))
            continue
        key = digest([configuration, data.key, code])
        earlier = stored.get((configuration, data.key))
        if match := store.lines.get(key, earlier if any_version else None):
            done[configuration] = match
        else:
            outdated += earlier is not None
            line = {"key": key, "data_key": data.key, "code": code} | line
            missing[key] = _Missing(cell, line, data.pickled)
    log.info("%d of %d runs are done; %d to go.", len(done), len(cells), len(missing))
    if failed := len(cells) - len(done) - len(missing):
        log.info("%d cannot start, as their data did not load.", failed)
    if outdated:
        log.info("%d of those were run by other code; --any-version would keep them.", outdated)
    return done, missing


def _loaded(
    source: str | Path, data_dir: Path | None, options: dict[str, Any]
) -> _Data | Exception:
    try:
        dataset = load_dataset(source, data_dir=data_dir, **options)
    except Exception as error:
        return error
    return _Data(data_key(dataset), pickle.dumps(dataset))


def _run_here(
    missing: dict[str, _Missing], resources: Resources, plugins: Sequence[Path], keep: bool
) -> Results:
    # Threads do not depend on how many runs are left, because they change the order of sums.
    cores, on_gpu = usable_cores(), resolve_device(resources.device).type == "cuda"
    workers = resources.workers or (1 if on_gpu else max(cores // (resources.threads or 1), 1))
    threads = resources.threads or max(cores // workers, 1)
    yield from run_locally(_jobs(missing, resources.device, threads, keep), workers, plugins)


def _run_on(
    cluster: Cluster,
    missing: dict[str, _Missing],
    resources: Resources,
    plugins: dict[str, bytes],
    keep: bool,
) -> Results:
    on_gpu = resources.device == "cuda" or (resources.device == "auto" and cluster.has_gpus)
    threads, gpus = resources.threads or 1, (resources.gpu_share or _GPU_SHARE) * on_gpu
    jobs = _jobs(missing, "cuda" if on_gpu else "cpu", threads, keep)
    yield from cluster.run(jobs, plugins, threads, gpus)


def _jobs(
    missing: dict[str, _Missing], device: str, threads: int, keep: bool
) -> dict[str, tuple[Job, bytes]]:
    return {key: (Job(run.cell, device, threads, keep), run.data) for key, run in missing.items()}


def _contents(plugins: Sequence[Path]) -> dict[str, bytes]:
    sources = {plugin.name: plugin.expanduser().read_bytes() for plugin in plugins}
    if len(sources) < len(set(plugins)):
        raise ExplainkitError("Two plugins have the same file name. Rename one.")
    return sources


def _record(store: Store, cell: Cell, line: Line, position: str = "") -> None:
    if "error" in line:
        store.add_failure(line)
        log.warning("%s%s failed: %s", position, cell, line["error"])
    else:
        store.add(line)
        metric = line["metric"]
        value = number(line["prediction"][metric])
        log.info("%s%s: %s %s", position, cell, METRICS[metric].title, value)
        for name, reason in line.get("declined", {}).items():
            log.warning("%s is left out: %s.", name, reason)


def _write_tables(plan: Plan, store: Store, lines: dict[str, Line]) -> Summary:
    summary = summarise(plan, lines, {line["configuration"] for line in store.failures})
    for suffix, render in FORMATS.items():
        store.write(f"results.{suffix}", render(summary))
    return summary
