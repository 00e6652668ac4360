"""Checked rows, and the buffer in which a head keeps them."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from elmhead.devices import upload


class Chunk(NamedTuple):
    x: Tensor  # (D, M) inputs
    t: Tensor  # targets, on the same device: (D,) numbers of classes, or (D, C) float64
    weight: np.ndarray | None = None  # (D,), all positive

    @property
    def rows(self) -> int:
        return self.x.shape[0]

    def take(self, rows: Any) -> "Chunk":
        return Chunk(self.x[rows], self.t[rows], None if self.weight is None else self.weight[rows])

    def sampled(self, most: int) -> "Chunk":
        if self.rows <= most:
            return self
        rows = evenly(self.rows, most)
        x, t = (tensor.index_select(0, upload(rows, tensor.device)) for tensor in (self.x, self.t))
        return Chunk(x, t, None if self.weight is None else self.weight[rows])

    def split(self, size: int) -> list["Chunk"]:
        """Parts of nearly equal length, at most `size`."""
        if self.rows <= size:
            return [self]
        step = -(self.rows // (self.rows // -size))
        return [self.take(slice(start, start + step)) for start in range(0, self.rows, step)]

    def to(self, device: torch.device) -> "Chunk":
        return Chunk(self.x.to(device), self.t.to(device), self.weight)

    def weights(self) -> np.ndarray:
        return np.ones(self.rows) if self.weight is None else self.weight

    def targets(self, outputs: int) -> Tensor:
        """T, (D, outputs) float64: one-hot for classes."""
        if self.t.ndim == 2:
            return self.t
        return (self.t.unsqueeze(1) == _numbers(outputs, self.t.device)).double()

    def rearranged(self, places: np.ndarray, outputs: int) -> "Chunk":
        """The rows once class j has become class `places[j]`, or once there are `outputs` labels."""
        if self.t.ndim == 1:
            return self._replace(t=upload(places, self.t.device)[self.t])
        return self._replace(t=torch.constant_pad_nd(self.t, (0, outputs - self.t.shape[1])))


class Buffer:
    """Copies of rows in their order of arrival. The caller may reuse its own arrays."""

    def __init__(self) -> None:
        self.rows = 0
        self._room: Chunk | None = None  # its first `rows` rows are in use

    def since(self, start: int) -> Chunk:
        assert self._room is not None
        return self._room.take(slice(start, self.rows))

    def append(self, chunk: Chunk, most: int) -> None:
        """`most` is the number of rows that the buffer is expected to reach at most."""
        start, stop, room = self.rows, self.rows + chunk.rows, self._room
        is_wider = room is not None and chunk.x.dtype is torch.float64 and room.x.dtype is torch.float32
        if room is None or stop > room.rows or is_wider:
            room = self._grown(chunk, min(32 * stop, most) if stop <= most else 2 * stop)
        if chunk.weight is not None and room.weight is None:
            room = room._replace(weight=np.ones(room.rows))
        room.x[start:stop], room.t[start:stop] = chunk.x, chunk.t
        if room.weight is not None:
            room.weight[start:stop] = 1 if chunk.weight is None else chunk.weight
        self._room, self.rows = room, stop

    def _grown(self, like: Chunk, size: int) -> Chunk:
        held = self.since(0) if self.rows else like.take(slice(0))
        dtype = torch.promote_types(held.x.dtype, like.x.dtype)
        x, t = _empty(like.x, size, dtype), _empty(like.t, size, like.t.dtype)
        x[: self.rows], t[: self.rows] = held.x, held.t
        return Chunk(x, t, None if held.weight is None else np.resize(held.weight, size))

    def clear(self) -> None:
        self.rows = 0

    def rearrange(self, places: np.ndarray, outputs: int) -> None:
        assert self._room is not None
        t = self.since(0).rearranged(places, outputs).t
        self._room = self._room._replace(t=_empty(t, self._room.rows, t.dtype))
        self._room.t[: self.rows] = t

    def remove(self, places: np.ndarray) -> None:
        self._room = self.since(0).take(np.delete(np.arange(self.rows), places))
        self.rows -= len(places)

    def find(self, chunk: Chunk) -> np.ndarray | None:
        """The place of each of these rows, with its target and weight, or None if one is missing."""
        places = places_in(self.since(0), chunk)
        return None if (places < 0).any() else places


def places_in(held: Chunk, chunk: Chunk) -> np.ndarray:
    """The place in `held` of each of `chunk`'s rows, with its target and weight, or -1. No place is given twice."""
    candidates = np.flatnonzero(np.isin(held.x[:, 0].numpy(force=True), chunk.x[:, 0].numpy(force=True)))
    places: dict[bytes, list[int]] = {}
    for place, row in zip(candidates.tolist(), _as_bytes(held.take(candidates)), strict=True):
        places.setdefault(row, []).append(place)
    return np.array([found.pop() if (found := places.get(row)) else -1 for row in _as_bytes(chunk)], np.int64)


def evenly(rows: int, count: int) -> np.ndarray:
    """The numbers of `count` rows, spread by the golden ratio, which keeps step with no period in the data."""
    return (np.arange(count) * (5**0.5 - 1) / 2 % 1 * rows).astype(np.int64)


def buffer_of(chunk: Chunk) -> Buffer:
    buffer = Buffer()
    buffer.append(chunk, chunk.rows)
    return buffer


@lru_cache(maxsize=4)
def _numbers(count: int, device: torch.device) -> Tensor:
    return torch.arange(count, device=device)


def _empty(like: Tensor, rows: int, dtype: torch.dtype) -> Tensor:
    shape = (rows, *like.shape[1:])
    if like.is_cpu:  # NumPy asks for large pages, which fill several times faster
        return torch.from_numpy(np.empty(shape, like.new_empty(0, dtype=dtype).numpy().dtype))
    return like.new_empty(shape, dtype=dtype)


def _as_bytes(chunk: Chunk) -> list[bytes]:
    table = np.column_stack([chunk.x.numpy(force=True), chunk.t.numpy(force=True), chunk.weights()])
    return [row.tobytes() for row in table]
