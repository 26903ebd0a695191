import errno
import os
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch

import explainkit
from explainkit import ExplainkitError
from explainkit.methods.plain import Plain
from explainkit.training.loop import _judge
from tests.helpers import ROOT, assay_rows, heed_ctrl_c, make_method, write_csv

TINY = {"graphs": 30, "epochs": 2, "device": "cpu"}


def same_weights(first, second):
    a, b = first.method.state_dict(), second.method.state_dict()
    return all(torch.equal(a[name], b[name]) for name in a)


def test_the_seed_alone_decides_the_result_and_the_callers_randomness_is_untouched():
    state = torch.get_rng_state()
    first = explainkit.train("c2r", "spmotif", **TINY)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(3)
    assert same_weights(first, explainkit.train("c2r", "spmotif", **TINY))
    assert not same_weights(first, explainkit.train("c2r", "spmotif", seed=1, **TINY))


def test_neither_truth_nor_test_graphs_reach_training():
    data = explainkit.load_dataset("spmotif", graphs=30)
    y = data.graphs.y.index_fill(0, data.splits["test"], 0)
    records = [replace(record, truth=None) for record in data.records]
    blind = replace(data, records=records, graphs=replace(data.graphs, y=y))
    assert same_weights(
        *(explainkit.train("coco", d, epochs=2, device="cpu") for d in (data, blind))
    )


def test_settings_come_from_preset_then_file_then_set_then_flags(tmp_path):
    (tmp_path / "c.toml").write_text("width = 12\nlayers = 1\nepochs = 9\ndropout = 0.25")
    model = explainkit.train(
        "c2r",
        "spmotif",
        preset="paper",
        config=tmp_path / "c.toml",
        settings={"layers": "3"},
        **TINY,
    )
    config = model.checkpoint.config
    assert [config[key] for key in ("width", "layers", "epochs", "dropout", "batch_size")] == [
        12,
        3,
        2,
        0.25,
        32,
    ]


@pytest.mark.parametrize(
    ("kind", "values", "settings", "expected"),
    [
        ("binary", [0.6, 0.8], {}, (True, False)),
        ("binary", [0.8, 0.7], {"patience": 2}, (False, False)),
        ("binary", [0.8, 0.7, 0.7], {"patience": 2}, (False, True)),
        ("binary", [0.8, 0.795], {"tolerance": 0.01}, (True, False)),
        ("binary", [0.9, 0.6], {"select_after": 0.05}, (True, False)),
        ("regression", [1.0, 2.0], {"epochs": 2}, (False, True)),
    ],
)
def test_the_epoch_is_chosen_on_validation(kind, values, settings, expected):
    assert (
        _judge(make_method("plain", kind, **settings), [{"valid": v} for v in values]) == expected
    )


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    write_csv(tmp_path / "a.csv", assay_rows(80))
    command = [
        sys.executable,
        "-m",
        "explainkit",
        "train",
        "c2r",
        "a.csv",
        "--epochs=80",
        "--device=cpu",
    ]
    path = tmp_path / "ckpt.pt"
    for stop in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        before = path.stat().st_mtime_ns if path.exists() else None
        with subprocess.Popen(
            [*command, "--resume"],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=heed_ctrl_c,
        ) as process:
            while process.poll() is None and (
                not path.exists() or path.stat().st_mtime_ns == before
            ):
                time.sleep(0.01)
            process.send_signal(stop)
            message = process.stderr.read()
        assert process.returncode != 0
        assert "Traceback" not in message
        assert stop == signal.SIGKILL or "Stopped. Run the same command with --resume" in message
        assert not explainkit.load(path).checkpoint.state.finished
    options = {"epochs": 80, "device": "cpu"}
    resumed = explainkit.train("c2r", tmp_path / "a.csv", out=path, resume=True, **options)
    assert same_weights(resumed, explainkit.train("c2r", tmp_path / "a.csv", **options))
    with pytest.raises(ExplainkitError, match="differs from this one in: seed"):
        explainkit.train("c2r", tmp_path / "a.csv", out=path, resume=True, seed=1, **options)


