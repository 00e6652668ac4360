"""Pretrained networks get their makers' preprocessing and pooling, and are the same when built from a file."""

import json
import pickle

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer

from elmhead.backbones import HuggingFace, Signature, Timm
from elmhead.backbones.cut import BackboneCut
from elmhead.backbones.layers import Layers
from elmhead.data.encoders import Images, Tokens

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "query", ":", "good", "bad", "film", "the"]
TEXTS = ["the GOOD film", "bad", "", "good bad the film " * 9]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 16, "num_hidden_layers": 2, "intermediate_size": 16}


def features(backbone, rows):
    """By a backbone that is built again, as a model file does it."""
    twin = type(backbone)(backbone.signature, **json.loads(json.dumps(backbone.options))).eval()
    layers = Layers(twin)
    twin.load_state_dict(Layers(backbone).state_up_to(["features"]), strict=False)
    return BackboneCut(twin, [layers.modules["features"]])(rows)


def saved(net, folder):
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    net.save_pretrained(folder)
    return str(folder)


def bert(**more):
    return transformers.BertModel(transformers.BertConfig(**SIZES, num_attention_heads=2), **more)


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def sentence_encoder(folder, pooling, steps=("Dense", "Normalize")):
    saved(bert(), folder)
    modules = [("", "Transformer"), ("Pooling", "Pooling"), *zip(steps, steps, strict=True)]
    listed = [{"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules]
    write(folder / "modules.json", listed)
    write(folder / "sentence_bert_config.json", {"max_seq_length": 12, "do_lower_case": True})
    write(folder / "config_sentence_transformers.json", {"prompts": {"q": "Query: "}, "default_prompt_name": "q"})
    write(folder / "Pooling" / "config.json", {"word_embedding_dimension": 16, **pooling})
    width = 16 * len(pooling.get("pooling_mode", "1"))
    dense = {"in_features": width, "out_features": 8, "activation_function": "torch.nn.modules.activation.Tanh"}
    write(folder / "Dense" / "config.json", dense)
    weights = {"linear.weight": torch.randn(8, width) / width, "linear.bias": torch.randn(8) / 9}
    save_file(weights, folder / "Dense" / "model.safetensors")
    return str(folder)


@pytest.mark.parametrize(
    "pooling",
    [
        {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
        {"pooling_mode": ["lasttoken", "max", "mean", "weightedmean", "mean_sqrt_len_tokens", "cls"]},
        {"pooling_mode": ["mean", "max", "weightedmean", "cls"], "include_prompt": False},
    ],
)
def test_a_sentence_encoder_equals_sentence_transformers(pooling, tmp_path):
    backbone = HuggingFace.fetch(name := sentence_encoder(tmp_path, pooling))
    found = features(backbone, Tokens(**backbone.preprocessing, tidy=True)(TEXTS))
    np.testing.assert_allclose(found, SentenceTransformer(name, device="cpu").encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize("telling", ["features", "joined"])
def test_a_run_joins_layers_only_where_that_helps(telling, trained, tmp_path):
    torch.manual_seed(0)
    backbone = HuggingFace.fetch(name := sentence_encoder(tmp_path, {"pooling_mode": ["cls", "max", "mean", "mean"]}))
    texts = [" ".join(words) for words in np.random.default_rng(0).choice(WORDS[5:], (200, 5))]
    ids = Tokens(**backbone.preprocessing, tidy=True)(texts)
    x = BackboneCut(backbone, [getattr(backbone, telling)])(ids).detach().numpy()
    y = x[:, 0] / x[:, 0].std() + 0.3 * np.random.default_rng(1).normal(size=len(x))
    model = trained(texts, y, "backbone=hf", f"backbone.name={name}", "data.task=regression")
    assert model.cuts == [telling] and x.shape[1] == {"features": 8, "joined": 16 + 8}[telling]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).features(texts), x, atol=0.02)


def test_a_step_that_we_cannot_follow_is_named(tmp_path):
    with pytest.raises(OSError, match="WordWeights"):
        HuggingFace.fetch(sentence_encoder(tmp_path, {}, ["WordWeights"]))


@pytest.mark.parametrize("kind", ["T5EncoderModel", "BERT with no pooler"])
def test_a_part_of_a_network_gives_the_mean_of_its_tokens(kind, tmp_path):
    t5 = transformers.T5Config(vocab_size=len(WORDS), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    net = (transformers.T5EncoderModel(t5) if kind == "T5EncoderModel" else bert(add_pooling_layer=False)).eval()
    backbone = HuggingFace.fetch(saved(net, tmp_path))
    ids = torch.tensor([[2, 7, 9, 3], [2, 8, 3, -1]])
    torch.testing.assert_close(features(backbone, ids)[1], net(input_ids=ids[1:, :3])[0][0].mean(0))


def test_networks_that_would_give_wrong_features_are_refused(tmp_path):
    dpr = transformers.DPRContextEncoder(transformers.DPRConfig(**SIZES, num_attention_heads=2))
    with pytest.raises(ValueError, match="checkpoint lacks"):
        HuggingFace.fetch(saved(dpr, tmp_path / "dpr"))
    with pytest.raises(ValueError, match="FNetModel.*padding"):
        HuggingFace.fetch(saved(transformers.FNetModel(transformers.FNetConfig(**SIZES)), tmp_path / "fnet"))
    bert().save_pretrained(tmp_path / "bytes")
    transformers.ByT5Tokenizer().save_pretrained(tmp_path / "bytes")
    with pytest.raises(ValueError, match="ByT5Tokenizer"):
        HuggingFace.fetch(str(tmp_path / "bytes"))


def test_a_timm_folder_keeps_its_arguments_and_preprocessing(tmp_path):
    net = timm.create_model("test_resnet", global_pool="max").eval()
    save_file(net.state_dict(), tmp_path / "model.safetensors")
    facts = {**net.pretrained_cfg, "input_size": [3, 32, 48], "crop_mode": "border"}
    config = {"architecture": "test_resnet", "model_args": {"global_pool": "max"}, "pretrained_cfg": facts}
    write(tmp_path / "config.json", config)
    backbone = Timm.fetch(f"local-dir:{tmp_path}")
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 40, 3), dtype=np.uint8))
    pixels = timm.data.create_transform(**timm.data.resolve_data_config(facts))(picture)[None]
    expected = net.forward_head(net.forward_features(pixels), pre_logits=True)
    torch.testing.assert_close(
        features(backbone, Images(**backbone.preprocessing)([picture])), expected, atol=1e-3, rtol=1e-3
    )


def test_a_file_cannot_make_timm_load_anything(tmp_path):
    build = {"pretrained": True, "checkpoint_path": str(tmp_path / "absent.pth"), "num_classes": 3}
    assert Timm(Signature((3, 32, 32)), "test_resnet", build).net.num_classes == 3


def test_cached_attention_biases_follow_loaded_weights():
    build = {"embed_dims": [8, 8, 8, 8], "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1], "window_sizes": [2] * 4}
    net = timm.create_model("tiny_vit_5m_224", **build).eval()
    for weight in net.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    backbone = Timm(Signature((3, 64, 64)), "tiny_vit_5m_224", build, net)
    rows = backbone.example()
    torch.testing.assert_close(
        features(backbone, rows), net.forward_head(net.forward_features(rows), True), atol=1e-3, rtol=1e-3
    )


def test_maps_are_pooled_over_their_sides_in_either_layout():
    backbone = Timm.fetch("test_resnet", 32, weights=False)
    assert backbone.has_channels_last((28, 28, 192)) and not backbone.has_channels_last((192, 28, 28))
