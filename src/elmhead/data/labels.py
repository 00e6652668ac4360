"""Files spell one class in several ways: 7 and 7.0, True and true, a one-hot row. The first spelling is kept."""

import re

import numpy as np


def _key(label: object) -> str:
    text = str(label)
    return text.lower() if text.lower() in ("true", "false") else re.sub(r"^(-?\d+)\.0$", r"\1", text)


def is_one_hot(y: np.ndarray) -> bool:
    return bool(y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all())


def respelled(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`labels`, spelled and typed as the `known` classes are."""
    distinct, first, index = np.unique(labels, return_index=True, return_inverse=True)
    spelling = {_key(label): label for label in known.tolist()}
    if labels.dtype.kind != "U":  # a DataFrame has dropped the zeros of a code such as 007
        spelling = {key.lstrip("0"): label for key, label in spelling.items() if key.isdigit()} | spelling
    for label in distinct[first.argsort()].tolist():
        key = _key(label)
        if known.dtype.kind != "U" and key not in spelling and not re.fullmatch(r"-?\d+", key):
            raise ValueError(f"This model's classes are such as {known[0].item()!r}, and {label!r} is not.")
        if not key:
            raise ValueError("A label is empty.")
        text = str(label) if labels.dtype.kind in "Ub" else key
        spelling.setdefault(key, text if known.dtype.kind == "U" else int(key))
    return np.array([spelling[_key(label)] for label in distinct.tolist()])[index]