def test_a_nan_loss_stops_with_the_best_checkpoint_kept(tmp_path, monkeypatch):
    losses = Plain.losses
    monkeypatch.setattr(
        Plain,
        "losses",
        lambda self, *a: {
            k: v * (torch.nan if self.epoch == 2 else 1) for k, v in losses(self, *a).items()
        },
    )
    with pytest.raises(ExplainkitError, match=r"NaN.*epoch 3.*holds the best"):
        explainkit.train("plain", "spmotif", graphs=30, epochs=5, out=tmp_path / "c.pt")
    model = explainkit.load(tmp_path / "c.pt")
    assert len(model.history) == 2
    assert model.outputs(model.own_data().graphs).isfinite().all()


def test_a_full_disk_leaves_the_previous_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / "c.pt").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ExplainkitError, match="No space left"):
        explainkit.train("plain", "spmotif", out=path, force=True, **TINY)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"earlier", [path])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path, whole: path.write_bytes(whole[:5000]), "truncated"),
        (
            lambda path, whole: path.write_bytes(
                whole[:3000] + bytes([whole[3000] ^ 1]) + whole[3001:]
            ),
            "damaged",
        ),
        (lambda path, _: path.write_bytes(b""), "not a checkpoint"),
        (lambda path, _: torch.save({"w": torch.ones(1)}, path), "--weights"),
        (lambda path, _: torch.save(Trap(), path), "never loaded|not a checkpoint"),
        (
            lambda path, _: path.write_bytes(pickle.dumps(Trap(), 2)),
            "never loaded|not a checkpoint",
        ),
        (
            lambda path, _: torch.save({"format": "explainkit", "format_version": 99}, path),
            "Upgrade",
        ),
    ],
)
def test_a_bad_checkpoint_is_refused_and_runs_no_code(
    graph_model, tmp_path, monkeypatch, spoil, message
):
    monkeypatch.chdir(tmp_path)
    spoil(tmp_path / "bad.pt", graph_model.path.read_bytes())
    with pytest.raises(ExplainkitError, match=message):
        explainkit.load("bad.pt")
    assert not (tmp_path / "sprung").exists()


def test_moved_or_changed_data_is_named(tmp_path):
    data = write_csv(tmp_path / "a.csv", assay_rows(60))
    model = explainkit.train("plain", data, epochs=1, out=tmp_path / "c.pt")
    expected = explainkit.predict(model)
    moved = data.rename(tmp_path / "b.csv")
    with pytest.raises(ExplainkitError, match=r"no longer at .*a\.csv.*--data"):
        explainkit.evaluate(tmp_path / "c.pt")
    assert explainkit.predict(tmp_path / "c.pt", moved, split="test") == expected
    write_csv(data, assay_rows(59))
    with pytest.raises(ExplainkitError, match=r"has changed.*--data"):
        explainkit.evaluate(tmp_path / "c.pt")


def test_a_format_1_checkpoint_still_gives_its_predictions():
    path = ROOT / "tests/fixtures/format1.pt"
    assert torch.load(path, weights_only=True)["format_version"] == 1
    rows = explainkit.predict(path, ["c1ccccc1O", "CCN"])
    assert [row["prediction"] for row in rows] == ["active", "inactive"]
    assert [row["probability"] for row in rows] == pytest.approx([0.83963, 0.07512], abs=1e-4)


def test_a_checkpoint_from_before_a_setting_resumes_only_with_its_default(tmp_path):
    options = {"graphs": 30, "epochs": 1, "out": tmp_path / "c.pt", "device": "cpu"}
    model = explainkit.train("plain", "spmotif", **options)
    del model.checkpoint.config["virtual_node"]
    model.save(options["out"])
    assert explainkit.train("plain", "spmotif", resume=True, **options).history == model.history
    with pytest.raises(ExplainkitError, match="with --set virtual_node=False --resume"):
        explainkit.train(
            "plain", "spmotif", resume=True, settings={"virtual_node": True}, **options
        )


@pytest.mark.parametrize(
    ("name", "settings", "warned"),
    [
        ("gsat", {}, True),
        ("c2r", {}, True),
        ("c2r", {"mask_messages": True}, False),
        ("plain", {}, False),
    ],
)
def test_a_virtual_node_that_gets_round_the_mask_is_warned_of(name, settings, warned, caplog):
    explainkit.train(name, "spmotif", settings=settings | {"virtual_node": True}, **TINY)
    assert ("may mislead" in caplog.text) == warned


def test_overriding_the_first_hook_loses_no_input_statistics():
    @explainkit.register_method("forgetful")
    class Forgetful(Plain):
        def start_training(self, graphs):
            pass

    assert same_weights(
        *(explainkit.train(name, "spmotif", **TINY) for name in ("forgetful", "plain"))
    )
