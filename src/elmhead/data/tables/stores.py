"""Where a table's cells come from: memory, JSON Lines, Parquet or a workbook. `delimited.py` has CSV and TSV."""

import gzip
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from elmhead.data.labels import COLLECTIONS
from elmhead.data.notices import notify
from elmhead.data.tables.cells import cell_text
from elmhead.data.tables.layout import SAMPLE_ROWS, find_header, key_of, starts_with_units
from elmhead.data.tables.numbers import Notation

MAX_COLUMNS = 100_000
MAX_ROW = 16_000_000  # characters in a row of a text file
BLOCK_ROWS = 2**16


class Store:
    header: list[str]
    sample: list[str]  # the first cells of text, which show the decimal mark
    delimiter = ""
    is_laid_out = False  # by people: all cells are text, and there may be titles, blank rows and totals
    has_units = False  # in a row under the header, which is passed over

    def blocks(self) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError


def require_narrow(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"{name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Use an .npz file.")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8), or as Parquet.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"Cannot unpack {path}: {error}") from None


def text_block(rows: list[list[str]], width: int) -> pa.RecordBatch:
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pa.record_batch([pa.array(cells, pa.string()) for cells in columns], list(map(str, range(width))))


class InMemory(Store):
    """A DataFrame, a dict of columns, a list of dicts, or anything that Arrow takes for a table."""

    def __init__(self, columns: Any) -> None:
        if isinstance(columns, dict) and all(_is_single(cell) for cell in columns.values()):
            columns = [columns]
        if isinstance(columns, list) and all(isinstance(row, dict) for row in columns):
            names = dict.fromkeys(chain.from_iterable(columns))
            require_narrow("The table", len(names))
            columns = {name: [row.get(name) for row in columns] for name in names}
        try:
            if isinstance(columns, dict) or hasattr(columns, "iloc"):
                table = pa.table([_column(cells) for _, cells in columns.items()], list(map(str, columns)))
            else:
                table = pa.table(columns)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise ValueError(f"A table is a DataFrame, a dict of columns or a list of dicts: {error}") from None
        self._blocks = [_with_plain_types(block) for block in table.to_batches(BLOCK_ROWS)]
        self.header, self.sample = table.column_names, _first_texts(self.blocks())

    def blocks(self) -> Iterator[pa.RecordBatch]:
        return iter(self._blocks)


def _is_single(cell: Any) -> bool:
    return isinstance(cell, str) or not hasattr(cell, "__len__")


def _column(cells: Any) -> pa.Array:
    """Cells of mixed types read as they would in a file."""
    if isinstance(cells, str):
        raise ValueError(f"{cells!r} is one cell, and the other columns have many.")
    if getattr(cells, "dtype", object) == np.dtype(object):
        kinds = set(map(type, cells)) - {type(None)}
        if any(issubclass(kind, COLLECTIONS) for kind in kinds):
            return pa.array([_names_in(cell) for cell in cells], pa.list_(pa.string()))
        if len(kinds) > 1 and kinds != {int, float}:
            return pa.array(map(cell_text, cells), pa.string())
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array(map(cell_text, cells), pa.string())


def _names_in(cell: Any) -> list[str] | None:
    if isinstance(cell, COLLECTIONS):
        return list(map(cell_text, cell))
    return [text] if (text := cell_text(cell)) else None


