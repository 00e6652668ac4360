"""The `data=` choices. Each is a dataclass of the `data.*` settings, which docs/data.md describes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data import archives, folders
from elmhead.data.dataset import Dataset
from elmhead.data.labels import as_targets
from elmhead.data.npz import npz_names, npz_part
from elmhead.data.sources import Items, Source, kind_of_array
from elmhead.data.splits import split
from elmhead.data.tables import is_table

Parts = dict[str, tuple[Source, np.ndarray]]  # rows and labels under "train", and perhaps "val" and "test"


def _source(given: Any) -> Any:
    """A path, unless it is None or a table in memory."""
    is_in_memory = is_table(given) and not isinstance(given, Path)
    return given if given is None or is_in_memory else Path(str(given)).expanduser()


@dataclass
class Reader:
    name: str
    path: Any = None
    test_path: Any = None
    target: Any = None  # one name, or a list
    task: str = "auto"
    val_fraction: float = 0.1
    test_fraction: float = 0.2
    size: int | None = None
    flip: bool = False
    vocabulary: int = 3800
    text: str | None = None
    ignore: Any = ()  # one name, or a list
    categorical: Any = ()
    decimal: str | None = None
    picture: str | None = None
    separator: str | None = None
    extras: bool = True
    labels: Any = None  # given apart from a table in memory

    def __post_init__(self) -> None:
        if self.task not in ("auto", "classification", "multilabel", "regression"):
            raise ValueError(f"data.task must be auto, classification, multilabel or regression; got {self.task!r}.")
        for key in ("size", "vocabulary"):
            if (value := getattr(self, key)) is not None and value < 1:
                raise ValueError(f"data.{key} must be 1 or more; got {value!r}.")
        for key in ("val_fraction", "test_fraction"):
            if not 0 <= (value := getattr(self, key)) < 1:
                raise ValueError(f"data.{key} must be at least 0 and under 1; got {value!r}.")
        self.path, self.test_path = _source(self.path), _source(self.test_path)
        if self.target is not None:
            self.target = list(map(str, self.target)) if isinstance(self.target, list | tuple) else str(self.target)
        self.ignore, self.categorical = (
            [str(name) for name in (names if isinstance(names, list | tuple) else [names])]
            for names in (self.ignore, self.categorical)
        )

    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        """`takes` names the kinds of rows that the backbone reads, which decides whether a table is read as text."""
        raise NotImplementedError

    def _own_path(self) -> Path:
        if self.path is None:
            raise ValueError(f"data={self.name} needs data.path=.")
        return self.path

    def _split(
        self, title: object, parts: Parts, seed: list[int], task: str = "classification", **options: Any
    ) -> Dataset:
        dataset = split(str(title), parts, task, self.val_fraction, self.test_fraction, seed)
        dataset.options = {"size": self.size, "vocabulary": self.vocabulary, **options}
        return dataset

    def _class_folders(self, root: Path, only: tuple[str, ...] = ()) -> Parts:
        paths = folders.splits_of(root) | ({"test": self.test_path} if self.test_path else {})
        parts: Parts = {"train": folders.read_classes(paths.pop("train"), only=only)}
        return parts | {key: folders.read_classes(path, parts["train"][0].kind, only) for key, path in paths.items()}

    def _is_unpacked(self) -> bool:
        return bool(self.path) and (self.path / "train").is_dir()


class Digits(Reader):
    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        if self.path is not None:
            raise ValueError("Say what data.path holds: add data=folder, data=table or data=arrays.")
        from sklearn.datasets import load_digits

        digits = load_digits()
        parts: Parts = {"train": (Items("images", digits.images.astype(np.uint8)), digits.target)}
        return self._split(self.name, parts, [seed, 0], white=16)


class Iris(Reader):
    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        from sklearn.datasets import load_iris

        iris = load_iris()
        return self._split(
            self.name, {"train": (Items("arrays", iris.data), iris.target_names[iris.target])}, [seed, 0]
        )


class Folder(Reader):
    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        return self._split(self.path, self._class_folders(self._own_path()), [seed, 0])


class Cifar(Reader):
    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        if self._is_unpacked():
            return self._split(self.name, self._class_folders(self.path), [seed, 0])
        return self._split(self.name, dict(archives.cifar(self.name, self.path or downloads)), [seed, 0])


class Imdb(Reader):
    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        root = self.path if self._is_unpacked() else archives.imdb(self.path or downloads)
        return self._split(self.name, self._class_folders(root, only=("neg", "pos")), [seed, 0])


# Made-up numbers often come from default_rng(0) as well, and the split must not follow their first column. So the next
# two readers draw from another stream of the seed.


class TableFile(Reader):
    """`path` and `test_path` are files, or tables in memory."""

    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        from elmhead.data.tables.training import labelled_tables

        title = self.path if isinstance(self._own_path(), Path) else "table"
        found = labelled_tables(self, takes)
        parts: Parts = dict(zip(("train", "test"), zip(found.sources, found.labels, strict=True), strict=False))
        options = {"inputs": found.inputs, "categorical": self.categorical, "extras": self.extras}
        dataset = self._split(title, parts, [seed, 1], found.task, **options)
        dataset.columns = found.columns
        return dataset


class ArrayFile(Reader):
    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        parts: Parts = {"train": npz_part(self._own_path(), ("_train", ""))}
        names = npz_names(self.path)
        parts |= {key: npz_part(self.path, [f"_{key}"]) for key in ("val", "test") if f"x_{key}" in names}
        if self.test_path:
            parts["test"] = npz_part(self.test_path, ("_test", ""))
        if len({y.shape[1:] for _, y in parts.values()}) > 1:
            raise ValueError(f"The labels of the parts of {self.path} have different numbers of columns.")
        for x, _ in parts.values():
            x.kind = kind_of_array(x.shape, x.dtype, takes)  # type: ignore[attr-defined]
        _, task, label_names = as_targets(parts["train"][1], self.task)
        parts = {key: (x, as_targets(y, task)[0]) for key, (x, y) in parts.items()}
        dataset = self._split(self.path, parts, [seed, 1], task)
        dataset.columns = {"labels": label_names} if task == "multilabel" else {}
        return dataset
