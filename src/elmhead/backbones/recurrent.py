"""The paper's simple RNN, and an LSTM of the same build. Both take token ids, sequences, or images row by row."""

from collections import OrderedDict
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmhead.backbones.base import PADDING, Backbone, Signature, mean_over_steps, scaled


class Recurrence(nn.Module):
    """(rows, steps, features) to (rows, units): the mean, or the last, of the states at real steps."""

    def __init__(self, cell: nn.RNN | nn.LSTM, pool: str) -> None:
        super().__init__()
        self.cell, self.pool = cell, pool
        nn.init.zeros_(cell.bias_hh_l0).requires_grad_(False)  # type: ignore[arg-type]  # torch's second bias is redundant

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        if self.pool == "last":
            real = real & ~F.pad(real[:, 1:], (0, 1))
        return mean_over_steps(self.cell(x)[0], real)


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).relu()


class RNN(Backbone):
    """Input, embedding, dropout, the recurrent layer (4), linear with ReLU, dropout, logits (7)."""

    takes = ("texts", "images", "arrays", "table")
    has_one_logit = True  # as in the paper
    usual_rows = Signature((400,), 1, 3800)
    cell: ClassVar[type[nn.RNN | nn.LSTM]] = nn.RNN
    units: ClassVar[int] = 16
    net: nn.Sequential

    def __init__(self, signature: Signature, width: float = 1.0, dropout: float = 0.2, pool: str = "auto") -> None:
        super().__init__(signature, width=width, dropout=dropout, pool=pool)
        if pool not in ("auto", "mean", "last"):
            raise ValueError(f"backbone.pool must be auto, mean or last; got {pool!r}.")
        if pool == "auto":
            pool = "mean" if signature.vocabulary else "last"
        size, units, dense = (scaled(n, width) for n in (32, self.units, 256))
        if signature.vocabulary:
            embedding: nn.Module = nn.Embedding(signature.vocabulary, size)
            nn.init.uniform_(embedding.weight, -0.05, 0.05)  # type: ignore[arg-type]
        else:
            embedding = nn.Linear(_as_steps(torch.empty(1, *signature.shape)).shape[2], size)
        layers = OrderedDict(
            embedding=embedding,
            drop1=nn.Dropout(dropout),
            recurrent=Recurrence(self.cell(size, units, batch_first=True), pool),
            dense=Dense(units, dense),
            drop2=nn.Dropout(dropout),
            linear=nn.Linear(dense, signature.outputs),
        )
        self.net = nn.Sequential(layers)
        self.aliases = {"features": "recurrent", "logits": "linear"}

    def forward(self, x: Tensor) -> Tensor:
        x = self.input(x)
        if self.signature.vocabulary:
            x, real = x.clamp(min=0), x != PADDING
        else:
            x = _as_steps(x)
            real = torch.ones_like(x[:, :, 0], dtype=torch.bool)
        for layer in self.net:
            x = layer(x, real) if isinstance(layer, Recurrence) else layer(x)
        return x


class LSTM(RNN):
    cell = nn.LSTM
    units = 64


def _as_steps(x: Tensor) -> Tensor:
    if x.ndim == 2:
        return x[:, :, None]
    return x.transpose(1, 2).flatten(2) if x.ndim == 4 else x.flatten(2)
