"""The disk cache. Entries are named by a hash of all that determines them, appear whole, and are made once."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from elmhead.pipeline.arrays import Array, Stored, collect, is_whole

VERSION = 4  # raise it when the same settings would give other weights, inputs or features


def fingerprint(*facts: Any) -> str:
    return hashlib.sha256(json.dumps([VERSION, *facts], sort_keys=True).encode()).hexdigest()[:24]


class Cache:
    """Files named `<key>.<part>.<suffix>`, and a folder `<key>` for an unfinished fit. A key's lock guards them."""

    def __init__(self, root: Path, limit_gb: float) -> None:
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
        produce: Callable[[list[str]], Iterator[dict[str, Tensor]]],
        also: Sequence[str] = (),
        keep: bool = True,
    ) -> tuple[list[Array], bool]:
        """Open `parts`, and say whether they were all there. `produce` yields batches of those that were not.

        The parts in `also` are made in the same pass, if there is one. Without `keep`, nothing is reused or left.
        """
        key = key if keep else uuid.uuid4().hex
        paths = {part: self.path(key, f"{fingerprint(part)[:8]}.npy") for part in (*parts, *(also if keep else ()))}
        with self.holding(key):
            missing = [part for part, path in paths.items() if not is_whole(path)]
            cached = not set(missing) & set(parts)
            held = {} if cached else collect(produce(missing), rows, {p: paths[p] for p in missing}, parts, keep)
            found = [held.get(part) or Stored(paths[part]) for part in parts]
            for part in dict.fromkeys(parts):
                with suppress(OSError):  # Windows cannot drop an open file; a later trim will
                    (os.utime if keep else os.unlink)(paths[part])
        return found, cached

    def _trim(self) -> None:
        """Drop what killed jobs left, then the least recently used files; trained backbones go last."""
        files = []
        for path in self.entries.rglob("*"):
            with suppress(FileNotFoundError):
                stat = path.stat()
                if not path.is_dir():
                    files.append((path.suffix != ".partial", path.suffix != ".npy", stat.st_mtime, stat.st_size, path))
        total = sum(size for *_, size, _ in files)
        for whole, *_, size, path in sorted(files):
            if whole and total <= self.limit:
                break
            key = path.relative_to(self.entries).parts[0].lstrip(".").split(".")[0]
            with suppress(Timeout, OSError), FileLock(self.locks / key, timeout=0):
                path.unlink()
                total -= size
