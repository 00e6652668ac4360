"""`elmhead predict MODEL -`: answers each line of standard input as it comes, so another program can keep it open."""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from elmhead.cli import MISTAKES
from elmhead.cli.output import record_writer
from elmhead.data.sources import Items, Source
from elmhead.formats import printable
from elmhead.model import Model

Answer = Callable[[Source], Iterator[tuple[Any, ...]]]


def answer_lines(model: Model, answer: Answer, header: list[str], form: str) -> int:
    """A bad line gets a message and an empty answer, so answers stay in step. Returns the exit status."""
    forgiving, model.skip_unreadable = model.skip_unreadable, False
    write, done, failed = record_writer(header, form), 0, False
    sys.stdout.flush()
    with TemporaryDirectory() as folder:
        reader = _Reader(model, Path(folder))
        for lines in _arriving():
            lines = reader.without_header(lines)
            for place, *record in _answers(reader, answer, lines):
                name = lines[place].decode(errors="surrogateescape") if reader.takes_paths else str(done + place + 1)
                if isinstance(record[0], Exception):
                    print(f"Error in input {done + place + 1}: {printable(str(record[0]))}", file=sys.stderr)
                    record, failed = [None] * (len(header) - 1), True
                write([name, *record])
            done += len(lines)
            sys.stdout.flush()
    return int(failed and not forgiving)


def _arriving() -> Iterator[list[bytes]]:
    """The whole lines that are there, as soon as there is one. So a file goes in batches, and no program waits."""
    pending = bytearray()
    while block := sys.stdin.buffer.read1(2**16):  # type: ignore[union-attr]
        pending += block
        if b"\n" in block:
            *lines, pending = pending.split(b"\n")
            yield [bytes(line).removesuffix(b"\r") for line in lines]
    if pending:
        yield [bytes(pending)]


def _answers(reader: "_Reader", answer: Answer, lines: list[bytes], start: int = 0) -> list[tuple[Any, ...]]:
    """After a mistake, each half is tried alone, down to the line that has it."""
    try:
        return [(start + row, *record) for row, *record in answer(reader.source(lines))] if lines else []
    except MISTAKES as error:
        if len(lines) == 1:
            return [(start, ValueError(str(error).replace(str(reader.file), "The table")))]
    half = len(lines) // 2
    return _answers(reader, answer, lines[:half], start) + _answers(reader, answer, lines[half:], start + half)


class _Reader:
    """A line is a text, a picture's path, a JSON list of numbers, or a table's row.

    Rows are JSON objects, or CSV after a header. CSV goes through a file, so that it is read as every other table is.
    """

    def __init__(self, model: Model, folder: Path) -> None:
        self.model, self.file, self.header = model, folder / "lines.csv", b""
        self.kind = "table" if model.extras else model.encoder.kind
        self.takes_paths = self.kind == "images"

    def without_header(self, lines: list[bytes]) -> list[bytes]:
        if self.kind != "table" or self.header or _is_json(lines[0]):
            return lines
        self.header, *lines = lines
        return lines

    def source(self, lines: list[bytes]) -> Source:
        if self.takes_paths:
            return self.model.open([line.decode("utf-8-sig", "surrogateescape") for line in lines])
        if self.kind == "texts":
            return Items("texts", [line.decode("utf-8-sig") for line in lines])
        if self.kind == "arrays":
            return self.model.open(np.array([json.loads(line) for line in lines], np.float64))
        if not self.header:
            return self.model.open([json.loads(line) for line in lines])
        self.file.write_bytes(b"\n".join([self.header, *lines, b""]))
        if len(source := self.model.open(self.file)) != len(lines):
            raise ValueError("This line is not a row of the table.")
        return source


def _is_json(line: bytes) -> bool:
    return line.decode("utf-8-sig", "replace").lstrip().startswith("{")
