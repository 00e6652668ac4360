"""Counts distinct rows, since a copy of a row is no new evidence.

Cross-validation takes copies for noise-free data, and would interpolate them. That needs about as many nodes as
distinct rows, so the counting stops for good at a few times that number.
"""

import math
import statistics
import zlib
from collections import Counter

import numpy as np
import torch
from torch import Tensor

from elmhead.head.hidden import HiddenLayer

ROWS_A_NODE = 4
CELLS = 1024  # to a spread: a backbone's rounding differs from batch to batch, and stays within one
SCRAMBLE = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)
DISSENT = 1.25  # with this many targets for each distinct input, the repeats are plainly observations of their own
POPULATION = 100  # so few rows, seen often or unevenly, are a lookup table rather than a sample


class Copies:
    def __init__(self, layer: HiddenLayer) -> None:
        self.limit, self._variety = ROWS_A_NODE * (layer.width + 1), layer.variety
        directions = np.random.default_rng(0).standard_normal((layer.inputs, len(SCRAMBLE))) / math.sqrt(layer.inputs)
        self._directions = torch.as_tensor(directions * CELLS, device=layer.gain.device) * layer.gain[:, None]
        self._counts: Counter[int] | None = Counter()  # by key; None once there are too many to matter
        self._places: list[Tensor] = []  # of rows that are not counted yet; they wait, to spare a GPU its transfers
        self._targets: list[np.ndarray] = []
        self._waiting = 0

    def add(self, x: Tensor, y: np.ndarray) -> None:
        if self._counts is not None:
            self._places.append(x.double() @ self._directions)
            self._targets.append(y.copy())
            self._waiting += len(y)
            if self._waiting > self.limit:
                self.counts()

    def move(self, device: torch.device) -> None:
        self._directions, self._places = self._directions.to(device), [place.to(device) for place in self._places]

    def counts(self) -> Counter[int] | None:
        if self._waiting:
            places = torch.cat(self._places).numpy(force=True)
            self.include(Counter(_keys(places, np.concatenate(self._targets)).tolist()))
            self._places, self._targets, self._waiting = [], [], 0
        return self._counts

    def include(self, counts: Counter[int] | None) -> None:
        if self._counts is not None and counts is not None:
            self._counts.update(counts)
        if counts is None or len(self._counts or ()) > self.limit:
            self._counts = None

    def exclude(self, counts: Counter[int] | None) -> None:
        if own := self.counts():
            own -= counts or Counter()

    def distinct(self) -> float:
        """The number of distinct rows, or infinity if every row counts."""
        counts = self.counts()
        if not counts or counts.total() == len(counts) or self._repeat_by_nature(counts):
            return math.inf
        return len(counts)

    def _repeat_by_nature(self, counts: Counter[int]) -> bool:
        """Inputs of few values, one input with several targets, or a small population that is drawn again and again."""
        times = counts.values()
        drawn = len(counts) <= POPULATION and statistics.median(times) > min(min(times) + 4, 15)
        return drawn or 4 * len(counts) > self._variety or len(counts) > DISSENT * len({key >> 32 for key in counts})

    def state(self) -> Tensor:
        """(limit, 2) keys and counts, so that a file's size does not depend on its rows. All zeros past the limit."""
        table, counts = np.zeros((self.limit, 2), np.int64), self.counts()
        if counts:
            table[: len(counts)] = list(counts.items())
        return torch.from_numpy(table)

    def restore(self, table: Tensor | None) -> None:
        rows = [] if table is None else table[table[:, 1] > 0].tolist()
        self.include(Counter(dict(rows)) or None)


def _keys(places: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A hash of each row's cell in the upper 32 bits, and of its target in the lower."""
    cells = (np.fmod(np.rint(places), 2.0**62).astype(np.int64).view(np.uint64) @ SCRAMBLE).view(np.int64) >> 32
    if y.ndim == 1:
        labels, index = np.unique(y, return_inverse=True)
        targets = np.array([zlib.crc32(ascii(label).encode()) for label in labels.tolist()])[index]
    else:
        targets = np.array([zlib.crc32(row.tobytes()) for row in y])
    return cells << 32 | targets
