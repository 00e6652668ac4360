"""The encoder of tables: each row becomes numbers, gap flags and one-hot categories."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from elmhead.data.encoders import Encoder
from elmhead.data.notices import counted, notify, shown
from elmhead.data.spelling import TRUTH
from elmhead.data.tables import dates, review
from elmhead.data.tables.categories import hashed, normalised, spare_code
from elmhead.data.tables.cells import GAPS
from elmhead.data.tables.table import Batch

MAX_LEARNED = 10_000  # categories that one column can learn after training
Column = dict[str, Any]


@dataclass
class TableEncoder(Encoder):
    """Plain data. Each of `columns` has a `name` and a `kind`, and by its kind:

    number, date, time   One input, with `fill` in a gap. If training had `gaps`, a second input flags them. A number
                         has a `unit`, and is `boolean` if it was always 0 or 1. A date has `day_first`, `first_year`.
    category             One input for each hash in `categories`. Those `learned` later get a code in the spare inputs,
                         unless the column is `closed`. `unseen` is the share of cells that training would not have
                         known; `boolean` joins the spellings of true and false; `numeric` says that some were numbers.
    """

    kind = "table"
    columns: list[Column]
    reasons: dict[str, str] = field(default_factory=dict)  # for each column that is left out
    spare: int = 0  # inputs at the end of a row, for categories that are learned later

    def __post_init__(self) -> None:
        self.shape = (sum(map(_width, self.columns)) + self.spare,)
        self.names = [column["name"] for column in self.columns]
        self.left_out = list(self.reasons)
        self._categories = {own["name"]: _Categories(own) for own in self.columns if own["kind"] == "category"}

    def input_names(self) -> list[str]:
        """What to call each encoded value."""
        names = []
        for column in self.columns:
            if column["kind"] == "category":
                names += [f"{column['name']}, category {number + 1}" for number in range(_width(column))]
            else:
                names += [column["name"], f"{column['name']} is missing"][: _width(column)]
        return names + [f"spare input {number + 1}" for number in range(self.spare)]

    def understood(self) -> list[tuple[str, str]]:
        """Each column's name, and how it is read."""
        used = [(column["name"], _description(column)) for column in self.columns]
        return used + [(name, f"left out: {reason}") for name, reason in self.reasons.items()]

    def __call__(self, batch: Batch) -> np.ndarray:
        encoded, at = np.zeros((len(batch), *self.shape)), 0
        for column in self.columns:
            if column["kind"] == "category":
                self._categories[column["name"]].write(batch, encoded, at, self.spare)
            else:
                values = values_of(batch, column)
                gaps = np.isnan(values)
                encoded[:, at] = np.where(gaps, column["fill"], values) + 0.0  # -0.0 would hash as another row
                if column["gaps"]:
                    encoded[:, at + 1] = gaps
            at += _width(column)
        return encoded

    def reviewed(self, source: Any, learning: bool) -> "TableEncoder":
        """Refuse a column that is not what it was in training. When `learning`, take in the new categories."""
        table = getattr(source, "table", source)
        review.note_gaps(table, [own["name"] for own in self.columns if own.get("gaps") == 0])
        tests = {name: categories.are_known for name, categories in self._categories.items()}
        new: dict[str, set[str]] = {}
        for name, unseen in review.unseen_cells(table, tests).items():
            categories = self._categories[name]
            column = categories.column
            if not learning or column["closed"]:
                unseen.judge(column["unseen"], column["numeric"], can_learn=not column["closed"])
                continue
            unseen.require_categories(column["unseen"], column["numeric"])
            new[name] = set(map(categories.key, unseen.counts))
            count = counted(len(new[name]), "new category", "new categories")
            notify(f"{table.name}, column {name!r}: learning {count}, such as {shown(unseen.example)}.")
        return self._with_learned(new) if new else self

    def joined(self, other: Encoder) -> "TableEncoder":
        """The encoder that knows the categories of two copies of one model."""
        if not isinstance(other, TableEncoder) or self._as_trained() != other._as_trained():
            raise ValueError("These models read their tables differently, so they are not copies of one model.")
        return self._with_learned({name: categories.learned for name, categories in other._categories.items()})

    def _as_trained(self) -> list[Column]:
        return [column | {"learned": []} for column in self.columns]

    def _with_learned(self, new: dict[str, set[str]]) -> "TableEncoder":
        columns = []
        for column in self.columns:
            if column["name"] in new:
                column = column | {"learned": sorted(new[column["name"]].union(column["learned"]))}
                if len(column["learned"]) > MAX_LEARNED:
                    raise ValueError(f"Column {column['name']!r} is past {MAX_LEARNED:,} new categories; train again.")
            columns.append(column)
        return replace(self, columns=columns)


def values_of(batch: Batch, column: Column, advice: str = "") -> np.ndarray:
    """A column of numbers, dates or times as float64, with NaN in its gaps."""
    name = column["name"]
    if column["kind"] == "date":
        return dates.days(batch, name, column["day_first"], column["first_year"])
    if column["kind"] == "time":
        return dates.hours(batch, name)
    try:
        return batch.numbers(name, column["unit"], advice)
    except ValueError:
        if not column["boolean"] or (truths := truths_of(batch, name)) is None:
            raise
        return truths


def truths_of(batch: Batch, name: str) -> np.ndarray | None:
    """1 for true, 0 for false and NaN for a gap; None if the column holds anything else."""
    coded = batch.text(name).dictionary_encode()
    words = [normalised(cell) for cell in coded.dictionary.slice(0, 200).to_pylist()]
    if len(words) < len(coded.dictionary) or not all(word in TRUTH or word in GAPS for word in words):
        return None
    return np.array([TRUTH.get(word, np.nan) for word in words], float)[coded.indices.to_numpy()]


class _Categories:
    """Looks up the cells of one column."""

    def __init__(self, column: Column) -> None:
        self.column, self.learned = column, set(column["learned"])
        self.places = {key: place for place, key in enumerate(column["categories"])}

    def key(self, cell: str) -> str:
        """A mark such as None is a gap, unless training told it from other gaps."""
        text = normalised(cell)
        if self.column["boolean"] and text in TRUTH:
            text = str(TRUTH[text]).lower()
        key = hashed(text)
        return hashed("") if text in GAPS and key not in self.places else key

    def are_known(self, cells: list[str]) -> list[bool]:
        return [key in self.places or key in self.learned for key in map(self.key, cells)]

    def write(self, batch: Batch, encoded: np.ndarray, at: int, spare: int) -> None:
        """Set this column's inputs, which start `at`, and add its codes to the last `spare` ones."""
        coded = batch.text(self.column["name"]).dictionary_encode()
        keys, index = [self.key(cell) for cell in coded.dictionary.to_pylist()], coded.indices.to_numpy()
        places = np.array([self.places.get(key, -1) for key in keys])[index]
        encoded[places >= 0, at + places[places >= 0]] = 1
        if not self.learned.isdisjoint(keys):
            codes = [spare_code(self.column["name"], key, spare) * (key in self.learned) for key in keys]
            encoded[:, -spare:] += np.array(codes)[index]


def _width(column: Column) -> int:
    return len(column["categories"]) if column["kind"] == "category" else 1 + bool(column["gaps"])


def _description(column: Column) -> str:
    if column["kind"] == "category":
        count = counted(len(column["categories"]) + len(column["learned"]), "category", "categories")
        return "true or false" if column["boolean"] else count + ", and rarer ones left out" * column["closed"]
    what = column["kind"] + (f" in {column['unit']}" if column.get("unit") else "")
    return f"{what}, {counted(column['gaps'], 'gap')}" if column["gaps"] else what
