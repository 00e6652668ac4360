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
from elmhead.backbones.base import EXAMPLE_TOKENS, PADDING, Backbone, mean_over_steps
from elmhead.backbones.half import HalfPrecision
from elmhead.backbones.tracing import Trace, device_of, evaluating, first_tensor, hooked, trace
from elmhead.devices import upload
from elmhead.kernels import Checked
from elmhead.kernels.precision import full_precision

MAX_WIDTH = 4096
CPU_BATCH_VALUES = 2**21  # the largest output of a batch then stays in a CPU's cache
GPU_BATCH_VALUES = 2**27
MOST_ROWS = 4096  # in a batch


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
    """A cut through one of our own backbones. It takes any number of encoded rows, and batches them for the device.

    With `precision="auto"`, a pretrained backbone runs in half precision where that is faster and passes a check on the
    first rows. Features are float32 either way, and `plain` always computes in float32.
    """

    network: Backbone

    def __init__(
        self, backbone: Backbone, layers: Sequence[nn.Module], max_width: int = MAX_WIDTH, precision: str = "float32"
    ) -> None:
        if precision not in ("auto", "float32"):
            raise ValueError(f"The precision must be auto or float32; got {precision!r}.")
        signature, device = backbone.signature, device_of(backbone)
        super().__init__(backbone, layers, max_width, (lambda ids: ids != PADDING) if signature.vocabulary else None)
        found = backbone.trace.until(layers)
        values = CPU_BATCH_VALUES if device.type == "cpu" else GPU_BATCH_VALUES
        examples = values / max(map(math.prod, found.shapes.values()))  # traced rows that fit in a batch
        self._batch_tokens = int(examples * min(signature.shape[0], EXAMPLE_TOKENS))  # for texts
        rows = self._batch_tokens // signature.shape[0] if signature.vocabulary else int(examples)
        self.batch_size = min(max(rows, 4), MOST_ROWS)
        self._adopt(found, (self.batch_size, *signature.shape))
        self._half: HalfPrecision | None = None
        if precision == "auto" and backbone.is_pretrained:
            self._half = HalfPrecision(self.plain, found, layers, self.batch_size, device)

    @property
    def dtype(self) -> torch.dtype:
        """The type that it multiplies in. Rows that fail the check change it."""
        return self._half.types[0] if self._half and self._half.types else torch.float32

    def each(self, x: np.ndarray | Tensor) -> list[Tensor]:
        """Texts must come from the host, where finding their lengths stops no GPU."""
        x, places, device = torch.as_tensor(x), None, device_of(self.network)
        if self.mask:
            lengths, order = self.mask(x).sum(1).clamp(min=1).sort(stable=True)
            batches = [upload(x[order[rows], :width], device) for rows, width in self._text_batches(lengths.tolist())]
            places = upload(order.argsort(), device)
        else:
            batches = list(upload(x, device).split(self.batch_size))
        with self._frozen():
            halved = self._half.run(batches) if self._half and len(x) else None
            found = halved or map(self._batch, batches)
            joined = [torch.cat(layer) for layer in zip(*found, strict=True)]
        return joined if places is None else [layer[places] for layer in joined]

    def _text_batches(self, lengths: list[int]) -> Iterator[tuple[slice, int]]:
        """For ascending `lengths`: each batch's rows and width. Like lengths together spare most of the padding."""
        # Padding changes how 16-bit attention rounds. A CPU is as fast on small batches, so there texts get none.
        start, may_pad = 0, self.dtype is torch.float32 or device_of(self.network).type != "cpu"
        for row, length in enumerate(lengths):
            count = row + 1 - start
            is_full = count * length > self._batch_tokens or count > MOST_ROWS
            if count > 1 and (is_full or not (may_pad or length == lengths[start])):
                yield slice(start, row), lengths[row - 1]
                start = row
        yield slice(start, None), max(lengths[-1:], default=1)

    def _pooled(self, output: Tensor, real: Tensor | None) -> Tensor:
        if output.ndim == 4 and self.network.has_channels_last(output.shape[1:]):
            output = output.permute(0, 3, 1, 2)
        return super()._pooled(output if self.dtype is torch.float32 else output.float(), real)