def _with_plain_types(block: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch([_plain(column) for column in block.columns], block.schema.names)


def _plain(column: pa.Array) -> pa.Array:
    """In a type that every supported version of Arrow can compute with."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.dictionary).take(column.indices)
    if pa.types.is_float16(kind):
        return pa.array(column.to_numpy(zero_copy_only=False).astype(np.float32))
    if pa.types.is_large_string(kind) or pa.types.is_null(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.string())
    if kind == pa.string() or pa.types.is_primitive(kind) or pa.types.is_nested(kind):
        return column
    return pa.array(map(_any_text, column.to_pylist()), pa.string())


def _any_text(cell: Any) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell_text(cell)


def _first_texts(blocks: Iterator[pa.RecordBatch]) -> list[str]:
    if (first := next(blocks, None)) is None:
        return []
    texts = [column for column in first.columns if column.type == pa.string()]
    rows = min(SAMPLE_ROWS, 2**16 // max(len(texts), 1) + 1)
    return [cell for column in texts for cell in column.slice(0, rows).to_pylist() if cell]


def json_lines(path: Path) -> InMemory:
    records = []
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW), ""), 1):
            if len(line) == MAX_ROW:
                raise ValueError(f"{path}, line {number}: a row may have at most {MAX_ROW:,} characters.")
            if line.strip():
                try:
                    records.append(json.loads(line))
                except (ValueError, RecursionError) as error:
                    cause = getattr(error, "msg", error)
                    raise ValueError(f"{path}, line {number} is not one whole JSON record: {cause}.") from None
                if not isinstance(records[-1], dict):
                    raise ValueError(f'{path}, line {number} must be a record such as {{"name": "value"}}.')
    if not records:
        raise ValueError(f"{path} holds no table.")
    return InMemory(records)


class Parquet(Store):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.header = file.schema_arrow.names
            require_narrow(str(path), len(self.header))
            texts = [field.name for field in file.schema_arrow if "string" in str(field.type)]
            self.sample = _first_texts(map(_with_plain_types, file.iter_batches(SAMPLE_ROWS, columns=texts)))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        try:
            with ParquetFile(self.path) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"Cannot read {self.path}: {error}") from None

    def blocks(self) -> Iterator[pa.RecordBatch]:
        with self._opened() as file:
            yield from map(_with_plain_types, file.iter_batches(2**14))


class Workbook(Store):
    """The first visible sheet that has the `expect`ed columns, or else the first with any cells."""

    is_laid_out = True

    def __init__(self, path: Path, expect: Sequence[str], decimal: str | None) -> None:
        sheets, wanted = _sheets(path), set(map(key_of, expect))
        if not sheets:
            raise ValueError(f"{path} holds no table.")
        suited = [name for name, rows in sheets.items() if any(wanted <= set(map(key_of, row)) for row in rows[:50])]
        sheet = (suited or list(sheets))[0]
        if len(suited) > 1:
            notify(f"{path}: only the sheet {sheet!r} is read, and not {suited[1]!r}.")
        self.sample = [cell for row in sheets[sheet][:SAMPLE_ROWS] for cell in row if isinstance(cell, str)]

        # A true number is written with the decimal mark of the numbers that were typed as text, so both read alike.
        mark = Notation.of(self.sample, "", decimal).decimal
        rows = [
            [cell_text(cell).replace(".", mark) if isinstance(cell, float) else cell_text(cell) for cell in row]
            for row in sheets[sheet]
        ]
        first = [(line, row) for line, row in enumerate(rows[:SAMPLE_ROWS], 1) if "".join(row).strip()]
        at = find_header(str(path), first or [(1, rows[0])], 0, expect)
        self.has_units = starts_with_units([row for _, row in first[at + 1 :]])
        self.header, start = (first[at][1], first[at + self.has_units][0]) if first else (rows[0], 1)
        self._block = text_block(rows[start:], len(self.header))

    def blocks(self) -> Iterator[pa.RecordBatch]:
        yield self._block


def _sheets(path: Path) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        return {name: rows for name in names if (rows := _cells(book.get_sheet_by_name(name, load_merged_cells=True)))}
    except CalamineError as error:
        raise ValueError(f"Cannot read {path} as a workbook: {error}") from None


def _cells(sheet: Any) -> list[list[Any]]:
    """An error such as #DIV/0! is its text, as in a CSV file. A cell that is merged downwards counts in each row."""
    from python_calamine import CellError

    rows = [
        [cell.value if isinstance(cell, CellError) else cell for cell in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows
