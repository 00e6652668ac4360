"""Loggers, callbacks and the Trainer's other settings, as a run's config gives them."""

import csv
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from elmhead.lightning.pretrainer import Pretrainer
from elmhead.pipeline import trainer

IRIS = ("data=iris", "trainer.max_epochs=4", "elm.hidden=20")


def logged(path, name):
    with path.open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


def weights(run):
    return load_file(json.loads((run["folder"] / "run.json").read_text())["backbone_weights"])


def test_any_logger_gets_the_curves_and_the_heads_metrics_even_from_the_cache(train, tmp_path):
    first = train(*IRIS, "logger=csv")
    own = f"{{_target_:pytorch_lightning.loggers.CSVLogger,save_dir:{tmp_path},name:own}}"
    cached = train(*IRIS, f"+trainer.logger={own}")
    files = first["folder"] / "metrics.csv", tmp_path / "own" / "version_0" / "metrics.csv"
    assert cached["backbone/cached"] and not list(tmp_path.rglob("events.*"))
    for path in files:
        assert logged(path, "head/test_accuracy") == [first["head/test_accuracy"]]
        assert logged(path, "pretraining/val_accuracy")[3] == pytest.approx(first["backbone/val_accuracy"])
        assert "S: 20" in path.with_name("hparams.yaml").read_text()


def test_early_stopping_gives_the_best_epochs_weights(train):
    stalling = ("callbacks=early_stopping", "callbacks.early_stopping.patience=2", "callbacks.early_stopping.mode=max")
    run = train(*IRIS, "trainer.max_epochs=30", "logger=csv", *stalling)
    best = torch.load(path := run["folder"] / "checkpoints" / "best.ckpt")
    assert len(logged(run["folder"] / "metrics.csv", "pretraining/val_loss")) == 3 and best["epoch"] == 0
    assert all(torch.equal(tensor, best["state_dict"][f"backbone.{name}"]) for name, tensor in weights(run).items())
    assert train(*IRIS, f"backbone.weights={path}")["backbone/test_accuracy"] == run["backbone/test_accuracy"]


def test_callbacks_and_their_code_are_in_the_cache_key(train, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (source := tmp_path / "shrinking.py").write_text("""
import pytorch_lightning as pl
class Shrink(pl.Callback):
    def __init__(self, by=0.5):
        self.by = by
    def on_train_end(self, trainer, module):
        module.backbone.net.linear1.weight.data *= self.by
""")
    plain, own = train(*IRIS), "+trainer.callbacks=[{_target_:shrinking.Shrink}]"
    runs = [train(*IRIS, own), train(*IRIS, "+callbacks.mine._target_=shrinking.Shrink")]
    assert torch.equal(weights(runs[0])["net.linear1.weight"], weights(plain)["net.linear1.weight"] / 2)
    runs.append(train(*IRIS, own.replace("}", ",by:2}")))
    source.write_text(source.read_text().replace("0.5", "0.25"))
    runs.append(train(*IRIS, own))
    assert [run["backbone/cached"] for run in runs] == [False, True, False, False]


def test_under_slurm_a_run_resumes_only_its_own_checkpoint(train, tmp_path, monkeypatch):
    expected, steps, step = train(*IRIS, "seed=1", f"cache_dir={tmp_path / 'other'}"), [], Pretrainer.training_step

    def requeued(module, *arguments):
        steps.append(module.current_epoch)
        if len(steps) == 20:
            raise InterruptedError
        return step(module, *arguments)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Pretrainer, "training_step", requeued)
    with pytest.raises(InterruptedError):
        train(*IRIS)
    (left,) = (tmp_path / "cache").rglob("*.ckpt")
    shutil.copy(left.rename(left.with_name("hpc_ckpt_1.ckpt")), tmp_path)
    torch.testing.assert_close(weights(train(*IRIS, "seed=1")), weights(expected), rtol=0, atol=0)
    steps[:] = [None] * 20
    train(*IRIS)
    assert steps[20:] == [2] * 9 + [3] * 9 and not list((tmp_path / "cache").rglob("*.ckpt"))


def test_the_learning_rate_can_follow_the_clock(train):
    watched = (
        "+callbacks.rate={_target_:pytorch_lightning.callbacks.LearningRateMonitor}",
        "+trainer.log_every_n_steps=1",
    )
    run = train(*IRIS, "trainer.max_epochs=-1", "+trainer.max_time={seconds:1}", "logger=csv", *watched)
    assert min(logged(run["folder"] / "metrics.csv", "lr-AdamW/pg1")) >= 0 and run["head/test_accuracy"] > 0.8
    with pytest.raises(ValueError, match="needs an end"):
        train(*IRIS, "trainer.max_epochs=-1")


def test_the_weights_are_kept_when_the_heads_turn_fails(train, pictures, tmp_path):
    folder, broken = pictures("train"), pictures("test") / "red" / "0.png"
    settings = ("data=folder", f"data.path={folder}", f"data.test_path={tmp_path / 'test'}", "backbone=mlp", *IRIS[1:])
    broken.write_bytes(b"")
    with pytest.raises(ValueError, match="0.png"):
        train(*settings)
    broken.unlink()
    assert train(*settings)["backbone/cached"]
