"""Inputs in any units become Z: centred, divided by a spread, and with far values pulled in.

A value's size in Z is its distance from the centre "in spreads". All of this runs on the inputs' device.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from elmhead.devices import upload
from elmhead.strays import ORDINARY, bulk_of

SAMPLE_ROWS = 4096  # calibration looks at no more rows than this
SPARE_GAIN = 3.0  # a unit-length code in the spare inputs is then about as long in Z as a known category
LOUDEST = 3.0  # times the median spread: no input of an embedding counts for more
LONGEST_TAIL = 1e6  # spreads beyond an edge; further values all look the same


@dataclass(frozen=True)
class Scale:
    """Z = (x - mean) * gain, except that beyond its column's edge a value grows only as a logarithm."""

    mean: Tensor  # (M,)
    gain: Tensor  # (M,)
    edge: Tensor | None = None  # (M,) in spreads; None leaves far values as they are
    usual: Tensor | None = None  # (3, M): the `profile` of the calibration rows

    @classmethod
    def of(cls, x: Tensor, weight: np.ndarray | None, embedded: int = 0) -> "Scale":
        """The scale for (rows, M) inputs like `x`, the first `embedded` of which share a unit. Strays take no part."""
        bulk = bulk_of(x, None if weight is None else upload(weight, x.device))
        varies = bulk.varies

        # A column that mostly rests at one end (a blank pixel, a rare category) is measured on the rows where it moves.
        moving = torch.where(varies, bulk.moving.clamp(min=1e-12), torch.nan)
        spread = (bulk.variance / moving * moving.nanmean()).sqrt()
        borrowed = torch.maximum(bulk.mean.abs(), spread.nanquantile(0.5).nan_to_num(1))  # by a constant column
        spread = torch.where(varies, spread, borrowed)
        if embedded:
            spread[:embedded] = torch.maximum(spread[:embedded].median(), spread[:embedded] / LOUDEST)

        mean = torch.where(varies, bulk.mean, bulk.low)  # exactly, so that a constant column is all zeros in Z
        steps = (2 * (bulk.edge(spread) / ORDINARY).log2()).round()  # an exact edge would give the farthest row away
        return cls(mean, 1 / spread, ORDINARY * (steps / 2).exp2(), cls(mean, 1 / spread).profile(x))

    def with_spare(self, count: int) -> "Scale":
        """With this many more inputs, which are left as they are but for a fixed gain."""
        values = {"mean": 0.0, "gain": SPARE_GAIN, "edge": ORDINARY, "usual": 0.0}
        return Scale(**{name: F.pad(tensor, (0, count), value=values[name]) for name, tensor in self.tensors().items()})

    def __call__(self, x: Tensor) -> Tensor:
        """(D, M) inputs of this scale's precision to (D, M) Z."""
        z = (x - self.mean).mul_(self.gain)
        if self.edge is None:
            return z
        if z.is_cpu and not torch.compiler.is_compiling() and not _exceeds(z, ORDINARY):  # a GPU would have to wait
            return z
        within = torch.minimum(torch.maximum(z, -self.edge), self.edge)
        beyond = (z - within).clamp(-LONGEST_TAIL, LONGEST_TAIL)
        return within + beyond.sign() * beyond.abs().log1p()

    def to(self, place: torch.device | torch.dtype) -> "Scale":
        return Scale(**{name: tensor.to(place, copy=True) for name, tensor in self.tensors().items()})

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    def profile(self, x: Tensor) -> Tensor:
        """(3, M): each column's mean in Z, its mean size, and the share of rows in which it is not 0."""
        z = (x - self.mean.to(x.dtype)).mul_(self.gain.to(x.dtype)).clamp_(-ORDINARY, ORDINARY)
        return torch.stack([z.mean(0), z.abs_().mean(0), z.sign_().mean(0)]).double()


def sample_rows(rows: int) -> np.ndarray:
    """The numbers of the rows that calibration looks at, the same each time."""
    return np.arange(rows) if rows <= SAMPLE_ROWS else np.random.default_rng(0).permutation(rows)[:SAMPLE_ROWS]


def variety(x: Tensor) -> float:
    """One over the chance that two rows are equal, if their columns were independent. At most 1e15."""
    shuffled = x.index_select(0, upload(np.random.default_rng(0).permutation(len(x)), x.device))
    ties = ((shuffled[1:] == shuffled[:-1]).sum(0) + 1).double() / len(x)
    return math.exp(min(-float(ties.log().sum()), 34.5))


def _exceeds(z: Tensor, size: float) -> bool:
    if not z.numel():
        return False
    low, high = torch.aminmax(z)
    return low.item() < -size or high.item() > size
