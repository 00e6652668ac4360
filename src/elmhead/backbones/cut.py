"""Features from a frozen network: run it as far as the cut, and pool what comes out to a bounded width."""

import copy
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmhead.backbones.base import EXAMPLE_TOKENS, PADDING, Backbone, mean_over_steps, trimmed
from elmhead.backbones.fusion import fuse
from elmhead.backbones.layers import Layers, Trace, first_tensor, hooked

MAX_WIDTH = 4096
CPU_BATCH_VALUES = 2**21  # the largest output of a batch then stays in a CPU's cache
GPU_BATCH_VALUES = 2**27


class _Reached(BaseException):
    """Stops a forward pass. Not an Exception, so that no module catches it."""


def capture(modules: Sequence[nn.Module], run: Callable[[], Any], reduce: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """Call `run` until each of `modules` has given an output, and no further. Returns copies of them, reduced."""
    found: dict[nn.Module, Tensor] = {}
    wanted = set(modules)

    def keep(module: nn.Module, _: Any, output: Any) -> None:
        if module not in found:
            found[module] = reduce(first_tensor(output)).clone()  # an in-place layer may follow
        if len(found) == len(wanted) and not torch.compiler.is_compiling():  # an export drops unused steps itself
            raise _Reached

    with hooked([module.register_forward_hook(keep) for module in wanted]), suppress(_Reached):
        run()
    if len(found) < len(wanted):
        raise ValueError("The forward pass never calls the layer to cut at.")
    return [found[module] for module in modules]


def pooled(output: Tensor, max_width: int, real: Tensor | None = None) -> Tensor:
    """One row of features for each input row. `real` marks the steps of a sequence that are not padding."""
    too_wide = math.prod(output.shape[1:]) > max_width
    if output.ndim == 3 and real is not None:
        output = mean_over_steps(output, real)
    elif output.ndim == 3 and too_wide:
        output = output.mean(1)
    elif output.ndim == 4 and too_wide:
        side = max(1, math.isqrt(max_width // output.shape[1]))
        output = F.adaptive_avg_pool2d(output, (min(side, output.shape[2]), min(side, output.shape[3])))
    elif output.ndim > 4 and too_wide:
        output = output.flatten(2).mean(2)
    return output.flatten(1) if output.ndim > 1 else output[:, None]


def freeze(module: nn.Module) -> None:
    """No gradients, no dropout and no running statistics, even if a parent is later put in training mode."""
    for part in module.requires_grad_(False).eval().modules():
        if _stay_frozen not in part._forward_pre_hooks.values():
            part.register_forward_pre_hook(_stay_frozen)


def _stay_frozen(module: nn.Module, _: Any) -> None:
    module.training = False


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Plain float32, so that features do not depend on the device or the batch beyond rounding."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operations = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.conv, mkldnn.matmul)
    before = [operation.fp32_precision for operation in operations]
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for operation, precision in zip(operations, before, strict=True):
            operation.fp32_precision = precision


class Cut(nn.Module):
    """A private, frozen and faster copy of a backbone that gives the features of some of its layers.

    A `portable` one keeps to operations that can be exported.
    """

    def __init__(
        self, backbone: Backbone, names: list[str], max_width: int, device: torch.device, portable: bool = False
    ) -> None:
        super().__init__()
        self.names, self.max_width, self.device = names, max_width, device
        self._lock = threading.Lock()
        trace = self._copy(backbone)
        end = max(trace.finished[module] for module in self._tapped)
        trace.shapes = {module: shape for module, shape in trace.shapes.items() if trace.finished[module] <= end}
        longer = backbone.signature.shape[0] / EXAMPLE_TOKENS if backbone.signature.vocabulary else 1
        values = CPU_BATCH_VALUES if device.type == "cpu" else GPU_BATCH_VALUES
        self.batch_size = min(max(int(values / longer / max(map(math.prod, trace.shapes.values()))), 4), 4096)
        onednn = device.type == "cpu" and torch.backends.mkldnn.is_available() and not portable
        with full_precision(device):
            example = backbone.example().to(device)
            expected = self(example)
            # A BatchNorm's input may have another use, a `view` may need the usual layout, or torch may have changed.
            with suppress(RuntimeError, AttributeError):
                fuse(trace, self._tapped, self.batch_size if onednn else None)
                if (self(example) - expected).abs().max() <= 1e-4 * expected.abs().max():
                    return
        self._copy(backbone)

    def _copy(self, backbone: Backbone) -> Trace:
        self.backbone = copy.deepcopy(backbone).to(self.device).eval().requires_grad_(False)
        layers = Layers(self.backbone)
        self._tapped = [layers.modules[name] for name in self.names]
        return layers.trace

    def _taps(self, x: Tensor) -> list[Tensor]:
        real = x != PADDING if self.backbone.signature.vocabulary else None

        def reduce(output: Tensor) -> Tensor:
            if self.backbone.maps_channels_last and output.ndim == 4 and output.shape[1] == output.shape[2]:
                output = output.permute(0, 3, 1, 2)
            return pooled(output, self.max_width, real)

        return capture(self._tapped, lambda: self.backbone(x), reduce)

    def forward(self, x: Tensor) -> Tensor:
        """One batch's features, joined."""
        return torch.cat(self._taps(x), 1)

    def features(self, x: Tensor) -> list[Tensor]:
        """(rows, width) for each layer, computed in batches of the size that suits the device."""
        tokens = bool(self.backbone.signature.vocabulary)
        if tokens:  # texts of like length share a batch, which spares most of the padding
            order = (x != PADDING).sum(1).argsort(stable=True)
            x = x[order]
        with self._lock, full_precision(self.device):
            parts = [self._taps((trimmed(b) if tokens else b).to(self.device)) for b in x.split(self.batch_size)]
        joined = [torch.cat(layer) for layer in zip(*parts, strict=True)]
        return [layer[order.argsort()] for layer in joined] if tokens else joined

    def joined_features(self, x: Tensor) -> Tensor:
        """`features` side by side, as a head takes them."""
        return torch.cat(self.features(x), 1)
