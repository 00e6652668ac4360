"""What labels are: classes, several labels a row, or quantities. And which spellings are the same class."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from elmhead.data.notices import listed, notify, shown
from elmhead.data.spelling import GAP_MARKS, folded

FEW_VALUES = 20  # up to this many distinct whole numbers are classes
MAX_CLASSES = 25_000
MAX_LABEL = 500  # characters; NumPy gives every row the room of the longest label
AS_DIGIT = {"true": "1", "yes": "1", "1": "1", "false": "0", "no": "0", "0": "0"}  # if there are no other labels
COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


def is_one_hot(y: np.ndarray) -> bool:
    return bool(y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all())


def task_of(values: np.ndarray) -> str:
    """Whether (rows,) or (rows, columns) targets ask for "classification", "multilabel" or "regression"."""
    if values.ndim == 2 and values.shape[1] > 1:
        return "classification" if is_one_hot(values) else "multilabel" if _is_binary(values) else "regression"
    values = values.reshape(-1)
    if values.dtype.kind == "O":
        if any(isinstance(value, COLLECTIONS) for value in values):
            return "multilabel"
        values = values if any(isinstance(value, str) for value in values) else np.array(values.tolist())
    if values.dtype.kind not in "iuf" or not len(values):
        return "classification"
    distinct, counts = np.unique(values, return_counts=True)
    if not np.isfinite(distinct).all() or (distinct % 1).any():
        return "regression"
    first, last = int(distinct[0]), int(distinct[-1])
    are_numbered = first in (0, 1) and len(distinct) >= 0.9 * (last - first + 1)
    if len(distinct) <= FEW_VALUES:
        are_classes = len(distinct) <= max(len(values) * 2 // 3, 4) or (are_numbered and first == 0)
    else:
        are_classes = are_numbered and len(values) >= 2 * len(distinct) and not _form_a_slope(counts)
    return "classification" if are_classes else "regression"


def _is_binary(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf" and bool(np.isin(values, (0, 1)).all())


def _form_a_slope(counts: np.ndarray) -> bool:
    """Neighbouring values of a quantity are about as common as each other. Neighbouring class numbers need not be."""
    are_unequal = counts.std() > 0.25 * counts.mean()
    return bool(are_unequal and np.square(np.diff(counts)).mean() < counts.var())


def as_targets(given: Any, task: str = "auto") -> tuple[np.ndarray, str, list[str]]:
    """Labels from memory or an .npz as a dataset holds them, their task, and the names of several labels a row."""
    values = _as_array(given)
    if values.ndim not in (1, 2):
        raise ValueError(f"The labels must have one entry or row for each input; they have shape {values.shape}.")
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"The labels hold NaN or infinity in row {np.argwhere(~np.isfinite(values))[0][0]} (from 0).")
    task = task_of(values) if task == "auto" else task
    if task == "regression":
        if values.dtype.kind not in "biuf":
            raise ValueError(f"A regression needs numbers, and the labels are such as {shown(values.flat[0])}.")
        return values, task, []
    if task == "multilabel":
        if values.ndim == 1:
            matrix, names = as_matrix(values, [])
            return matrix, task, names
        if not _is_binary(values):
            raise ValueError("Several labels a row are columns of 0s and 1s, or a list of names for each row.")
        return values.astype(np.uint8), task, [str(name) for name in getattr(given, "columns", range(values.shape[1]))]
    if is_one_hot(values):
        return values.argmax(1), task, []
    if values.ndim == 2 or values.dtype.kind == "O":
        raise ValueError("Classification needs one label a row. For several, set data.task=multilabel.")
    is_whole = values.dtype.kind == "f" and not (values % 1).any()
    return values.astype(np.int64) if is_whole else values, task, []


def _as_array(given: Any) -> np.ndarray:
    """An array of numbers or text, or of objects where each row has a collection of label names."""
    if hasattr(given, "__array__") and (array := np.asarray(given)).dtype.kind != "O":
        return array.astype(str) if array.dtype.kind in "ST" else array
    cells = np.asarray(given).tolist() if hasattr(given, "__array__") else list(given)
    if any(isinstance(cell, COLLECTIONS) for cell in cells):
        are_rows = all(isinstance(cell, list | tuple | np.ndarray) and len(cell) == len(cells[0]) for cell in cells)
        if are_rows and (array := np.array(cells)).dtype.kind in "biuf":
            return array
        return np.fromiter(cells, object, len(cells))
    for row, cell in enumerate(cells):
        if not isinstance(cell, str | int | float | np.generic) or cell != cell:
            raise ValueError(f"The labels hold {cell!r} in row {row} (from 0), and every row needs a label.")
    _require_short(cell for cell in cells if isinstance(cell, str))
    return np.array(cells)


def _require_short(labels: Iterable[str]) -> None:
    if len(longest := max(labels, key=len, default="")) > MAX_LABEL:
        raise ValueError(f"The label {shown(longest)} has {len(longest):,} characters; the limit is {MAX_LABEL}.")


def require_few(count: int) -> None:
    if count > MAX_CLASSES:
        raise ValueError(
            f"The labels have {count:,} different values, and the limit is {MAX_CLASSES:,} classes. "
            "Check data.target; for a quantity, set data.task=regression."
        )


def as_matrix(sets: Iterable[Any], names: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's label names as a (rows, labels) uint8 matrix, and its columns: `names`, then new ones sorted."""
    rows = [[str(name).strip() for name in (row if isinstance(row, COLLECTIONS) else [row])] for row in sets]
    used = dict.fromkeys(name for row in rows for name in row)
    _require_short(used)
    spelling = {folded(name): name for name in names}
    own = {name: spelling.setdefault(folded(name), name) for name in used}
    if "" in spelling:
        raise ValueError("A label is empty.")
    extended = [*names, *sorted(set(own.values()) - set(names))]
    require_few(len(extended))
    column = {name: number for number, name in enumerate(extended)}
    matrix = np.zeros((len(rows), len(extended)), np.uint8)
    row_numbers = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    matrix[row_numbers, [column[own[name]] for row in rows for name in row]] = 1
    return matrix, extended


