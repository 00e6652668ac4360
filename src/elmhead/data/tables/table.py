"""A table of any format as a source of rows, and a batch of those rows."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from elmhead.data.notices import counted, listed, notify, shown
from elmhead.data.sources import Source, within
from elmhead.data.tables import format_of, stores
from elmhead.data.tables.cells import as_text, matches
from elmhead.data.tables.delimited import Delimited
from elmhead.data.tables.layout import hold_no_data, key_of
from elmhead.data.tables.numbers import Notation

BATCH = 2**16  # rows, where the caller has no size of its own
KEPT_BYTES = 2**26  # a table up to this size is read only once
TOTAL = r"(?i)^(grand |sub)?(totals?|sum)\s*:?$"


@dataclass
class Batch:
    table: "Table"
    cells: pa.RecordBatch
    rows: np.ndarray  # each row's place among the table's rows, from 0

    def __len__(self) -> int:
        return len(self.rows)

    def holds_lists(self, name: str) -> bool:
        return pa.types.is_nested(self.cells.column(self.table.position(name)).type)

    def column(self, name: str) -> pa.Array:
        column = self.cells.column(self.table.position(name))
        if pa.types.is_nested(column.type):
            raise ValueError(f"{self.table.name}, column {name!r} holds lists or records; each cell must be one value.")
        return column

    def text(self, name: str) -> pa.Array:
        return as_text(self.column(name))

    def numbers(self, name: str, unit: str = "", advice: str = "") -> np.ndarray:
        """float64, with NaN for a missing value."""
        values, odd = self.table.notation.parse(self.column(name), unit)
        if odd.any():
            row = int(odd.argmax())
            self.refuse(name, row, self.table.notation.problem(self.text(name)[row].as_py(), unit) + advice)
        return values

    def refuse(self, name: str, row: int, problem: str) -> NoReturn:
        cell = "" if self.holds_lists(name) else self.text(name)[row].as_py()
        number = self.table.row_numbers(self.rows[row])
        raise ValueError(f"{self.table.name}, data row {number}, column {name!r}: {shown(cell)} {problem}.")


@dataclass
class _Contents:
    """What one pass over the whole table found."""

    length: int
    passed_over: np.ndarray  # for each blank row or repeated header, how many rows of data came before it
    blocks: list[pa.RecordBatch] | None  # None for a table too large to keep


class Table(Source):
    """A file, or columns in memory. `expect` names columns that help to find the header."""

    kind = "table"

    def __init__(self, source: Any, decimal: str | None = None, expect: Sequence[str] = ()) -> None:
        self.path = source if isinstance(source, Path) else None
        self.name = str(self.path or "The table")
        self.store = _file(self.path, decimal, expect) if self.path else stores.InMemory(source)
        header = self.store.header
        stores.require_narrow(self.name, len(header))
        self.notation = Notation.of(self.store.sample, self.store.delimiter, decimal)
        self.day_first: dict[str, bool | None] = {}  # for each column of dates that has been read
        self.guesses: dict[str, Any] = {}  # for each column whose kind has been judged

        # A column without a name is a row index.
        named = [(i, name.strip(), key) for i, name in enumerate(header) if (key := key_of(name))]
        named = [column for column in named if "__index_level_" not in column[1]]
        self.columns = [name for _, name, _ in named]
        self._by_name, self._by_key = {name: i for i, name, _ in named}, {key: i for i, _, key in named}
        if len(self._by_key) < len(named):
            twice = Counter(key for _, _, key in named).most_common(1)[0][0]
            raise ValueError(f"{self.name} has more than one column named {twice!r}.")
        if self.store.has_units:
            notify(f"{self.name}: the row under the header holds units and no data, and is passed over.")

    def has(self, name: str) -> bool:
        return key_of(name) in self._by_key

    def position(self, name: str) -> int:
        if name in self._by_name:
            return self._by_name[name]
        if not self.has(name):
            raise ValueError(f"{self.name} has no column {name!r}. Its columns are: {listed(self.columns)}.")
        return self._by_key[key_of(name)]

    def own_name(self, name: str) -> str:
        """A column's name as the table spells it."""
        return self.store.header[self.position(name)].strip()

    def __len__(self) -> int:
        return self._contents.length

    def row_numbers(self, rows: Any) -> Any:
        """These rows' numbers in the file, from 1 under the header and counting the rows that were passed over."""
        return rows + 1 + self._contents.passed_over.searchsorted(rows, "right")

    def names(self) -> Iterator[str]:
        return map(str, self.row_numbers(np.arange(len(self))))

    def batches(self, size: int = BATCH, rows: np.ndarray | None = None) -> Iterator[Batch]:
        start = 0
        for block in self._contents.blocks or (block for block, _ in self._read()):
            index = np.arange(len(block)) if rows is None else within(rows, start, len(block))
            for first in range(0, len(index), size):
                part = index[first : first + size]
                is_run = part[-1] - part[0] == len(part) - 1
                yield Batch(self, block.slice(part[0], len(part)) if is_run else block.take(part), start + part)
            start += len(block)

    def digest(self) -> str:
        if self.path:
            with self.path.open("rb") as file:
                total = hashlib.file_digest(file, "sha256")
        else:
            total = hashlib.sha256()
            for block in self.store.blocks():
                total.update(str(block.schema.types).encode())
                total.update(block.serialize())
        total.update(repr((self.store.header, self.notation)).encode())
        return total.hexdigest()

    def _read(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Each block's rows of data, and the places that its other rows had."""
        for block in self.store.blocks():
            if self.store.is_laid_out and (unwanted := hold_no_data(block, self.store.header)).any():
                yield block.filter(pa.array(~unwanted)), unwanted.nonzero()[0]
            else:
                yield block, np.zeros(0, int)

    @cached_property
    def _contents(self) -> _Contents:
        length, size, places, kept = 0, 0, [], []
        for block, unwanted in self._read():
            places.append(length + unwanted - np.arange(len(unwanted)))
            length += len(block)
            if len(block):
                last, size = block, size + (block.get_total_buffer_size() if self.path else 0)
                kept.append(block)
            if size > KEPT_BYTES:
                kept.clear()
        if not length:
            raise ValueError(f"{self.name} has a header and no rows.")
        passed_over = np.concatenate(places)
        between = passed_over[passed_over < length]
        if self.store.is_laid_out and len(last) > 1:
            totals = matches(as_text(last.column(0)), TOTAL)
            if totals.sum() == 1 and totals[-1]:
                raise ValueError(f"{self.name} ends in a row of totals, data row {length + len(between)}; remove it.")
        if len(between):
            rows = counted(len(between), "blank row or repeated header", "blank rows or repeated headers")
            notify(f"{self.name}: passed over {rows}, first at data row {between[0] + 1}.")
        return _Contents(length, between, kept or None)


def _file(path: Path, decimal: str | None, expect: Sequence[str]) -> stores.Store:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a table.")
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty.")
    match format_of(path):
        case "parquet":
            return stores.Parquet(path)
        case "workbook":
            return stores.Workbook(path, expect, decimal)
        case "json lines":
            return stores.json_lines(path)
    return Delimited(path, expect)
