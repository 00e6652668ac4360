from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from elmhead.backbones import VGG16, Signature
from elmhead.backbones.cut import BackboneCut
from elmhead.kernels import convolutions as kernels

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


def arguments_of(conv):
    return kernels.Convolution(conv.weight, conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups)


@given(
    size=st.tuples(st.integers(1, 11), st.integers(1, 11)),
    channels=st.tuples(st.integers(1, 20), st.integers(2, 20)),  # torch 2.9 gets a lone output channel wrong
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_every_form_equals_the_convolution_on_full_and_partial_batches(size, channels, flags):
    bias, relu, winograd = flags
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(*channels, 3, padding=1, bias=bias).requires_grad_(False)
    x = torch.randn(3, channels[0], *size)
    with mock.patch.object(kernels, "_winograd_is_cheaper", return_value=winograd):
        kernel = kernels.kernel(arguments_of(conv), x.shape, relu)
    for batch in (x, x[:2]):
        torch.testing.assert_close(kernel(batch), conv(batch).relu() if relu else conv(batch), atol=3e-5, rtol=0)


@pytest.mark.parametrize("other", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"kernel_size": 5}])
def test_winograd_is_for_plain_three_by_three_kernels(other):
    plain, shape = {"kernel_size": 3, "padding": 1}, (32, 256, 4, 4)
    assert kernels._winograd_is_cheaper(arguments_of(torch.nn.Conv2d(256, 256, **plain)), shape)
    assert not kernels._winograd_is_cheaper(arguments_of(torch.nn.Conv2d(256, 256, **plain | other)), shape)


def test_a_full_batch_of_vgg_features_goes_through_winograd_in_float32():
    torch.manual_seed(0)
    backbone = VGG16(Signature((3, 32, 32), 10), 0.5)
    x = torch.randint(256, (70, 3, 32, 32), dtype=torch.uint8)
    with torch.no_grad():
        for _ in range(20):
            backbone(x[:4])  # real BatchNorm statistics
        expected = backbone.eval().net[:54](x.float())
    cut = BackboneCut(backbone, [backbone.net.flatten])
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # as set_float32_matmul_precision("medium") does
    try:
        with mock.patch.object(kernels, "_winograd", wraps=kernels._winograd) as built:
            assert (cut(x) - expected).abs().max() < 2e-5 * expected.abs().max()
        assert built.called and not cut._checked.failed and torch.backends.mkldnn.matmul.fp32_precision == "bf16"
    finally:
        torch.backends.mkldnn.matmul.fp32_precision = "none"
