"""Text for people and spreadsheets: aligned tables, scores and CSV."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, TextIO

NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
# Control characters, line separators, marks that reorder the text after them, and what no encoding can hold.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str, keep: str = "") -> str:
    """`text` on one line, with what a terminal would obey or choke on spelled as in Python, such as \\x1b.

    The characters in `keep` stay as they are.
    """
    if text.isprintable():  # nearly always, and much quicker to ask
        return text
    return UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def shortened(text: str, length: int) -> str:
    """At most `length` characters. The middle goes, since names and paths often differ only at their end."""
    if len(text) <= length:
        return text
    end = length // 3
    return f"{text[: length - end - 3]}...{text[len(text) - end :]}"


def aligned(rows: Sequence[Sequence[str]], sides: str) -> str:
    """A table whose columns are aligned left (<) or right (>)."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(f"{c:{side}{width}}" for c, side, width in zip(row, sides, widths, strict=True)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def formatted(measure: str, value: float | None, spread: float | None = None) -> str:
    if value is None:
        return "-"
    if measure == "accuracy":
        return f"{100 * value:.2f}%" + ("" if spread is None else f" +/- {100 * spread:.2f}")
    return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}") + (
        "" if spread is None else f" +/- {spread:.3g}"
    )


def csv_writer(file: TextIO) -> Callable[[Iterable[Any]], Any]:
    """Writes rows, with an apostrophe before any text that a spreadsheet would run as a formula.

    Tabs and line breaks stay, within quotes where needed. What else is unprintable is spelled out, and on a terminal
    so is a carriage return.
    """
    # The csv module quotes only those line breaks that end its rows, so it is given both, and we drop the \r.
    lines = SimpleNamespace(write=lambda line: file.write(line.removesuffix("\r\n") + "\n"))
    writer, kept = csv.writer(lines, lineterminator="\r\n"), "\t\n" if file.isatty() else "\t\n\r"

    def safe(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        text = printable(cell, kept)
        risky = text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))
        return f"'{text}" if risky and not NUMBER.fullmatch(text) else text

    return lambda row: writer.writerow(map(safe, row))
