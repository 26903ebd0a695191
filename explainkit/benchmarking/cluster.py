"""Running jobs on a Ray cluster. Data and plugins travel with them, so no disk is shared."""

import logging
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from explainkit.benchmarking.job import Job, failure, run_job
from explainkit.benchmarking.store import Line
from explainkit.errors import ExplainkitError, first_line, log
from explainkit.user_code import run_file

_RETRIES = 3
_CONNECTION_SECONDS = 10


class Cluster:
    def __init__(self, ray: Any) -> None:
        self._ray = ray

    @property
    def has_gpus(self) -> bool:
        return bool(self._ray.cluster_resources().get("GPU"))

    def run(
        self,
        jobs: Mapping[str, tuple[Job, bytes]],
        plugins: Mapping[str, bytes],
        cpus: int,
        gpus: float,
    ) -> Iterator[tuple[str, Line]]:
        """Ray repeats a job whose worker or node dies, and delivers one result for each."""
        ray = self._ray
        offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(o.get("CPU", 0) >= cpus and o.get("GPU", 0) >= gpus for o in offers):
            log.warning(
                "No node has the %d CPU(s) and %g GPU(s) that a run asks for. Waiting for one.",
                *(cpus, gpus),
            )
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(_run_on_worker)
        shared = cache(ray.put)
        pending = {
            task.remote(job, shared(data), dict(plugins)): key for key, (job, data) in jobs.items()
        }
        while pending:
            # The timeout lets Python handle signals.
            for finished in ray.wait(list(pending), timeout=1)[0]:
                try:
                    line = ray.get(finished)
                except ray.exceptions.RayError as error:
                    line = failure(getattr(error, "cause", None) or error)
                yield pending.pop(finished), line


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError as error:
        raise ExplainkitError(
            "--ray-address needs Ray. Install explainkit with its extra, as in "
            "`pip install '.[ray]'`."
        ) from error
    _check_reachable(address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise ExplainkitError(
            f"Cannot join the Ray cluster at {address}: {first_line(error)}"
        ) from error
    try:
        yield Cluster(ray)
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray would go on trying for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECTION_SECONDS).close()
    except (OSError, ValueError) as error:
        raise ExplainkitError(
            f"No Ray cluster answers at {address} ({first_line(error)}). Start one with "
            "`ray start --head`, and give the address that it prints."
        ) from error


def _run_on_worker(job: Job, data: bytes, plugins: dict[str, bytes]) -> Line:
    folder = _unpacked(tuple(plugins.items()))
    for name in plugins:
        run_file(Path(folder.name, name))
    return run_job(job, data)


@cache
def _unpacked(plugins: tuple[tuple[str, bytes], ...]) -> tempfile.TemporaryDirectory[str]:
    """One folder for all, so that they can import each other. The cache keeps it alive."""
    folder = tempfile.TemporaryDirectory(prefix="explainkit-plugins-")
    for name, source in plugins:
        Path(folder.name, name).write_bytes(source)
    return folder
