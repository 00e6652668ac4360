"""`elmhead.train`, the rows that a run holds out, and data as people have it."""

import csv
import io
import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from examples import frame, reviews, saved
from hydra import compose, initialize_config_dir
from PIL import Image
from reference import assert_batch, blobs

from elmhead import load
from elmhead.pipeline import CONF

PLAIN = ("backbone=none", "data.size=4")
QUICK_RNN = ("backbone=rnn", "trainer.max_epochs=8")


def test_it_is_the_same_pipeline_and_leaves_the_process_alone(trained, train, tmp_path, monkeypatch):
    def state():
        levels = [logging.getLogger(name).level for name in ("", "pytorch_lightning", "transformers")]
        logs = levels, logging.root.handlers[:], logging.root.manager.disable
        return (
            logs,
            warnings.filters[:],
            warnings.formatwarning,
            sys.path[:],
            sorted(Path().iterdir()),
            torch.get_rng_state().tolist(),
        )

    path = saved(frame(["a", "b", "c"], 200), tmp_path / "t.csv")
    run = train("data=table", f"data.path={path}", "data.target=label", "elm.hidden=60", "backbone=mlp")
    monkeypatch.chdir(tmp_path)
    before = state()
    with initialize_config_dir(str(CONF), version_base="1.3"):  # as in a user's own Hydra program
        model = trained(pd.read_csv(path), None, "backbone=mlp", target="label")
        assert compose("config").seed == 0
    assert state() == before
    assert model.metrics["head/test_accuracy"] == run["head/test_accuracy"]
    assert load(run["model"]).metrics["head/test_accuracy"] == run["head/test_accuracy"]
    np.testing.assert_allclose(model.predict_proba(path), load(run["model"]).predict_proba(path), atol=1e-3)


def test_pictures_by_every_route(trained, pictures, tmp_path):
    root = pictures("photos")
    paths = sorted(root.glob("*/*.png"))
    labels, opened = [path.parent.name for path in paths], [Image.open(path) for path in paths]
    table = saved(pd.DataFrame({"file": [p.relative_to(tmp_path) for p in paths], "y": labels}), tmp_path / "t.csv")
    models = [trained(root, None, *PLAIN), trained(table, None, *PLAIN, target="y")]
    models += [trained(one, labels, *PLAIN) for one in (list(map(str, paths)), opened, list(map(np.asarray, opened)))]
    for model in models:
        assert model.encoder.kind == "images" and model.evaluate(table, labels)["learned_rows"] == 24
        assert model.predict(paths).tolist() == labels


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((["a", "b"],), "carry no labels"),
        ((["a", "b"], [1]), "2 inputs and 1 labels"),
        ((["a", None], [0, 1]), "Row 1"),
        ((["a.png", "b.png"], [0, 1]), "no file a.png"),
        ((frame(["a", "b"]),), "target"),
        (([1, 2], [0, 1], "elm.nope=1"), "elm.nope"),
        (([1, 2], [0, 1], "trainer.devices=2"), "Several devices"),
    ],
)
def test_mistakes_are_named(trained, arguments, cause):
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        trained(*arguments)


def test_the_model_learns_held_out_rows_after_scoring_but_no_given_test_set(train, tmp_path):
    x, y = blobs(300)
    np.savez(path := tmp_path / "a.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y[200:])
    run, old = (train("data=arrays", f"data.path={path}", f"elm.learn_held_out={it}") for it in ("true", "false"))
    assert [run[key] == old[key] for key in ("head/val_accuracy", "head/test_accuracy", "head/rows")] == [True] * 3
    assert (run["model/rows"], old["model/rows"]) == (200, 180)
    model, listed = load(run["model"]), pd.read_csv(run["folder"] / "held_out.csv")
    assert_batch(model.head, model.features(x[:200]), y[:200], tolerance=1e-4)
    assert listed.groupby(["split", "learned"]).size().to_dict() == {("test", "no"): 100, ("validation", "yes"): 20}
    rows = listed.input[listed.split == "validation"].to_numpy() - 1
    assert load(old["model"]).forget(x[rows], y[rows]) == 20
    assert load(old["model"]).update(path).last_update.learned == 20


def test_a_category_of_held_out_rows_alone_is_learned_too(trained):
    table = frame(["a", "b"], 60).assign(kind=[f"k{min(row, 15)}" for row in range(60)])
    model = trained(table, None, "data.categorical=[kind]", "data.test_fraction=0.5", target="label")
    assert_batch(model.head, model.features(table), table.label.to_numpy(str), tolerance=1e-4)
    assert model.evaluate(table)["learned_rows"] == model.update(table).last_update.skipped == 60


def test_a_text_together_with_numbers_and_categories(trained, tmp_path, capsys):
    texts, mood = reviews(["happy", "sad"], 200)
    random = np.random.default_rng(0)
    table = pd.DataFrame({"text": texts, "price": random.normal(size=200), "shop": random.choice(["x", "y"], 200)})
    table["y"] = 2.0 * (mood == "happy") + table.price + 3 * (table.shop == "x")
    trained(table, None, *QUICK_RNN, "elm.hidden=150", target="y").save(tmp_path / "model")
    assert "text: text" in (out := capsys.readouterr().out) and "shop: 2 categories" in out
    model = load(tmp_path / "model")
    assert model.metrics["head/test_rmse"] < 0.4 and model.forget(table[:5]) == 0
    with pytest.raises(ValueError, match="also reads the columns price, shop"):
        model.predict(texts)


def test_several_labels_a_row(trained, elmhead, tmp_path):
    x = np.random.default_rng(0).choice([-1.0, 1.0], (300, 3)) + np.random.default_rng(1).normal(0, 0.1, (300, 3))
    tags = [[name for name, value in zip("pqr", row, strict=True) if value > 0] for row in x]
    table = pd.DataFrame(x, columns=list("abc")).assign(tags=tags)
    model = trained(table.assign(tags=[[t for t in row if t != "r"] for row in tags])[x[:, 2] < 0], target="tags")
    assert model.classes_.tolist() == ["p", "q"] and model.metrics["head/test_f1"] == 1
    model.update(table[x[:, 2] > 0]).rename("q", "cue").save(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(table), x > 0)
    found = model.evaluate(table, x > 0)
    assert (found["accuracy"], found["learned_rows"]) == (1, 300)
    lines = csv.DictReader(
        io.StringIO(elmhead("predict", tmp_path / "model", saved(table[:20], tmp_path / "t.csv"))[1])
    )
    expected = {(str(row + 1), tag.replace("q", "cue")) for row in range(20) for tag in tags[row] or [""]}
    assert {(line["input"], line["prediction"]) for line in lines} == expected
    assert model.retire("p").forget(table[:4], x[:4, 1:] > 0) == 0


def test_the_summary_shows_recall_when_classes_are_unequal(trained, capsys):
    trained(frame(["a", "a", "a", "h"]), target="label")
    assert "recall    a 100%, h 100%" in capsys.readouterr().out
