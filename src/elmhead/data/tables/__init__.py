"""Tables: reading them, and what their columns mean. This file alone does not import Arrow, which takes a while."""

from pathlib import Path
from typing import Any

FORMATS = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".tab": "delimited",
    ".jsonl": "json lines",
    ".ndjson": "json lines",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "workbook",
}


def format_of(path: Path) -> str | None:
    """By the file's name, which may end in .gz as well."""
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def is_table(inputs: Any) -> bool:
    if isinstance(inputs, Path):
        return format_of(inputs) is not None
    if isinstance(inputs, list):
        return bool(inputs) and isinstance(inputs[0], dict)
    return hasattr(inputs, "columns") or isinstance(inputs, dict)
