"""The rows that a head has in memory: its first ones, up to a budget, and those that wait to be added to the sums."""

import numpy as np
import torch

from elmhead.head.copies import Copies, near_copies
from elmhead.head.hidden import HiddenLayer
from elmhead.head.rows import Buffer, Chunk, buffer_of

KEPT_BYTES = 2**24  # a head keeps its first rows in memory, up to this much or the size of its sums
WARM_UP = 512  # a bare stream calibrates again at each power of two, up to this many rows
WITNESSES = 1024  # rows that show how far from its class an ordinary row is
RECOUNT = 0.25  # near copies are counted again once this share of the kept rows is new


def capacity(layer: HiddenLayer, chunk: Chunk) -> int:
    """How many such rows a head keeps."""
    row_bytes = layer.inputs * chunk.x.dtype.itemsize + 8 * (chunk.t.shape[1] if chunk.t.ndim == 2 else 1)
    return max(max(KEPT_BYTES, 8 * layer.width**2) // row_bytes, WARM_UP)


class KeptRows:
    def __init__(self) -> None:
        self.buffer = Buffer()  # its last rows, those that the sums lack, are waiting
        self.keeping = True  # rows stay in the buffer after they are added
        self.near = 0.0  # the near copies in the buffer
        self.earlier: Copies | None = None  # the keys of the rows that a file held
        self.sample: Chunk | None = None  # the witnesses, once the other rows are let go
        self._counted = 0  # the buffer's rows when the near copies were counted

    def last(self, rows: int) -> Chunk:
        return self.buffer.since(self.buffer.rows - rows)

    def witnesses(self, forgetting: float) -> Chunk | None:
        """Some of the rows that were learned, with the weights that they have now."""
        if not self.keeping or not self.buffer.rows:
            return self.sample
        if forgetting == 1:
            return self.buffer.since(0).sampled(WITNESSES)
        rows = self.last(min(self.buffer.rows, max(round(1 / (1 - forgetting)), WITNESSES // 4)))
        return rows._replace(weight=rows.weights() * forgetting ** np.arange(rows.rows)[::-1]).sampled(WITNESSES)

    def count_near_copies(self, layer: HiddenLayer, classes: np.ndarray, file_had_some: bool) -> bool:
        """Count them again if RECOUNT of the rows are new. Returns whether the count changed."""
        if not self.keeping or self.buffer.rows <= (1 + RECOUNT) * self._counted:
            return False
        rows, before, self._counted = self.buffer.since(0), self.near, self.buffer.rows
        found = near_copies(layer, rows)
        if found is not None:
            of_earlier = self.earlier.share_near(layer, rows, classes, file_had_some) if self.earlier else 0
            self.near = found + of_earlier * (rows.rows - found)
        return self.near != before

    def drop_count(self) -> None:
        self.near, self._counted = 0.0, 0

    def release(self) -> None:
        """Let go of the rows for good, but for the witnesses. None may be waiting."""
        self.sample = self.witnesses(1)
        self.keeping, self.buffer = False, Buffer()
        self.drop_count()

    def rearrange(self, places: np.ndarray, outputs: int) -> None:
        """Class j has become class `places[j]`, or there are now `outputs` labels."""
        self.sample = self.sample and self.sample.rearranged(places, outputs)
        if self.buffer.rows:
            self.buffer.rearrange(places, outputs)
        else:
            self.buffer = Buffer()

    def move(self, device: torch.device) -> None:
        self.sample = self.sample and self.sample.to(device)
        self.buffer = buffer_of(self.buffer.since(0).to(device)) if self.buffer.rows else Buffer()
