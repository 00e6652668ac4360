"""A table that is handed to a trained model, as its source of rows."""

from typing import Any

import numpy as np

from elmhead.data.columns import Columns, targets_of, text_column
from elmhead.data.encoders import Encoder
from elmhead.data.sources import Source
from elmhead.data.tables.table import Table, TextColumn


def build_encoder(name: str, fields: dict[str, Any]) -> Encoder:
    return {"Columns": Columns}[name](**fields)


def fit_encoder(table: Any, rows: np.ndarray, options: dict[str, Any]) -> Encoder:
    return Columns.fitted(table, rows, options["inputs"], options["categorical"])


def open_table(inputs: Any, encoder: Encoder, columns: dict[str, Any], decimal: str | None) -> Source:
    if not isinstance(encoder, Columns):
        table = Table(inputs, decimal, [columns["text"]] if "text" in columns else [])
        if not (text := columns.get("text") or text_column(table, table.columns)):
            raise ValueError(f"{table.name} has no column of text.")
        return TextColumn(table, text)
    if isinstance(inputs, np.ndarray) or (isinstance(inputs, list) and inputs and not isinstance(inputs[0], dict)):
        cells = np.asarray(inputs, dtype=None if isinstance(inputs, np.ndarray) else object)
        if cells.shape[1:] != (len(encoder.names),):
            raise ValueError(f"Each row must hold {', '.join(encoder.names)}; got shape {cells.shape}.")
        inputs = dict(zip(encoder.names, cells.T, strict=True))
    return Table(inputs, decimal, encoder.names)


def labels_of(source: Any, columns: dict[str, Any], task: str) -> np.ndarray:
    """The targets of the table that `source` reads."""
    return targets_of(getattr(source, "table", source), columns["target"], task)
