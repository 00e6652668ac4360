"""A table's target: classes, quantities, or several labels a row."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from elmhead.data import labels
from elmhead.data.notices import notify
from elmhead.data.spelling import GAP_MARKS, folded
from elmhead.data.tables.cells import matches, value_counts
from elmhead.data.tables.encoder import truths_of
from elmhead.data.tables.kinds import FEW, Guess, guesses
from elmhead.data.tables.table import Batch, Table

SEPARATORS = "|;,"
NO_NUMBER = r"\d, \d|,\d+,\d\d?(,|$)"  # 1,5 is a number, and 1, 5 and 1,5,7 are not
NEEDED = "is missing, and every row needs a target"
WRITTEN_LIST = r"""^\[\s*((['"].*['"]|[\d, ]+)\s*)?\]$"""  # as pandas and JSON write a list into a cell
Facts = dict[str, Any]  # the `target` column or columns, and perhaps their `units` or a `separator`


def choose(table: Table, targets: Sequence[str], task: str, separator: str | None) -> tuple[str, Facts]:
    """The task, unless the user named it, and what `read` needs to know about the target."""
    found = guesses(table, targets)
    units = {name: guess.unit for name, guess in found.items() if guess.unit}
    facts: Facts = {"target": targets[0] if len(targets) == 1 else list(targets)}
    if len(targets) > 1:
        are_flags = all(truths_of(batch, name) is not None for batch in table.batches() for name in targets)
        if task == "classification" and not are_flags:
            raise ValueError("Classification takes one target column; several must hold numbers, or 0s and 1s.")
        task = "multilabel" if task == "multilabel" or (are_flags and task != "regression") else "regression"
    elif separator or task in ("auto", "multilabel"):
        guess = found[targets[0]]
        separator = separator or _separator(guess, is_certain=task == "multilabel")
        if separator or task == "multilabel" or _holds_lists(guess):
            return "multilabel", facts | {"separator": separator}
        task = _task_of(table, targets[0], guess)
    return task, facts | ({"units": units} if units and task == "regression" else {})


def _holds_lists(guess: Guess) -> bool:
    if guess.kind != "words" or not matches(guess.cells, WRITTEN_LIST).all():
        return guess.kind == "lists"
    are_ranges = matches(guess.cells, r"^\[\d+, ?\d+\]$").all()  # such as [0, 5]
    return not are_ranges


def _separator(guess: Guess, is_certain: bool) -> str | None:
    """The mark that joins labels: their number or order varies, and they recur alone or with others."""
    if guess.cells.type != pa.string():
        return None
    counts = value_counts(guess.cells)
    has_decimal_commas = guess.kind == "number" and not is_certain and not matches(guess.cells, NO_NUMBER).any()
    for mark in "|;" if has_decimal_commas else SEPARATORS:
        if not any(mark in cell for cell in counts):
            continue
        if is_certain:
            return mark
        rows = Counter[tuple[str, ...]]()
        for cell, count in counts.items():
            rows[tuple(map(folded, cell.split(mark)))] += count
        cells_with = Counter(part for parts in rows for part in set(parts))
        recurs = [(cells_with[part] > 1, count) for parts, count in rows.items() if len(parts) > 1 for part in parts]
        places = {(part, place) for parts in rows for place, part in enumerate(parts)}
        varies = len(set(map(len, rows))) > 1 or len(places) > len(cells_with)
        if varies and np.average([one for one, _ in recurs], weights=[count for _, count in recurs]) >= 0.8:
            return mark
    return None


def _task_of(table: Table, name: str, guess: Guess) -> str:
    """Also refuses a target that can be neither classes nor a quantity."""
    if guess.kind == "number" and not (guess.cells.type == pa.string() and matches(guess.cells, r"^0\d+$").any()):
        advice = ". If the column holds classes, add data.task=classification; for several in a cell, data.separator"
        return labels.task_of(_quantities(table, name, guess.unit, advice))
    distinct = len(guess.cells.unique())
    if (guess.kind in ("date", "time") and distinct > FEW) or distinct > max(500, 0.9 * len(guess.cells)):
        held = {"date": "dates", "time": "times"}.get(guess.kind, "values that hardly repeat")
        raise ValueError(
            f"{table.name}, column {name!r} holds {held}, so it is neither classes nor a quantity. "
            "Check data.target, write it as numbers, or add data.task=classification."
        )
    return "classification"


def read(table: Table, facts: Facts, task: str, refuse_marks: bool = False) -> np.ndarray:
    """Numbers, labels as they were typed, or a tuple of label names for each row.

    A label such as NA is a gap if `refuse_marks`. Otherwise it is left to the caller, who may know it as a class.
    """
    target, units = facts["target"], facts.get("units", {})
    if task == "regression":
        if isinstance(target, str):
            return _quantities(table, target, units.get(target, ""))
        return np.stack([_quantities(table, name, units.get(name, "")) for name in target], 1)
    if task == "classification":
        return np.concatenate([_classes(batch, target, refuse_marks) for batch in table.batches()])
    if isinstance(target, str):
        sets = (names for batch in table.batches() for names in _label_sets(batch, target, facts.get("separator")))
    else:
        names = np.array(target, object)
        sets = (tuple(names[row]) for row in flag_matrix(table, target).astype(bool))
    return np.fromiter(sets, object, len(table))


def _quantities(table: Table, name: str, unit: str, advice: str = "") -> np.ndarray:
    parts = []
    for batch in table.batches():
        parts.append(batch.numbers(name, unit, advice))
        _require(batch, name, np.isnan(parts[-1]), NEEDED)
    return np.concatenate(parts)


def _classes(batch: Batch, name: str, refuse_marks: bool) -> np.ndarray:
    column = batch.column(name)
    if (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)) and not column.null_count:
        return column.to_numpy(zero_copy_only=False)
    coded = batch.text(name).dictionary_encode()
    labels.require_few(len(coded.dictionary))
    cells, index = (
        [unicodedata.normalize("NFC", cell) for cell in coded.dictionary.to_pylist()],
        coded.indices.to_numpy(),
    )
    too_long = np.array([len(cell) > labels.MAX_LABEL for cell in cells])
    _require(batch, name, too_long[index], f"is longer than the {labels.MAX_LABEL} characters that a label may have")
    _require(batch, name, np.array([not cell for cell in cells])[index], NEEDED)
    if refuse_marks:
        are_marks = np.array([folded(cell) in GAP_MARKS for cell in cells])
        _require(batch, name, are_marks[index], f"{NEEDED}. If it is a class, add data.task=classification")
    return np.array(cells, str)[index]


def typed(parts: list[np.ndarray], table: Table, name: str) -> list[np.ndarray]:
    """The classes of the training `table` and of any others, in the type that a DataFrame of that table has."""
    if len({part.dtype.kind for part in parts}) == 1 and parts[0].dtype.kind != "U":
        return parts
    distinct, index = np.unique(np.concatenate([part.astype(str) for part in parts]), return_inverse=True)
    cells = distinct.tolist()
    if marks := [cell for cell in cells if folded(cell) in GAP_MARKS]:
        notify(f"{table.name}: {marks[0]!r} is taken for a class, and not for a gap.")
    if table.store.is_laid_out or next(table.batches(1)).column(name).type != pa.string():
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", folded(cell)) for cell in cells):
            distinct = np.array([int(folded(cell)) for cell in cells])
        elif set(cells) == {"True", "False"} or parts[0].dtype.kind == "b":
            distinct = labels.respelled(distinct, np.array([False, True]))
    return np.split(distinct[index], np.cumsum([len(part) for part in parts])[:-1])


def flag_matrix(table: Table, names: Sequence[str]) -> np.ndarray:
    """(rows, labels) uint8, from a column of true and false for each label."""
    matrix = np.zeros((len(table), len(names)), np.uint8)
    for batch in table.batches():
        for i, name in enumerate(names):
            truths = truths_of(batch, name)
            if truths is None:
                truths = batch.numbers(name)
                _require(batch, name, (truths != 0) & (truths != 1), "is neither 0 nor 1")
            _require(batch, name, np.isnan(truths), NEEDED)
            matrix[batch.rows, i] = truths
    return matrix


def _label_sets(batch: Batch, name: str, separator: str | None) -> list[tuple[str, ...]]:
    if batch.holds_lists(name):
        cells = batch.cells.column(batch.table.position(name)).to_pylist()
        _require(batch, name, np.array([not isinstance(cell, list) for cell in cells]), f"{NEEDED}: a list of labels")
        return [_names(cell) for cell in cells]
    coded = batch.text(name).dictionary_encode()
    sets, index = list[tuple[str, ...]](), coded.indices.to_numpy()
    for cell, is_list in zip(coded.dictionary.to_pylist(), matches(coded.dictionary, WRITTEN_LIST), strict=True):
        if cell and folded(cell) in GAP_MARKS:
            _require(batch, name, index == len(sets), f"{NEEDED}. A row with no label has an empty cell")
        try:
            sets.append(_names(ast.literal_eval(cell) if is_list else cell.split(separator) if separator else [cell]))
        except (ValueError, SyntaxError):
            _require(batch, name, index == len(sets), "is not a list of labels")
    return [sets[i] for i in index]


def _names(parts: list[Any]) -> tuple[str, ...]:
    names = (unicodedata.normalize("NFC", str(part).strip()) for part in parts if part is not None)
    return tuple(dict.fromkeys(filter(None, names)))


def _require(batch: Batch, name: str, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        batch.refuse(name, int(bad.argmax()), problem)
