"""Making a table's encoder from its columns."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from elmhead.data.notices import listed, notify
from elmhead.data.sources import within
from elmhead.data.spelling import TRUTH, are_booleans
from elmhead.data.tables import dates
from elmhead.data.tables.categories import SPARE, hashed, normalised
from elmhead.data.tables.cells import GAPS, value_counts
from elmhead.data.tables.encoder import Column, TableEncoder, values_of
from elmhead.data.tables.kinds import FEW, SAMPLE_ROWS, Guess, guesses
from elmhead.data.tables.review import hold_figures
from elmhead.data.tables.table import Batch, Table

MAX_CATEGORIES = 256  # rarer ones, like unseen ones, are all zeros
MOST_COUNTED = 2**16  # distinct cells of a column
ID_WORDS = "id|index|idx|key|no|nr|num|number|serial|uid|row"
ID_NAME = re.compile(
    rf"(?i:(^|[\W_])({ID_WORDS})\.?$|^id[\W_]|#$|^unnamed: 0$|^(row|user|order|customer)id$)"
    rf"|[a-z]({ID_WORDS.title()}|ID)$"
)
LEFT_OUT = {"picture": "paths of pictures", "lists": "lists or records", "empty": "empty"}
HARDLY_REPEATS = "an identifier or free text"


def fitted(table: Table, rows: np.ndarray, names: Sequence[str], categorical: Sequence[str]) -> TableEncoder:
    """The encoder for these columns, of which it may use none.

    What fills a gap comes from the ascending training `rows`. The kinds, categories and gap flags come from the whole
    table, so that its held-out rows can be learned later as they were scored.
    """
    forced = {table.own_name(name) for name in categorical}
    tallies: dict[str, _Numbers | _Words] = {}
    reasons = {}
    for name, guess in guesses(table, names).items():
        if reason := _reason_to_leave_out(table, name, guess, name in forced):
            reasons[name] = reason
        elif name in forced or guess.kind in ("words", "empty"):
            tallies[name] = _Words(name, name in forced)
        else:
            tallies[name] = _Numbers(name, guess)
    sampled = rows[:: len(rows) // SAMPLE_ROWS + 1]
    for batch in table.batches() if tallies else ():
        own_sample = within(sampled, batch.rows[0], len(batch))
        for tally in tallies.values():
            tally.add(batch, own_sample)
    columns = []
    for name, tally in tallies.items():
        if isinstance(column := tally.column(table), str):
            reasons[name] = column
        else:
            columns.append(column)
    if nested := [repr(name) for name, reason in reasons.items() if reason == LEFT_OUT["lists"]]:
        notify(f"{table.name}: left out {listed(nested, 5)}, for holding lists or records. Give each value a column.")
    has_categories = any(column["kind"] == "category" for column in columns)
    return TableEncoder(columns, {name: reasons[name] for name in names if name in reasons}, SPARE * has_categories)


def _reason_to_leave_out(table: Table, name: str, guess: Guess, is_forced: bool) -> str | None:
    if guess.kind in ("picture", "lists"):
        return LEFT_OUT[guess.kind]
    if is_forced:
        return None
    if guess.kind == "number" and not guess.unit and ID_NAME.search(name) and len(guess.cells) >= 10:
        # A number that only tells rows apart would pull predictions far off for later rows.
        values = table.notation.parse(guess.cells)[0]
        if len(guess.cells.unique()) >= 0.95 * len(values) and not (values[np.isfinite(values)] % 1).any():
            return "an identifier"
    if guess.kind == "words" and len(guess.cells) >= 1000 and len(guess.cells.unique()) > 0.98 * len(guess.cells):
        return HARDLY_REPEATS  # which spares counting the whole column
    return None


class _Numbers:
    """What the batches of a column of numbers, dates or times show."""

    def __init__(self, name: str, guess: Guess) -> None:
        self.facts: Column = {"name": name, "kind": guess.kind, "gaps": 0}
        if guess.kind == "number":
            self.facts |= {"unit": guess.unit, "boolean": False}
        if guess.kind == "date":
            self.facts |= {"day_first": None, "first_year": dates.FIRST_YEAR}
        self.sample: list[np.ndarray] = []
        self.is_binary = True

    def add(self, batch: Batch, sampled: np.ndarray) -> None:
        advice = f". If the column holds categories, add data.categorical=[{self.facts['name']}]"
        values = values_of(batch, self.facts, advice)
        gaps = np.isnan(values)
        self.facts["gaps"] += int(gaps.sum())
        self.is_binary = self.is_binary and bool((gaps | (values == 0) | (values == 1)).all())
        self.sample.append(values[sampled])

    def column(self, table: Table) -> Column:
        column: Column = self.facts | {"fill": _middle(np.concatenate(self.sample))}
        if column["kind"] == "number":
            column["boolean"] = self.is_binary and not column["unit"]
        if column["kind"] == "date":
            column["day_first"] = table.day_first.get(column["name"])
        return column


def _middle(values: np.ndarray) -> float:
    """The median. If that is the value of just one row, which a model must not show, half way to the next."""
    values = np.sort(values[~np.isnan(values)])
    if len(values) < 2:
        return 0.0
    low, high = values[(len(values) - 1) // 2], values[len(values) // 2]
    if low == high and np.count_nonzero(values == low) == 1:
        high = values[len(values) // 2 + 1]
    return float(low / 2 + high / 2)


class _Words:
    """How often each cell occurs in a column that may hold categories."""

    def __init__(self, name: str, is_forced: bool) -> None:
        self.name, self.is_forced, self.cells = name, is_forced, Counter[str]()

    def add(self, batch: Batch, sampled: np.ndarray) -> None:
        self.cells.update(value_counts(batch.text(self.name)))
        if len(self.cells) > MOST_COUNTED:
            self.cells = Counter(dict(self.cells.most_common(MOST_COUNTED // 2)))

    def column(self, table: Table) -> Column | str:
        """Or the reason for leaving it out."""
        spellings = {cell: normalised(cell) for cell in self.cells}
        marks = GAPS.intersection(spellings.values())
        is_boolean = are_booleans(set(spellings.values()) - marks)
        # With one way to write a gap, any other means the same. Several, such as None beside blanks, may be facts.
        joined = dict.fromkeys(marks, "") if len(marks) == 1 else {}
        joined |= {word: str(truth).lower() for word, truth in TRUTH.items() if is_boolean}
        counts = Counter[str]()
        for cell, count in self.cells.items():
            counts[joined.get(spellings[cell], spellings[cell])] += count
        if set(counts) == {""}:
            return LEFT_OUT["empty"]
        common = sorted(counts, key=lambda text: (-counts[text], text))[:MAX_CATEGORIES]
        filled = len(table) - sum(counts[mark] for mark in GAPS)
        repeated = sum(counts[text] for text in common if counts[text] > 1 and text not in GAPS)
        if len(common) > FEW and 10 * repeated < filled and not self.is_forced:
            return HARDLY_REPEATS
        return {
            "name": self.name,
            "kind": "category",
            "categories": [hashed(text) for text in sorted(common)],
            "learned": [],
            "closed": len(counts) > len(common),  # a rare one was learned as zeros, and must stay so
            "unseen": round((filled - repeated) / len(table), 3),
            "boolean": is_boolean,
            "numeric": self.is_forced or any(hold_figures(common)),
        }
