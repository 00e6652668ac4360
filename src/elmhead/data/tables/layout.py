"""Finding the table in a file that people laid out: its header, and the rows under it that hold no data."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmhead.data.tables.cells import GAPS, as_text, flags
from elmhead.data.tables.numbers import is_number

Line = tuple[int, list[str]]  # the number of the line on which a row ends, from 1, and its cells
SAMPLE_ROWS = 500  # that the layout is judged on
BYTE_ORDER_MARK = "\ufeff"
NO_UNIT = re.compile(r"[-\u2013\u2014]*|[(\[].{0,20}[)\]]")  # or a unit in brackets
BARE_UNIT = re.compile(r"[^\d\s.,+-][^\s,]{0,9}")


def key_of(name: object) -> str:
    """Column names match whatever their letter case and spacing."""
    return re.sub(r"[\s_\ufeff]+", " ", unicodedata.normalize("NFKC", str(name))).strip().casefold()


def find_header(name: str, rows: list[Line], width: int, expect: Sequence[str]) -> int:
    """Which of these rows is the header: the first with the `expect`ed names, or else the first that is mostly full."""
    wanted = set(map(key_of, expect))
    wide = [(i, row) for i, (_, row) in enumerate(rows) if len(row) >= width]
    one_short = [(i, row) for i, (_, row) in enumerate(rows[:50]) if 1 < len(row) == width - 1]  # data rows end in ","
    at = next((i for i, row in wide[:50] + one_short if wanted and wanted <= set(map(key_of, row))), None)
    if at is not None:
        return at
    used = len({i for _, row in rows for i, cell in enumerate(row) if cell.strip()})
    at = next((i for i, row in wide if 2 * sum(map(bool, map(key_of, row))) > used), 0)
    line, header = rows[at]
    numbers = [cell.strip() for cell in header if is_number(cell)]
    counts_columns = numbers == [str(i) for i in range(len(numbers))]
    if 2 * len(numbers) > len(header) and not counts_columns and not wanted & set(map(key_of, header)):
        raise ValueError(f"{name} needs a header: line {line} holds numbers where column names should be.")
    return at


def starts_with_units(rows: list[list[str]]) -> bool:
    """Whether the first of these rows under a header holds only dashes, and units above columns of numbers."""
    if len(rows) < 2 or len(rows[0]) < 2:
        return False
    has_numbers = False
    for i, cell in enumerate(map(str.strip, rows[0])):
        below = [row[i] for row in rows[1:20] if i < len(row) and row[i].strip().lower() not in GAPS]
        is_above_numbers = bool(cell and below) and all(map(is_number, below))
        is_unit = is_above_numbers and BARE_UNIT.fullmatch(cell) and cell.lower() not in GAPS
        if not is_unit and not NO_UNIT.fullmatch(cell):
            return False
        has_numbers |= is_above_numbers
    return has_numbers


def hold_no_data(block: pa.RecordBatch, header: list[str]) -> np.ndarray:
    """Which rows of text cells are blank, or repeat the header as files that were joined do."""
    blank = np.ones(len(block), bool)
    repeats = np.full(len(block), len(header) > 1 and not all(map(is_number, header)))
    fewest = len(block)  # cells that spell their column's name, in any column
    for i, name in enumerate(header):
        text = pc.ascii_lower(pc.utf8_ltrim(as_text(block.column(i)), BYTE_ORDER_MARK))
        spell_name = flags(pc.equal(text, pc.ascii_lower(name.strip())))
        blank, repeats = blank & flags(pc.equal(text, "")), repeats & spell_name
        fewest = min(fewest, spell_name.sum())
        if not (blank | repeats).any():
            break
    names_are_values = fewest > repeats.sum()  # each column holds its own name in other rows too
    return blank if names_are_values else blank | repeats
