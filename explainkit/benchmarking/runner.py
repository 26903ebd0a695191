"""Running a plan in local processes, doing only the runs that its folder does not hold yet."""

import json
import multiprocessing
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from explainkit import files
from explainkit.benchmarking.cell import run_cell, start_worker
from explainkit.benchmarking.plan import Cell, read_plan
from explainkit.benchmarking.tables import markdown_tables
from explainkit.errors import ExplainkitError, log
from explainkit.runtime import resolve_device

Line = dict[str, Any]
_DIGITS = 5


def run_plan(
    plan: Path,
    folder: Path,
    *,
    workers: int | None = None,
    device: str = "auto",
    data_dir: Path | None = None,
    plugins: Sequence[Path] = (),
) -> tuple[list[Line], list[Line]]:
    """Fill `folder` with results.jsonl and results.md. Returns the finished and the failed runs."""
    data_dir = files.data_dir(data_dir)
    places = [plan.parent, *([data_dir] if data_dir else []), Path.cwd()]
    cells = {cell.key(places, plugins): cell for cell in read_plan(plan)}
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    workers = workers or (1 if resolve_device(device).type == "cuda" else cores)
    store = files.check_writable(folder / "results.jsonl")
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout as error:
        raise ExplainkitError(
            f"Another benchmark is writing to {folder}. Choose another --out."
        ) from error
    with lock:
        done, failed = _stored(store), []
        jobs = {
            k: (c, c.source(places), device, data_dir) for k, c in cells.items() if k not in done
        }
        log.info("%d of %d runs are done; %d to go.", len(cells) - len(jobs), len(cells), len(jobs))
        workers = max(min(workers, len(jobs)), 1)
        for key, line in _results(jobs, workers, max(cores // workers, 1), plugins):
            if "error" in line:
                failed.append(line)
                log.warning("%s failed: %s", cells[key], line["error"])
                _write(folder / "failures.jsonl", _json_lines(failed))
            else:
                done[key] = {"key": key} | _rounded(line)
                log.info(
                    "%s: %s %s", cells[key], line["metric"], done[key]["prediction"][line["metric"]]
                )
                _write(store, _json_lines(done.values()))
        finished = [done[key] for key in cells if key in done]
        if not failed:
            (folder / "failures.jsonl").unlink(missing_ok=True)
        _write(folder / "results.md", markdown_tables(finished))
    return finished, failed


def _results(
    jobs: dict[str, tuple[Cell, Any, str, Path | None]],
    workers: int,
    threads: int,
    plugins: Sequence[Path],
) -> Iterator[tuple[str, Line]]:
    """Each worker has a pool to itself, so one that is killed takes only its own run with it."""

    def new_pool() -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, context, _start_child, (threads, plugins))

    waiting, retried = list(jobs), set()
    idle = [new_pool() for _ in range(workers)]
    running: dict[Future[Line], tuple[str, ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                key, pool = waiting.pop(0), idle.pop()
                running[pool.submit(run_cell, *jobs[key])] = key, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key, pool = running.pop(future)
                died = isinstance(future.exception(), BrokenProcessPool)
                idle.append(new_pool() if died else pool)
                if died and key not in retried:
                    retried.add(key)
                    waiting.insert(0, key)
                else:
                    error = {"error": "its process was killed twice"}
                    yield key, asdict(jobs[key][0]) | error if died else future.result()
    finally:
        for pool in idle:
            pool.shutdown()
        for _, pool in running.values():
            for process in list(pool._processes.values()):
                process.kill()


def _start_child(threads: int, plugins: Sequence[Path]) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    start_worker(threads, plugins)


def _stored(path: Path) -> dict[str, Line]:
    try:
        lines = map(json.loads, path.read_text("utf-8").splitlines() if path.exists() else [])
        return {line["key"]: line for line in lines}
    except (ValueError, KeyError, TypeError) as error:
        raise ExplainkitError(
            f"{path} holds no benchmark results. Choose another --out."
        ) from error


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value


def _json_lines(lines: Any) -> str:
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def _write(path: Path, text: str) -> None:
    with files.atomic_write(path) as file:
        file.write(text.encode())
