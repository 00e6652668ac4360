"""Frozen convolutions and linear layers in 16 bits. They round their inputs, add up in float32, and round the sum."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from elmhead.kernels import enabled
from elmhead.kernels.convolutions import Convolution, Kernel, direct, plain

USUAL_ROWS = 1024  # that a linear layer's weights are packed for


def types_for(device: torch.device) -> list[torch.dtype]:
    """The 16-bit types that this device multiplies faster than float32, best first."""
    if not enabled():
        return []
    if device.type == "cuda":  # float16 is 8 times as fine, but can overflow
        return [torch.float16, *[torch.bfloat16] * torch.cuda.is_bf16_supported(including_emulation=False)]
    is_native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return [torch.bfloat16] if is_native and torch.backends.mkldnn.is_available() else []


def convolution(conv: Convolution, shape: tuple[int, ...], relu: bool, dtype: torch.dtype) -> Kernel:
    """`conv`, and a ReLU if asked, for batches of about this (batch, channels, height, width)."""
    conv = conv._replace(weight=conv.weight.to(dtype), bias=None if conv.bias is None else conv.bias.to(dtype))
    kernel = (direct if conv.weight.is_cpu else plain)(conv, shape, relu)
    return lambda x: kernel(x.to(dtype))


def linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Kernel:
    """x W' + b. On a CPU one kernel serves every batch size, so a row's result does not depend on it."""
    weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
    if not weight.is_cpu:
        return partial(F.linear, weight=weight, bias=bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
    return lambda x: torch.ops.mkldnn._linear_pointwise.default(x.to(dtype), packed, bias, "none", [], "")
