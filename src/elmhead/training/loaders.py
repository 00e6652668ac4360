"""From a user's training loader to chunks that hold each of its rows once."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from elmhead.head.distributed import gather, place

Chunk = tuple[Tensor, Any]


def each_row_once(loader: Any) -> Any:
    """A loader of this process's share of the rows, shuffled, with none dropped or repeated to fill a batch."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return loader
    sampler: Any = loader.sampler  # without a batch sampler, its items are batches already
    if (batches := loader.batch_sampler) is not None:
        sampler = batches.sampler if type(batches) is data.BatchSampler else list(chain.from_iterable(batches))
    rows = _drawn_from(getattr(getattr(sampler, "dataset", None), "_sampler", sampler))  # inside Lightning's wrapper
    rank, count = place()
    rows = np.random.default_rng(0).permutation(np.unique(np.concatenate(gather(rows))))[rank::count].tolist()
    size = loader.batch_size or (None if loader.batch_sampler is None else len(next(iter(loader.batch_sampler))))
    shared = {name: getattr(loader, name) for name in ("num_workers", "collate_fn", "pin_memory", "worker_init_fn")}
    return data.DataLoader(loader.dataset, size, sampler=rows, **shared)


def _drawn_from(sampler: Any) -> list[int]:
    """The rows that `sampler` can give, in this epoch or another."""
    if isinstance(sampler, data.WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    if isinstance(sampler, data.RandomSampler):
        return list(range(len(sampler.data_source)))
    if isinstance(sampler, data.DistributedSampler):
        return list(range(len(sampler.dataset)))  # type: ignore[arg-type]
    return list(sampler)


def rechunked(batches: Iterator[Chunk], size: int) -> Iterator[Chunk]:
    held: list[Chunk] = []
    rows = 0
    for batch in chain(batches, [None]):
        if batch:
            held.append(batch)
            rows += len(batch[1])
        if rows >= size or (rows and not batch):
            x, y = (
                held[0] if len(held) == 1 else (torch.cat([x for x, _ in held]), np.concatenate([y for _, y in held]))
            )
            whole = rows - rows % size if batch else rows
            yield from ((x[start : start + size], y[start : start + size]) for start in range(0, whole, size))
            held, rows = [(x[whole:], y[whole:])] if whole < rows else [], rows - whole
