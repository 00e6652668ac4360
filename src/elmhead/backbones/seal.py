"""Tells whether frozen layers still have the weights that a head's rows were learned with."""

import zlib
from collections.abc import Iterable

from torch import Tensor, nn


class Seal:
    """A move to another device, or a cast that loses nothing, leaves it intact."""

    def __init__(self, module: nn.Module, parts: Iterable[nn.Module]) -> None:
        kept = {id(value) for part in parts for value in part.state_dict(keep_vars=True).values()}
        self._module = module
        self._names = {name for name, t in self._named() if id(t) in kept and t.is_floating_point()}
        self._stamps, self._sums = self._stamped(), self._summed()

    def intact(self) -> bool:
        """Reads the weights only if torch has seen them written or replaced."""
        stamps = self._stamped()
        if stamps != self._stamps and self._summed() != self._sums:
            return False
        self._stamps = stamps
        return True

    def _named(self) -> list[tuple[str, Tensor]]:
        return [*self._module.named_parameters(), *self._module.named_buffers()]

    def _tensors(self) -> list[Tensor]:
        return [tensor for name, tensor in self._named() if name in self._names]

    def _stamped(self) -> list[tuple[int, int]]:
        return [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in self._tensors()]

    def _summed(self) -> list[int]:
        return [zlib.crc32(tensor.detach().float().cpu().numpy().tobytes()) for tensor in self._tensors()]
