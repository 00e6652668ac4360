"""Training data that is handed over in Python, with its labels apart: texts, paths, pictures or arrays."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from elmhead.data import folders
from elmhead.data.dataset import Dataset
from elmhead.data.labels import as_targets
from elmhead.data.npz import npz_part
from elmhead.data.readers import Reader
from elmhead.data.sources import Items, Source, kind_of_array


@dataclass
class Given(Reader):
    inputs: Any = None

    def read(self, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
        if self.inputs is None:
            raise ValueError("data=python is what elmhead.train uses. Name a file with data=folder, table or arrays.")
        if self.labels is None:
            raise ValueError("These inputs carry no labels. Give them too: elmhead.train(inputs, labels).")
        source, (y, task, names) = _source(self.inputs), as_targets(self.labels, self.task)
        if source.kind == "arrays":
            first = next(source.batches(1))
            is_choice = "texts" in takes and first.ndim == 4  # among backbones; three axes may be sequences
            source.kind = kind_of_array(first.shape, first.dtype, () if is_choice else takes)
        if len(y) != len(source):
            raise ValueError(f"There are {len(source):,} inputs and {len(y):,} labels; each input needs one.")
        dataset = self._split(source.kind, {"train": (source, y)}, [seed, 1], task)
        dataset.columns = {"labels": names} if task == "multilabel" else {}
        return dataset


def _source(inputs: Any) -> Source:
    if isinstance(inputs, Path):
        return _stored(inputs)
    inputs = inputs.numpy(force=True) if hasattr(inputs, "detach") else inputs
    if hasattr(inputs, "__array__") and (array := np.asarray(inputs)).dtype.kind in "biuf":
        return _of_array(array)
    if hasattr(inputs, "toarray"):
        raise ValueError("A sparse matrix must be made dense first: inputs.toarray().")
    items = inputs.tolist() if hasattr(inputs, "tolist") else list(inputs)
    if not items:
        raise ValueError("There are no inputs.")
    if isinstance(items[0], str | os.PathLike | Image.Image):
        return _of_objects(items)
    arrays = [np.asarray(item) for item in items]
    if odd := [row for row, array in enumerate(arrays) if array.dtype.kind not in "biuf"]:
        raise ValueError(
            f"Row {odd[0]} (from 0) is {items[odd[0]]!r:.80}. Inputs are texts, paths, pictures or numbers; "
            "give rows that mix them as a DataFrame."
        )
    if len({array.shape for array in arrays}) == 1:
        return _of_array(np.stack(arrays))
    if all(array.ndim in (2, 3) for array in arrays):
        return Items("images", arrays)
    raise ValueError("The rows have different lengths, and only pictures may differ in size.")


def _stored(path: Path) -> Source:
    if not path.is_dir():
        is_archive = path.suffix.lower() == ".npz"
        return npz_part(path, ("", "_train"), labelled=False)[0] if is_archive else _of_array(np.load(path, "r"))
    for kind in folders.SUFFIXES:
        if files := folders.files_in(path, kind):
            return Items(kind, files)
    raise ValueError(f"{path} holds no pictures or texts.")


def _of_array(array: np.ndarray) -> Source:
    if not array.ndim or not array.size:
        raise ValueError("There are no inputs.")
    array = array[:, None] if array.ndim == 1 else array
    return Items(kind_of_array(array.shape, array.dtype), array)


def _of_objects(items: list[Any]) -> Source:
    """A `str` is a text, unless all of them are the names of pictures. Learning those names would only seem to work."""
    for row, item in enumerate(items):
        if not isinstance(item, str | os.PathLike | Image.Image):
            raise ValueError(f"Row {row} (from 0) is {item!r:.80}, where the others are texts, paths or pictures.")
    if all(isinstance(item, Image.Image) or _suffix(item) in folders.SUFFIXES["images"] for item in items):
        kind, items = "images", [item if isinstance(item, Image.Image) else Path(item) for item in items]
    elif all(isinstance(item, os.PathLike) for item in items):
        kind, items = "texts" if _suffix(items[0]) in folders.SUFFIXES["texts"] else "images", list(map(Path, items))
    elif not all(isinstance(item, str) for item in items):
        raise ValueError("The inputs mix texts with paths or pictures. Give each file as a pathlib.Path.")
    elif 2 * sum(map(os.path.isfile, items[:100])) > len(items[:100]):
        raise ValueError(f"{items[0]!r} could be a text or a path. To read the files, give each as a pathlib.Path.")
    else:
        kind = "texts"
    if missing := [item for item in items if isinstance(item, Path) and not item.is_file()]:
        raise FileNotFoundError(f"There is no file {missing[0]}.")
    return Items(kind, items)


def _suffix(item: Any) -> str:
    name, dot, suffix = os.fspath(item).rpartition(".")
    return suffix.lower() if name and dot else ""
