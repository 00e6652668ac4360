"""Real processes: DDP, sweeps and their launchers."""

import csv
import json

import numpy as np
import pytest
from reference import blobs

import elmhead as library


def metrics(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.rglob("metrics.json"))]


@pytest.mark.parametrize("rows", ["elm.chunk=75", "elm.max_chunks=1 elm.chunk=1"])  # the second leaves a rank no row
def test_two_processes_equal_one(shell, train, tmp_path, rows):
    x, y = blobs(401)
    y = np.where(np.arange(401) == 6, "rare", y.astype(str))
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y)
    settings = ["data=arrays", f"data.path={tmp_path / 'a.npz'}", "backbone=mlp", "trainer.max_epochs=3", *rows.split()]
    done = shell("elmhead-train", *settings, "trainer.devices=2", "hydra.run.dir=two")
    assert done.stdout.count("test accuracy") == 1
    (two,), one = metrics(tmp_path / "two"), train(*settings)
    assert one["backbone/cached"]
    for key in ("head/rows", "head/val_accuracy", "head/test_accuracy", "backbone/test_accuracy", "head/ridge"):
        assert two[key] == one[key]
    first, second = library.load(one["model"]), library.load(tmp_path / "two" / "model.safetensors")
    np.testing.assert_allclose(second.head(second.features(x)), first.head(first.features(x)), atol=1e-4)
    np.testing.assert_array_equal(second.ledger.entries, first.ledger.entries)
    assert {path.name for path in tmp_path.iterdir()} == {"a.npz", "cache", "two", "run0"}


@pytest.mark.parametrize("rank", [0, 1])
def test_a_run_fails_when_a_rank_dies(shell, tmp_path, rank):
    (tmp_path / "doomed.py").write_text(f"""
import os, torch
class Net(torch.nn.Linear):
    def forward(self, x):
        if self.training and os.environ["LOCAL_RANK"] == "{rank}":
            os._exit(3)
        return super().forward(x)
""")
    own = ("backbone=custom", "backbone._target_=doomed.Net", "+backbone.in_features=4", "+backbone.out_features=3")
    assert shell("elmhead-train", "data=iris", *own, "trainer.devices=2", check=False).returncode != 0
    assert list((tmp_path / "cache" / "entries").iterdir()) and not metrics(tmp_path)


def test_a_sweep_shares_its_work_survives_a_failure_and_is_reported(shell, elmhead, tmp_path):
    sweep = ("backbone=mlp", "elm.layer=2,nope,3,4", "elm.hidden=5,50", "elm.trials=2", "hydra.sweep.dir=sweep")
    done = shell("elmhead-train", "-m", *sweep, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    jobs = metrics(tmp_path / "sweep")
    assert [job["backbone/cached"] for job in jobs] == [job["features/cached"] for job in jobs] == [False] + [True] * 5
    status, table, _ = elmhead("report", tmp_path / "sweep")
    assert status == 0 and table.count("no features at layer 'nope'") == 2
    with (tmp_path / "sweep" / "report.csv").open() as file:
        ranked = [float(row["head/val_accuracy"]) for row in csv.DictReader(file)]
    assert ranked == sorted((job["head/val_accuracy"] for job in jobs), reverse=True)
    assert (tmp_path / "sweep" / "report.png").read_bytes().startswith(b"\x89PNG")


def test_an_earlier_result_does_not_pass_for_a_failed_jobs(shell, elmhead, tmp_path):
    for activations, failures in (("relu,tanh", 0), ("relu,tnah", 1), ("relu,sine", 0)):
        sweep = ("data=iris", "backbone=none", f"elm.activation={activations}", "hydra.sweep.dir=sweep")
        assert shell("elmhead-train", "-m", *sweep, check=False).returncode == failures
        assert elmhead("report", tmp_path / "sweep")[1].count("no result from 1") == failures


@pytest.mark.parametrize("signal", ["SIGINT", "SIGTERM"])
def test_a_stopped_run_fails_and_says_so(shell, tmp_path, signal):
    (tmp_path / "stopped.py").write_text(f"""
import signal, torch
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
class Net(torch.nn.Linear):
    def forward(self, x):
        if self.training:
            signal.raise_signal(signal.{signal})
        return super().forward(x)
""")
    own = ("backbone=custom", "backbone._target_=stopped.Net", "+backbone.in_features=4", "+backbone.out_features=3")
    done = shell("elmhead-train", "data=iris", *own, check=False)
    assert done.returncode == 1 and done.stderr.startswith("Interrupted.")


@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local"])
def test_parallel_jobs_do_the_work_once(shell, tmp_path, launcher):
    shell("elmhead-train", "-m", *f"hydra/launcher={launcher}".split(), "data=iris", "elm.layer=3,4")
    jobs = metrics(tmp_path / "outputs")
    assert (
        sorted(job["backbone/cached"] for job in jobs)
        == sorted(job["features/cached"] for job in jobs)
        == [False, True]
    )


def test_a_sweep_of_multi_device_jobs_is_refused_with_what_works(shell):
    done = shell("elmhead-train", "-m", "elm.hidden=5,6", "trainer.devices=2", check=False)
    assert done.returncode == 1 and "elmhead-train elm.hidden=5 trainer.devices=2" in done.stderr
