"""The start of a graph, which turns what a program gives into the rows that the backbone takes."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn


class Trial(NamedTuple):
    """Inputs on which the graph must give the model's scores."""

    feed: dict[str, np.ndarray]  # the graph's inputs
    rows: np.ndarray  # the same, as the model encodes them
    tolerance: float = 1e-3  # of the scores' size; both sides compute features in float32


class Entrance(nn.Module):
    """For tables and arrays, whose `input` is the encoded rows themselves. `rows` are made-up ones."""

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.rows = rows

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0]

    def arguments(self) -> dict[str, tuple[Tensor, dict[int, str] | None]]:
        """For each argument of `forward`: its name in the graph, an example of 3 rows, and the names of free sizes."""
        return {"input": (self.rows[:3], {0: "batch"})}

    def prelude(self) -> str:
        """ONNX text for what torch cannot express: a graph from the program's inputs to `forward`'s arguments."""
        return ""

    def trials(self) -> list[Trial]:
        return [Trial({"input": part.numpy()}, part.numpy()) for part in self.rows.split([1, len(self.rows) - 1])]

    def described(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The encoder's `fields`, as the graph's metadata gives them."""
        return fields
