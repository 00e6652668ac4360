"""A copy of a row is no new evidence. Cross-validation takes copies for noise-free data, and would interpolate them.

Interpolating needs about as many nodes as distinct rows, so copies stop mattering at a few times that number.
"""

import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.devices import upload
from elmhead.head.hidden import HiddenLayer
from elmhead.head.inputs import to_host
from elmhead.head.rows import Chunk

ROWS_A_NODE = 4
CELLS = 1024  # to a spread: a backbone's rounding differs from batch to batch, and stays within one
SCRAMBLE = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)

COARSE_CELL, COARSE_DIRECTIONS = 0.3, 12  # in spreads, along this many directions
STAY_IN_CELL = 0.4  # the share of near copies that stay in that cell, if they are 0.03 spreads away

MOST_NEAR_COPIES = 24  # of one row; a larger group is taken for a cluster
CHANCE = 0.2  # this share of the rows may look like near copies without being so
LEAST_JUMP = 1.3  # the next neighbour is at least this many times as far as the copies
ASKED_ROWS = 256  # whose neighbours are looked at
DIRECTIONS = 16  # neighbours are searched along this many


@dataclass(frozen=True)
class Copies:
    """How often each distinct row came, by a hash of its inputs and target."""

    limit: int
    variety: float
    counts: np.ndarray | None  # (distinct rows, 3): key, count and coarse key. None once there are more than `limit`
    last_cells: np.ndarray | None = None  # the coarse keys that it held then

    @classmethod
    def empty(cls, layer: HiddenLayer) -> "Copies":
        return cls(ROWS_A_NODE * (layer.width + 1), layer.variety, np.zeros((0, 3), np.int64))

    def counting(self, layer: HiddenLayer, chunk: Chunk, classes: np.ndarray) -> "Copies":
        """The counts with these rows too."""
        copies, start = self, 0
        while copies.counts is not None and start < chunk.rows:
            stop = start + max(self.limit - len(copies.counts) + 1, 512)  # no more than it may take to pass the limit
            keys, coarse = _keys(layer, chunk.take(slice(start, stop)), classes)
            copies, start = copies._with(np.column_stack([keys, np.ones_like(keys), coarse])), stop
        return copies

    def joined(self, other: "Copies") -> "Copies":
        return self._with(other.counts)

    def without(self, other: "Copies") -> "Copies":
        return self if other.counts is None else self._with(other.counts * [1, -1, 1])

    def renamed(self, names: dict[Any, Any]) -> "Copies":
        """The counts once each class has this new name."""
        if self.counts is None:
            return self
        changes = {_label_key(old): _label_key(old) ^ _label_key(new) for old, new in names.items()}
        change = np.array([changes.get(key, 0) for key in (self.counts[:, 0] & 0xFFFFFFFF).tolist()], np.int64)
        keys, times, cells = self.counts.T
        counts = np.column_stack([keys ^ change, times, cells ^ change * (cells != 0)])
        return replace(self, counts=counts[:0])._with(counts)

    def share_of(self, other: "Copies") -> float:
        """The share of the fewer distinct rows that both have counted. It is 0 where that says nothing."""
        if self.counts is None or other.counts is None or 4 * (len(self.counts) + len(other.counts)) > self.variety:
            return 0.0
        fewer = max(min(len(self.counts), len(other.counts)), 1)
        return len(np.intersect1d(self.counts[:, 0], other.counts[:, 0])) / fewer

    def _with(self, more: np.ndarray | None) -> "Copies":
        if self.counts is None or more is None:
            return replace(self, counts=None)
        both = np.concatenate([self.counts, more])
        keys, first, places = np.unique(both[:, 0], return_index=True, return_inverse=True)
        counts = np.column_stack([keys, np.bincount(places, both[:, 1]).astype(np.int64), both[first, 2]])
        counts = counts[counts[:, 1] > 0]
        if len(counts) > self.limit:
            return replace(self, counts=None, last_cells=np.unique(counts[:, 2])[: self.limit])
        return replace(self, counts=counts)

    def distinct(self) -> float:
        """The number of distinct rows, or infinity if every row counts."""
        if self.counts is None or (self.counts[:, 1] == 1).all():
            return math.inf
        (keys, times, _), distinct = self.counts.T, len(self.counts)
        # Repeats are observations of their own when new rows will repeat them too. There are three signs of that.
        inputs_have_few_values = 4 * distinct > self.variety
        an_input_has_several_targets = distinct > 1.25 * len(np.unique(keys >> 32))
        is_a_small_population = distinct <= 100 and np.median(times) > min(times.min() + 4, 15)
        return math.inf if inputs_have_few_values or an_input_has_several_targets or is_a_small_population else distinct

    def share_near(self, layer: HiddenLayer, chunk: Chunk, classes: np.ndarray, had_near_copies: bool) -> float:
        """The share of new rows that are near copies of the counted ones, of which only the keys are left.

        It shows as more of them falling into a counted row's coarse cell than the counted rows did among themselves.
        """
        known_keys, _, known_cells = self.table(had_near_copies).numpy().T
        cells, rows_a_cell = np.unique(known_cells[known_cells != 0], return_counts=True)
        if not len(cells):
            return 0.0
        keys, coarse = _keys(layer, chunk.take(slice(None, None, chunk.rows // self.limit + 1)), classes)
        by_chance = 0 if had_near_copies else 1 - np.count_nonzero(rows_a_cell == 1) / rows_a_cell.sum()
        is_near = np.isin(coarse, cells) & ~np.isin(keys, known_keys)
        share = min((is_near.mean() - by_chance) / STAY_IN_CELL, 1)
        return float(share) if share > CHANCE > by_chance else 0.0

    def table(self, has_near_copies: bool) -> Tensor:
        """(limit, 3), so that a file's size does not depend on its rows.

        Past the limit it is all zeros, except that rows with near copies, of which more may come, leave their cells.
        """
        table = np.zeros((self.limit, 3), np.int64)
        if self.counts is not None:
            table[: len(self.counts)] = self.counts
        elif has_near_copies and self.last_cells is not None:
            table[: len(self.last_cells), 2] = self.last_cells
        return torch.from_numpy(table)

    def restored(self, table: Tensor | None) -> "Copies":
        rows = np.zeros((0, 3), np.int64) if table is None else table.numpy(force=True)
        rows = np.pad(rows, ((0, 0), (0, 3 - rows.shape[1])))  # format 1 has no coarse keys
        if rows[:, 1].any():
            return self._with(rows)
        return replace(self, counts=None, last_cells=rows[: self.limit, 2].copy())


def _directions(inputs: int, count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((inputs, count)) / math.sqrt(inputs)


def _label_key(label: Any) -> int:
    return zlib.crc32(ascii(label).encode())


def _keys(layer: HiddenLayer, chunk: Chunk, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each row's cell in the upper 32 bits and of its target in the lower; and one of its coarse cell."""
    fine = CELLS * _directions(layer.inputs, len(SCRAMBLE))
    coarse = _directions(layer.inputs, COARSE_DIRECTIONS) / COARSE_CELL
    directions = upload(np.hstack([fine, coarse]), layer.device) * layer.scale.gain[:, None]
    places, t = to_host(chunk.x.double() @ directions, chunk.t)
    cells = np.fmod(np.rint(places), 2.0**62).astype(np.int64).view(np.uint64)
    fine_keys = (cells[:, : len(SCRAMBLE)] @ SCRAMBLE).view(np.int64) >> 32
    coarse_keys = (cells[:, len(SCRAMBLE) :] @ SCRAMBLE[:1].repeat(COARSE_DIRECTIONS).cumprod()).view(np.int64)
    if t.ndim == 1:
        targets = np.array([_label_key(label) for label in classes.tolist()])[t]
        coarse_keys ^= targets
    else:
        targets = np.array([zlib.crc32(row.tobytes()) for row in t])
    return fine_keys << 32 | targets, coarse_keys


def most_searched(layer: HiddenLayer) -> int:
    """The most rows among which near copies are looked for. Wide rows cost more, so they stop sooner."""
    distinct = ROWS_A_NODE * layer.width
    return min(max(2**21 // layer.used, 3 * distinct), MOST_NEAR_COPIES * distinct)


def near_copies(layer: HiddenLayer, chunk: Chunk) -> float | None:
    """How many of these rows add nothing, as they are nearly copies of others. None if they are too many to search.

    A row's near copies are its nearest neighbours of the same class, if the next one is far beyond them,
    and they are within one spread of it in every input and target. A group of them counts as one row.
    """
    if chunk.rows > most_searched(layer):
        return None
    values = layer.scale.to(chunk.x.dtype)(chunk.x)[:, : layer.used]
    if layer.used > DIRECTIONS:
        directions = _directions(layer.used, DIRECTIONS) * math.sqrt(layer.used / DIRECTIONS)
        points = (values @ upload(directions, layer.device).to(values.dtype)).double()
    else:
        points = values.double()
    rows = _one_of_each(points)
    points, t = points[rows], chunk.t[rows]
    if len(rows) < 3:
        return 0.0
    if t.ndim == 1:  # other classes are out of reach
        apart = 1e3 * math.sqrt(layer.inputs)
        targets = apart * t[:, None].double()
    else:
        apart, targets = math.inf, (t - t.mean(0)) / t.std(0).clamp(min=1e-300)
    points = torch.cat([points, targets], 1)

    asked = torch.arange(0, len(rows), -(len(rows) // -ASKED_ROWS), device=layer.device)
    most = min(MOST_NEAR_COPIES, len(rows) // 8 + 1)  # further neighbours would reach the data's edge
    nearest = torch.cdist(points[asked], points).topk(most + 2, largest=False)
    distances, neighbours = nearest.values[:, 1:], nearest.indices[:, 1:]  # the first is the row itself
    ratios = torch.where(distances[:, 1:] < apart / 2, distances[:, 1:] / distances[:, :-1].clamp(min=1e-3), torch.nan)
    jump, last = _surprise(ratios).max(1)
    outermost = neighbours.gather(1, last[:, None])[:, 0]
    differences = torch.cat([values[rows[asked]] - values[rows[outermost]], targets[asked] - targets[outermost]], 1)
    group_size = torch.where((jump > 1) & (differences.abs().amax(1) < 1), last + 2, 1)
    share = 1 - float((1 / group_size).mean())
    return chunk.rows * share if share > CHANCE else 0.0


def _surprise(ratios: Tensor) -> Tensor:
    """For (rows, K) ratios of each neighbour's distance to the one before: over 1 where that is a jump.

    Among rows that are spread at random, k times the logarithm of the k-th ratio is exponentially distributed, with one
    mean for all k. A jump is what that gives to at most CHANCE of the rows, at any k, and is at least LEAST_JUMP.
    """
    k = torch.arange(1, ratios.shape[1] + 1, device=ratios.device)
    mean = (k * ratios.log()).nanmedian() / math.log(2)
    by_chance = mean * (k * (k + 1) / CHANCE).log() / k  # 1 / (k (k + 1)) adds up to 1
    return (ratios.log() / by_chance.clamp(min=math.log(LEAST_JUMP))).nan_to_num(0)


def _one_of_each(points: Tensor) -> Tensor:
    """The numbers of rows with distinct points, in an order that does not depend on the rows' own."""
    along, order = (points @ upload(_directions(points.shape[1], 1)[:, 0], points.device)).sort()
    is_new = torch.constant_pad_nd(along.diff() > 1e-6, (1, 0), True)
    return order[is_new]
