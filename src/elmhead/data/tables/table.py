"""Tables as people save them, streamed by Arrow. Cells of text files stay text; `cells.py` reads numbers from them."""

import csv
import hashlib
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from elmhead.data.sources import Source, within
from elmhead.data.tables.cells import Notation, as_text, is_number

DELIMITERS = "\t;|,"  # the earlier wins a tie, as decimal commas can make any file look comma-separated
TOTAL = r"^(grand |sub)?(totals?|sum)\s*:?$"
HEAD = 2**18  # characters that the layout is judged on


def key_of(name: Any) -> str:
    """Column names match whatever their letter case and spacing."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", str(name))).strip().casefold()


@dataclass
class Batch:
    table: "Table"
    cells: pa.RecordBatch
    rows: np.ndarray  # each row's number among the data rows, from 0

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> pa.Array:
        return self.cells.column(self.table.position(name))

    def text(self, name: str) -> pa.Array:
        return as_text(self.column(name))

    def numbers(self, name: str, advice: str = "") -> np.ndarray:
        """float64, with NaN for a missing value."""
        values, odd = self.table.notation.parse(self.column(name))
        if odd.any():
            row = int(odd.argmax())
            self.refuse(name, row, f"is not a number{self.table.notation.advice(self.text(name)[row].as_py())}{advice}")
        return values

    def refuse(self, name: str, row: int, problem: str) -> None:
        cell = self.text(name)[row].as_py()
        raise ValueError(f"{self.table.name}, data row {self.rows[row] + 1}, column {name!r}: {cell!r} {problem}.")


class Table(Source):
    """A CSV, TSV or Parquet file, or columns in memory. `expect` names columns that help to find the header."""

    kind = "table"

    def __init__(self, source: Any, decimal: str | None = None, expect: Sequence[str] = ()) -> None:
        self.source, self.name = source, str(source) if isinstance(source, Path) else "The table"
        self.delimiter, sample = "", list[list[str]]()
        if not isinstance(source, Path):
            self.source = _in_memory(source)
            header = self.source.column_names
        elif source.is_dir():
            raise IsADirectoryError(f"{source} is a folder; name a table.")
        elif not source.is_file():
            raise FileNotFoundError(f"There is no file {source}.")
        elif not source.stat().st_size:
            raise ValueError(f"{source} is empty.")
        elif source.suffix.lower() in (".parquet", ".pq"):
            header = self._parquet().schema_arrow.names
        else:
            self.delimiter, self._skip, header, sample = _layout(source, expect)
        self.notation = Notation.of(sample, self.delimiter, decimal)
        self.day_first: dict[str, bool | None] = {}  # for each column of dates that has been read
        self._width = len(header)
        named = [(i, name.strip()) for i, name in enumerate(header) if key_of(name) and "__index_level_" not in name]
        self.columns = [name for _, name in named]  # a column without a name is a row index
        self._positions = {key_of(name): i for i, name in named}
        if len(self._positions) < len(named):
            twice = Counter(map(key_of, self.columns)).most_common(1)[0][0]
            raise ValueError(f"{self.name} has more than one column named {twice!r}.")

    def has(self, name: str) -> bool:
        return key_of(name) in self._positions

    def position(self, name: str) -> int:
        if not self.has(name):
            raise ValueError(f"{self.name} has no column {name!r}. Its columns are: {', '.join(self.columns)}.")
        return self._positions[key_of(name)]

    @cached_property
    def _length(self) -> int:
        return sum(len(batch) for batch in self.batches(2**16))

    def __len__(self) -> int:
        return self._length

    def batches(self, size: int, rows: np.ndarray | None = None) -> Iterator[Batch]:
        start = 0
        for block in self._blocks():
            index = np.arange(len(block)) if rows is None else within(rows, start, len(block))
            for first in range(0, len(index), size):
                part = index[first : first + size]
                yield Batch(self, block.slice(first, size) if rows is None else block.take(part), start + part)
            start += len(block)
            if len(block):
                last = block
        if not start:
            raise ValueError(f"{self.name} has a header and no rows.")
        if self.delimiter and len(last) > 1:
            totals = pc.match_substring_regex(as_text(last.column(0)), TOTAL, ignore_case=True)
            if totals.true_count == 1 and totals[-1].as_py():
                raise ValueError(f"{self.name} ends in a row of totals, data row {start}; remove it.")

    def digest(self) -> str:
        with self.source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() + repr(self.notation)

    def _parquet(self) -> Any:
        from pyarrow.parquet import ParquetFile

        try:
            return ParquetFile(self.source)
        except pa.ArrowInvalid as error:
            raise ValueError(f"Cannot read {self.name}: {error}") from None

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        if not self.delimiter:
            yield from (
                self._parquet().iter_batches(2**14) if isinstance(self.source, Path) else self.source.to_batches()
            )
            return

        def on_ragged(row: Any) -> str:
            return "error" if row.text.replace(self.delimiter, "").strip() else "skip"

        names = [str(i) for i in range(self._width)]
        try:
            for block in pyarrow.csv.open_csv(
                self.source,
                pyarrow.csv.ReadOptions(column_names=names, skip_rows=self._skip, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ):
                filled = np.zeros(len(block), bool)
                for column in block.columns:
                    if not filled.all():
                        filled |= pc.not_equal(as_text(column), "").to_numpy(zero_copy_only=False)
                yield block if filled.all() else block.filter(filled)
        except pa.ArrowInvalid as error:
            if "Empty CSV" not in str(error):
                raise ValueError(f"Cannot read {self.name}: {error}") from None


class TextColumn(Source):
    kind = "texts"

    def __init__(self, table: Table, column: str) -> None:
        self.table, self.column = table, column
        table.position(column)

    def __len__(self) -> int:
        return len(self.table)

    def batches(self, size: int, rows: np.ndarray | None = None) -> Iterator[list[str]]:
        return (batch.text(self.column).to_pylist() for batch in self.table.batches(size, rows))

    def digest(self) -> str:
        return self.table.digest() + key_of(self.column)


def _in_memory(columns: Any) -> pa.Table:
    if isinstance(columns, list) and all(isinstance(row, dict) for row in columns):
        columns = {name: [row.get(name) for row in columns] for name in dict.fromkeys(chain.from_iterable(columns))}
    try:
        if type(columns) is dict or hasattr(columns, "iloc"):
            return pa.table([_column(cells) for _, cells in columns.items()], list(map(str, columns)))
        return pa.table(columns)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise ValueError(f"A table is a DataFrame, a dict of columns or a list of dicts: {error}") from None


def _column(cells: Any) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except pa.ArrowException:  # cells of mixed types read as they would in a file
        return pa.array([None if cell is None else str(cell) for cell in cells])


def _layout(path: Path, expect: Sequence[str]) -> tuple[str, int, list[str], list[list[str]]]:
    """The delimiter, the number of lines up to the header's end, the header, and the first rows."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            head = file.read(HEAD)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as Parquet.") from None

    def parse(delimiter: str) -> tuple[float, int, list[tuple[int, list[str]]]]:
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter)
        try:
            rows = [(reader.line_num, row) for row in islice(reader, 500) if "".join(row).strip()]
        except csv.Error:
            rows = []
        if len(head) == HEAD and len(rows) > 1:
            rows.pop()  # it may be cut short
        counts = Counter(len(row) for _, row in rows)
        width = max(counts, key=lambda size: (counts[size], size), default=0)
        return (counts[width] / len(rows) if width > 1 else 0), width, rows

    parsed = {delimiter: parse(delimiter) for delimiter in DELIMITERS}
    delimiter = max(parsed, key=lambda d: parsed[d][0])
    share, width, rows = parsed[delimiter]
    if not rows:
        raise ValueError(f"{path} holds no table.")
    wanted = set(map(key_of, expect))
    used = len({i for _, row in rows for i, cell in enumerate(row) if cell.strip()})
    full = (i for i, (_, row) in enumerate(rows) if len(row) >= width and 2 * sum(map(bool, map(key_of, row))) > used)
    named = (i for i, (_, row) in enumerate(rows) if wanted and wanted <= set(map(key_of, row)) and len(row) >= width)
    at = next(named, next(full, 0))
    line, header = rows[at]
    if 2 * sum(map(is_number, header)) > len(header) and not any(wanted & {key_of(cell)} for cell in header):
        counted = [cell.strip() for cell in header if is_number(cell)]
        if counted != [str(i) for i in range(len(counted))]:
            raise ValueError(f"{path} needs a header: line {line} holds numbers where column names should be.")
    return delimiter if share else "\t", line, header, [row for _, row in rows[at + 1 :]]
