"""Small trained models of each kind."""

import shutil

import pandas as pd
import pytest
import timm
import torch
import transformers
from examples import ALL_ROWS, WORDS, frame, reviews, saved


@pytest.fixture
def table_model(train, tmp_path):
    path = saved(frame(["007", "=1+1"]), tmp_path / "first.csv")
    return train("data=table", f"data.path={path}", "data.target=label", "elm.hidden=40", *ALL_ROWS)["model"]


@pytest.fixture
def timm_model(train, pictures, monkeypatch):
    create = timm.create_model
    with monkeypatch.context() as patch:
        patch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **more))
        data = ("data=folder", f"data.path={pictures('first')}", "data.size=32", *ALL_ROWS)
        return train(*data, "backbone=timm", "backbone.name=test_resnet", "elm.layer=layer2")["model"]


@pytest.fixture
def hf_model(train, tmp_path):
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "the",
        "film",
        *(w for group in WORDS.values() for w in group),
    ]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(tmp_path / "bert")
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path / "bert")
    texts, y = reviews(["happy", "sad"])
    path = saved(pd.DataFrame({"id": range(60), "review": texts, "mood": y}), tmp_path / "reviews.csv")
    data = ("data=table", f"data.path={path}", "data.target=mood", "data.size=12")
    run = train(*data, "backbone=hf", f"backbone.name={tmp_path / 'bert'}", "elm.layer=encoder.layer.0")
    shutil.rmtree(tmp_path / "bert")
    return run["model"]
