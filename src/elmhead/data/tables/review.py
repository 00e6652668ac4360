"""Checking new rows against what their columns were in training. A cell that is no number is refused as it is read."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import pyarrow as pa

from elmhead.data.notices import listed, notify, shown
from elmhead.data.spelling import folded
from elmhead.data.tables import dates
from elmhead.data.tables.cells import GAPS, as_text, is_missing, is_numeric, matches, value_counts
from elmhead.data.tables.kinds import FEW
from elmhead.data.tables.numbers import look_like_numbers
from elmhead.data.tables.table import Table

ENOUGH = 5  # fewer cells than this say nothing about their column
MOST_COUNTED = 2**16  # distinct unseen values of a column; more are counted as one


@dataclass
class Unseen:
    """The cells of one column that are none of its categories."""

    table: Table
    name: str
    counts: Counter[str]

    @property
    def example(self) -> str:
        return self.counts.most_common(1)[0][0]

    def judge(self, usual_share: float, numeric: bool, can_learn: bool) -> None:
        """For cells that will count as no category: refuse them if they are most of the column, or else say so."""
        values = self._values()
        self._require_same_type(values, numeric)
        if self._are_most(values, usual_share):
            remedy = "Correct them, or " + ("teach them by an update" if can_learn else "train again")
            self._refuse(values, f"are categories that the model does not know. {remedy}")
        notify(f"{self._summary(self.counts)} are categories that the model does not know, and count as none.")

    def require_categories(self, usual_share: float, numeric: bool) -> None:
        """For cells that are to be learned as new categories."""
        values = self._values()
        self._require_same_type(values, numeric)
        if len(values) > max(FEW, values.total() / 2) and self._are_most(values, usual_share):
            self._refuse(values, "are new and hardly repeat, so they are no categories. Check the column")

    def _values(self) -> Counter[str]:
        return Counter({cell: count for cell, count in self.counts.items() if folded(cell) not in GAPS})

    def _are_most(self, values: Counter[str], usual_share: float) -> bool:
        """Whether they take over half of the cells that training would have known."""
        return values.total() >= ENOUGH and values.total() > len(self.table) * (1 + usual_share) / 2

    def _require_same_type(self, values: Counter[str], numeric: bool) -> None:
        if not numeric and 2 * values.total() > len(self.table):
            are_figures = hold_figures(list(values))
            figures = Counter({cell: n for (cell, n), one in zip(values.items(), are_figures, strict=True) if one})
            if 2 * figures.total() > len(self.table):
                self._refuse(figures, "are numbers or dates, and in training it held words. Check the column")

    def _summary(self, counts: Counter[str]) -> str:
        cells = f"{counts.total():,} of {len(self.table):,} cells"
        return f"{self.table.name}, column {self.name!r}: {cells}, such as {shown(counts.most_common(1)[0][0])},"

    def _refuse(self, counts: Counter[str], problem: str) -> NoReturn:
        raise ValueError(f"{self._summary(counts)} {problem}.")


def hold_figures(cells: list[str]) -> list[bool]:
    """Which cells are numbers, dates or times."""
    text = pa.array(cells, pa.string())
    return (look_like_numbers(text) | matches(text, dates.DATE) | dates.are_times(text)).tolist()


def unseen_cells(
    table: Table,
    tests: Mapping[str, Callable[[list[str]], Sequence[bool]]],
    text_of: Callable[[pa.Array], pa.Array] = as_text,
) -> dict[str, Unseen]:
    """For the columns that have any. Each of `tests` says which of a column's distinct cells are known."""
    unseen: dict[str, Counter[str]] = {name: Counter() for name in tests}
    for batch in table.batches() if tests else ():
        for name, are_known in tests.items():
            counts, own = value_counts(text_of(batch.column(name))), unseen[name]
            for (cell, count), is_known in zip(counts.items(), are_known(list(counts)), strict=True):
                if not is_known:
                    own[cell if len(own) < MOST_COUNTED else next(iter(own))] += count
    return {name: Unseen(table, name, counts) for name, counts in unseen.items() if counts}


def note_gaps(table: Table, names: list[str]) -> None:
    """Say which of these columns, which had no gaps in training, start with mostly gaps."""
    if len(table) < ENOUGH or not names:
        return
    batch, empty = next(table.batches(256)), []
    for name in names:
        column = batch.column(name)
        gaps = column.is_null(nan_is_null=True) if is_numeric(column) else is_missing(batch.text(name))
        if 2 * gaps.true_count > len(batch):
            empty.append(repr(name))
    if empty:
        notify(f"{table.name}: mostly gaps in {listed(empty, 5)}, where training had none. A usual value fills them.")
