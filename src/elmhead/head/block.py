"""New rows wait in a block, which makes small chunks as cheap as large ones and lets the recursive solver see them."""

import numpy as np
import torch
from torch import Tensor

from elmhead.devices import upload
from elmhead.head.hidden import HiddenLayer

BLOCK = 2048  # rows that a CPU gathers before it adds them to the sums
STEP = 1024  # the most rows that go through the hidden layer at once on a CPU, or wait in the recursive solver
GATHERED = 256  # a CPU joins smaller chunks before they go through the hidden layer
GPU_BLOCK, GPU_BLOCK_VALUES = 2**15, 2**25  # a GPU is idle on fewer rows, unless they are wide
ROWS = np.arange(GPU_BLOCK)


def rows_at_once(layer: HiddenLayer) -> int:
    """The most rows to put through `layer` in one call."""
    if layer.mean.is_cpu:
        return STEP
    return min(max(GPU_BLOCK_VALUES // max(layer.width, layer.inputs), BLOCK), GPU_BLOCK)


class Block:
    """Up to `size` rows of A = [1, H] and of T, each scaled by the root of its weight."""

    def __init__(self, layer: HiddenLayer, outputs: int, intercept: bool) -> None:
        self.layer, self.intercept, self.rows = layer, intercept, 0
        self.step = rows_at_once(layer)
        self.size, self._gathered = (BLOCK, GATHERED) if layer.mean.is_cpu else (self.step, self.step)
        self.root = np.ones(self.size)
        self.set_outputs(outputs)
        self._a = layer.mean.new_empty(self.size, 1 + layer.width)
        self._ones, self._h = self._a[:, 0], self._a[:, 1:]
        self._inputs: list[Tensor] = []  # of the rows from `_projected` on
        self._projected, self._weighted = 0, False

    def set_outputs(self, outputs: int) -> None:
        """Only while no row waits."""
        self.t = np.zeros((self.size, outputs))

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
        if stop - self._projected < self._gathered:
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
    return torch.from_numpy(array) if tensor.is_cpu else upload(array, tensor.device)
