"""Exported graphs give the model's answers, from plain inputs, or fail aloud."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from examples import frame, reviews
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from elmhead import load
from elmhead import train as train_in_python
from elmhead.data.encoders import Images, Tokens
from elmhead.model.export import columns_of, writing
from elmhead.model.export.pictures import Pictures
from elmhead.model.export.texts import TokenIds

DOCS = Path(__file__).parents[2] / "docs" / "export.md"
NO_ROWS = torch.empty(0)


def exported(elmhead, path, inputs):
    """The model and its graph's session, which agree on the encoded `inputs`."""
    status, _, error = elmhead("export", path, path.with_suffix(".onnx"))
    assert status == 0, error
    model, session = load(path), onnxruntime.InferenceSession(path.with_suffix(".onnx"))
    model.precision = "float32"  # as the graph computes
    (found,) = session.run(["probabilities"], {"input": model.encode(inputs)})
    np.testing.assert_allclose(found, model.predict_proba(inputs), atol=1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes_.tolist()
    assert str(Path(torch.__file__).parent).encode() not in path.with_suffix(".onnx").read_bytes()
    return model, session


@pytest.mark.parametrize(
    "settings",
    [
        "backbone=vgg16 backbone.width=0.1 trainer.max_epochs=1 elm.layer=[5,55] elm.max_width=100",
        "backbone=lstm trainer.max_epochs=1 elm.activation=rbf elm.direct=true",
        "backbone=lrf elm.activation=gelu",
    ],
)
def test_built_in_backbones(train, elmhead, settings, tmp_path):
    digits = load_digits()
    np.savez(path := tmp_path / "digits.npz", x=digits.images[:300], y=digits.target[:300])
    exported(elmhead, train("data=arrays", f"data.path={path}", *settings.split())["model"], digits.images[:9])


def test_the_manuals_examples(table_model, timm_model, hf_model, train, elmhead, shell, tmp_path, monkeypatch):
    data = "data=table", f"data.path={tmp_path / 'reviews.csv'}", "data.target=mood", "data.ignore=[id]"
    rnn_model = train(*data, "backbone=rnn", "data.size=8")["model"]
    Image.open(tmp_path / "first" / "red" / "0.png").resize((300, 210)).save(tmp_path / "photo.jpg")
    texts, table = ["A good film", "It was bad, poor and awful."], frame(["007"], 5)
    cases = {timm_model: [tmp_path / "photo.jpg"], hf_model: texts, rnn_model: texts[1:], table_model: table}
    monkeypatch.setattr(writing, "ONE_FILE_BYTES", 100_000)
    loaded, sessions = zip(*(exported(elmhead, path, inputs) for path, inputs in cases.items()), strict=True)
    assert timm_model.with_suffix(".onnx.data").exists() and not table_model.with_suffix(".onnx.data").exists()
    np.save(tmp_path / "rows.npy", loaded[3].encode(table))

    opening, *examples = re.findall(r"```python\n(.*?)```", DOCS.read_text("utf-8"), re.DOTALL)
    script = "".join(
        f"{opening.replace('model.onnx', str(path.with_suffix('.onnx')))}{example}print(json.dumps(answer(inputs)))\n"
        for path, example in zip(cases, examples, strict=True)
    )
    printed = shell(sys.executable, "-c", f"{script}import sys\nassert not {{'torch', 'elmhead'}} & set(sys.modules)")
    for line, model, inputs in zip(printed.stdout.splitlines(), loaded, cases.values(), strict=True):
        found = [[row[label] for label in model.classes_] for row in json.loads(line)]
        np.testing.assert_allclose(found, model.predict_proba(inputs), atol=5e-3)

    with pytest.raises(Exception, match="input_must_be_batch_height_width_RGB"):
        sessions[0].run(None, {"input": np.zeros((1, 3, 50, 60), np.uint8)})
    with pytest.raises(Exception, match="give_an_attention_mask"):
        sessions[1].run(None, {"input": np.array([[2, 7, 3, 0, 0]], np.int32)})
    long_text = " ".join(reviews(["sad"], 9)[0])
    np.testing.assert_allclose(
        sessions[2].run(["probabilities"], {"input": np.tile(loaded[2].encode([long_text]), 3)})[0],
        loaded[2].predict_proba([long_text]),
        atol=1e-3,
    )


def test_several_labels_from_a_text_and_the_columns_beside_it(tmp_path):
    texts, moods = reviews(["happy", "sad"])
    table = frame(["a", "b", "c"]).assign(review=texts, happy=moods == "happy", far=lambda rows: rows.label == "c")
    settings = ["backbone=rnn", "data.text=review", "data.size=8", "trainer.max_epochs=1", f"cache_dir={tmp_path}"]
    model = train_in_python(table.drop(columns="label"), target=["happy", "far"], overrides=settings)
    writing.export(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(["probabilities"], {"input": model.encode(table), "columns": columns_of(model, table)})
    np.testing.assert_allclose(found, model.predict_proba(table), atol=1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["happy", "far"]


@given(
    size=st.tuples(st.integers(5, 200), st.integers(5, 200)),
    shape=st.sampled_from([(3, 16, 16), (1, 12, 20)]),
    crop=st.sampled_from([0.875, 1.0, 1.15]),
    mode=st.sampled_from(["center", "squash", "border", None]),
    interpolation=st.sampled_from(["bicubic", "bilinear", "lanczos"]),
    is_deep=st.booleans(),
)
def test_a_graph_resizes_as_the_encoder_does(size, shape, crop, mode, interpolation, is_deep):
    pixels = np.random.default_rng(0).integers(256, size=(1, *size, 3), dtype=np.uint8)
    deep_range = (1000, 1510) if is_deep and mode else None
    pixels = 1000 + 2 * pixels.astype(np.float32) if deep_range else pixels
    encoder = Images(shape, crop, interpolation, crop_mode=mode, border=(9, 99, 199), deep_range=deep_range)
    found = Pictures(NO_ROWS, encoder)(torch.from_numpy(pixels), torch.tensor(False))
    assert np.abs(found.numpy().astype(int) - encoder(pixels)).max() <= 2


@given(
    texts=st.lists(st.lists(st.sampled_from(["a", "b", " ", "\r\n", "e\u0301"])).map("".join), min_size=1, max_size=3),
    prompt=st.sampled_from(["", "q: "]),
    cut_from=st.sampled_from(["left", "right"]),
    padded_on=st.sampled_from(["left", "right", None]),
)
def test_a_graph_gets_the_models_ids_however_its_tokenizer_pads(texts, prompt, cut_from, padded_on):
    letters = ["<", ">", *sorted(set(pre_tokenizers.ByteLevel.alphabet()) - {"<", ">"})]
    engine = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    engine.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    engine.post_processor = processors.TemplateProcessing("< $A >", special_tokens=[("<", 0), (">", 1)])
    encoder = Tokens(engine.to_str(), 9, prompt, cut_from, tidy=True)
    entrance = TokenIds(NO_ROWS, encoder, len(letters), full_length=True)
    tokenizer = Tokenizer.from_str(entrance.tokenizer.to_str())
    if padded_on:
        tokenizer.no_truncation()
        tokenizer.enable_padding(direction=padded_on, pad_to_multiple_of=16)
    encoded = tokenizer.encode_batch(texts)
    found = entrance(torch.tensor([one.ids for one in encoded]), torch.tensor([one.attention_mask for one in encoded]))
    assert found.tolist() == encoder(texts).tolist()
