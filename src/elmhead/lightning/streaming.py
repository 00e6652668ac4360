"""The one way from batches of features to a head: calibrate it, teach it chunk by chunk, and add up the processes.

All processes agree on one order of the rows, and each holds its `share` of them.
"""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.devices import upload
from elmhead.distributed import place, share, unshared
from elmhead.head import OSELM
from elmhead.head.inputs import to_host
from elmhead.head.scale import SAMPLE_ROWS

Batch = tuple[Tensor, Any]  # (rows, width) features, and their targets as a tensor or an array


@dataclass
class Feed:
    """This process's share of the rows that a head is to learn."""

    batches: Iterable[Batch]  # of any sizes
    is_shuffled: bool = False  # so the first rows are a fair sample to calibrate on
    task_ends: Sequence[int] = (sys.maxsize,)  # no chunk runs past one, and calibration sees only the first task
    watch: Callable[[int, OSELM], None] | None = None  # after each chunk: where it ended, and this process's head
    finished: Callable[[], None] = lambda: None  # once the head is solved


def limited(task_ends: Sequence[int], chunk: int, max_chunks: int | None) -> list[int]:
    """Where the tasks end if the stream stops after `max_chunks` chunks of `chunk` rows."""
    ends, chunks_left = [], max_chunks or sys.maxsize
    for start, end in pairwise([0, *task_ends]):
        if chunks_left > 0:
            ends.append(min(end, start + chunks_left * chunk))
        chunks_left -= math.ceil((end - start) / chunk)
    return ends


def chunk_ends(task_ends: Sequence[int], chunk: int) -> Iterator[int]:
    for start, end in pairwise([0, *task_ends]):
        yield from range(start + chunk, end, chunk)
        yield end


def learn(head: OSELM, feed: Feed, chunk: int, max_chunks: int | None, device: torch.device) -> None:
    """Teach `head` the rows of every process. All of them must call this."""
    task_ends, rows, alone = limited(feed.task_ends, chunk, max_chunks), _Queue(feed.batches), place()[1] == 1
    if not head.calibrated:
        sample, y = rows.peek(_own(min(task_ends[0], SAMPLE_ROWS)))
        targets = y if head.settings.layer == "table" else None
        if not alone:
            sample = upload(unshared(*to_host(sample)), device)
            targets = None if targets is None else unshared(*to_host(targets))
        if not len(sample):
            raise ValueError("The loader gave no rows.")
        head.calibrate(sample, targets=targets, final=feed.is_shuffled or not alone)
    own_head, done = head if alone else head.spawn(), 0
    for end in chunk_ends(task_ends, chunk):
        wanted = end if alone else _own(end)
        x, y = rows.take(wanted - done)
        if count := x.shape[0]:
            own_head.partial_fit(x, y)
        done += count
        if done < wanted:
            break
        if feed.watch:
            feed.watch(end, own_head)
    if not alone:
        head.merge(own_head.all_reduced())
    head.choose_ridge()
    feed.finished()


def _own(rows: int) -> int:
    """How many of the first `rows` rows are this process's."""
    return len(share(range(rows)))


class _Queue:
    """Batches go in, and any number of rows comes out: fewer only at the end."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._batches = iter(batches)
        self._x, self._y = torch.empty(0), np.empty(0)
        self._taken = 0

    def peek(self, count: int) -> Batch:
        if (waiting := self._x.shape[0] - self._taken) < count:
            parts: list[Batch] = [(self._x[self._taken :], self._y[self._taken :])] if waiting else []
            while waiting < count and (batch := next(self._batches, None)):
                parts.append(batch)
                waiting += len(batch[0])
            if parts:
                self._x, self._y = map(_joined, zip(*parts, strict=True))
                self._taken = 0
        rows = slice(self._taken, self._taken + count)
        return self._x[rows], self._y[rows]

    def take(self, count: int) -> Batch:
        x, y = self.peek(count)
        self._taken += x.shape[0]
        return x, y


def _joined(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return torch.cat(list(parts)) if isinstance(parts[0], Tensor) else np.concatenate(parts)
