import os
import signal
import socket
import sys
import tempfile
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, settings

import explainkit
from explainkit.cli import main
from explainkit.errors import log
from explainkit.explainers import EXPLAINERS
from explainkit.methods import METHODS
from tests.helpers import assay_rows, write_csv

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def isolated():
    """No benchmark data, a cache of its own, and no connection beyond loopback."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost", None), f"tried to reach {host}"
        return resolve(host, *args, **kwargs)

    with tempfile.TemporaryDirectory() as cache, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("EXPLAINKIT_")]:
            patch.delenv(name)
        patch.setenv("EXPLAINKIT_CACHE", cache)
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(socket, "getaddrinfo", loopback_only)
        yield


@pytest.fixture(autouse=True)
def registries(monkeypatch):
    """What one test registers, the next does not see."""
    for registry in (METHODS, EXPLAINERS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, in a folder of its own."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["explainkit", *map(str, words)])
        before = log.handlers, log.propagate, log.level, signal.getsignal(signal.SIGTERM)
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        log.handlers, log.propagate = before[:2]
        log.setLevel(before[2])
        signal.signal(signal.SIGTERM, before[3])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def graph_model(tmp_path_factory):
    out = tmp_path_factory.mktemp("graphs") / "motifs.pt"
    return explainkit.train("c2r", "spmotif", graphs=90, epochs=12, out=out, device="cpu")


@pytest.fixture(scope="session")
def assay(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("assay") / "assay.csv", assay_rows(400))


@pytest.fixture(scope="session")
def molecule_model(assay):
    out = assay.with_name("assay.pt")
    return explainkit.train("c2r", assay, truth_smarts="c1ccccc1", epochs=10, out=out, device="cpu")
