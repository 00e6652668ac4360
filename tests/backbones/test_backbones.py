from unittest import mock

import pytest
import torch
from torch import nn

from elmhead.backbones import LRF, LSTM, MLP, RNN, VGG16, Custom, Identity, Signature, Timm
from elmhead.backbones.cut import BackboneCut
from elmhead.backbones.layers import Layers
from elmhead.kernels.precision import full_precision
from elmhead.lightning.frozen import freeze
from elmhead.lightning.pretrainer import best_precision

CPU, PICTURES, TEXTS = torch.device("cpu"), Signature((3, 32, 32), 10), Signature((50,), 1, 3800)
BACKBONES = {
    "vgg16": lambda: VGG16(PICTURES, width=0.1, dropout=0.3),
    "vgg16 on odd sizes": lambda: VGG16(Signature((45, 70), 3), width=0.1),
    "rnn": lambda: RNN(TEXTS),
    "rnn on pictures": lambda: RNN(PICTURES),
    "lstm": lambda: LSTM(TEXTS, pool="last"),
    "mlp": lambda: MLP(Signature((4,), 3)),
    "lrf": lambda: LRF(PICTURES),
    "none": lambda: Identity(PICTURES),
    "resnet": lambda: Timm.fetch("test_resnet", 32, weights=False),
    "vit": lambda: Timm.fetch("test_vit", 32, weights=False),
}


def trainable(module):
    return sum(p.numel() for p in module.parameters() if p.requires_grad)


def cut_at(backbone, *names, max_width=4096):
    layers = Layers(backbone)
    return BackboneCut(backbone, [layers.modules[layers.find(name)] for name in names], max_width)


def features(backbone, layer, x, max_width=4096):
    return cut_at(backbone, layer, max_width=max_width)(x)


def test_the_papers_layer_numbers_and_sizes():
    layers = Layers(VGG16(PICTURES))
    kinds = {i: type(layers.modules[layers.find(i)]) for i in (55, 57, 61, 65)}
    assert kinds == {55: nn.Flatten, 57: nn.Linear, 61: nn.Linear, 65: nn.Linear}
    assert (len(layers.names), layers.find("features"), layers.find("logits")) == (65, layers.find(55), layers.find(65))
    assert layers.trace.shapes[layers.modules["flatten"]] == (512,)
    assert round(trainable(layers.backbone) / 1e6) == 15
    assert (trainable(MLP(Signature((4,), 3))), trainable(RNN(TEXTS))) == (131, 126_993)
    assert Layers(RNN(TEXTS)).find(4) == "recurrent"


@pytest.mark.parametrize("name", BACKBONES)
def test_every_cut_gives_the_plain_networks_output(name):
    torch.manual_seed(0)
    backbone = BACKBONES[name]()
    x = backbone.example(5)
    backbone(3 * x if x.is_floating_point() else x)  # gives BatchNorm statistics worth folding
    layers, plain = Layers(backbone.eval()), {}
    names = [name for name in layers.names if layers.has(name)]
    for name in names:
        layers.modules[name].register_forward_hook(
            lambda m, _, out: plain.setdefault(m, out.detach().clone()) is None or None
        )
    backbone(x)
    for name in names:
        expected = plain[layers.modules[name]]
        if expected.ndim == 4 and backbone.has_channels_last(expected.shape[1:]):
            expected = expected.permute(0, 3, 1, 2)
        expected = expected.mean(1) if expected.ndim == 3 and backbone.signature.vocabulary else expected.flatten(1)
        found = features(backbone, name, x, 2**30)
        assert (found - expected).abs().max() <= 1e-4 * expected.abs().max()
        assert features(backbone, name, x, 512).shape[1] <= max(512, *plain[layers.modules[name]].shape[1:])


def test_a_cut_before_an_in_place_relu_keeps_its_negative_values():
    backbone = VGG16(PICTURES, width=0.1).eval()
    assert cut_at(backbone, "norm1_1", "flatten", max_width=2**20).each(backbone.example())[0].min() < 0


def test_nothing_after_the_cut_runs_or_is_saved():
    backbone, calls = VGG16(PICTURES, width=0.1).eval(), []
    backbone.net.linear6.register_forward_hook(lambda *_: calls.append(1))
    cut = cut_at(backbone, "flatten")
    calls.clear()
    cut(backbone.example())
    assert not calls
    assert {key.split(".")[1][:4] for key in Layers(backbone).state_up_to(["flatten"])} == {
        "mean",
        "spre",
        "conv",
        "norm",
    }


@pytest.mark.parametrize("name", ["vgg16", "resnet"])
def test_the_faster_convolutions_run_and_leave_the_network_as_it_was(name):
    backbone = BACKBONES[name]()
    cut, x = cut_at(backbone, "features"), backbone.example()
    cut(x)
    with mock.patch.object(nn.Conv2d, "forward", side_effect=AssertionError):
        cut(x)
    assert not any("forward" in vars(module) for module in backbone.modules())


def test_batchnorm_is_not_folded_where_its_input_has_another_use():
    class Shortcut(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
            nn.init.normal_(self.norm.bias)

        def forward(self, x):
            x = self.conv(x)
            return self.norm(x) + x

    backbone = Custom(PICTURES, Shortcut(), pixels=False).eval()
    x = backbone.example(3)
    torch.testing.assert_close(features(backbone, "output", x), backbone(x).flatten(1))


@pytest.mark.parametrize("layer", [2, 4, 7])
@pytest.mark.parametrize("name", ["rnn", "lstm"])
def test_a_short_text_has_the_same_features_beside_a_long_one(name, layer):
    backbone, ids = BACKBONES[name](), torch.arange(100).view(2, 50)
    ids[0, 3:] = -1
    torch.testing.assert_close(features(backbone, layer, ids)[0], features(backbone, layer, ids[:1, :3])[0])


@pytest.mark.parametrize("layer", [0, 8, 1, "nope", 2.5])
def test_a_wrong_layer_gets_the_table(layer):
    with pytest.raises(ValueError, match=r"4  recurrent +Recurrence +16 += features"):
        Layers(RNN(TEXTS)).find(layer)


def test_a_frozen_backbone_ignores_its_parents_training_mode():
    parent = nn.Sequential(backbone := VGG16(PICTURES, width=0.1, dropout=0.5))
    freeze([backbone])
    before, x = {k: v.clone() for k, v in backbone.state_dict().items()}, 100 + backbone.example(4)
    assert torch.equal(parent.train()(x), parent.train()(x))
    torch.testing.assert_close(backbone.state_dict(), before, rtol=0, atol=0)


def test_features_ignore_a_programs_wish_for_tf32(cuda_matmul):
    cuda_matmul.fp32_precision = "tf32"
    with full_precision(CPU):
        assert cuda_matmul.fp32_precision == "ieee"
    assert cuda_matmul.fp32_precision == "tf32"


@pytest.mark.parametrize(("name", "precision"), [("vgg16", "bf16-mixed"), ("rnn", "32-true"), ("lstm", "32-true")])
def test_the_precision_of_pretraining_on_a_gpu(name, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert best_precision(BACKBONES[name](), torch.device("cuda")) == precision
