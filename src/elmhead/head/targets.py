"""What the head's outputs stand for: sorted classes, independent labels, or numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.devices import upload

LARGEST = 1e100  # squares of targets are summed
STRAY, WITNESSES = 100, 20  # a stray target is 100 times the size of all the others together, if they are 20 or more


@dataclass
class Targets:
    task: str
    classes: np.ndarray | None = None  # sorted; for multi-label and regression, the column numbers
    flat: bool = False  # regression on a 1-D y, which gets 1-D predictions

    @cached_property
    def known(self) -> np.ndarray:
        """The classes, or none before the first row."""
        return np.zeros(0, int) if self.classes is None else self.classes

    def checked(self, y: Any, rows: int) -> tuple["Targets", np.ndarray]:
        """Return `y` as (rows,) labels or (rows, outputs) float64, and the targets once it is learned."""
        y = _as_array(y)
        if y.ndim not in (1, 2) or len(y) != rows:
            raise ValueError(f"x has {rows} rows, and y has shape {y.shape}; it needs one entry or row for each.")
        if self.task != "classification":
            return self._numbers(y)
        if y.ndim == 1 or y.shape[1] == 1:
            return self._labels(y.reshape(rows))
        if self.classes is None:
            return Targets("multilabel")._numbers(y)
        raise ValueError(f"y has {y.shape[1]} columns, and this head has learned one label a row.")

    def columns(self, y: np.ndarray) -> np.ndarray:
        """Checked `y` as the sums take it: column numbers for labels, numbers as they are."""
        return self.classes.searchsorted(y) if y.ndim == 1 and self.classes is not None else y

    def on_device(self, y: Tensor, rows: int) -> tuple[Tensor, Tensor] | None:
        """`columns` of unchecked `y`, and whether it is fit to learn with no new class, without leaving its device.

        None if only `checked` can tell.
        """
        if self.task != "classification":
            if self.classes is None or y.shape != ((rows,) if self.flat else (rows, len(self.classes))):
                return None
            t = y.detach().double().reshape(rows, len(self.classes))
            return t, ((t == 0) | (t == 1) if self.task == "multilabel" else t.abs() <= LARGEST).all()
        if not len(self.known) or self.known.dtype != np.int64 or y.dtype is not torch.int64 or y.shape != (rows,):
            return None
        classes = self._uploaded.get(y.device)
        if classes is None:
            classes = self._uploaded[y.device] = upload(self.known, y.device)
        columns = torch.searchsorted(classes, y.contiguous()).clamp_(max=len(classes) - 1)
        return columns, (classes[columns] == y).all()

    @cached_property
    def _uploaded(self) -> dict[torch.device, Tensor]:
        return {}

    def joined(self, other: "Targets") -> "Targets":
        if self.classes is None or other.classes is None:
            return other if self.classes is None else self
        if self.task == other.task == "classification":
            return self._labels(other.classes)[0]
        if self.task == other.task == "multilabel":
            return other if len(other.classes) > len(self.classes) else self
        if self.task != other.task or len(self.classes) != len(other.classes):
            raise ValueError("These heads have different tasks or numbers of targets.")
        return self

    def _labels(self, y: np.ndarray) -> tuple["Targets", np.ndarray]:
        if y.dtype.kind == "f":
            _refuse(y, ~np.isfinite(y), "every row needs a label")
            _refuse(y, y != np.floor(y), 'labels are text, booleans or whole numbers; for others use task="regression"')
        if not y.size:
            return self, y
        if self.classes is None:
            return Targets(self.task, np.unique(y)), y
        if (y.dtype.kind == "U") != (self.classes.dtype.kind == "U"):
            raise ValueError(
                f"y holds labels such as {y[0].item()!r}, and this head's are such as {self.classes[0].item()!r}; "
                "text and numbers cannot be mixed."
            )
        if not np.count_nonzero(self.classes.take(self.classes.searchsorted(y), mode="clip") != y):
            return self, y
        return Targets(self.task, np.union1d(self.classes, y)), y

    def _numbers(self, y: np.ndarray) -> tuple["Targets", np.ndarray]:
        if y.dtype.kind == "U":
            raise ValueError(f"y holds text, and {self.task} needs numbers.")
        flat, y = y.ndim == 1, (y[:, None] if y.ndim == 1 else y).astype(np.float64)
        _refuse(y, ~(np.abs(y) <= LARGEST), "targets must be finite")
        if self.task == "multilabel":
            _refuse(y, (y != 0) & (y != 1), 'several labels a row are 0s and 1s; for numbers use task="regression"')
        has_new_labels = self.task == "multilabel" and y.shape[1] > len(self.known)
        if has_new_labels or (self.classes is None and y.shape[1]):
            return Targets(self.task, np.arange(y.shape[1]), flat), y
        if self.classes is None or y.shape[1] != len(self.classes):
            expected = "at least 1" if self.classes is None else len(self.classes)
            raise ValueError(f"y has {y.shape[1]} columns, and this head takes {expected}.")
        return self, y


def safe_sizes(y: np.ndarray, squares: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Refuse a stray among the (D, C) regression targets `y`, as least squares would follow that row alone.

    Earlier rows have these (C,) sums of `squares`, and counts of values other than 0. Returns sizes under which no
    later target is a stray.
    """
    new_squares = np.square(y)
    is_largest = np.arange(len(y))[:, None] == new_squares.argmax(0)
    others, support = squares + np.where(is_largest, 0, new_squares).sum(0), support + np.count_nonzero(y, axis=0)
    _refuse(
        y,
        is_largest & (new_squares > STRAY**2 * others) & (support > WITNESSES),
        f"that is over {STRAY} times all the other targets together, so the head would learn nothing else. Correct it. "
        "If it is right, learn the targets' logarithms, or send it along with others of its size",
    )
    return np.where(support >= WITNESSES, STRAY * np.sqrt(squares + new_squares.sum(0)), 0)


def _as_array(y: Any) -> np.ndarray:
    array = np.asarray(y)
    if array.dtype.kind in "biuf" or (array.dtype.kind == "U" and isinstance(y, np.ndarray)):
        return array
    # NumPy would quietly spell a number or a NaN among strings as one more string.
    cells = np.atleast_1d(np.asarray(y, dtype=object))
    is_text = np.vectorize(lambda cell: isinstance(cell, str), otypes=[bool])(cells)
    if is_text.any():
        _refuse(cells, ~is_text, "the other labels are text")
        return cells.astype(str)
    is_number = np.vectorize(lambda cell: isinstance(cell, int | float | np.number | np.bool_), otypes=[bool])(cells)
    _refuse(cells, ~is_number, "it must hold text, booleans or numbers")
    return np.array(cells.tolist())


def _refuse(y: np.ndarray, bad: np.ndarray, rule: str) -> None:
    if bad.any():
        where = tuple(np.argwhere(bad)[0])
        raise ValueError(f"y holds {str(y[where]).replace('nan', 'NaN')} in row {where[0]}; {rule}.")
