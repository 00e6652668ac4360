"""What the rest of the program asks of tables: encoders, and a trained model's source of rows and their labels."""

from typing import Any

import numpy as np

from elmhead.data.columns import Columns
from elmhead.data.encoders import Encoder
from elmhead.data.notices import listed
from elmhead.data.sources import Source
from elmhead.data.tables import kinds, targets
from elmhead.data.tables.encoder import TableEncoder
from elmhead.data.tables.fitting import fitted
from elmhead.data.tables.media import PictureColumn, TextColumn
from elmhead.data.tables.table import Table


def build_encoder(name: str, fields: dict[str, Any]) -> Encoder:
    return {"Columns": Columns, "TableEncoder": TableEncoder}[name](**fields)


def fit_encoder(table: Any, rows: np.ndarray, options: dict[str, Any]) -> Encoder:
    encoder = fitted(table, rows, options["inputs"], options["categorical"])
    if not encoder.columns:
        reasons = listed([f"{name} ({reason})" for name, reason in encoder.reasons.items()], 10)
        raise ValueError(
            f"{table.name} has no numbers or categories to learn from, only {reasons}. "
            "For text, use backbone=hf; for pictures, backbone=timm and data.picture."
        )
    return encoder


def fit_extras(source: Source, rows: np.ndarray, options: dict[str, Any]) -> Encoder | None:
    """The encoder of the numbers and categories beside a column of texts or pictures, for `source.table`'s batches."""
    if not isinstance(source, TextColumn | PictureColumn) or not options.get("extras") or not options["inputs"]:
        return None
    encoder = fitted(source.table, rows, options["inputs"], options["categorical"])
    return encoder if encoder.columns else None


def open_table(inputs: Any, encoder: Encoder, columns: dict[str, Any], decimal: str | None) -> Source:
    if isinstance(encoder, Columns | TableEncoder):
        return Table(_with_names(inputs, encoder.names), decimal, encoder.names)
    role = "picture" if encoder.kind == "images" else "text"
    name = columns.get(role)
    table = Table(inputs, decimal, [name] if name else [])
    if not name:  # the model was not trained on a table
        found = kinds.guesses(table, table.columns)
        pictures = (name for name, guess in found.items() if guess.kind == "picture")
        # Of several columns with a word or two a cell, any could be the text.
        least = kinds.SENTENCE if sum(guess.kind == "words" for guess in found.values()) > 1 else 0
        name = next(pictures, None) if role == "picture" else kinds.wordiest(found, least)
    if not name:
        raise ValueError(f"{table.name} has no column of {'text' if role == 'text' else 'paths of pictures'}.")
    return TextColumn(table, name) if role == "text" else PictureColumn(table, name)


def _with_names(inputs: Any, names: list[str]) -> Any:
    """Rows of bare values as a dict of columns, and anything else as it is."""
    if isinstance(inputs, np.ndarray) or (isinstance(inputs, list) and inputs and not isinstance(inputs[0], dict)):
        cells = np.asarray(inputs, dtype=None if isinstance(inputs, np.ndarray) else object)
        if cells.shape[1:] != (len(names),):
            raise ValueError(f"Each row must hold {listed(names)}; got shape {cells.shape}.")
        return dict(zip(names, cells.T, strict=True))
    return inputs


def labels_of(source: Any, columns: dict[str, Any], task: str) -> np.ndarray:
    """The targets of the table that `source` reads. Classes still need `labels.respelled`."""
    return targets.read(getattr(source, "table", source), columns, task)
