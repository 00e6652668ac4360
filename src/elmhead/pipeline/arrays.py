"""Arrays whose rows are taken by number. Those that fit stay on the device; others are read from disk.

A file is in NumPy's .npy format, followed by the CRC-32 of all that comes before.
"""

import math
import mmap
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from elmhead.data.ahead import ahead
from elmhead.devices import HOST_BYTES, fits, upload
from elmhead.storage import replacing

CHECKSUM_BYTES, BLOCK_BYTES = 4, 2**20
_sound: set[tuple[object, ...]] = set()  # the versions of files that this process has written or checked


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
            self.array = np.frombuffer(self._map, dtype, math.prod(shape), file.tell()).reshape(shape)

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
    """Whether the file is there and matches its checksum. It is read for this only once, unless it changes."""
    try:
        if (version := _version(path)) not in _sound and _matches_checksum(path):
            _sound.add(version)
    except FileNotFoundError:
        return False
    return version in _sound


def _version(path: Path) -> tuple[object, ...]:
    stat = path.stat()
    return path, stat.st_ino, stat.st_size, stat.st_mtime_ns


def _matches_checksum(path: Path) -> bool:
    checksum, size = 0, path.stat().st_size - CHECKSUM_BYTES
    with path.open("rb") as file:
        for start in range(0, size, BLOCK_BYTES):
            checksum = zlib.crc32(file.read(min(BLOCK_BYTES, size - start)), checksum)
        return size > 0 and file.read() == checksum.to_bytes(CHECKSUM_BYTES)


class _Checksummed:
    """An open file that keeps the checksum of what is written to it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.checksum = file, 0

    def write(self, data: bytes) -> None:
        self.checksum = zlib.crc32(data, self.checksum)
        self.file.write(data)


@contextmanager
def _writing(path: Path) -> Iterator[_Checksummed]:
    with replacing(path) as partial, partial.open("wb") as file:
        summed = _Checksummed(file)
        yield summed
        file.write(summed.checksum.to_bytes(CHECKSUM_BYTES))
    _sound.add(_version(path))


def collect(
    batches: Iterator[dict[str, Tensor]], rows: int, paths: dict[str, Path], wanted: Collection[str], keep: bool
) -> dict[str, Held]:
    """Join the `batches` of each part in `paths`. Returns those of the `wanted` parts that fit where they were made.

    Another thread writes the rest to their paths meanwhile and, with `keep`, the held ones too.
    """
    held: dict[str, Held] = {}
    files: dict[str, _Checksummed] = {}

    def begin(part: str, first: Tensor) -> None:
        shape = (rows, *first.shape[1:])
        if part in wanted and fits(math.prod(shape) * first.element_size(), first.device):
            held[part] = Held(first.new_empty(shape))
        if keep or part not in held:
            files[part] = opened.enter_context(_writing(paths[part]))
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
