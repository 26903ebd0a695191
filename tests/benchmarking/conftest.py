import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.helpers import ROOT, wait_for

LOOPBACK = "127.0.0.1"
# Ray keeps to loopback only in its mode for one node. This is `ray` with that mode's addresses,
# but without its refusal of a second node, and without the dashboard's process, which would ask
# three clouds' metadata services where it is running.
RAY = f"""
from ray._private import node, ray_constants, services
from ray.scripts.scripts import main
node.Node.start_api_server = lambda *args, **options: None
services.get_node_ip_address = lambda address=None: "{LOOPBACK}"
ray_constants.ENABLE_RAY_CLUSTER = True
main()
"""


class RayCluster:
    """Real nodes on loopback, with one CPU each."""

    def __init__(self, folder, gate):
        self.folder, self.nodes = folder, {}
        with socket.create_server((LOOPBACK, 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"{LOOPBACK}:{self.port}"
        # This file stops those questions too.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = os.environ | {
            "HOME": str(folder),
            "GATE": str(gate),
            "PYTHONPATH": str(ROOT),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": str(folder),
            "RAY_health_check_period_ms": "1000",
        }

    def start(self, name):
        if name in self.nodes:
            return
        head = ["--head", f"--port={self.port}", "--include-dashboard=false"]
        command = [
            *(sys.executable, "-c", RAY, "start", "--block"),
            *(head if name == "head" else [f"--address={self.address}"]),
            *(f"--node-ip-address={LOOPBACK}", "--num-cpus=1", "--num-gpus=0"),
            *("--object-store-memory=100000000", "--disable-usage-stats"),
            *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        ]
        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            self.nodes[name] = node = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.environment | {"NODE": name, "PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()

    def kill(self, name):
        if (node := self.nodes.pop(name)).poll() is not None:
            return
        for process in [*psutil.Process(node.pid).children(recursive=True), node]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        node.wait()


@pytest.fixture(scope="module")
def gate_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gate")


@pytest.fixture
def gate(gate_folder):
    for file in gate_folder.iterdir():
        file.unlink()
    return gate_folder


@pytest.fixture(scope="module")
def ray_cluster(gate_folder):
    pytest.importorskip("ray")
    if sys.platform != "linux":
        pytest.skip("Ray has clusters of several nodes only on Linux")
    # A short path, because those of Unix sockets are limited.
    cluster = RayCluster(Path(tempfile.mkdtemp(prefix="ray")), gate_folder)
    try:
        cluster.start("head")
        yield cluster
    finally:
        for name in list(cluster.nodes):
            cluster.kill(name)
        shutil.rmtree(cluster.folder, ignore_errors=True)