def respelled(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`labels`, spelled and typed as the `known` classes are. A new class takes its commonest spelling."""
    distinct, first, index, counts = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    require_few(len(distinct))
    given, exact = distinct.tolist(), {str(label): label for label in known.tolist()}
    keys, spelling = list(map(folded, given)), {folded(label): label for label in known.tolist()}
    if labels.dtype.kind != "U":  # a DataFrame has dropped the zeros of a code such as 007
        spelling = {key.lstrip("0") or "0": label for key, label in spelling.items() if key.isdigit()} | spelling
    if AS_DIGIT.keys() >= {*keys, *spelling}:
        keys, spelling = [AS_DIGIT[key] for key in keys], {AS_DIGIT[key]: label for key, label in spelling.items()}
    chosen: list[Any] = [None] * len(given)
    for i in np.lexsort((first, -counts)):
        label, key = given[i], keys[i]
        if str(label) not in exact and key not in spelling:
            if not key or (key in GAP_MARKS and len(known)):
                raise ValueError(f"The label of row {first[i] + 1} is empty or marks a gap: {label!r}. Fill it in.")
            spelling[key] = _new_class(label, known)
        chosen[i] = exact[str(label)] if str(label) in exact else spelling[key]
    pairs = [(a, b) for a, b in zip(given, chosen, strict=True) if isinstance(a, str) and isinstance(b, str) and a != b]
    if pairs:
        notify(f"Read as one class: {listed([f'{shown(a)} as {shown(b)}' for a, b in pairs], 5)}.")
    return np.array(chosen)[index]


def _new_class(label: Any, known: np.ndarray) -> str | int:
    if known.dtype.kind == "U":
        text = str(label).strip() if isinstance(label, str | bool) else folded(label)
        _require_short([text])
        return text
    if known.dtype.kind == "b" or not re.fullmatch(r"-?\d{1,18}", folded(label)):
        raise ValueError(f"This model's classes are such as {known[0].item()!r}, and {shown(label)} is not.")
    return int(folded(label))
