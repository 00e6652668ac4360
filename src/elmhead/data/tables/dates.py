"""Dates from table cells, as days since 1970, and never by a guess at which number is the month."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from elmhead.data.tables.cells import is_missing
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
ADVICE = "; write dates as 2026-01-31, or leave the column out with data.ignore"


def holds_dates(batch: Batch, name: str) -> bool:
    text = batch.text(name)
    return 2 * pc.match_substring_regex(text, DATE).true_count > is_missing(text).false_count


def days(batch: Batch, name: str, day_first: bool | None) -> np.ndarray:
    """float64, with NaN for a missing value. `day_first` serves where the table does not show its own order."""
    text = batch.text(name)
    text = pc.if_else(is_missing(text), None, text)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # ISO 8601 needs no parser of ours
            return text.cast(pa.timestamp("us", zone)).cast(pa.int64()).to_numpy(zero_copy_only=False) / 86_400e6
    shown, coded = shows_day_first(batch.table, name), text.dictionary_encode()
    order, cells = day_first if shown is None else shown, coded.dictionary
    index = coded.indices.fill_null(len(cells)).to_numpy()
    values = np.full(len(cells) + 1, np.nan)
    kinds = (pc.match_substring_regex(cells, pattern).to_pylist() for pattern in (DATE, YEAR_LAST))
    for i, (cell, is_date, year_last) in enumerate(zip(cells.to_pylist(), *kinds, strict=True)):
        orders = [False] if not year_last else [False, True] if order is None else [order]
        try:
            readings = {_parsed(cell, one) for one in orders} if is_date else set()
        except (ValueError, OverflowError):
            readings = set()
        if len(readings) != 1:
            problem = "could have its day or its month first" if readings else "is not a date"
            batch.refuse(name, int((index == i).argmax()), problem + ADVICE)
        values[i] = readings.pop()
    return values[index]


def _parsed(cell: str, day_first: bool) -> float:
    moment: datetime = parser.parse(cell, dayfirst=day_first)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() / 86_400


def shows_day_first(table: Table, name: str) -> bool | None:
    """What the whole column shows, by a number over 12 or by dots between the numbers."""
    if name in table.day_first:
        return table.day_first[name]
    orders = set()
    for batch in table.batches(2**16):
        found = pc.extract_regex(batch.text(name), YEAR_LAST).drop_null()
        first, second = (found.field(part).cast(pa.int64()).to_numpy() for part in ("first", "second"))
        dotted = pc.equal(found.field("mark"), ".").to_numpy(zero_copy_only=False)
        orders |= set((second <= 12)[(first > 12) | (second > 12) | dotted].tolist())
    if len(orders) > 1:
        raise ValueError(f"{table.name}, column {name!r}: some dates have the day first, and some the month{ADVICE}.")
    return table.day_first.setdefault(name, orders.pop() if orders else None)
