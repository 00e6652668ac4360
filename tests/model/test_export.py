import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from examples import frame, reviews
from sklearn.datasets import load_digits

from elmhead import load


def assert_exports(elmhead, path, inputs):
    status, _, error = elmhead("export", path, path.with_suffix(".onnx"))
    assert status == 0, error
    model, session = load(path), onnxruntime.InferenceSession(path.with_suffix(".onnx"))
    (found,) = session.run(["probabilities"], {"input": model.encode(inputs)})
    np.testing.assert_allclose(found, model.predict_proba(inputs), atol=1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes_.tolist()
    assert str(Path(torch.__file__).parent).encode() not in path.with_suffix(".onnx").read_bytes()


@pytest.mark.parametrize(
    "settings",
    [
        "backbone.width=0.1 trainer.max_epochs=1 elm.layer=[5,55] elm.max_width=100",
        "backbone=lstm trainer.max_epochs=1 elm.activation=rbf elm.direct=true",
        "backbone=lrf elm.activation=gelu",
    ],
)
def test_export_of_built_in_backbones(train, elmhead, settings):
    assert_exports(elmhead, train(*settings.split())["model"], load_digits().data[:9])


def test_export_of_tables_pictures_and_texts(table_model, timm_model, hf_model, train, elmhead, tmp_path):
    assert_exports(elmhead, table_model, frame(["007"], 5))
    assert_exports(elmhead, timm_model, tmp_path / "first")
    assert_exports(elmhead, hf_model, reviews(["sad"], 5)[0])
    run = train(
        "data=table", f"data.path={tmp_path / 'reviews.csv'}", "data.target=mood", "backbone=rnn", "data.size=8"
    )
    assert run["head/test_accuracy"] > 0.9
    assert_exports(elmhead, run["model"], reviews(["sad"], 5)[0])
