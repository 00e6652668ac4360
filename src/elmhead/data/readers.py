"""The `data=` choices. Each is a dataclass of the `data.*` settings, which docs/data.md describes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data import archives, folders
from elmhead.data.dataset import Dataset
from elmhead.data.labels import is_one_hot
from elmhead.data.npz import npz_names, npz_part
from elmhead.data.sources import Items, Source
from elmhead.data.splits import split

Parts = dict[str, tuple[Source, np.ndarray]]  # rows and labels under "train", and perhaps "val" and "test"


@dataclass
class Reader:
    name: str
    path: Any = None
    test_path: Any = None
    target: str | None = None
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

    def __post_init__(self) -> None:
        if self.task not in ("auto", "classification", "regression"):
            raise ValueError(f"data.task must be auto, classification or regression; got {self.task!r}.")
        for key in ("size", "vocabulary"):
            if (value := getattr(self, key)) is not None and value < 1:
                raise ValueError(f"data.{key} must be 1 or more; got {value!r}.")
        for key in ("val_fraction", "test_fraction"):
            if not 0 <= (value := getattr(self, key)) < 1:
                raise ValueError(f"data.{key} must be at least 0 and under 1; got {value!r}.")
        self.path, self.test_path = (p if p is None else Path(str(p)).expanduser() for p in (self.path, self.test_path))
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
    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        from elmhead.data import columns
        from elmhead.data.tables.table import Table, TextColumn

        paths = {"train": self._own_path()} | ({"test": self.test_path} if self.test_path else {})
        tables = {key: Table(path, self.decimal, [self.target] if self.target else []) for key, path in paths.items()}
        target = columns.find_target(tables["train"], self.target)
        inputs = columns.input_names(tables["train"], target, self.ignore)
        task = columns.task_of(tables["train"], target) if self.task == "auto" else self.task
        text = self.text or ("texts" in takes and columns.text_column(tables["train"], inputs))
        parts: Parts = {
            key: (TextColumn(table, text) if text else table, columns.targets_of(table, target, task))
            for key, table in tables.items()
        }
        dataset = self._split(self.path, parts, [seed, 1], task, inputs=inputs, categorical=self.categorical)
        dataset.columns = {"target": target} | ({"text": text} if text else {})
        return dataset


class ArrayFile(Reader):
    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        parts: Parts = {"train": npz_part(self._own_path(), ("_train", ""))}
        names = npz_names(self.path)
        parts |= {key: npz_part(self.path, [f"_{key}"]) for key in ("val", "test") if f"x_{key}" in names}
        if self.test_path:
            parts["test"] = npz_part(self.test_path, ("_test", ""))
        y, task = parts["train"][1], self.task
        if is_one_hot(y) and task != "regression":
            return self._split(self.path, {key: (x, hot.argmax(1)) for key, (x, hot) in parts.items()}, [seed, 1])
        if task == "auto":
            distinct = np.unique(y)
            quantity = y.dtype.kind == "f" and (len(distinct) > 20 or (distinct % 1).any())
            counts = y.dtype.kind in "iu" and len(distinct) > max(20, len(y) // 2)
            task = "regression" if quantity or counts or y.ndim == 2 else "classification"
        if task == "classification" and y.ndim == 2:
            raise ValueError(f"y in {self.path} has {y.shape[1]} columns, and classification needs one label a row.")
        return self._split(self.path, parts, [seed, 1], task)
