"""CSV and TSV files, a block of whole rows at a time. Every cell stays text, and every line is accounted for."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from elmhead.data.notices import notify
from elmhead.data.tables import quotes
from elmhead.data.tables.layout import SAMPLE_ROWS, Line, find_header, starts_with_units
from elmhead.data.tables.stores import MAX_ROW, Store, open_text, require_narrow, text_block

DELIMITERS = "\t;|,"  # the earlier wins a tie, as decimal commas can make any file look comma-separated
HEAD = 2**18  # characters that the layout is judged on, unless rows are very long
BLOCK, COLUMN_BLOCK = 2**21, 2**12  # a block has at least so many characters in all, and for each column


class Delimited(Store):
    is_laid_out = True

    def __init__(self, path: Path, expect: Sequence[str]) -> None:
        self.path = path
        self._is_simple = False  # until a whole pass has shown that each line is a row
        head, is_whole = self._head()
        if "\0" in head[:4]:  # UTF-16 without a byte-order mark
            raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as Parquet.")
        parsed = {delimiter: _first_rows(head, delimiter, is_whole) for delimiter in DELIMITERS}
        delimiter = max(parsed, key=lambda mark: parsed[mark][0])
        agreement, width, rows = parsed[delimiter]
        if not rows:
            raise ValueError(f"{path} holds no table.")
        require_narrow(str(path), width)
        self.delimiter = delimiter if agreement else "\t"
        at = find_header(str(path), rows, width, expect)
        self.header, below = rows[at][1], [row for _, row in rows[at + 1 :]]
        self.has_units = starts_with_units(below)
        self.header_lines = rows[at + self.has_units][0]
        self.sample = [cell for row in below for cell in row]
        top = "".join(islice(io.StringIO(head, newline=""), self.header_lines))
        self._scanned(top, 1, is_last=True)

    def _head(self) -> tuple[str, bool]:
        """The first lines, and whether they are all."""
        with open_text(self.path) as file:
            head = file.read(HEAD) + (last := file.readline(MAX_ROW))
            if head.count("\n") + head.count("\r") < 16:
                head += file.read(min(8 * len(head), MAX_ROW)) + (last := file.readline(MAX_ROW))
        return head, not last

    def blocks(self) -> Iterator[pa.RecordBatch]:
        has_long_cells = False
        size, line, rest = min(max(BLOCK, COLUMN_BLOCK * len(self.header)), 2**26), self.header_lines + 1, ""
        with open_text(self.path) as file:
            for _ in range(self.header_lines):
                file.readline()
            while text := rest + (fresh := file.read(size)) + (last := file.readline(MAX_ROW)):
                if len(last) == MAX_ROW:
                    where = line + _lines_in(text[:-1])
                    raise ValueError(f"{self.path}, line {where}: a row may have at most {MAX_ROW:,} characters.")
                found = quotes.Scan(len(text), []) if self._is_simple else self._scanned(text, line, len(fresh) < size)
                has_long_cells |= bool(found.long_cells) or found.unclosed is not None
                text, rest = text[: found.end], text[found.end :]
                if text and (len(self.header) == 1 or text.strip("\r\n")):
                    block = self._parsed(text, line)
                    self._check_long_cells(text, line, found.long_cells, block)
                    yield block
                line += _lines_in(text)
        self._is_simple = not has_long_cells

    def _scanned(self, text: str, line: int, is_last: bool) -> quotes.Scan:
        """The quotes of a text that starts on this `line`."""
        found = quotes.scan(text, self.delimiter)
        if found.stray is not None:
            self._refuse_quote(text, found.stray, line, "is not closed at the end of a cell")
        if found.unclosed is not None and (is_last or len(text) - found.end > MAX_ROW):
            within = "" if is_last else f" within {MAX_ROW:,} characters"
            self._refuse_quote(text, found.unclosed, line, f"is never closed{within}")
        return found

    def _check_long_cells(self, text: str, line: int, spans: list[tuple[int, int]], block: pa.RecordBatch) -> None:
        lookalikes = quotes.Lookalikes(block, self.delimiter, are_rare=len(spans) <= 2)
        for start, end in spans:
            if lookalikes.holds_rows(text[start + 1 : end - 1]):
                self._refuse_quote(text, start, line, f"swallows the rows up to line {line + _lines_in(text[:end])}")
            if lookalikes.are_rare and len(self.header) == 1:  # no other column can show whether the quotes are strays
                first, last = (line + _lines_in(text[:position]) for position in (start, end))
                notify(f"{self.path}: lines {first} to {last} are one row, as quotes enclose them.")

    def _refuse_quote(self, text: str, position: int, line: int, problem: str) -> None:
        line += _lines_in(text[:position])
        raise ValueError(f"{self.path}, line {line}: a cell opens with a quote that {problem}. {quotes.REMEDY}")

    def _parsed(self, text: str, line: int) -> pa.RecordBatch:
        # Arrow gets no Python object, neither a callback nor a buffer: its threads would need the interpreter to let go
        # of one, and that aborts a process which is already exiting.
        copy = pa.BufferOutputStream()
        copy.write(text.encode())
        data, names = copy.getvalue(), [str(i) for i in range(len(self.header))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=data.size + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=len(names) > 1
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return self._parsed_by_line(text, line)
        return table.combine_chunks().to_batches()[0]

    def _parsed_by_line(self, text: str, line: int) -> pa.RecordBatch:
        """Some row has another number of cells. That does no harm if it is blank, or has only blank cells too many."""
        rows, width, start = [], len(self.header), line
        with _reader(text, self.delimiter) as reader:
            for row in reader:
                is_blank = not "".join(row).strip()
                if len(row) != width and not is_blank and (len(row) < width or "".join(row[width:]).strip()):
                    end = line + reader.line_num - 1
                    cause = f"a quote there runs on to line {end}" if end > start else "check its separators and quotes"
                    raise ValueError(f"{self.path}, line {start}: Expected {width} columns, got {len(row)}; {cause}.")
                if not is_blank or len(row) > 1:
                    rows.append([""] * width if is_blank else row[:width])
                start = line + reader.line_num
        return text_block(rows, width)


def _lines_in(text: str) -> int:
    return text.count("\n") or text.count("\r")


@contextmanager
def _reader(text: str, delimiter: str) -> Iterator["csv._reader"]:  # type: ignore[name-defined]
    before = csv.field_size_limit(2**31 - 1)  # the limit belongs to the whole process
    try:
        yield csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    finally:
        csv.field_size_limit(before)


def _first_rows(head: str, delimiter: str, is_whole: bool) -> tuple[float, int, list[Line]]:
    """The share of rows with the commonest number of cells (0 if that is one), that number, and the rows."""
    with _reader(head, delimiter) as reader:
        rows = [(reader.line_num, row) for row in islice(reader, SAMPLE_ROWS) if "".join(row).strip()]
    if not is_whole and len(rows) > 1:
        rows.pop()  # it may be cut short
    counts = Counter(len(row) for _, row in rows)
    width = max(counts, key=lambda size: (counts[size], size), default=0)
    return (counts[width] / len(rows) if width > 1 else 0), width, rows
