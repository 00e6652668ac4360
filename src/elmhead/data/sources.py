"""Sources of raw rows. Each is read front to back in batches, so none has to fit in memory."""

import hashlib
import math
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from pathlib import Path
from typing import IO, Any

import numpy as np


class Source:
    kind: str  # images, texts, table or arrays

    def __len__(self) -> int:
        raise NotImplementedError

    def batches(self, size: int, rows: np.ndarray | None = None) -> Iterator[Any]:
        """The raw rows with these ascending numbers, or all, in batches of about `size`."""
        raise NotImplementedError

    def digest(self) -> str:
        """A hash of the rows' content."""
        raise NotImplementedError

    def names(self) -> Iterator[str]:
        """What to call each row in predictions."""
        return map(str, range(1, len(self) + 1))

    def named(self, rows: np.ndarray) -> list[str]:
        """The names of these ascending rows."""
        is_wanted = np.zeros(rows.max(initial=-1) + 1, bool)
        is_wanted[rows] = True
        return list(compress(self.names(), is_wanted.tolist()))

    def shown(self, rows: np.ndarray) -> list[str]:
        """By what a person knows each of these ascending rows: its path, its text, or else its name."""
        names = self.named(rows)
        if self.kind not in ("images", "texts"):
            return names
        items = chain.from_iterable(self.batches(1024, rows))
        return [str(item) if isinstance(item, str | Path) else name for item, name in zip(items, names, strict=True)]


class Items(Source):
    """An array, or a list of paths, texts or pictures."""

    def __init__(self, kind: str, items: Sequence[Any] | np.ndarray) -> None:
        self.kind, self.items = kind, items

    def __len__(self) -> int:
        return len(self.items)

    def batches(self, size: int, rows: np.ndarray | None = None) -> Iterator[Any]:
        rows = np.arange(len(self)) if rows is None else rows
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            yield self.items[part] if isinstance(self.items, np.ndarray) else [self.items[i] for i in part]

    def digest(self) -> str:
        if isinstance(self.items, np.ndarray):
            return digest_of_array(self.items)
        total = hashlib.sha256()
        for item in self.items:
            total.update(hashlib.sha256(_content(item)).digest())
        return total.hexdigest()

    def names(self) -> Iterator[str]:
        return (str(item if isinstance(item, Path) else row) for row, item in enumerate(self.items, 1))


def _content(item: Any) -> bytes:
    if isinstance(item, Path):
        return item.read_bytes()
    if isinstance(item, str):
        return item.encode(errors="surrogatepass")
    if isinstance(item, np.ndarray):
        return digest_of_array(item).encode()
    facts = item.mode, item.size, item.getpalette(), item.getexif().get(0x0112), item.info.get("transparency")
    return repr(facts).encode() + item.tobytes()  # a PIL image, with its orientation


class Zipped(Source):
    """One array of an .npz file, compressed or not."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            self.shape, self.by_column, self.dtype = _header(file)
        if self.dtype.kind not in "biuf" or len(self.shape) < 2 or not math.prod(self.shape):
            raise ValueError(f"{name} in {path} must be rows of numbers; it is {self.dtype}, of shape {self.shape}.")
        self.kind = kind_of_array(self.shape, self.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def batches(self, size: int, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        with zipfile.ZipFile(self.path) as archive, archive.open(f"{self.name}.npy") as file:
            if self.by_column:  # rows are not contiguous, so this cannot stream
                yield from Items(self.kind, np.lib.format.read_array(file)).batches(size, rows)
                return
            _header(file)
            for start in range(0, len(self), size):
                raw = file.read(size * math.prod(self.shape[1:]) * self.dtype.itemsize)
                batch = np.frombuffer(raw, self.dtype).reshape(-1, *self.shape[1:])
                batch = batch if rows is None else batch[within(rows, start, size)]
                if len(batch):
                    yield batch

    def digest(self) -> str:
        with zipfile.ZipFile(self.path) as archive, archive.open(f"{self.name}.npy") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def kind_of_array(shape: tuple[int, ...], dtype: np.dtype, takes: tuple[str, ...] = ("arrays",)) -> str:
    """Bytes in the shape of pictures are pictures. So are other numbers, if the backbone `takes` no plain arrays."""
    is_colour = len(shape) == 4 and bool({shape[1], shape[3]} & {1, 3, 4})
    return "images" if (is_colour or len(shape) == 3) and (dtype == np.uint8 or "arrays" not in takes) else "arrays"


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)


def within(rows: np.ndarray, start: int, count: int) -> np.ndarray:
    """Those of the ascending `rows` that fall among `count` rows from `start`, counted from there."""
    return rows[rows.searchsorted(start) : rows.searchsorted(start + count)] - start


def digest_of_array(array: np.ndarray) -> str:
    total = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    total.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return total.hexdigest()
