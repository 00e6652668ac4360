"""Cells of any type as text, and the cells that mark a gap."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmhead.data.spelling import GAP_MARKS

GAPS = GAP_MARKS | {"none", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}  # among numbers, these too are gaps
_GAPS = pa.array(sorted(GAPS))
FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x3000: 0x20, 0xFFE5: 0xA5}
EXACT = 2**53  # up to here, a float holds every whole number


def is_numeric(column: pa.Array) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type)


def cell_text(cell: Any) -> str:
    """A Python value as a file would hold it."""
    if isinstance(cell, float):
        return "" if cell != cell else str(int(cell)) if cell.is_integer() and abs(cell) <= EXACT else repr(float(cell))
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        return f"{'-' * (cell < timedelta(0))}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return "" if cell is None else str(cell)


def each_distinct(column: pa.Array, change: Callable[[Any], str]) -> pa.Array:
    """Text made by Python, which is slow, once for each distinct cell."""
    coded = column.dictionary_encode()
    return pa.array(map(change, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def as_text(column: pa.Array) -> pa.Array:
    """Trimmed text, and "" for a null. A value gives the same text whichever type holds it."""
    if pa.types.is_floating(column.type):
        column = each_distinct(column.cast(pa.string()), lambda cell: cell_text(float(cell)))
    elif pa.types.is_duration(column.type):
        column = each_distinct(column.cast(pa.duration("us"), safe=False), cell_text)
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us"), safe=False)  # in UTC, if it has a zone
    text = pc.utf8_trim_whitespace(column if column.type == pa.string() else column.cast(pa.string()))
    return text.fill_null("") if text.null_count else text


def is_ascii(text: pa.Array) -> bool:
    return not pc.string_is_ascii(text).false_count


def narrowed(text: pa.Array) -> pa.Array:
    """With ordinary digits and signs for the full-width ones of East Asian keyboards."""
    if is_ascii(text) or not matches(text, r"[\x{ff01}-\x{ffe5}]").any():
        return text
    return each_distinct(text, lambda cell: cell.translate(FULL_WIDTH))


def is_missing(text: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(text), _GAPS)


def with_nulls(text: pa.Array) -> pa.Array:
    """Narrowed text, with a null for each gap."""
    text = narrowed(text)
    missing = is_missing(text)
    return pc.if_else(missing, None, text) if missing.true_count else text


def flags(mask: pa.Array) -> np.ndarray:
    return (mask.fill_null(False) if mask.null_count else mask).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(text, pattern))


def value_counts(text: pa.Array) -> dict[str, int]:
    found = text.value_counts()
    return dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True))
