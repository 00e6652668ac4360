"""Records on standard output, as CSV or JSON Lines, always in UTF-8."""

import io
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

from elmhead.formats import csv_writer


def record_writer(header: list[str], form: str) -> Callable[[Sequence[Any]], Any]:
    """CSV gets its header at once. A list in one of its cells is joined by bars."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    if form == "jsonl":
        return lambda row: sys.stdout.write(json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) + "\n")
    write = csv_writer(sys.stdout)
    write(header)
    return lambda row: write("|".join(map(str, cell)) if type(cell) is list else cell for cell in row)
