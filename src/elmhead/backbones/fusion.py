"""Faster stand-ins for a frozen network's convolutions. `Cut` checks that they leave its features alone."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from elmhead.backbones.tracing import Trace
from elmhead.kernels.convolutions import Convolution, Kernel, kernel, plain

Forwards = dict[nn.Module, Callable[[Tensor], Tensor]]  # what to call in place of each module's `forward`


def can_fuse(module: nn.Module) -> bool:
    if type(module) is not nn.Conv2d or "forward" in vars(module):
        return False
    return module.weight.dtype is torch.float32 and module.padding_mode == "zeros" and type(module.padding) is tuple


def float32_kernel(conv: Convolution, shape: tuple[int, ...], relu: bool) -> Kernel:
    return (kernel if conv.weight.is_cpu and torch.backends.mkldnn.is_available() else plain)(conv, shape, relu)


def fused(
    trace: Trace, tapped: Collection[nn.Module], batch_size: int, make: Callable[..., Kernel] = float32_kernel
) -> Forwards:
    """Fold each BatchNorm and ReLU into the convolution that feeds it, and go channels-last.

    The outputs of the `tapped` modules stay as they were. `make` gives each kernel, for batches of `batch_size`.
    """
    feeds = {source: module for module, source in trace.fed_by.items() if not {source, module} & trace.repeated}

    def follower(module: nn.Module, kind: type) -> nn.Module | None:
        after = feeds.get(module)
        if after is None or type(after) is not kind or "forward" in vars(after):
            return None
        is_read_between = any(trace.finished[module] <= trace.finished[tap] < trace.started[after] for tap in tapped)
        return None if is_read_between else after

    forwards: Forwards = {}
    for conv in filter(can_fuse, trace.input_shapes):
        assert isinstance(conv, nn.Conv2d)
        weight, bias, last = conv.weight, conv.bias, cast(nn.Module, conv)
        norm = follower(conv, nn.BatchNorm2d)
        if isinstance(norm, nn.BatchNorm2d) and norm.running_mean is not None and norm.running_var is not None:
            statistics = norm.running_mean, norm.running_var, norm.eps
            weight, bias = fuse_conv_bn_weights(weight, bias, *statistics, norm.weight, norm.bias)
            forwards[norm], last = _unchanged, norm
        weight = weight.contiguous(memory_format=torch.channels_last)
        folded = Convolution(weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)
        if relu := follower(last, nn.ReLU):
            forwards[relu] = _unchanged
        forwards[conv] = make(folded, (batch_size, *trace.input_shapes[conv]), relu is not None)
    return forwards


@contextmanager
def standing_in(forwards: Forwards) -> Iterator[None]:
    """Inside this block, the modules run their stand-ins. Their weights are never touched."""
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module in forwards:
            vars(module).pop("forward", None)


def _unchanged(input: Tensor) -> Tensor:
    return input
