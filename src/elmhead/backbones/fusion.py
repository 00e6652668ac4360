"""Rewrites that make a frozen network's convolutions faster. `Cut` checks that they leave its features alone."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from elmhead.backbones.kernels import kernel
from elmhead.backbones.layers import Trace


def fuse(trace: Trace, tapped: Collection[nn.Module], onednn_batch: int | None) -> None:
    """Fold each BatchNorm into the convolution that feeds it, and go channels-last. `tapped` outputs are kept.

    With `onednn_batch`, the convolutions also take in their ReLUs and become CPU kernels packed for that batch size.
    """
    feeds = {source: module for module, source in trace.fed_by.items() if not {source, module} & trace.repeated}

    def follower(module: nn.Module, kind: type) -> nn.Module | None:
        after = feeds.get(module)
        if after is None or type(after) is not kind:
            return None
        return (
            None if any(trace.finished[module] <= trace.finished[t] < trace.started[after] for t in tapped) else after
        )

    for conv in trace.shapes:
        if type(conv) is not nn.Conv2d:
            continue
        norm = follower(conv, nn.BatchNorm2d)
        if isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats:
            folded = fuse_conv_bn_eval(conv, norm)
            conv.weight, conv.bias = folded.weight, folded.bias
            _replace(norm, _unchanged)
        conv.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if onednn_batch and conv.padding_mode == "zeros" and not isinstance(conv.padding, str):
            relu = follower(norm or conv, nn.ReLU)
            _replace(conv, kernel(conv, (onednn_batch, *trace.input_shapes[conv]), relu is not None))
            if relu:
                _replace(relu, _unchanged)


def _replace(module: nn.Module, forward: Callable[[Tensor], Tensor]) -> None:
    module.forward = forward  # type: ignore[method-assign]


def _unchanged(input: Tensor) -> Tensor:
    return input
