"""Inputs and labels in an .npz file."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data.sources import Zipped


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
