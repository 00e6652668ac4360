"""What every encoder has, and the simplest one: arrays as they are."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np


class Unreadable(ValueError):
    """The file at `path` cannot be read as a picture or a text."""

    def __init__(self, path: str | Path, message: str) -> None:
        super().__init__(path, message)  # pickle makes the error again from these
        self.path = Path(path)

    def __str__(self) -> str:
        return self.args[1]


class Encoder:
    kind: ClassVar[str]  # of the sources it reads
    shape: tuple[int, ...]  # of one encoded row
    vocabulary = 0  # the number of token ids, for text

    def __call__(self, batch: Any) -> np.ndarray:
        raise NotImplementedError

    def reviewed(self, source: Any, learning: bool) -> "Encoder":
        """The encoder for these new rows, which are to be learned or only predicted. It refuses unusable ones."""
        return self

    def holds_lock(self, batch: Any) -> bool:
        """Whether rows like these are mostly Python's work, so that threads cannot share it."""
        return False


@dataclass
class Arrays(Encoder):
    kind = "arrays"
    given: tuple[int, ...]  # the shape of one row as users hold it
    dtype: str

    def __post_init__(self) -> None:
        self.given = tuple(self.given)
        self.shape = channels_first(self.given) if len(self.given) == 3 else self.given

    def __call__(self, batch: Any) -> np.ndarray:
        rows = np.array(batch, np.dtype(self.dtype))
        if rows.shape[1:] not in (self.given, (math.prod(self.given),)):
            raise ValueError(f"Each row must have shape {self.given}; these have {rows.shape[1:]}.")
        rows = rows.reshape(-1, *self.given)
        return rows if self.shape == self.given else rows.transpose(0, 3, 1, 2)


def channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[2], *shape[:2]) if shape[2] <= 4 < shape[0] else shape
