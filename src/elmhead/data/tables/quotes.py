"""Telling a cell that really runs over several lines from a stray quote, which would swallow the rows after it."""

import re
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?")
LINE_END = re.compile(r"\r\n|\r|\n")
REMEDY = 'Remove it, or put the whole cell in quotes and write each quote inside it twice ("").'


@dataclass
class Scan:
    """The quotes of a text that starts with a row and ends with a line. Positions count characters."""

    end: int  # of the last whole row
    long_cells: list[tuple[int, int]]  # from the opening quote to past the closing one, of cells with line ends
    stray: int | None = None  # a quote that opens a cell, and is closed in the middle of a cell on a later line
    unclosed: int | None = None  # a quote that is still open where the text ends


def scan(text: str, delimiter: str) -> Scan:
    if '"' not in text or _each_line_is_a_row(text, delimiter):
        return Scan(len(text), [])
    in_cell = rf"[^{re.escape(delimiter)}\r\n]"
    # Text without quotes, a quote inside a cell (5" pipe), or a quoted cell that closes on its own line.
    harmless = re.compile(rf'(?:[^"]++|(?<={in_cell})"|"(?:[^"\r\n]++|"")*+")*+')
    cell_end = re.compile(rf" *+(?!{in_cell})")
    found, at = Scan(0, []), 0
    while (opening := harmless.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        found.end = max(found.end, text.rfind("\n", at, opening) + 1, text.rfind("\r", at, opening) + 1)
        if not (cell := QUOTED.match(text, opening)):
            return Scan(found.end, [span for span in found.long_cells if span[0] < found.end], unclosed=opening)
        if not cell_end.match(text, cell.end()):
            return Scan(found.end, found.long_cells, stray=opening)
        found.long_cells.append(cell.span())
        at = cell.end()
    return Scan(len(text), found.long_cells)


def _each_line_is_a_row(text: str, delimiter: str) -> bool:
    """The usual case, which Arrow's regular expressions tell several times as fast as Python's."""
    unquoted = rf'(?:[^"{delimiter}\r\n][^{delimiter}\r\n]*)?'
    cell = rf'(?:"(?:[^"\r\n]|"")*")?{unquoted}'
    pattern = rf"\A(?:{cell}[{delimiter}\r\n])*{cell}\z"
    return pc.match_substring_regex(pa.scalar(text.encode()), pattern).as_py()


class Lookalikes:
    """Two stray quotes can make a well-formed cell. It shows by its lines, which look like the rows around it."""

    def __init__(self, block: pa.RecordBatch, delimiter: str, are_rare: bool) -> None:
        self.are_rare = are_rare  # cells of several lines; where they are common, one may look like rows by chance
        self.block, self.delimiter, self.width = block, delimiter, block.num_columns

    @cached_property
    def usual(self) -> list[set[str] | None]:
        """For each column, the forms that its cells take; None where they hardly repeat and so prove nothing."""
        columns = [column.slice(0, 2000).to_pylist() for column in self.block.columns]
        forms = [set(map(_form, cells)) for cells in columns]
        return [own if own == {"0"} or 2 * len(own) <= len(columns[0]) else None for own in forms]

    def holds_rows(self, cell: str) -> bool:
        """Whether the text between two quotes is the end of a row, any whole rows, and the start of another."""
        if self.width == 1 or cell.count(self.delimiter) < self.width - 1:
            return False
        first, *rest = (line.split(self.delimiter) for line in LINE_END.split(cell))
        whole, last = [row for row in rest[:-1] if "".join(row).strip()], rest[-1]
        own = len(last) - 1  # the column of the quoted cell
        if len(first) != self.width - own or any(len(row) != self.width for row in whole):
            return False
        placed = [*enumerate(first, own), *(pair for row in (*whole, last) for pair in enumerate(row))]
        fits = [_form(text) in usual for i, text in placed if i != own and (usual := self.usual[i])]
        if not fits:
            return self.delimiter == "\t" or len(whole) >= 3
        return sum(fits) > len(fits) / 2 and (self.are_rare or sum(fits) > 1 or self.delimiter == "\t")


def _form(cell: str) -> str:
    """Numbers have one form, as do the dates of a column. A leading space counts: in prose it follows a comma."""
    return NUMBER.sub("0", cell)
