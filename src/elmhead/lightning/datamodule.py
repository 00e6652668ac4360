"""The pipeline's LightningDataModule: whole batches of encoded rows, taken by number from wherever they are held."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from elmhead.backbones.base import trimmed
from elmhead.backbones.cut import Cut
from elmhead.devices import upload
from elmhead.distributed import place, share
from elmhead.lightning.recipe import Recipe
from elmhead.lightning.streaming import Feed


@dataclass
class Rows(Dataset):
    """Gives the batch on `device` for an array of row numbers."""

    inputs: Any  # gives a tensor for an array of row numbers
    targets: np.ndarray
    device: torch.device
    are_texts: bool = False  # then `inputs` is on the host, where finding their lengths stops no GPU

    def __getitem__(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        x = trimmed(self.inputs[rows]) if self.are_texts else self.inputs[rows]
        return upload(x, self.device), upload(self.targets[rows], self.device)


class Shuffled(Sampler):
    """An epoch's batches. Processes share out each one, so the recipe does not change with their number."""

    def __init__(self, rows: np.ndarray, steps: int, seed: int) -> None:
        self.rows, self.steps, self.seed, self.epoch = rows, steps, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[np.ndarray]:
        random = np.random.default_rng([self.seed, self.epoch])
        batches = np.array_split(random.permutation(self.rows), self.steps)
        torch.manual_seed(int(random.integers(2**31)) + place()[0])  # so a resumed run equals an unbroken one
        yield from (share(batch).copy() for batch in batches)


class RowsDataModule(pl.LightningDataModule):
    """Training and validation batches. `head_feed` gives `OSELMCallback` the rows that the head is to learn."""

    def __init__(
        self, rows: Rows, is_train: np.ndarray, recipe: Recipe, seed: int, head_feed: Callable[[Cut], Feed]
    ) -> None:
        super().__init__()
        self.rows, self.recipe, self.seed, self.head_feed = rows, recipe, seed, head_feed
        self.train_rows, self.val_rows = np.flatnonzero(is_train), np.flatnonzero(~is_train)

    def train_dataloader(self) -> DataLoader:
        steps = self.recipe.steps(len(self.train_rows), place()[1])
        return self._loader(Shuffled(self.train_rows, steps, self.seed))

    def val_dataloader(self) -> Any:
        """Lightning's own sampler would pad the processes' shares with repeated rows."""
        rows, processes = self.val_rows, place()[1]
        if not len(rows):
            return []
        if len(rows) < processes:  # each takes them all, which leaves their mean as it is
            return self._loader([rows])
        steps = min(math.ceil(len(rows) / (2 * self.recipe.batch * processes)), len(rows) // processes)
        return self._loader([share(batch).copy() for batch in np.array_split(rows, steps)])

    def _loader(self, batches: Any) -> DataLoader:
        # With a generator of its own, starting a loader leaves torch's random numbers alone.
        return DataLoader(self.rows, batch_size=None, sampler=batches, generator=torch.Generator())
