"""Whole runs of the real configs."""

import gc
import json
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from reference import balanced_scores, blobs
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import elmhead
from elmhead.data.readers import Digits
from elmhead.lightning.pretrainer import Pretrainer
from elmhead.pipeline import run as pipeline
from elmhead.pipeline import trainer
from elmhead.pipeline.run import Sweep

SMALL_VGG = ("backbone.width=0.1", "trainer.max_epochs=6", "backbone.recipe.shift=0", "trainer.precision=32-true")


def same_weights(first, second):
    a, b = (load_file(run["model"]) for run in (first, second))
    return all(torch.equal(a[name], b[name]) for name in a if name != "head.marks")  # those count its checkpoints


def test_the_main_job_and_what_it_leaves(train, capsys, tmp_path):
    run = train(*SMALL_VGG, "elm.learn_held_out=false")
    assert json.loads((run["folder"] / "metrics.json").read_text()).items() <= run.items()
    assert min(run["head/test_accuracy"], run["head/val_accuracy"]) > 0.7 and run["backbone/test_accuracy"] > 0.4
    assert (run["head/rows"], run["head/parameters"], run["backbone/cached"]) == (1294, 6010, False)
    assert "vgg16 at layer 55" in capsys.readouterr().out
    x, y = load_digits(return_X_y=True)
    test = Digits("digits").read(0, tmp_path, ()).test
    assert np.mean(elmhead.load(run["model"]).predict(x[test]) == y[test]) == run["head/test_accuracy"]

    again = train(*SMALL_VGG, "elm.hidden=50", "elm.layer=[57,logits]", "elm.trials=3")
    assert (again["backbone/cached"], again["features/cached"], again["features/width"]) == (True, False, 61)
    assert again["head/val_accuracy_std"] > 0
    events = EventAccumulator(str(again["folder"])).Reload()
    assert [event.step for event in events.Scalars("pretraining/val_accuracy")] == [1, 2, 3, 4, 5, 6]
    assert events.Scalars("by_rows_seen/val_accuracy")[-1].step == 1294
    assert events.Tags()["images"] == ["head/confusion"]
    assert events.PluginTagToContent("hparams")


@pytest.mark.parametrize(
    ("backbone", "least"), [("mlp", 0.9), ("rnn", 0.9), ("lstm", 0.9), ("lrf", 0.95), ("none", 0.95)]
)
def test_every_backbone_runs_on_the_default_data(train, backbone, least):
    assert train(f"backbone={backbone}")["head/test_accuracy"] >= least


def test_the_papers_recipe_on_iris(train):
    run = train("experiment=iris")
    assert (run["head/rows"], run["head/parameters"], run["backbone/parameters"]) == (70, 15, 131)
    assert run["head/test_accuracy"] > 0.85


def test_a_seed_fixes_the_result_with_or_without_caches(train, tmp_path):
    settings = ("data=iris", "trainer.max_epochs=3")
    first, cached = train(*settings), train(*settings)
    fresh = train(*settings, "cache_features=false", f"cache_dir={tmp_path / 'other'}")
    assert cached["features/cached"] and not fresh["features/cached"]
    assert same_weights(first, cached) and same_weights(first, fresh)
    assert not same_weights(first, train(*settings, "seed=1"))


def test_the_cache_follows_the_content_and_the_test_rows_decide_nothing(train, tmp_path):
    x, y = blobs()
    settings = ("data=arrays", f"data.path={tmp_path / 'a.npz'}", "backbone=mlp", "trainer.max_epochs=2")

    def run(x_train, x_test, *more):
        np.savez(tmp_path / "a.npz", x_train=x_train, y_train=y, x_test=x_test, y_test=y)
        return train(*settings, *more)

    first, other_test = run(x, x), run(x, -x)
    assert other_test["backbone/cached"] and not other_test["features/cached"] and same_weights(first, other_test)
    assert not run(x[:, ::-1], x)["backbone/cached"]
    for change in ("backbone.width=2", "backbone.recipe.lr=0.1", "trainer.precision=bf16-mixed"):
        assert not run(x, x, change)["backbone/cached"]


