"""Arrays whose rows are taken by number. Those that fit stay on the device; others are read from disk."""

import math
import mmap
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from elmhead.data.ahead import ahead
from elmhead.devices import HOST_BYTES, fits, upload
from elmhead.storage import replacing


class Held:
    def __init__(self, values: Tensor) -> None:
        self.values = values

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        return self.values.index_select(0, upload(rows, self.values.device))

    def to(self, device: torch.device) -> "Held":
        return Held(self.values.to(device))


class Stored:
    """A memory-mapped .npy file. It stays readable if the cache drops it meanwhile."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self.array = np.frombuffer(self._map, dtype, offset=file.tell()).reshape(shape)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        """The pages of a large array are given back as they are read."""
        if self.array.nbytes <= HOST_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
            return torch.from_numpy(self.array[rows])
        taken, order = np.empty((len(rows), *self.array.shape[1:]), self.array.dtype), rows.argsort()
        regions = rows[order] // max(HOST_BYTES // self.array.strides[0], 1)
        for part in np.split(order, np.flatnonzero(np.diff(regions)) + 1):
            taken[part] = self.array[rows[part]]
            self._map.madvise(mmap.MADV_DONTNEED)
        return torch.from_numpy(taken)

    def to(self, device: torch.device) -> "Array":
        if device.type == "cpu" or not fits(self.array.nbytes, device):
            return self
        return Held(torch.tensor(self.array, device=device))


Array = Held | Stored


def is_whole(path: Path) -> bool:
    try:
        Stored(path)
    except (FileNotFoundError, ValueError):
        return False
    return True


def collect(
    batches: Iterator[dict[str, Tensor]], rows: int, paths: dict[str, Path], wanted: Collection[str], keep: bool
) -> dict[str, Held]:
    """Join the `batches` of each part in `paths`. Returns those of the `wanted` parts that fit where they were made.

    Another thread writes the rest to their paths meanwhile and, with `keep`, the held ones too.
    """
    held: dict[str, Held] = {}
    files: dict[str, IO[bytes]] = {}

    def begin(part: str, first: Tensor) -> None:
        shape = (rows, *first.shape[1:])
        if part in wanted and fits(math.prod(shape) * first.element_size(), first.device):
            held[part] = Held(first.new_empty(shape))
        if keep or part not in held:
            files[part] = opened.enter_context(opened.enter_context(replacing(paths[part])).open("wb"))
            kind = torch.empty(0, dtype=first.dtype).numpy().dtype.str
            np.lib.format.write_array_header_1_0(files[part], {"descr": kind, "fortran_order": False, "shape": shape})

    def holding() -> Iterator[dict[str, Tensor]]:
        start = 0
        for batch in batches:
            for part in paths:
                stop = start + len(batch[part])
                if part not in held and part not in files:
                    begin(part, batch[part])
                if part in held:
                    held[part].values[start:stop] = batch[part]
            start = stop
            yield batch

    def write(batch: dict[str, Tensor]) -> None:
        for part, file in files.items():
            file.write(batch[part].numpy(force=True).tobytes())

    with ExitStack() as opened:
        for _ in ahead(write, holding()):
            pass
    return held
