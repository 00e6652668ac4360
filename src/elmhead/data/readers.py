"""The `data=` choices: each reads labelled parts, which `read` then splits."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data import archives, folders
from elmhead.data.dataset import Dataset, split
from elmhead.data.labels import is_one_hot
from elmhead.data.sources import Items, Source, Zipped

Parts = dict[str, tuple[Source, np.ndarray]]


@dataclass
class Request:
    """The `data.*` settings, which docs/configuration.md describes."""

    name: str
    path: Any = None
    test_path: Any = None
    target: Any = None
    task: str = "auto"
    val_fraction: float = 0.1
    test_fraction: float = 0.2
    size: int | None = None
    flip: bool = False
    vocabulary: int = 3800
    text: Any = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.task not in ("auto", "classification", "regression"):
            raise ValueError(f"data.task must be auto, classification or regression; got {self.task!r}.")
        if self.size is not None and (type(self.size) is not int or self.size < 1):
            raise ValueError(f"data.size must be a whole number, 1 or more; got {self.size!r}.")
        if self.path is None and self.name in ("folder", "table", "arrays"):
            raise ValueError(f"data={self.name} needs data.path=.")
        if self.path is not None and self.name == "digits":
            raise ValueError("Say what data.path holds: add data=folder, data=table or data=arrays.")
        self.path, self.test_path = (p if p is None else Path(str(p)).expanduser() for p in (self.path, self.test_path))
        self.target, self.text = (name if name is None else str(name) for name in (self.target, self.text))
        self.ignore, self.categorical = (
            [str(name) for name in (names if isinstance(names, list | tuple) else [names])]
            for names in (self.ignore, self.categorical)
        )


def read(request: Request, seed: int, downloads: Path, takes: tuple[str, ...]) -> Dataset:
    """`takes` names the kinds of rows that the backbone reads, which decides whether a table is read as text."""
    name, task = request.name, "classification"
    options: dict[str, Any] = {"size": request.size, "vocabulary": request.vocabulary}
    columns: dict[str, str] = {}
    if name == "table":
        parts, task, columns, options["inputs"] = _table(request, takes)
        options["categorical"] = request.categorical
    elif name == "arrays":
        parts, task = _arrays(request)
    elif name in ("digits", "iris"):
        parts = _bundled(name)
        options["white"] = 16
    elif name == "folder" or (request.path and (request.path / "train").is_dir()):
        parts = _folder(request, request.path)
    elif name == "imdb":
        parts = _folder(request, archives.imdb(request.path or downloads))
    else:
        parts = dict(archives.cifar(name, request.path or downloads))
    title = str(request.path) if name in ("folder", "table", "arrays") else name
    # Made-up numbers often come from default_rng(0) as well, and the split must not follow their first column.
    stream = [seed, int(name in ("table", "arrays"))]
    dataset = split(title, parts, task, request.val_fraction, request.test_fraction, stream)
    dataset.options, dataset.columns = options, columns
    return dataset


def _bundled(name: str) -> Parts:
    from sklearn import datasets

    if name == "digits":
        digits = datasets.load_digits()
        return {"train": (Items("images", digits.images.astype(np.uint8)), digits.target)}
    iris = datasets.load_iris()
    return {"train": (Items("arrays", iris.data), iris.target_names[iris.target])}


def _folder(request: Request, root: Path) -> Parts:
    paths = folders.splits_of(root) | ({"test": request.test_path} if request.test_path else {})
    only = ("neg", "pos") if request.name == "imdb" else ()
    parts: Parts = {"train": folders.read_classes(paths.pop("train"), only=only)}
    return parts | {key: folders.read_classes(path, parts["train"][0].kind, only) for key, path in paths.items()}


def _table(request: Request, takes: tuple[str, ...]) -> tuple[Parts, str, dict[str, str], list[str]]:
    from elmhead.data import columns
    from elmhead.data.tables import Table, TextColumn

    paths = {"train": request.path} | ({"test": request.test_path} if request.test_path else {})
    tables = {
        key: Table(path, request.decimal, [request.target] if request.target else []) for key, path in paths.items()
    }
    target = columns.find_target(tables["train"], request.target)
    inputs = columns.input_names(tables["train"], target, request.ignore)
    task = columns.task_of(tables["train"], target) if request.task == "auto" else request.task
    text = request.text or ("texts" in takes and columns.text_column(tables["train"], inputs))
    parts: Parts = {
        key: (TextColumn(table, text) if text else table, columns.targets_of(table, target, task))
        for key, table in tables.items()
    }
    return parts, task, {"target": target} | ({"text": text} if text else {}), inputs


def npz_names(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an .npz file." if path.exists() else f"There is no file {path}.")
    with zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def npz_part(path: Path, suffixes: Sequence[str], labelled: bool = True) -> tuple[Zipped, Any]:
    """x and y of an .npz file, with the first of `suffixes` that it has."""
    names = npz_names(path)
    suffix = next((s for s in suffixes if f"x{s}" in names and (f"y{s}" in names or not labelled)), None)
    if suffix is None:
        wanted = f"x{suffixes[0]}" + (f" and y{suffixes[0]}" if labelled else "")
        raise ValueError(f"{path} must hold {wanted}; it has {', '.join(names) or 'nothing'}.")
    x = Zipped(path, f"x{suffix}")
    if not labelled:
        return x, None
    with np.load(path) as arrays:
        try:
            y = arrays[f"y{suffix}"]
        except ValueError:
            raise ValueError(
                f"y{suffix} in {path} holds Python objects; save it as y.astype(str) or numbers."
            ) from None
    if y.ndim not in (1, 2) or len(y) != len(x):
        raise ValueError(f"x{suffix} in {path} has {len(x)} rows, and y{suffix} has shape {y.shape}.")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError(f"y{suffix} in {path} holds NaN or infinity in row {np.argwhere(~np.isfinite(y))[0][0]}.")
    y = y.astype(str) if y.dtype.kind == "S" else y
    return x, y[:, 0] if y.shape[1:] == (1,) else y


def _arrays(request: Request) -> tuple[Parts, str]:
    parts: Parts = {"train": npz_part(request.path, ("_train", ""))}
    names = npz_names(request.path)
    parts |= {key: npz_part(request.path, [f"_{key}"]) for key in ("val", "test") if f"x_{key}" in names}
    if request.test_path:
        parts["test"] = npz_part(request.test_path, ("_test", ""))
    y, task = parts["train"][1], request.task
    if is_one_hot(y) and task != "regression":
        return {key: (x, hot.argmax(1)) for key, (x, hot) in parts.items()}, "classification"
    if task == "auto":
        distinct = np.unique(y)
        quantity = y.dtype.kind == "f" and (len(distinct) > 20 or (distinct % 1).any())
        counts = y.dtype.kind in "iu" and len(distinct) > max(20, len(y) // 2)
        task = "regression" if quantity or counts or y.ndim == 2 else "classification"
    if task == "classification" and y.ndim == 2:
        raise ValueError(f"y in {request.path} has {y.shape[1]} columns, and classification needs one label a row.")
    return parts, task
