"""A table's column of texts, or of paths of pictures, as a source of rows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from elmhead.data.sources import Items, Source
from elmhead.data.tables.layout import key_of
from elmhead.data.tables.table import Table


class TextColumn(Source):
    kind = "texts"

    def __init__(self, table: Table, column: str) -> None:
        self.table, self.column = table, table.own_name(column)

    def __len__(self) -> int:
        return len(self.table)

    def batches(self, size: int, rows: np.ndarray | None = None) -> Iterator[list[str]]:
        return (batch.text(self.column).to_pylist() for batch in self.table.batches(size, rows))

    def digest(self) -> str:
        return self.table.digest() + key_of(self.column)

    def names(self) -> Iterator[str]:
        return self.table.names()


class PictureColumn(Items):
    def __init__(self, table: Table, column: str) -> None:
        self.table, self.column = table, table.own_name(column)
        paths = []
        for batch in table.batches():
            for row, cell in enumerate(batch.text(column).to_pylist()):
                if not (path := picture_at(table, cell)):
                    batch.refuse(column, row, f"is no file; paths start from {_folder(table).resolve()}")
                paths.append(path)
        super().__init__("images", paths)

    def digest(self) -> str:
        return super().digest() + self.table.digest()


def _folder(table: Table) -> Path:
    return table.path.parent if table.path else Path()


def picture_at(table: Table, cell: str) -> Path | None:
    """The file that a cell names, if there is one. A table from Windows has backslashes."""
    try:
        paths = (_folder(table) / Path(text).expanduser() for text in (cell, cell.replace("\\", "/")))
        return next((path for path in paths if path.is_file()), None)
    except (OSError, RuntimeError):  # too long for a path, or a home folder that does not exist
        return None
