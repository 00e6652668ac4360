"""The disk cache. Entries are named by a hash of all that determines them, appear whole, and are made once."""

import errno
import hashlib
import json
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from elmhead.pipeline.arrays import Array, Stored, collect, is_whole

VERSION = 5  # raise it when the same settings would give other weights, inputs or features
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)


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
            with ExitStack() as held:
                try:
                    self.entries.mkdir(parents=True, exist_ok=True)
                    self.locks.mkdir(exist_ok=True)
                    held.enter_context(FileLock(self.locks / key))
                except OSError as error:
                    if error.errno not in READ_ONLY:  # entries appear whole, so reading them needs no lock
                        raise
                yield
        except OSError as error:
            if error.errno in FULL or "No space" in str(error):
                raise OSError(f"The disk that holds {self.root} is full. Free some space, or set cache_dir=.") from None
            if error.errno in READ_ONLY and self._is_ours(error.filename):
                raise OSError(
                    f"The cache {self.root} cannot be written to, and lacks what this run needs. "
                    "Set cache_dir= to a folder that you can write to."
                ) from None
            raise
        self._trim()

    def _is_ours(self, path: str | None) -> bool:
        """Whether this is in the cache, or is a folder on the way to it."""
        found, root = Path(os.path.realpath(str(path))), Path(os.path.realpath(self.root))
        return found.is_relative_to(root) or root.is_relative_to(found)

    def require_writable(self) -> None:
        """Call this while `holding` a key, before long work whose result would have nowhere to go."""
        self.entries.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.entries).close()

    def mark_used(self, path: Path) -> None:
        """Set its time of access. Its time of change stays, and so still tells whether it needs checking again."""
        with suppress(OSError):  # the cache may be read-only
            os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))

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
            cached = all(is_whole(paths[part]) for part in parts)
            missing = [] if cached else [part for part, path in paths.items() if not is_whole(path)]
            held = {} if cached else collect(produce(missing), rows, {p: paths[p] for p in missing}, parts, keep)
            found = [held.get(part) or Stored(paths[part]) for part in parts]
            for part in dict.fromkeys(parts):
                with suppress(OSError):  # Windows cannot drop an open file; a later trim will
                    (self.mark_used if keep else os.unlink)(paths[part])
        return found, cached

    def _trim(self) -> None:
        """Drop what killed jobs left, then the least recently used files; trained backbones go last."""
        files = []
        for path in self.entries.rglob("*"):
            with suppress(FileNotFoundError):
                stat = path.stat()
                if not path.is_dir():
                    whole = ".partial" not in (path.suffix, path.parent.suffix)
                    files.append((whole, path.suffix != ".npy", max(stat.st_atime, stat.st_mtime), stat.st_size, path))
        total = sum(size for *_, size, _ in files)
        for whole, *_, size, path in sorted(files):
            if whole and total <= self.limit:
                break
            key = path.relative_to(self.entries).parts[0].lstrip(".").split(".")[0]
            with suppress(Timeout, OSError), FileLock(self.locks / key, timeout=0):
                path.unlink()
                total -= size
