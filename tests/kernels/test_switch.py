"""The off switch, and the checks that catch a kernel that has gone wrong."""

from unittest import mock

import pytest
import torch
from reference import assert_batch, blobs
from torch.utils._python_dispatch import TorchDispatchMode

from elmhead import OSELM, kernels
from elmhead.backbones import VGG16, Signature
from elmhead.backbones.cut import BackboneCut
from elmhead.kernels import convolutions, cores, linear
from elmhead.kernels.precision import full_precision

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
X, Y = blobs(3000, 64)


def vgg_cut():
    backbone = VGG16(Signature((3, 32, 32), 10), 0.5).eval()
    return BackboneCut(backbone, [backbone.net.flatten])


@pytest.mark.parametrize("switch", ["0", "1"])
def test_one_switch_turns_every_kernel_off(monkeypatch, switch):
    libraries = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            libraries.add(operator.namespace)
            return operator(*arguments, **keywords or {})

    monkeypatch.setenv("ELMHEAD_KERNELS", switch)
    cut = vgg_cut()
    with Watch(), mock.patch.object(cores, "share", wraps=cores.share) as share:
        cut(cut.network.example())
        head = OSELM(200).fit(X.astype("f"), Y)
    assert ("mkldnn" in libraries, share.called) == (switch == "1", switch == "1" and cores.AVAILABLE)
    assert_batch(head, X.astype("f"), Y, tolerance=1e-4)


def test_a_kernel_that_is_wrong_only_on_full_batches_is_caught(monkeypatch):
    cut, winograd = vgg_cut(), convolutions._winograd
    x = cut.network.example(cut.batch_size)
    monkeypatch.setattr(convolutions, "_winograd", lambda *plan: lambda x: 2 * winograd(*plan)(x))
    cut(x[:2])
    assert not cut._checked.failed
    with full_precision(x.device):
        torch.testing.assert_close(cut(x), cut.plain(x)[0], rtol=0, atol=0)
    assert cut._checked.failed


@pytest.mark.parametrize("fault", [AttributeError, lambda x: torch.ones(len(x), 200)])
def test_a_head_survives_a_missing_or_wrong_operator(monkeypatch, fault):
    monkeypatch.setattr(linear, "_checked", kernels.Checked())
    monkeypatch.setattr(linear, "WORTH_FROM", 0)
    monkeypatch.setattr(linear.Linear, "_fast", mock.Mock(side_effect=fault))
    assert (OSELM(200).fit(X.astype("f"), Y).predict(X) == Y).all() and linear._checked.failed


def test_precision_is_set_where_a_submodule_hides_cudnns_rnn(monkeypatch):
    setting = type(torch.backends.cudnn.conv)("cuda", "rnn")
    monkeypatch.setitem(vars(torch.backends.cudnn), "rnn", object())  # as torch 2.9 and 2.10 do, once an RNN is on CUDA
    with full_precision(torch.device("cpu")):
        assert setting.fp32_precision == "ieee"
