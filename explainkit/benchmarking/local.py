"""Running jobs in processes on this machine."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path

from explainkit.benchmarking.job import Job, run_job
from explainkit.benchmarking.store import Line
from explainkit.user_code import run_file


def usable_cores() -> int:
    """Those that this process may use, within its container's quota."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(quota // period, 1))
    return cores


def run_locally(
    jobs: Mapping[str, tuple[Job, bytes]], workers: int, plugins: Sequence[Path]
) -> Iterator[tuple[str, Line]]:
    """Each worker has a pool to itself, so one that is killed takes only its own run with it."""

    def new_pool() -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, context, _start_child, (plugins,))

    waiting, retried = list(jobs), set()
    idle = [new_pool() for _ in range(min(workers, len(jobs)))]
    running: dict[Future[Line], tuple[str, ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                pool = idle.pop()
                try:
                    future = pool.submit(run_job, *jobs[waiting[0]])
                except BrokenProcessPool:
                    idle.append(new_pool())
                else:
                    running[future] = waiting.pop(0), pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key, pool = running.pop(future)
                idle.append(pool)
                if not isinstance(future.exception(), BrokenProcessPool):
                    yield key, future.result()
                elif key in retried:
                    yield key, {"error": "Its process was killed twice. It may need more memory."}
                else:
                    retried.add(key)
                    waiting.insert(0, key)
    finally:
        for _, pool in running.values():
            for process in list(pool._processes.values()):
                process.kill()
        for pool in idle:
            pool.shutdown()


def _start_child(plugins: Sequence[Path]) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    # Ctrl-C reaches the whole process group; the parent decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    for plugin in plugins:
        run_file(plugin)
