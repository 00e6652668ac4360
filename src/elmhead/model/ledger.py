"""What a model has learned, without the rows themselves: for each row, a hash of its input and a note of its label.

So a model never subtracts a row that it did not add, and can tell when it meets one again.

A label `y` is text here, or a row of numbers for a regression. A text's note is its hash. A number's note is its bits,
mixed with a second hash of the input, so only one who has the input can read it.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from elmhead.model import hashing
from elmhead.model.encoding import Encoded
from elmhead.model.old_ledger import OldLedger


@dataclass(frozen=True, eq=False)
class Ledger:
    """Never changed; its methods return new ones."""

    entries: np.ndarray  # (rows, 1 + notes) int64: the input's hash, then the notes. Sorted by `marks`.
    labels: tuple[str, ...] = ()  # every text that has a note
    centre: tuple[float, ...] = ()  # of a regression's targets, which are noted as float32 distances from it
    old: OldLedger = field(default_factory=OldLedger)  # the rows that a file of format 1 held

    @classmethod
    def empty_for(cls, y: np.ndarray) -> "Ledger":
        centre = tuple(y.mean(0).astype(np.float32).tolist()) if y.ndim == 2 else ()
        return cls(np.zeros((0, 1 + max(len(centre), 1)), np.int64), centre=centre)

    def __len__(self) -> int:
        return len(self.entries) + len(self.old.entries)

    @cached_property
    def marks(self) -> np.ndarray:
        return marks_of(self.entries)

    @property
    def digest(self) -> int:
        """A hash of all its rows, in whatever order they came."""
        return int(np.array([self.marks.sum(), self.old.entries.sum()]).sum())

    def entries_for(self, keys: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For rows with these (rows, 2) `keys`."""
        if y.ndim == 1:
            distinct, index = np.unique(y, return_inverse=True)
            notes = hashing.of_texts(distinct.tolist())[index]
        else:
            notes = ((y - self.centre).astype(np.float32) + 0).view(np.int32) ^ self._masks(keys)
        return np.concatenate([keys[:, :1], notes], 1)

    def _masks(self, keys: np.ndarray) -> np.ndarray:
        return keys[:, 1:] * hashing.by_place(len(self.centre))

    def plus(self, keys: np.ndarray, y: np.ndarray) -> "Ledger":
        new_labels = np.unique(y).tolist() if y.ndim == 1 else []
        return self._holding(np.concatenate([self.entries, self.entries_for(keys, y)]), [*self.labels, *new_labels])

    def _holding(self, entries: np.ndarray, labels: list[str]) -> "Ledger":
        return replace(self, entries=entries[marks_of(entries).argsort(kind="stable")], labels=tuple(sorted({*labels})))

    def minus(self, batch: Encoded, y: np.ndarray) -> tuple["Ledger", np.ndarray]:
        """The ledger without these rows, and which of them it held with these labels."""
        places = hashing.places(self.marks, marks_of(self.entries_for(batch.keys, y)))
        held = places >= 0
        old = self.old
        if len(old.entries) and len(others := np.flatnonzero(~held)):
            old, held[others] = old.minus(batch.inputs[others], y[others])
        if not held.any():
            return self, held
        return replace(self, entries=np.delete(self.entries, places[places >= 0], 0), old=old), held

    @cached_property
    def _by_input(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs' hashes, sorted, and their notes."""
        entries = self.entries[self.entries[:, 0].argsort()]
        return entries[:, 0].copy(), entries[:, 1:]

    def holds_inputs(self, keys: np.ndarray) -> np.ndarray:
        """Whether it holds each input, with any label. One that it holds twice is found twice."""
        return ~hashing.unmatched(keys[:, 0], self._by_input[0])

    def labels_held(self, batch: Encoded, y: np.ndarray) -> dict[int, dict[Any, int]]:
        """For the place of each row whose input was learned: with which labels, and how many times with each.

        Of a regression of format 1, only the target given in `y` can be confirmed.
        """
        (inputs, notes), wanted = self._by_input, batch.keys[:, 0]
        first, end = inputs.searchsorted(wanted), inputs.searchsorted(wanted, "right")
        found = self.old.labels_held(batch.inputs, y, self.as_read(y))
        for place in np.flatnonzero(end > first).tolist():
            counts = found.setdefault(place, Counter())
            for note, times in Counter(map(tuple, notes[first[place] : end[place]].tolist())).items():
                counts[self._read(note, batch.keys[place])] += times
        return found

    def _read(self, note: tuple[int, ...], key: np.ndarray) -> Any:
        if not self.centre:
            return self._label_of[note[0]]
        distances = (np.array(note) ^ self._masks(key[None])[0]).astype(np.int32).view(np.float32)
        return tuple((distances + np.array(self.centre)).tolist())

    def as_read(self, y: np.ndarray) -> list[Any]:
        """Each of these labels as `labels_held` would give it back."""
        if y.ndim == 1:
            return y.tolist()
        return list(map(tuple, ((y - self.centre).astype(np.float32) + np.array(self.centre)).tolist()))

    @cached_property
    def _label_of(self) -> dict[int, str]:
        return dict(zip(hashing.of_texts(self.labels)[:, 0].tolist(), self.labels, strict=True))

    def relabelled(self, changes: dict[str, str | None]) -> "Ledger":
        """With these labels replaced. The rows of one that becomes None are dropped."""
        notes, index = np.unique(self.entries[:, 1], return_inverse=True)
        labels = [changes.get(label, label) for label in map(self._label_of.__getitem__, notes.tolist())]
        new_notes = hashing.of_texts(label or "" for label in labels)[index]
        is_kept = np.array([label is not None for label in labels], bool)[index]
        entries = np.concatenate([self.entries[:, :1], new_notes], 1)[is_kept]
        changed = replace(self, old=self.old.relabelled(changes))
        return changed._holding(entries, [label for label in labels if label is not None])

    @cached_property
    def all_marks(self) -> np.ndarray:
        """Sorted, and with those of format 1."""
        return np.sort(np.concatenate([self.marks, self.old.entries]))

    def beyond(self, base: "Ledger") -> np.ndarray:
        """The marks of the rows that it holds and `base` does not."""
        return self.all_marks[hashing.unmatched(self.all_marks, base.all_marks)]

    def inputs_beyond(self, base: "Ledger") -> np.ndarray:
        """The hashes of those rows' inputs. Rows of format 1 have only marks."""
        old = self.old.entries[hashing.unmatched(self.old.entries, base.old.entries)]
        return np.concatenate([self.entries[hashing.unmatched(self.marks, base.marks), 0], old])

    def merged(self, other: "Ledger", base: "Ledger") -> "Ledger":
        """Its rows and those of `other`, less those of `base`, which both started from."""
        entries, old = np.concatenate([self.entries, other.entries]), self.old.merged(other.old, base.old)
        entries = entries[hashing.unmatched(marks_of(entries), base.marks)]
        return replace(self, old=old)._holding(entries, [*self.labels, *other.labels])


def marks_of(entries: np.ndarray) -> np.ndarray:
    """One hash for each row together with its label."""
    return entries[:, 0] + (entries[:, 1:] * hashing.by_place(entries.shape[1] - 1)).sum(1)
