"""Tables: reading them, and what their columns mean. This file alone does not import Arrow, which takes a while."""

from pathlib import Path
from typing import Any

SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".pq")


def is_table(inputs: Any) -> bool:
    if isinstance(inputs, Path):
        return inputs.suffix.lower() in SUFFIXES
    return hasattr(inputs, "columns") or type(inputs) is dict