def test_an_interrupted_run_resumes_to_the_same_weights(train, tmp_path, monkeypatch):
    settings, steps, step = ("backbone=rnn", "trainer.max_epochs=4"), [], Pretrainer.training_step
    unbroken = train(*settings, f"cache_dir={tmp_path / 'other'}")

    def counted(module, *arguments):
        steps.append(module.current_epoch)
        if len(steps) == 40:
            raise InterruptedError
        return step(module, *arguments)

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Pretrainer, "training_step", counted)
    with pytest.raises(InterruptedError):
        train(*settings)
    assert same_weights(train(*settings), unbroken)
    assert steps[40:] == [2] * 16 + [3] * 16


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_low_precision_pretraining_leaves_an_exact_head(train, precision, tmp_path):
    x, y = blobs()
    y[:100] = 0
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y)
    data = ("data=arrays", f"data.path={tmp_path / 'a.npz'}", "data.val_fraction=0", "data.test_fraction=0")
    run = train(
        *data, "backbone=mlp", "trainer.max_epochs=2", f"trainer.precision={precision}", "elm.class_weight=balanced"
    )
    model = elmhead.load(run["model"])
    features = model.features(x)
    np.testing.assert_allclose(model.head(features), balanced_scores(model.head, features, y), atol=1e-4)


def test_regression_on_several_targets(train, tmp_path):
    x, _ = blobs(600)
    np.savez(tmp_path / "a.npz", x_train=x, y_train=1000 + 10 * x[:, :2])
    run = train("data=arrays", f"data.path={tmp_path / 'a.npz'}", "backbone=mlp")
    assert max(run["head/test_rmse"], run["backbone/test_rmse"]) < 2


def test_classes_that_arrive_in_tasks(train):
    run = train("backbone=none", "elm.tasks=5")
    curve = json.loads((run["folder"] / "run.json").read_text())["curve"]
    assert len(curve) == 5 and curve[-1]["test"] == run["head/test_accuracy"] > 0.96
    assert len(EventAccumulator(str(run["folder"])).Reload().Scalars("by_task/test_accuracy")) == 5


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["elm.layer=99"], "Its layers are"),
        (["elm.chunk=0"], "chunk must be"),
        (["elm.tasks=11"], "elm.tasks must be"),
        (["elm.activation=nope"], "activation must be"),
        (["backbone=none", "elm.class_weight={11:2}"], "names '11'"),
        (["data.path=a.csv"], "add data=folder"),
        (["data=table"], "needs data.path"),
        (["data=iris", "backbone=vgg16"], "takes images"),
        (["backbone=hf"], "holds images"),
        (["backbone=timm", "backbone.name=resnet9000"], "no model 'resnet9000'"),
    ],
)
def test_mistakes_show_before_any_training(train, overrides, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        train(*overrides)
    assert not (tmp_path / "cache").exists()


def test_a_sweep_frees_a_backbone_before_it_builds_the_next(train, monkeypatch, request):
    build, backbones = pipeline.prepare, []

    def watched(*arguments):
        assert all(earlier() is None for earlier in backbones)
        prepared = build(*arguments)
        backbones.append(weakref.ref(prepared.backbone))
        return prepared

    monkeypatch.setattr(pipeline, "prepare", watched)
    request.addfinalizer(gc.enable)
    gc.disable()
    for seed in (0, 1):
        train("data=iris", "backbone=mlp", "trainer.max_epochs=1", f"seed={seed}", sweep=Sweep("seeds", []))
    assert len(backbones) == 2


def test_gradients_are_clipped_in_mixed_precision_too(train):
    run = train("backbone=mlp", "trainer.precision=bf16-mixed", "trainer.max_epochs=10", "+trainer.gradient_clip_val=1")
    assert run["backbone/val_accuracy"] > 0.5


@pytest.mark.parametrize("backbone", ["none", "mlp"])
def test_a_stray_value_in_a_table_does_no_harm_in_training_or_later(train, tmp_path, backbone):
    x = np.random.default_rng(0).normal(size=(900, 2))
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": 2 * x[:, 0] + x[:, 1]})
    strays = table[:600].copy()
    strays.loc[[5, 6, 7], "a"] = 1e12
    strays.to_csv(tmp_path / "t.csv", index=False)
    settings = ("data=table", f"data.path={tmp_path / 't.csv'}", "data.target=y", "data.val_fraction=0")
    model = elmhead.load(train(*settings, f"backbone={backbone}", "trainer.max_epochs=10")["model"])
    for _ in range(2):
        assert np.median(np.abs(model.predict(table[600:]) - table.y[600:])) < 0.1
        model.update(strays[5:6].assign(b=-1e9))


def test_an_update_names_the_column_whose_scale_is_stale(train, shell, tmp_path):
    table = pd.DataFrame({"town": np.resize(["a", "b"], 900), "day": np.arange(900), "y": np.sin(np.arange(900))})
    table[:100].to_csv(tmp_path / "old.csv", index=False)
    table[100:].to_csv(tmp_path / "new.csv", index=False)
    model = train("data=table", f"data.path={tmp_path / 'old.csv'}", "data.target=y", "elm.hidden=20")["model"]
    assert shell("elmhead", "update", model, "new.csv").stderr.count("Warning: The values of column 'day'") == 1
