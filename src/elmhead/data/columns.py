"""The table encoder of format 1 models, whose files and pickles name it here. New models have `tables/encoder.py`.

It must go on giving the values that those models were trained with.
"""

import unicodedata
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmhead.data.encoders import Encoder
from elmhead.data.notices import counted
from elmhead.data.tables import dates, review
from elmhead.data.tables.cells import each_distinct, is_ascii
from elmhead.data.tables.table import Batch

MISSING = pa.array(["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"])
FIRST_YEAR = 1977  # of two-digit years: 50 years before that format's release
MAX_CATEGORIES = 256  # a column with this many left its rarer ones out, and those may be nine cells in ten


@dataclass
class Columns(Encoder):
    """Numbers and dates, with a usual value where one is missing and a flag for that, and one-hot categories.

    A column with `fences` becomes two: the part within them, and the part beyond.
    """

    kind = "table"
    spare = 0  # so it learns no new categories
    columns: list[dict[str, Any]]  # name, and either categories, or mean, flag and perhaps fences and day_first
    left_out: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.shape = (sum(map(_width, self.columns)),)
        self.names = [column["name"] for column in self.columns]

    def input_names(self) -> list[str]:
        """What to call each encoded value."""
        names = []
        for column in self.columns:
            parts = [f", category {number + 1}" for number in range(len(column.get("categories", ())))]
            parts = parts or ["", *[" is missing"] * column["flag"], *[" beyond its fences"] * ("fences" in column)]
            names += [column["name"] + part for part in parts]
        return names

    def understood(self) -> list[tuple[str, str]]:
        """Each column's name, and how it is read."""
        return [(own["name"], _description(own)) for own in self.columns] + [(n, "left out") for n in self.left_out]

    def __call__(self, batch: Batch) -> np.ndarray:
        encoded, at = np.zeros((len(batch), *self.shape)), 0
        for column in self.columns:
            if "categories" in column:
                index = _places(column, batch.column(column["name"]))
                encoded[index >= 0, at + index[index >= 0]] = 1
            else:
                values = _values(column, batch)
                encoded[:, at] = np.where(np.isnan(values), column["mean"], values)
                if column["flag"]:
                    encoded[:, at + 1] = np.isnan(values)
                if "fences" in column:
                    low, high, farthest = column["fences"]
                    within = encoded[:, at].clip(low, high)
                    encoded[:, at + 1 + column["flag"]], encoded[:, at] = (encoded[:, at] - within) / farthest, within
            at += _width(column)
        return encoded

    def reviewed(self, source: Any, learning: bool) -> "Columns":
        """Refuse a column that is not what it was in training."""
        review.note_gaps(source, [own["name"] for own in self.columns if own.get("flag") is False])
        categorical = {own["name"]: own for own in self.columns if "categories" in own}
        tests = {name: partial(_are_known, column) for name, column in categorical.items()}
        for name, unseen in review.unseen_cells(source, tests, _text).items():
            categories = categorical[name]["categories"]
            usual_share = 0.9 if len(categories) == MAX_CATEGORIES else 0
            unseen.judge(usual_share, any(review.hold_figures(categories)), can_learn=False)
        return self

    def joined(self, other: Encoder) -> "Columns":
        if other != self:
            raise ValueError("These models read their tables differently, so they are not copies of one model.")
        return self


def _width(column: dict[str, Any]) -> int:
    return len(column["categories"]) if "categories" in column else 1 + column["flag"] + ("fences" in column)


def _description(column: dict[str, Any]) -> str:
    if "categories" in column:
        return counted(_width(column), "category", "categories")
    return "date" if "day_first" in column else "number"


def _values(column: dict[str, Any], batch: Batch) -> np.ndarray:
    name = column["name"]
    if "day_first" in column:
        return dates.days(batch, name, column["day_first"], FIRST_YEAR)
    if pa.types.is_duration((cells := batch.column(name)).type):  # counted in whatever unit the file has
        return cells.cast(pa.int64()).to_numpy(zero_copy_only=False).astype(np.float64)
    return batch.numbers(name)


def _text(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")


def _composed(text: pa.Array) -> pa.Array:
    """Some versions of Arrow stored the categories with their accents taken apart."""
    return text if is_ascii(text) else each_distinct(text, partial(unicodedata.normalize, "NFC"))


def _places(column: dict[str, Any], cells: pa.Array) -> np.ndarray:
    """Each cell's number among the categories, or -1."""
    text = pc.replace_substring_regex(_text(cells), r"^(-?)0*(\d+)(\.0)?$", r"\1\2")  # pandas makes 007 into 7.0
    text = pc.if_else(pc.is_in(pc.ascii_lower(text), MISSING), "", pc.utf8_lower(_composed(text)))
    return pc.index_in(_composed(text), _composed(pa.array(column["categories"]))).fill_null(-1).to_numpy()


def _are_known(column: dict[str, Any], cells: list[str]) -> list[bool]:
    return (_places(column, pa.array(cells, pa.string())) >= 0).tolist()
