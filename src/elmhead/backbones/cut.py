"""Features from a frozen network: run it as far as a layer, the cut, and pool what comes out to a bounded width."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmhead.backbones import fusion
from elmhead.backbones.base import EXAMPLE_TOKENS, PADDING, Backbone, mean_over_steps, trimmed
from elmhead.backbones.tracing import Trace, device_of, evaluating, first_tensor, hooked, trace
from elmhead.devices import upload
from elmhead.kernels import Checked
from elmhead.kernels.precision import full_precision

MAX_WIDTH = 4096
CPU_BATCH_VALUES = 2**21  # the largest output of a batch then stays in a CPU's cache
GPU_BATCH_VALUES = 2**27


class _Reached(BaseException):
    """Stops a forward pass. Not an Exception, so that no module catches it."""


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


class Cut:
    """Gives the features of some `layers` of any `network`, whose weights must not change meanwhile.

    `mask` takes a batch of inputs, and marks the (rows, steps) of a sequence that are not padding.
    """

    def __init__(
        self,
        network: nn.Module,
        layers: Sequence[nn.Module],
        max_width: int = MAX_WIDTH,
        mask: Callable[[Any], Tensor] | None = None,
    ) -> None:
        self.network, self.layers, self.max_width, self.mask = network, layers, max_width, mask
        self.trace: Trace | None = None  # what runs as far as the cut; the first batch shows it
        self.batch_shape: tuple[int, ...] = ()  # of the batches that the fused network is made for
        self._fused: fusion.Forwards = {}
        self._fusable = False
        self._checked, self._lock = Checked(), threading.Lock()

    def __call__(self, x: Any) -> Tensor:
        """(rows, width): the layers' features side by side, as a head takes them."""
        features = self.each(x)
        return features[0] if len(features) == 1 else torch.cat(features, 1)

    def each(self, x: Any) -> list[Tensor]:
        """(rows, width) for each layer. `x` is one batch, as the network's `forward` takes it."""
        with self._frozen():
            return self._batch(x)

    def plain(self, x: Any) -> list[Tensor]:
        """The same by the network's own operators, in whatever mode it is in. Nothing after the cut runs."""
        found: dict[nn.Module, Tensor] = {}
        wanted, real = set(self.layers), self.mask(x).bool() if self.mask else None

        def keep(module: nn.Module, _: Any, output: Any) -> None:
            if module not in found:
                found[module] = self._pooled(first_tensor(output), real).clone()  # an in-place layer may follow
            if len(found) == len(wanted) and not torch.compiler.is_compiling():  # an export drops unused steps itself
                raise _Reached

        with hooked([module.register_forward_hook(keep) for module in wanted]), suppress(_Reached):
            self.network(x)
        if len(found) < len(wanted):
            raise ValueError("The forward pass never calls the layer to cut at.")
        return [found[module] for module in self.layers]

    def _pooled(self, output: Tensor, real: Tensor | None) -> Tensor:
        return pooled(output, self.max_width, real)

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        with self._lock, evaluating(self.network), full_precision(device_of(self.network)):
            yield

    def _adopt(self, found: Trace, batch_shape: tuple[int, ...]) -> None:
        self.trace, self.batch_shape = found, batch_shape
        self._fusable = bool(batch_shape) and any(map(fusion.can_fuse, found.input_shapes))

    def _batch(self, x: Any) -> list[Tensor]:
        shape = tuple(x.shape) if isinstance(x, Tensor) else ()
        if self.trace is None:
            self._adopt(trace(self.network, lambda: self.plain(x)), shape)
        if not self._fusable or shape[1:] != self.batch_shape[1:]:
            return self.plain(x)
        # A BatchNorm's input may have another use, or a `view` may need the usual layout. Full batches get other
        # kernels than the rest, so each kind is checked.
        case = x.device, x.dtype, shape == self.batch_shape
        return self._checked.run(case, lambda: self._fast(x), lambda: self.plain(x))

    def _fast(self, x: Tensor) -> list[Tensor]:
        assert self.trace is not None
        self._fused = self._fused or fusion.fused(self.trace, self.layers, self.batch_shape[0])
        with fusion.standing_in(self._fused):
            return self.plain(x)


class BackboneCut(Cut):
    """A cut through one of our own backbones. It takes any number of encoded rows, and batches them for the device."""

    network: Backbone

    def __init__(self, backbone: Backbone, layers: Sequence[nn.Module], max_width: int = MAX_WIDTH) -> None:
        signature = backbone.signature
        super().__init__(backbone, layers, max_width, (lambda ids: ids != PADDING) if signature.vocabulary else None)
        found = backbone.trace.until(layers)
        longer = signature.shape[0] / EXAMPLE_TOKENS if signature.vocabulary else 1
        largest_output = longer * max(map(math.prod, found.shapes.values()))
        values = CPU_BATCH_VALUES if device_of(backbone).type == "cpu" else GPU_BATCH_VALUES
        self.batch_size = min(max(int(values / largest_output), 4), 4096)
        self._adopt(found, (self.batch_size, *signature.shape))

    def each(self, x: np.ndarray | Tensor) -> list[Tensor]:
        """Texts must come from the host, where finding their lengths stops no GPU."""
        x, places, device = torch.as_tensor(x), None, device_of(self.network)
        if self.mask:  # texts of like length share a batch, which spares most of the padding
            order = self.mask(x).sum(1).argsort(stable=True)
            batches = [upload(trimmed(batch), device) for batch in x[order].split(self.batch_size)]
            places = upload(order.argsort(), device)
        else:
            batches = list(upload(x, device).split(self.batch_size))
        with self._frozen():
            joined = [torch.cat(layer) for layer in zip(*map(self._batch, batches), strict=True)]
        return joined if places is None else [layer[places] for layer in joined]

    def _pooled(self, output: Tensor, real: Tensor | None) -> Tensor:
        if output.ndim == 4 and self.network.has_channels_last(output.shape[1:]):
            output = output.permute(0, 3, 1, 2)
        return super()._pooled(output, real)
