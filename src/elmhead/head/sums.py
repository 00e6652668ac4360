"""The head's true state: float64 sums over the rows seen. Everything else is derived from them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.head.block import Block, beside
from elmhead.head.copies import Copies
from elmhead.head.hidden import HiddenLayer
from elmhead.head.products import add_products

TALLIES = ("offset", "totals", "squares", "support")  # one entry an output
COUNTERS = ("rows", "turnover", "mass", "evidence", "growth")


@dataclass
class Problem:
    """Normal equations over the W columns of A = [1, H]. Column 0 is all zeros when there is no intercept."""

    gram: Tensor  # (W, W) A'A; only the lower triangle is valid
    cross: Tensor  # (W, C) A'T
    squares: np.ndarray  # (C,) each target's sum of squares
    variation: np.ndarray  # (C,) the same about its mean
    mass: float  # the rows' total weight
    evidence: float  # how many observations that is
    intercept: bool
    lift: Tensor | None = None  # (C,) class balancing: the matrix is gram + cross diag(lift) cross'

    def matrix(self, out: Tensor | None = None) -> Tensor:
        out = self.gram.clone() if out is None else out.copy_(self.gram)
        return out if self.lift is None else out.addmm_(self.cross * self.lift, self.cross.T)


class Sums:
    """A'A and A'T, where each row of A = [1, H] and of T is scaled by the root of its weight.

    Forgetting makes new rows heavier instead of old ones lighter: the true sums are these divided by `growth`.
    """

    def __init__(self, layer: HiddenLayer, intercept: bool) -> None:
        self.layer, self.intercept = layer, intercept
        self.gram = layer.mean.new_zeros(layer.width + 1, layer.width + 1)
        self.cross = self.gram.new_zeros(layer.width + 1, 0)
        self.offset = np.zeros(0)  # taken from the targets, so that a large mean costs no precision
        self.totals, self.squares, self.support = np.zeros(0), np.zeros(0), np.zeros(0)
        self.rows = self.turnover = 0  # turnover counts removed rows too
        self.mass = self.evidence = 0.0
        self.growth = 1.0
        self.copies = Copies(layer)
        self.version = 0  # changes with gram and cross
        self.block = Block(layer, 0, intercept)  # rows that count as learned, and are not yet in the sums

    def add(self, x: Tensor, t: np.ndarray, weight: np.ndarray | None, forgetting: float = 1.0) -> None:
        """Add at most a block of rows: inputs `x`, and targets `t` as (D,) column numbers or (D, C) values."""
        count = len(t)
        if self.block.rows + count > self.block.size:
            self.flush()
        if forgetting < 1:
            aged = self._age(count, forgetting)
            weight = aged if weight is None else weight * aged
        self.block.add(x, t if t.ndim == 1 else t - self.offset, weight)
        self.rows += count
        self.turnover += count
        if forgetting == 1:
            self.evidence += count

    def _age(self, count: int, forgetting: float) -> np.ndarray:
        """Weights for the next `count` rows, which leave every older row `forgetting` times lighter for each."""
        weight, fade = forgetting ** np.arange(count - 1.0, -1, -1), forgetting**count
        self.evidence = self.evidence * fade + float(weight.sum())
        if self.growth > 2 * fade:
            self.rescale(fade / self.growth)
            self.growth = 1.0
        else:
            self.growth /= fade
        return weight * self.growth

    def flush(self) -> None:
        block = self.block
        if not block.rows:
            return
        with _uninterrupted():  # a block that was half added would be added again
            add_products(self.gram, self.cross, *block.since(0))
            t, root = block.t[: block.rows], block.root[: block.rows]
            self.totals += np.einsum("i,ij->j", root, t)
            self.squares += np.einsum("ij,ij->j", t, t)
            self.support += np.count_nonzero(t, axis=0)
            self.mass += float(np.square(root).sum())
            block.clear()
            self.version += 1

    def _reshaped(self) -> None:
        self.block = Block(self.layer, len(self.offset), self.intercept)
        self.version += 1

    def rescale(self, factor: float) -> None:
        self.flush()
        for values in (self.gram, self.cross, self.totals, self.squares):
            values *= factor
        self.mass *= factor
        self.growth *= factor
        self.version += 1

    def arrange(self, source: np.ndarray) -> None:
        """Make output j what was output `source[j]`, or a new one where that is -1."""
        self.flush()
        self.cross = torch.nn.functional.pad(self.cross, (0, 1))[:, beside(self.gram, source)].contiguous()
        for name in TALLIES:
            setattr(self, name, np.append(getattr(self, name), 0)[source])
        self.block.set_outputs(len(source))
        self.version += 1

    def shift(self, offset: np.ndarray) -> None:
        """Measure the targets from another origin."""
        self.flush()
        step = self.offset - offset
        self.cross.addr_(self.gram[:, 0], beside(self.gram, step))
        self.squares += step * (2 * self.totals + step * self.mass)
        self.totals += step * self.mass
        self.offset = offset.copy()
        self.version += 1

    def absorb(self, other: "Sums", sign: int = 1) -> None:
        """Add, or subtract, sums with the same outputs and offset."""
        self.flush()
        other.flush()
        factor = sign * self.growth / other.growth
        self.gram.add_(other.gram.to(self.gram.device), alpha=factor)
        self.cross.add_(other.cross.to(self.gram.device), alpha=factor)
        for name in ("totals", "squares", "mass"):
            setattr(self, name, getattr(self, name) + factor * getattr(other, name))
        for name in ("support", "rows", "evidence"):
            setattr(self, name, getattr(self, name) + sign * getattr(other, name))
        if sign > 0:
            self.copies.include(other.copies.counts())
        else:
            self.copies.exclude(other.copies.counts())
        self.turnover += other.rows
        self.version += 1

    def keep(self, columns: Tensor) -> None:
        """Keep only these (ascending) columns of H."""
        self.flush()
        index = torch.cat([columns.new_zeros(1), columns + 1])
        self.layer, self.gram = self.layer.subset(columns), self.gram[index[:, None], index]
        self.cross = self.cross[index]
        self._reshaped()

    def move(self, device: torch.device) -> None:
        self.flush()
        self.layer, self.gram, self.cross = self.layer.to(device), self.gram.to(device), self.cross.to(device)
        self.copies.move(device)
        self._reshaped()

    def problem(self, balanced: bool) -> Problem:
        """The least-squares problem of the flushed rows.

        `balanced` gives every class's mean the same weight, and leaves the scatter about those means as it is.
        """
        cross, squares, totals, lift = self.cross, self.squares, self.totals, None
        if balanced:
            masses = np.maximum(totals, 1e-100 * self.mass)  # forgetting can fade a class to nothing
            boost = np.minimum(self.mass / (len(masses) * masses), 1e12)
            cross, squares, totals = cross * beside(self.gram, boost), squares * boost, totals * boost
            lift = beside(self.gram, (boost - 1) / (masses * boost**2))
        variation = np.maximum(squares - totals**2 / self.mass, 0)
        evidence = min(self.evidence, self.copies.distinct())
        return Problem(self.gram, cross, squares, variation, self.mass, evidence, self.intercept, lift)

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        self.flush()
        tensors = {"gram": torch.cat([row[: i + 1] for i, row in enumerate(self.gram)]), "cross": self.cross.clone()}
        tensors |= {name: torch.from_numpy(getattr(self, name).copy()) for name in TALLIES}
        return tensors | {"copies": self.copies.state()}, {name: getattr(self, name) for name in COUNTERS}

    def restore(self, tensors: dict[str, Tensor], counters: dict[str, Any]) -> None:
        lower = torch.ones_like(self.gram, dtype=torch.bool).tril_()
        self.gram.masked_scatter_(lower, tensors["gram"].to(self.gram.device))
        self.arrange(np.full(len(tensors["offset"]), -1))
        self.cross.copy_(tensors["cross"])
        for name in TALLIES:
            getattr(self, name)[:] = tensors[name].cpu().numpy()
        for name in COUNTERS:
            setattr(self, name, counters[name])
        if self.rows:
            self.copies.restore(tensors.get("copies"))


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the end of this block."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    pressed = []
    handler = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)
