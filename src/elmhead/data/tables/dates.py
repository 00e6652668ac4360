"""Dates as days since 1970, never by a guess at which number is the month, and times of day as hours."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from elmhead.data.tables.cells import flags, matches, with_nulls
from elmhead.data.tables.table import Batch, Table

MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    rf"\d\d?[- ]{MONTH}[- ]\d\d(\d\d)?",
    rf"{MONTH} \d\d?,? \d{{4}}",
)
DATE = rf"(?i)^({'|'.join(DAYS)})([T, ]+\d\d?:\d\d.*)?$"
YEAR_LAST = r"^(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.]"
TIME = (
    r"^(?P<sign>-?)(?:(?P<day>\d+) days?,? )?(?P<hour>\d{1,9})"
    r"(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?)?\p{Zs}?(?:(?P<half>[aApP])\.?[mM]\.?)?$"
)
FIRST_YEAR = 1950  # so 50 is 1950, and 49 is 2049
ADVICE = "; write dates as 2026-01-31, or leave the column out with data.ignore"


class _Calendar(parser.parserinfo):
    """dateutil's own century for a two-digit year moves with the clock."""

    def __init__(self, first_year: int) -> None:
        super().__init__()
        self.first_year = first_year

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year >= 100 else self.first_year + (year - self.first_year) % 100


def are_times(text: pa.Array) -> np.ndarray:
    return matches(text, TIME) & matches(text, r"(?i):|m\.?$")


def hours(batch: Batch, name: str) -> np.ndarray:
    """Times of day or durations as float64, with NaN for a missing value."""
    text = with_nulls(batch.text(name))
    if (odd := flags(text.is_valid()) & ~are_times(text)).any():
        batch.refuse(name, int(odd.argmax()), "is not a time such as 14:35")
    sign, *parts, half = pc.extract_regex(text, TIME).flatten()
    day, hour, minute, second = (pc.utf8_lpad(part, 1, "0").cast(pa.float64()).to_numpy(False) for part in parts)
    has_seconds = matches(parts[-1], ".")
    if has_seconds.any() and (odd := (hour > 24) & ~has_seconds).any():
        batch.refuse(name, int(odd.argmax()), "could be hours or minutes; write every time as h:mm:ss")
    hour = np.where(matches(half, "."), hour % 12 + 12 * matches(half, "[pP]"), hour)
    return np.where(matches(sign, "-"), -1, 1) * (24 * day + hour + minute / 60 + second / 3600)


def days(batch: Batch, name: str, day_first: bool | None, first_year: int = FIRST_YEAR) -> np.ndarray:
    """float64, with NaN for a missing value.

    `day_first` serves where the table does not show its own order. Two-digit years run from `first_year`.
    """
    text = with_nulls(batch.text(name))
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # ISO 8601 needs no parser of ours
            return text.cast(pa.timestamp("us", zone)).cast(pa.int64()).to_numpy(zero_copy_only=False) / 86_400e6
    shown, coded = shows_day_first(batch.table, name), text.dictionary_encode()
    order, cells = day_first if shown is None else shown, coded.dictionary
    index = coded.indices.fill_null(len(cells)).to_numpy()
    values, reader = np.full(len(cells) + 1, np.nan), parser.parser(_Calendar(first_year))
    kinds = (pc.match_substring_regex(cells, pattern).to_pylist() for pattern in (DATE, YEAR_LAST))
    for i, (cell, is_date, year_last) in enumerate(zip(cells.to_pylist(), *kinds, strict=True)):
        orders = [False] if not year_last else [False, True] if order is None else [order]
        try:
            readings = {_as_days(reader.parse(cell, dayfirst=one)) for one in orders} if is_date else set()
        except (ValueError, OverflowError):
            readings = set()
        if len(readings) != 1:
            problem = "could have its day or its month first" if readings else "is not a date"
            batch.refuse(name, int((index == i).argmax()), problem + ADVICE)
        values[i] = readings.pop()
    return values[index]


def _as_days(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() / 86_400


def shows_day_first(table: Table, name: str) -> bool | None:
    """What the whole column shows, by a number over 12 or by dots between the numbers."""
    if name in table.day_first:
        return table.day_first[name]
    orders = set()
    for batch in table.batches():
        found = pc.extract_regex(with_nulls(batch.text(name)), YEAR_LAST).drop_null()
        first, second = (found.field(part).cast(pa.int64()).to_numpy() for part in ("first", "second"))
        dotted = pc.equal(found.field("mark"), ".").to_numpy(zero_copy_only=False)
        orders |= set((second <= 12)[(first > 12) | (second > 12) | dotted].tolist())
    if len(orders) > 1:
        raise ValueError(f"{table.name}, column {name!r}: some dates have the day first, and some the month{ADVICE}.")
    return table.day_first.setdefault(name, orders.pop() if orders else None)
