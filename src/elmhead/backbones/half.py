"""Running a frozen network in half precision, once real rows have shown that its features survive it.

Only the products are in 16 bits. The weights stay float32, and so does whatever the network adds to a float32 tensor,
such as a transformer's running sum.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from elmhead.backbones import fusion
from elmhead.backbones.tracing import Trace
from elmhead.kernels import agree, convolutions, half

TOLERANCE = 0.08  # of the features' size; common networks stay within 0.04 in bfloat16
CHECKED_ROWS = 2

Run = Callable[[Tensor], list[Tensor]]  # one batch to the features of each layer


class HalfPrecision:
    """Tries the device's 16-bit types in turn. `plain` runs the network of this `trace` as far as `layers`."""

    def __init__(
        self, plain: Run, trace: Trace, layers: Sequence[nn.Module], batch_size: int, device: torch.device
    ) -> None:
        self.plain, self.trace, self.layers, self.batch_size, self.device = plain, trace, layers, batch_size, device
        self.types = half.types_for(device)  # those that have not failed
        self._forwards: fusion.Forwards | None = None  # for the first of them, once it has passed the check

    def run(self, batches: list[Tensor]) -> list[list[Tensor]] | None:
        """Each batch's float32 features, or None if no 16-bit type gives them well enough."""
        while self.types:
            with suppress(RuntimeError, AttributeError, TypeError):  # an operator may lack this type
                if (found := self._attempt(batches)) is not None:
                    return found
            self.types, self._forwards = self.types[1:], None
        return None

    def _attempt(self, batches: list[Tensor]) -> list[list[Tensor]] | None:
        expected: list[Tensor] = []
        if self._forwards is None:
            sample = batches[-1][:CHECKED_ROWS]
            expected = self.plain(sample)
            self._forwards = self._stand_ins(sample, expected)
        # Autocast serves the products that no stand-in does, such as attention's.
        with fusion.standing_in(self._forwards), torch.autocast(self.device.type, self.types[0]):
            found = [[features.float() for features in self.plain(batch)] for batch in batches]
        for features, exact in zip(found[-1], expected, strict=False):
            if not (features[: len(exact)] - exact).norm() <= TOLERANCE * exact.norm():
                return None
        total = torch.stack([features.sum() for layers in found for features in layers]).sum()
        return found if total.isfinite() else None  # any later row can overflow float16

    def _stand_ins(self, sample: Tensor, expected: list[Tensor]) -> fusion.Forwards:
        trace, dtype = self.trace, self.types[0]
        folded = fusion.fused(trace, self.layers, len(sample), convolutions.plain)
        if not all(isinstance(module, nn.Conv2d) for module in folded):
            # Rounding to 16 bits could hide a wrong folding of a BatchNorm or ReLU, so that is checked in float32.
            with fusion.standing_in(folded):
                if not all(map(agree, self.plain(sample), expected)):
                    trace = replace(trace, fed_by={})
        forwards = fusion.fused(trace, self.layers, self.batch_size, partial(half.convolution, dtype=dtype))
        for module in trace.input_shapes:
            if type(module) is nn.Linear and "forward" not in vars(module):
                forwards[module] = half.linear(module.weight, module.bias, dtype)
        return forwards
