"""Plans run by real processes, locally and on Ray, some of which are killed."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, assay_rows, heed_ctrl_c, wait_for, write_csv

PLAN = """
[[grid]]
methods = {methods}
datasets = ["assay.csv"]
seeds = {seeds}
epochs = 1
limit = 3
"""


class Driver:
    """`explainkit benchmark` in a process of its own."""

    def __init__(self, folder, gate, cluster):
        self.folder, self.gate, self.cluster, self.started = folder, gate, cluster, []
        write_csv(folder / "assay.csv", assay_rows(80))
        shutil.copy(Path(__file__).with_name("gated_plugin.py"), folder)

    def start(self, methods=("held",), seeds=(0, 1, 2), out="out", on_ray=True):
        (self.folder / "plan.toml").write_text(PLAN.format(methods=[*methods], seeds=[*seeds]))
        on_ray = on_ray and self.cluster
        where = [f"--ray-address={self.cluster.address}"] if on_ray else ["--workers=1"]
        words = ["plan.toml", f"--out={out}", "--plugin=gated_plugin.py", "--threads=1", *where]
        local = os.environ | {"GATE": str(self.gate), "PYTHONPATH": str(ROOT)}
        process = subprocess.Popen(
            [sys.executable, "-m", "explainkit", "benchmark", *words, "--device=cpu"],
            cwd=self.folder,
            env=self.cluster.environment if on_ray else local,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=heed_ctrl_c,
        )
        self.started.append(process)
        return process

    def finish(self, process):
        messages = process.communicate(timeout=240)[1]
        assert process.returncode == 0, messages
        return messages

    def lines(self, out="out"):
        path = self.folder / out / "results.jsonl"
        lines = map(json.loads, path.read_text().splitlines()) if path.exists() else []
        return sorted(lines, key=lambda line: (line["method"], line["seed"]))

    def starts(self, node=""):
        return sorted(self.gate.glob(f"started-{node}*"))


@pytest.fixture(params=["local", "ray"])
def driver(request, tmp_path, gate):
    cluster = request.getfixturevalue("ray_cluster") if request.param == "ray" else None
    if cluster:
        cluster.start("worker")
    driver = Driver(tmp_path, gate, cluster)
    yield driver
    for process in driver.started:
        process.kill()
        process.wait()
        process.stderr.close()


only_on_ray = pytest.mark.parametrize("driver", ["ray"], indirect=True)


@only_on_ray
def test_ray_gives_the_local_figures_without_the_drivers_files(driver, gate):
    plan = {"methods": ("held", "c2r", "random_forest"), "seeds": (0, 1)}
    driver.finish(driver.start(**plan, out="local", on_ray=False))
    (gate / "closed").touch()
    process = driver.start(**plan)
    wait_for(lambda: driver.starts("head") and driver.starts("worker"))
    for name in ("assay.csv", "gated_plugin.py", "plan.toml"):
        (driver.folder / name).unlink()
    (gate / "closed").unlink()
    driver.finish(process)
    local, remote = ([x | {"cpu_seconds": 0} for x in driver.lines(o)] for o in ("local", "out"))
    assert len(remote) == 6 and remote == local
    assert len({line["valid"] for line in remote}) > 3


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["killed", "Ctrl-C"])
def test_a_plan_resumes_after_its_driver_is_stopped(driver, gate, stop):
    (gate / "closed").touch()
    (gate / "first passes").touch()
    process = driver.start()
    wait_for(lambda: driver.lines() and len(driver.starts()) > 1)
    (first,) = driver.lines()
    process.send_signal(stop)
    messages = process.communicate(timeout=60)[1]
    if stop == signal.SIGINT:
        assert (process.returncode, "finished runs are stored" in messages) == (130, True)
        assert (driver.folder / "out/results.md").exists()
    (gate / "closed").unlink()
    assert "1 of 3 runs are done; 2 to go" in driver.finish(driver.start())
    assert [line["seed"] for line in driver.lines()] == [0, 1, 2]
    assert driver.lines()[0] == first


def test_a_plan_finishes_after_a_worker_is_killed(driver, gate):
    (gate / "closed").touch()
    process = driver.start()
    if driver.cluster:
        wait_for(lambda: driver.starts("worker"))
        driver.cluster.kill("worker")
    else:
        wait_for(driver.starts)
        os.kill(int(driver.starts()[0].name.split("-")[2]), signal.SIGKILL)
    (gate / "closed").unlink()
    driver.finish(process)
    assert [line["seed"] for line in driver.lines()] == [0, 1, 2]
    assert len(driver.starts()) == 4


@pytest.mark.parametrize("driver", ["local"], indirect=True)
def test_a_run_that_is_killed_twice_fails_and_the_next_goes_on(driver, gate):
    (gate / "closed").touch()
    process, killed = driver.start(seeds=(0, 1)), set()
    for _ in range(2):
        wait_for(lambda: set(driver.starts()) - killed)
        (start,) = set(driver.starts()) - killed
        os.kill(int(start.name.split("-")[2]), signal.SIGKILL)
        killed.add(start)
    (gate / "closed").unlink()
    assert "killed twice" in process.communicate(timeout=240)[1]
    assert (process.returncode, [line["seed"] for line in driver.lines()]) == (1, [1])


def test_an_address_where_nothing_listens_is_refused_at_once(cli, tmp_path):
    pytest.importorskip("ray")
    (tmp_path / "plan.toml").write_text('[[grid]]\nmethods = ["plain"]\ndatasets = ["nci"]\n')
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = cli("benchmark", "plan.toml", "--ray-address", address)
    assert (result.code, f"No Ray cluster answers at {address}" in result.err) == (1, True)
