"""The ledger of a model of format 1, which has one hash for each row: its input's plus its label's."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from elmhead.model import hashing


@dataclass(frozen=True, eq=False)
class OldLedger:
    """It only loses rows; new ones go to the `Ledger`, whose labels `y` these methods take too."""

    entries: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # sorted
    labels: tuple[tuple[int, str], ...] = ()  # each class's hash, and its name now

    @classmethod
    def of(cls, entries: np.ndarray, classes: np.ndarray) -> "OldLedger":
        are_texts = classes.dtype.kind == "U"
        hashes = hashing.of_texts(classes.tolist())[:, 0] if are_texts else _hashes(classes.astype(np.float64))
        return cls(entries, tuple(zip(hashes.tolist(), map(str, classes.tolist()), strict=True)))

    def minus(self, inputs: np.ndarray, y: np.ndarray) -> tuple["OldLedger", np.ndarray]:
        """The ledger without these encoded rows, and which of them it held."""
        rows, entries, held = _hashes(inputs), self.entries, np.zeros(len(y), bool)
        if y.ndim == 2:
            trials = [(np.ones(len(y), bool), rows + _hashes(y))]
        else:  # classes that were joined have several hashes
            trials = [(y == name, rows + label) for label, name in self.labels]
        for suited, wanted in trials:
            if len(asked := np.flatnonzero(suited & ~held)):
                places = hashing.places(entries, wanted[asked])
                entries, held[asked] = np.delete(entries, places[places >= 0]), places >= 0
        return replace(self, entries=entries), held

    def labels_held(self, inputs: np.ndarray, y: np.ndarray, as_read: list[Any]) -> dict[int, Any]:
        """As `Ledger.labels_held`. A regression's targets `y` are reported `as_read`."""
        found: dict[int, Counter[Any]] = {}
        if not len(self.entries):
            return found
        rows = _hashes(inputs)
        trials: Any = [(_hashes(y), None)] if y.ndim == 2 else self.labels
        for label, name in trials:
            times = self.entries.searchsorted(rows + label, "right") - self.entries.searchsorted(rows + label)
            for place in np.flatnonzero(times).tolist():
                found.setdefault(place, Counter())[as_read[place] if name is None else name] += int(times[place])
        return found

    def relabelled(self, changes: dict[str, str | None]) -> "OldLedger":
        labels = ((label, changes.get(name, name)) for label, name in self.labels)
        return replace(self, labels=tuple((label, name) for label, name in labels if name is not None))

    def merged(self, other: "OldLedger", base: "OldLedger") -> "OldLedger":
        entries = np.sort(np.concatenate([self.entries, other.entries]))
        labels = tuple(sorted({*self.labels, *other.labels}))
        return OldLedger(entries[hashing.unmatched(entries, base.entries)], labels)


def _hashes(rows: np.ndarray) -> np.ndarray:
    if not len(rows):
        return np.zeros(0, np.int64)
    return hashing.of_rows(rows.astype(np.float32) if rows.dtype == np.float64 else rows)[:, 0]
