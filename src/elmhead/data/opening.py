"""What users hand to a trained model, as a source of rows: paths, arrays, texts, pictures or tables."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from elmhead.data import folders
from elmhead.data.encoders import BY_NAME, Encoder
from elmhead.data.labels import is_one_hot
from elmhead.data.npz import npz_part
from elmhead.data.sources import Items, Source
from elmhead.data.tables import is_table


def build_encoder(name: str, fields: dict[str, Any]) -> Encoder:
    if name in BY_NAME:
        return BY_NAME[name](**fields)
    from elmhead.data.tables import opening  # only now, which spares other models the import of Arrow

    return opening.build_encoder(name, fields)


def open_inputs(inputs: Any, encoder: Encoder, columns: dict[str, Any], decimal: str | None = None) -> Source:
    kind, path = encoder.kind, _as_path(inputs, encoder)
    if kind == "table" or (kind in folders.SUFFIXES and is_table(path or inputs)):
        return _table(path or inputs, encoder, columns, decimal)
    if path and path.suffix.lower() in (".npz", ".npy") and kind != "texts":
        if path.suffix.lower() == ".npy":
            return Items(kind, np.load(path, mmap_mode="r"))
        return npz_part(path, ("", "_test", "_train"), labelled=False)[0]
    if path and kind == "arrays":
        raise ValueError(f"This model takes arrays, as an .npy or .npz file; got {path}.")
    if path and path.is_dir():
        if not (files := folders.files_in(path, kind)):
            raise ValueError(f"{path} holds no {kind}.")
        return Items(kind, files)
    if path or isinstance(inputs, str | Image.Image):
        return Items(kind, [path or inputs])
    if kind == "texts":
        return Items(kind, [_text(item, row) for row, item in enumerate(inputs)])
    if kind == "images" and isinstance(inputs, np.ndarray) and inputs.ndim == 3:
        inputs = inputs[None] if inputs.shape[2] in (3, 4) else inputs  # one colour picture
    elif kind == "images" and (isinstance(inputs, list | tuple | Iterator) or np.ndim(inputs) == 1):
        inputs = list(inputs)
        if all(isinstance(item, str | os.PathLike | Image.Image) for item in inputs):
            return Items(kind, [item if isinstance(item, Image.Image) else Path(item) for item in inputs])
        if len({np.shape(item) for item in inputs}) > 1:
            return Items(kind, [np.asarray(item) for item in inputs])
    return Items(kind, np.atleast_1d(inputs.numpy(force=True) if hasattr(inputs, "detach") else np.asarray(inputs)))


def open_labelled(
    inputs: Any, encoder: Encoder, columns: dict[str, Any], task: str, decimal: str | None = None
) -> tuple[Source, np.ndarray]:
    """Inputs that carry their labels: class folders, a table with the target column, or an .npz with x and y."""
    path = _as_path(inputs, encoder)
    if path and path.is_dir() and encoder.kind in folders.SUFFIXES:
        return folders.read_classes(folders.splits_of(path)["train"], encoder.kind)
    if path and path.suffix.lower() == ".npz" and encoder.kind in ("images", "arrays"):
        rows, y = npz_part(path, ("", "_train"))
        return rows, y.argmax(1) if task == "classification" and is_one_hot(y) else y
    if "target" in columns:
        from elmhead.data.tables.opening import labels_of

        source = _table(path or inputs, encoder, columns, decimal)
        return source, labels_of(source, columns, task)
    if is_table(path or inputs):
        raise ValueError("This model does not know which column holds the labels. Give them, or name it with --target.")
    carrier = "an .npz file with x and y" if encoder.kind == "arrays" else "a folder with a subfolder for each class"
    raise ValueError(f"{path or 'This input'} carries no labels; give {carrier}.")


def file_of(inputs: Any) -> Path | None:
    """The one file that `inputs` names, if it does."""
    return Path(inputs) if isinstance(inputs, str | os.PathLike) and os.path.isfile(inputs) else None  # noqa: PTH113


def _as_path(inputs: Any, encoder: Encoder) -> Path | None:
    if isinstance(inputs, str) and encoder.kind == "texts":
        if os.path.exists(inputs):  # noqa: PTH110  (Path.exists raises on a long text)
            raise ValueError(f"{inputs!r} could be a text or a path. Pass [{inputs!r}] or Path({inputs!r}).")
        return None
    if not isinstance(inputs, str | os.PathLike):
        return None
    if not Path(inputs).exists():
        raise FileNotFoundError(f"There is no file or folder {inputs}.")
    return Path(inputs)


def _text(item: Any, row: int) -> str | Path:
    if not isinstance(item, str | Path):
        raise ValueError(f"This model takes texts, and row {row} is {item!r}.")
    return item


def _table(inputs: Any, encoder: Encoder, columns: dict[str, Any], decimal: str | None) -> Source:
    from elmhead.data.tables.opening import open_table

    return open_table(inputs, encoder, columns, decimal)
