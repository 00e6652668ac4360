"""The tables and arrays that a model was sent, so that it knows one that comes again, or that has grown since.

Single rows cannot tell: in a table, equal rows may be different events.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from elmhead.data.spelling import folded
from elmhead.model import hashing
from elmhead.model.ledger import Ledger, marks_of

TELLING_ROWS = 8  # this many distinct rows do not come again, in the same order, by chance


class Sent(NamedTuple):
    """A *mark* is a hash of a row with its label."""

    first: int  # the first row's mark
    rows: int
    digest: int  # of all the marks, in order
    file: int  # a hash of the file's name, or 0 for rows in memory
    is_telling: bool

    @classmethod
    def of(cls, marks: np.ndarray, file: Path | None) -> "Sent":
        name = int(hashing.of_texts([file.name])[0, 0]) if file else 0
        digest = int((marks * hashing.by_place(len(marks))).sum())
        return cls(int(marks[0]), len(marks), digest, name, len(np.unique(marks)) >= TELLING_ROWS)

    def is_start_of(self, marks: np.ndarray, rows: int, file: Path | None) -> bool:
        """`marks` are the first of a source's `rows`. Too few rows to be telling count only from file to file."""
        start = Sent.of(marks[: self.rows], file)
        is_same_file = bool(file) and (start.file == self.file or rows == self.rows)
        return (start.rows, start.digest) == (self.rows, self.digest) and (self.is_telling or is_same_file)


def marks_for(ledger: Ledger, keys: np.ndarray, y: np.ndarray) -> np.ndarray:
    """They do not depend on how the model spells a class, which a merge may change."""
    if y.ndim == 1:
        distinct, index = np.unique(y, return_inverse=True)
        y = np.array([folded(label) for label in distinct.tolist()])[index]
    return marks_of(ledger.entries_for(keys, y))


def recorded(records: tuple[Sent, ...], marks: np.ndarray, file: Path | None) -> tuple[Sent, ...]:
    record = Sent.of(marks, file)
    return (*records, record) if (file or record.is_telling) and record not in records else records
