"""Files that commit 019e203 wrote open, give the answers that it gave, and go on learning. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest
from reference import blobs

from elmhead import OSELM, load

FILES = Path(__file__).parents[1] / "fixtures" / "format_1"


def answers(model, inputs):
    if model.head.task == "regression":
        return np.stack(model.predict_interval(inputs), 1)
    return model.predict_proba(inputs)


@pytest.mark.parametrize("name", ["table", "vgg16", "rnn", "timm"])
def test_a_model(name, tmp_path):
    path, then = FILES / f"{name}.safetensors", json.loads((FILES / f"{name}.json").read_text())
    inputs = np.array(then["inputs"], np.uint8) if name in ("vgg16", "timm") else then["inputs"]
    model = load(path)
    assert model.predict(inputs).tolist() == pytest.approx(then["predicted"], abs=0.01)
    np.testing.assert_allclose(answers(model, inputs), then["answers"], rtol=1e-4, atol=1e-3)
    assert load(path).forget(inputs, then["labels"]) == then["never_learned"]
    model.update(inputs, then["labels"], again=True).save(tmp_path / "updated")
    found = answers(load(tmp_path / "updated"), inputs)
    np.testing.assert_allclose(found, then["answers_after_update"], rtol=1e-4, atol=1e-3)


def test_a_head_that_still_holds_its_first_rows():
    head, then = OSELM.load(FILES / "young_head.safetensors"), json.loads((FILES / "young_head.json").read_text())
    inputs, (x, y) = np.array(then["inputs"]), blobs(600, 4)
    assert head.rows_seen == 100
    np.testing.assert_allclose(head.predict_proba(inputs), then["answers"], atol=1e-8)
    np.testing.assert_allclose(
        head.partial_fit(x[100:], y[100:]).predict_proba(inputs), then["answers_after_update"], atol=1e-8
    )


def test_a_value_that_would_ruin_an_old_layer_is_refused():
    model, then = load(FILES / "table.safetensors"), json.loads((FILES / "table.json").read_text())
    features = model.features(then["inputs"])
    features[1, 0] = 99999
    with pytest.raises(ValueError, match="99999 in row 1, column 0"):
        model.head.partial_fit(features, then["labels"])
