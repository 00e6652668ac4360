"""What a table's columns mean: numbers, categories or free text as inputs, and labels or numbers as the target."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmhead.data.encoders import Encoder
from elmhead.data.tables import dates
from elmhead.data.tables.cells import count_numbers, is_missing
from elmhead.data.tables.table import Batch, Table, key_of

BATCH = 2**16
MAX_CATEGORIES = 256  # rarer ones, like unseen ones, are all zeros
MAX_NUMBERED_CLASSES = 20  # a target with more distinct whole numbers is a quantity


@dataclass
class Columns(Encoder):
    """Numbers and dates, with the median where one is missing and a flag for that, and one-hot categories.

    A model of format 1 may have `fences`: such a column becomes two, the part within them and the part beyond.
    """

    kind = "table"
    columns: list[dict[str, Any]]  # name, and either categories, or "mean" to fill gaps, flag and perhaps day_first
    left_out: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.shape = (sum(map(_width, self.columns)),)
        self.names = [column["name"] for column in self.columns]

    @classmethod
    def fitted(cls, table: Table, rows: np.ndarray, names: list[str], categorical: Sequence[str]) -> "Columns":
        forced = {table.position(name) for name in categorical}
        numeric = [name for name in mostly_numeric(table, names) if table.position(name) not in forced]
        first = next(table.batches(BATCH, rows))
        serial = [name for name in numeric if _is_serial(first, name)]
        others = [name for name in names if name not in numeric and table.position(name) not in forced]
        dated = [name for name in others if dates.holds_dates(first, name)]
        numbers = {name: _Numbers() for name in (*numeric, *dated)}
        counts: dict[str, Counter[str]] = {name: Counter() for name in names if name not in numbers}
        for batch in table.batches(BATCH, rows):
            for name in numeric:
                hint = f". If the column holds categories, add data.categorical=[{name}]"
                numbers[name].add(batch.numbers(name, hint))
            for name in dated:
                numbers[name].add(dates.days(batch, name, None))
            for name, seen in counts.items():
                found = _categories(batch, name).value_counts()
                seen.update(dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True)))
                if len(seen) > BATCH:
                    counts[name] = Counter(dict(seen.most_common(BATCH // 2)))
        columns: list[dict[str, Any]] = []
        for name in names:
            if name in numbers and numbers[name].count and name not in serial:
                columns.append({"name": name, "flag": numbers[name].count < len(rows), "mean": numbers[name].median})
                if name in dated:
                    columns[-1]["day_first"] = table.day_first.get(name)
            elif name in counts and set(counts[name]) != {""}:
                common = counts[name].most_common(MAX_CATEGORIES)
                repeated = sum(count for cell, count in common if count > 1 and cell)
                # Cells that hardly ever repeat are identifiers or free text.
                if len(common) <= 20 or 10 * repeated >= len(rows) - counts[name][""] or table.position(name) in forced:
                    columns.append({"name": name, "categories": sorted(cell for cell, _ in common)})
        if not columns:
            raise ValueError(f"{table.name} has no numbers or categories to learn from. For text, use backbone=hf.")
        return cls(columns, [name for name in names if name not in [column["name"] for column in columns]])

    def input_names(self) -> list[str]:
        """The column that each encoded value comes from, with its category."""
        names = []
        for column in self.columns:
            kinds = [f"={category}" for category in column.get("categories", ())] or ["", " is missing"]
            names += [column["name"] + kind for kind in kinds[: _width(column)]]
        return names

    def __call__(self, batch: Batch) -> np.ndarray:
        encoded, at = np.zeros((len(batch), *self.shape)), 0
        for column in self.columns:
            if "categories" in column:
                index = pc.index_in(_categories(batch, column["name"]), pa.array(column["categories"]))
                index = index.fill_null(-1).to_numpy()
                encoded[index >= 0, at + index[index >= 0]] = 1
            else:
                name = column["name"]
                values = dates.days(batch, name, column["day_first"]) if "day_first" in column else batch.numbers(name)
                encoded[:, at] = np.where(np.isnan(values), column["mean"], values)
                if column["flag"]:
                    encoded[:, at + 1] = np.isnan(values)
                if "fences" in column:
                    low, high, farthest = column["fences"]
                    within = encoded[:, at].clip(low, high)
                    encoded[:, at + 1 + column["flag"]], encoded[:, at] = (encoded[:, at] - within) / farthest, within
            at += _width(column)
        return encoded


def _width(column: dict[str, Any]) -> int:
    return len(column["categories"]) if "categories" in column else 1 + column["flag"] + ("fences" in column)


class _Numbers:
    """What the batches of a numeric column show."""

    def __init__(self) -> None:
        self.count, self.median = 0, 0.0  # of the first batch that has any number

    def add(self, values: np.ndarray) -> None:
        values = values[~np.isnan(values)]
        if len(values) and not self.count:
            self.median = float(np.median(values))
        self.count += len(values)


def _categories(batch: Batch, name: str) -> pa.Array:
    text = pc.replace_substring_regex(batch.text(name), r"^(-?)0*(\d+)(\.0)?$", r"\1\2")  # pandas makes 007 into 7.0
    return pc.if_else(is_missing(text), "", pc.utf8_lower(pc.utf8_normalize(text, "NFC")))


def _is_serial(batch: Batch, name: str) -> bool:
    """A number that only tells rows apart would pull predictions far off for later rows."""
    named = re.search(r"(^|[\s_])(?i:id|index|unnamed: 0)$|[a-z](Id|ID)$", name)
    return (
        bool(named) and len(batch.column(name).unique()) == len(batch) >= 10 and "." not in batch.text(name)[0].as_py()
    )


def mostly_numeric(table: Table, names: list[str]) -> list[str]:
    """Columns where most cells are numbers, or where many numbers stand beside a word or two such as "unknown"."""
    counts, varied = np.zeros((len(names), 2), int), np.zeros(len(names), bool)
    for batch in table.batches(BATCH):
        for i, name in enumerate(names):
            numbers, present = count_numbers(batch.column(name))
            counts[i] += numbers, present
            if MAX_NUMBERED_CLASSES < numbers <= present / 2:
                numbers, present = count_numbers(batch.column(name).unique())
                varied[i] |= numbers > max(MAX_NUMBERED_CLASSES, 0.9 * present)
    return [
        name for name, is_numeric in zip(names, (2 * counts[:, 0] > counts[:, 1]) | varied, strict=True) if is_numeric
    ]


def input_names(table: Table, target: str, ignore: Sequence[str]) -> list[str]:
    unwanted = {table.position(name) for name in (target, *ignore)}
    names = [name for name in table.columns if table.position(name) not in unwanted]
    if not names:
        raise ValueError(f"{table.name} has no column besides the target {target!r}.")
    return names


def text_column(table: Table, names: list[str]) -> str | None:
    """The column with the most words a cell, if that is at least 3 or it is the only column."""
    batch = next(table.batches(1000))
    words = {name: pc.mean(pc.count_substring(batch.text(name), " ")).as_py() + 1 for name in names}
    best = max(names, key=words.__getitem__)
    return best if words[best] >= 3 or (len(names) == 1 and not mostly_numeric(table, names)) else None


def task_of(table: Table, target: str) -> str:
    """Regression for a mostly numeric target that has fractions or many values, unless they are codes like 007."""
    if not mostly_numeric(table, [target]):
        return "classification"
    distinct: set[float] = set()
    rows = 0
    for batch in table.batches(BATCH):
        if pc.match_substring_regex(batch.text(target), r"^0\d+$").true_count:
            return "classification"
        values = batch.numbers(target, ". If the column holds classes, add data.task=classification")
        _require_targets(batch, target, np.isnan(values))
        distinct.update(np.unique(values).tolist())
        if len(distinct) > MAX_NUMBERED_CLASSES or not all(value.is_integer() for value in distinct):
            return "regression"
        rows += len(batch)
    return "regression" if len(distinct) > max(rows * 2 // 3, 4) else "classification"


def targets_of(table: Table, target: str, task: str) -> np.ndarray:
    """Labels as they were typed, or numbers."""
    parts = []
    for batch in table.batches(BATCH):
        column = batch.column(target)
        if task == "regression":
            values = batch.numbers(target)
            missing = np.isnan(values)
        elif pa.types.is_integer(column.type) and not column.null_count:
            values, missing = column.to_numpy(), np.zeros(len(batch), bool)
        else:
            coded = pc.utf8_normalize(batch.text(target), "NFC").dictionary_encode()
            values = np.array(coded.dictionary.to_pylist(), str)[coded.indices.to_numpy()]
            missing = values == ""
        _require_targets(batch, target, missing)
        parts.append(values)
    return np.concatenate(parts)


def _require_targets(batch: Batch, target: str, missing: np.ndarray) -> None:
    if missing.any():
        batch.refuse(target, int(missing.argmax()), "is missing, and every row needs a target")


def find_target(table: Table, target: str | None) -> str:
    if target is None:
        raise ValueError(f"Name the column to predict with data.target=. {table.name} has: {', '.join(table.columns)}.")
    table.position(target)
    return next(name for name in table.columns if key_of(name) == key_of(target))
