"""Each column's range, mean and variance without its stray values, such as a typing slip or 99999 for a gap."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# A stray value lies beyond an empty gap: over GAP times as far from the median as the value before it. It is also
# over STRAY times as far as the nearer quartile, which for normal data is 13 standard deviations.
# Beyond the gap there are at most two distinct values, or one in RARE. More are a second group of real ones.
GAP, STRAY, RARE = 4, 20, 20
ORDINARY = 6.0  # spreads: normal data goes no further
SLAB = 2**16  # values that a CPU works on at once, which keeps them in its cache


class Bulk(NamedTuple):
    """(columns,) float64 each."""

    low: Tensor
    high: Tensor
    mean: Tensor
    variance: Tensor
    moving: Tensor  # the share of rows that are away from the commoner end

    @property
    def varies(self) -> Tensor:
        return self.high - self.low > (1e-14 * self.mean.abs()).clamp(min=1e-30)

    def edge(self, spread: Tensor) -> Tensor:
        """In spreads: further values are unlike any in the bulk, even allowing for a longer tail than it showed."""
        return (2 * torch.maximum(self.high - self.mean, self.mean - self.low) / spread).clamp(min=ORDINARY)


def bulk_of(x: Tensor, weight: Tensor | None = None) -> Bulk:
    """Of (rows, columns) values, with (rows,) float64 weights. It runs on their device."""
    weight = x.new_ones(len(x), dtype=torch.float64) if weight is None else weight
    step = max(SLAB // len(x), 1) if x.is_cpu else x.shape[1]
    return Bulk(*torch.cat([_statistics(part, weight) for part in x.split(step, 1)], 1))


def _statistics(x: Tensor, weight: Tensor) -> Tensor:
    columns = x.T.contiguous()
    low, high = (end.double() for end in _range_without_strays(columns))
    values = columns.double()
    share = torch.where((low <= values) & (values <= high), weight, 0)
    share /= share.sum(1, keepdim=True)

    def average(quantity: Tensor) -> Tensor:
        return (share * quantity).sum(1)

    mean = average(values)
    moving = torch.minimum(average(values > low), average(values < high))
    return torch.stack([low[:, 0], high[:, 0], mean, average((values - mean[:, None]).square_()), moving])


def _range_without_strays(columns: Tensor) -> tuple[Tensor, Tensor]:
    """(M, 1) each, for (M, rows). Quartiles are those of the distinct values, so a placeholder counts only once."""
    values = torch.from_numpy(np.sort(columns.numpy())) if columns.is_cpu else columns.sort()[0]  # NumPy's is quicker
    if values.shape[1] < 3:
        return values[:, :1], values[:, -1:]
    rank = torch.constant_pad_nd((values[:, 1:] != values[:, :-1]).cumsum(1), (1, 0))  # among the distinct values
    last = rank[:, -1:]
    places = torch.searchsorted(rank, torch.cat([last // 4, last // 2, last - last // 4], 1))
    lower, median, upper = values.gather(1, places).split(1, 1)
    reach = torch.minimum(median - lower, upper - median)
    nearest_stray = torch.where(reach > 0, STRAY * reach, torch.inf)

    distance = values - median
    left, right = distance[:, :-1], distance[:, 1:]  # of each pair of neighbours
    few = (last // RARE).clamp(min=2)
    gap_above = (right > torch.maximum(GAP * left, nearest_stray)) & (rank[:, :-1] >= last - few)
    gap_below = (left < torch.minimum(GAP * right, -nearest_stray)) & (rank[:, 1:] <= few)
    low = torch.where(gap_below, values[:, 1:], values[:, :1]).amax(1, keepdim=True)
    high = torch.where(gap_above, values[:, :-1], values[:, -1:]).amin(1, keepdim=True)
    return low, high
