"""The disk cache. Entries are named by a hash of all that determines them, appear whole, and are made once."""

import errno
import hashlib
import json
import mmap
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from elmhead.head.storage import replacing

VERSION = 2  # raise it when the same settings would give other weights, inputs or features
RESIDENT_BYTES = 2**25  # of a larger array, pages are given back as they are read


def key_of(*facts: Any) -> str:
    return hashlib.sha256(json.dumps([VERSION, *facts], sort_keys=True).encode()).hexdigest()[:24]


class Stored:
    """A memory-mapped .npy file. It stays readable if the cache drops it meanwhile."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self.array = np.frombuffer(self._map, dtype, offset=file.tell()).reshape(shape)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self.array.nbytes <= RESIDENT_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
            return self.array[rows]
        taken, order = np.empty((len(rows), *self.array.shape[1:]), self.array.dtype), rows.argsort()
        regions = rows[order] // max(RESIDENT_BYTES // self.array.strides[0], 1)
        for part in np.split(order, np.flatnonzero(np.diff(regions)) + 1):
            taken[part] = self.array[rows[part]]
            self._map.madvise(mmap.MADV_DONTNEED)
        return taken


class Cache:
    """Files named `<key>.<part>.<suffix>`. Whoever holds a key's lock may make or drop its files."""

    def __init__(self, root: Path, limit_gb: float) -> None:
        if not isinstance(limit_gb, int | float) or limit_gb < 0:
            raise ValueError(f"cache_limit_gb must be a number, 0 or more; got {limit_gb!r}.")
        self.root, self.limit = root, limit_gb * 2**30
        self.entries, self.locks, self.downloads = root / "entries", root / "locks", root / "downloads"

    @contextmanager
    def holding(self, key: str) -> Iterator[None]:
        """Wait for any other job that is making this key, and keep the cache within its limit afterwards."""
        try:
            self.entries.mkdir(parents=True, exist_ok=True)
            self.locks.mkdir(exist_ok=True)
            with FileLock(self.locks / key):
                yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and "No space" not in str(error):
                raise
            raise OSError(f"The disk that holds {self.root} is full. Free some space, or set cache_dir=.") from None
        self._trim()

    def path(self, key: str, part: str) -> Path:
        return self.entries / f"{key}.{part}"

    def arrays(
        self,
        key: str,
        parts: Sequence[str],
        rows: int,
        produce: Callable[[list[str]], Iterator[dict[str, np.ndarray]]],
        also: Sequence[str] = (),
        keep: bool = True,
    ) -> tuple[list[Stored], bool]:
        """Open `parts`, and say whether they were all there. `produce` yields batches of those that were not.

        The parts in `also` are made in the same pass, if there is one. Without `keep`, nothing is reused or left.
        """
        key = key if keep else uuid.uuid4().hex
        paths = {part: self.path(key, f"{key_of(part)[:8]}.npy") for part in (*parts, *(also if keep else ()))}
        with self.holding(key):
            missing = [part for part, path in paths.items() if not _is_whole(path)]
            cached = not set(missing) & set(parts)
            if not cached:
                _write({part: paths[part] for part in missing}, rows, produce(missing))
            stored = [Stored(paths[part]) for part in parts]
            for part in dict.fromkeys(parts):
                with suppress(OSError):  # Windows cannot drop an open file; a later trim will
                    (os.utime if keep else os.unlink)(paths[part])
        return stored, cached

    def _trim(self) -> None:
        """Drop what killed jobs left, then the least recently used files; trained backbones go last."""
        files = []
        for path in self.entries.iterdir():
            with suppress(FileNotFoundError):
                stat = path.stat()
                files.append((path.suffix != ".partial", path.suffix != ".npy", stat.st_mtime, stat.st_size, path))
        total = sum(size for *_, size, _ in files)
        for whole, *_, size, path in sorted(files):
            if whole and total <= self.limit:
                break
            with suppress(Timeout, OSError), FileLock(self.locks / path.name.lstrip(".").split(".")[0], timeout=0):
                path.unlink()
                total -= size


def _is_whole(path: Path) -> bool:
    try:
        Stored(path)
    except (FileNotFoundError, ValueError):
        return False
    return True


def _write(paths: dict[str, Path], rows: int, batches: Iterator[dict[str, np.ndarray]]) -> None:
    with ExitStack() as stack:
        partials = {part: stack.enter_context(replacing(path)) for part, path in paths.items()}
        files = {part: stack.enter_context(path.open("wb")) for part, path in partials.items()}
        for batch in batches:
            for part, file in files.items():
                array = np.ascontiguousarray(batch[part])
                if not file.tell():
                    header = {"descr": array.dtype.str, "fortran_order": False, "shape": (rows, *array.shape[1:])}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(array.tobytes())
