"""New rows wait in a block, which makes small chunks as cheap as large ones and lets the recursive solver see them."""

import numpy as np
import torch
from torch import Tensor

from elmhead.head.hidden import HiddenLayer

BLOCK = 2048  # rows gathered before they are added to the sums
STEP = 1024  # the most rows that go through the hidden layer at once, or wait in the recursive solver
GATHERED = 256  # smaller chunks are joined before they go through the hidden layer
ROWS = np.arange(BLOCK)


class Block:
    """Up to BLOCK rows of A = [1, H] and of T, each scaled by the root of its weight."""

    def __init__(self, layer: HiddenLayer, outputs: int, intercept: bool) -> None:
        self.layer, self.intercept, self.rows = layer, intercept, 0
        self.root = np.ones(BLOCK)
        self.set_outputs(outputs)
        self._a = layer.mean.new_empty(BLOCK, 1 + layer.width)
        self._ones, self._h = self._a[:, 0], self._a[:, 1:]
        self._inputs: list[Tensor] = []  # of the rows from `_projected` on
        self._projected, self._weighted = 0, False

    def set_outputs(self, outputs: int) -> None:
        """Only while no row waits."""
        self.t = np.zeros((BLOCK, outputs))

    def add(self, x: Tensor, t: np.ndarray, weight: np.ndarray | None) -> None:
        """Take inputs, and targets as (D,) column numbers or (D, C) values."""
        start, stop = self.rows, self.rows + len(t)
        if t.ndim == 1:
            self.t[start:stop] = 0
            self.t[ROWS[start:stop], t] = 1
        else:
            self.t[start:stop] = t
        if weight is not None or self._weighted:
            self._weighted = True
            self.root[start:stop] = 1 if weight is None else np.sqrt(weight)
            self.t[start:stop] *= self.root[start:stop, None]
        if stop - self._projected < GATHERED:
            self._inputs, self.rows = [*self._inputs, x.clone()], stop  # the caller may reuse its array
        else:
            self._project([*self._inputs, x], stop)

    def _project(self, inputs: list[Tensor], stop: int) -> None:
        rows = slice(self._projected, stop)
        self._h[rows] = self.layer(inputs[0] if len(inputs) == 1 else torch.cat(inputs))
        self._ones[rows].fill_(self.intercept)
        if self._weighted:
            self._a[rows] *= beside(self._a, self.root[rows, None])
        self._inputs, self._projected, self.rows = [], stop, stop

    def since(self, start: int) -> tuple[Tensor, Tensor]:
        """The rows of A and T from `start` on."""
        if self._inputs:
            self._project(self._inputs, self.rows)
        return self._a[start : self.rows], beside(self._a, self.t[start : self.rows])

    def clear(self) -> None:
        self.root[:], self.rows, self._projected, self._weighted = 1, 0, 0, False


def beside(tensor: Tensor, array: np.ndarray) -> Tensor:
    """`array` on `tensor`'s device."""
    return torch.from_numpy(array) if tensor.is_cpu else torch.from_numpy(array).to(tensor.device, non_blocking=True)
