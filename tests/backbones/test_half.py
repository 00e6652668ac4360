"""Half precision is used only where the features survive it."""

import pytest
import torch
import transformers
from torch import nn

from elmhead.backbones import VGG16, HuggingFace, Signature, Timm
from elmhead.backbones.cut import BackboneCut
from elmhead.kernels import half

pytestmark = pytest.mark.skipif(not half.types_for(torch.device("cpu")), reason="this CPU has no bfloat16")


def cuts(backbone, layer=None):
    return (BackboneCut(backbone, [layer or backbone.features], precision=way) for way in ("auto", "float32"))


def error(found, expected):
    return float((found.detach() - expected).norm() / expected.norm())


def bert():
    config = transformers.BertConfig(vocab_size=50, hidden_size=24, num_hidden_layers=1, intermediate_size=32)
    return HuggingFace(Signature((20,), vocabulary=50), {}, transformers.BertModel(config))


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "bert"])
def test_features_are_near_float32s_whatever_their_batch(name):
    torch.manual_seed(0)
    backbone = (bert() if name == "bert" else Timm.fetch(name, 32, weights=False)).eval()
    (halved, exact), rows = cuts(backbone), backbone.example(9)
    if name == "bert":
        rows[::2, 3:] = -1
    found = halved(rows)
    assert (halved.dtype, found.dtype) == (torch.bfloat16, torch.float32)
    assert 1e-6 < error(found, exact(rows)) < 0.03
    assert error(halved(rows[:1]), found[:1]) < 5e-3
    assert error(halved.plain(rows)[0], exact(rows)) < 1e-4
    assert {weight.dtype for weight in backbone.parameters()} == {torch.float32}


class Shortcut(nn.Module):
    """Folding its BatchNorm would change the output by less than half precision may."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)
        nn.init.constant_(self.norm.weight, 1.08)

    def forward_features(self, x):
        x = self.conv(x)
        return self.norm(x) + x

    def forward_head(self, x, pre_logits=False):
        return x.flatten(1)


def test_a_small_wrong_folding_is_not_taken_for_rounding():
    backbone = Timm(Signature((3, 8, 8)), "", {}, Shortcut()).eval()
    (halved, exact), rows = cuts(backbone), backbone.example()
    assert error(halved(rows), exact(rows)) < 0.01 and halved.dtype is torch.bfloat16


def test_a_network_that_needs_float32_gets_it():
    net = Shortcut()
    net.forward_head = lambda x, pre_logits=False: (x.flatten(1) + 1000) - 1000
    backbone = Timm(Signature((3, 8, 8)), "", {}, net).eval()
    (halved, exact), rows = cuts(backbone), backbone.example()
    assert error(halved(rows), exact(rows)) < 1e-3 and halved.dtype is torch.float32


def test_a_later_overflow_moves_on_to_the_next_type(monkeypatch):
    monkeypatch.setattr(half, "types_for", lambda _: [torch.float16, torch.bfloat16])
    monkeypatch.setattr(half, "direct", half.plain)  # as on a GPU
    backbone = Timm(Signature((3, 8, 8)), "", {}, Shortcut()).eval()
    (halved, exact), rows = cuts(backbone), backbone.example()
    assert error(halved(rows), exact(rows)) < 0.01 and halved.dtype is torch.float16
    assert error(halved(1e6 * rows), exact(1e6 * rows)) < 0.01 and halved.dtype is torch.bfloat16


def test_only_pretrained_backbones_are_halved():
    backbone = VGG16(Signature((3, 8, 8), 2), width=0.1)
    assert next(cuts(backbone, backbone.net.flatten)).dtype is torch.float32
