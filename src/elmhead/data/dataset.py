"""Labelled rows in their splits, and encoding them a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from elmhead.data.ahead import ahead
from elmhead.data.encoders import Encoder, Unreadable
from elmhead.data.fitting import fitted_encoder
from elmhead.data.sources import Source, within

BATCH_VALUES = 2**23
PROCESSES_FROM = 4096  # fewer rows are encoded before processes would have paid for their start


@dataclass
class Dataset:
    """The rows of all `sources`, numbered through. `train` is shuffled; `val` and `test` ascend."""

    name: str
    sources: list[Source]
    labels: np.ndarray
    task: str
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    options: dict[str, Any] = field(default_factory=dict)  # for the encoder
    columns: dict[str, Any] = field(default_factory=dict)  # of a table: the `target`, and the `text` if that is read

    @property
    def kind(self) -> str:
        return self.sources[0].kind

    @property
    def held_out(self) -> dict[str, np.ndarray]:
        return {"val": self.val, "test": self.test}

    @property
    def set_aside(self) -> np.ndarray:
        """The held-out rows that the split took from the training data, and that no user gave as a set of their own."""
        rows = np.sort(np.concatenate([self.val, self.test]))
        return rows[rows < len(self.sources[0])]

    @property
    def measure(self) -> str:
        return "rmse" if self.task == "regression" else "accuracy"

    @cached_property
    def classes(self) -> np.ndarray:
        if self.task == "multilabel":
            return np.array(self.columns["labels"])
        return np.unique(self.labels[self.train])

    @cached_property
    def digests(self) -> list[str]:
        return [source.digest() for source in self.sources]

    def digest(self, rows: np.ndarray) -> list[str]:
        """The hashes of the sources that these rows come from."""
        ends = np.cumsum([len(source) for source in self.sources])
        return [self.digests[i] for i in np.unique(ends.searchsorted(rows, "right"))]

    def by_source(self, rows: np.ndarray) -> Iterator[tuple[Source, np.ndarray]]:
        """Each source that has some of these ascending rows, with their numbers in it."""
        start = 0
        for source in self.sources:
            if len(own := within(rows, start, len(source))):
                yield source, own
            start += len(source)

    def encoded(self, encoder: Encoder, rows: np.ndarray, step: int = 1) -> Iterator[np.ndarray]:
        """These ascending rows, a batch at a time."""
        return (batch for source, own in self.by_source(rows) for batch in encoded(source, encoder, own, step))

    def fit_encoder(self, steps: dict[str, Any] | None = None) -> Encoder:
        """The encoder, fitted on the training rows. A pretrained backbone brings its own `steps`."""
        source, rows = self.sources[0], np.sort(self.train)
        if self.kind == "table":
            from elmhead.data.tables.opening import fit_encoder

            return fit_encoder(source, rows, self.options)
        return fitted_encoder(source, rows, self.options, steps)


def encoded(source: Source, encoder: Encoder, rows: np.ndarray | None = None, step: int = 1) -> Iterator[np.ndarray]:
    """The rows with these ascending numbers, or all, in batches of a multiple of `step` rows where the source allows.

    The next batches are encoded while one is in use.
    """
    return (batch for batch, _ in readable(source, encoder, rows, step, skipping=False))


def readable(
    source: Source, encoder: Encoder, rows: np.ndarray | None, step: int, skipping: bool
) -> Iterator[tuple[np.ndarray, dict[int, str]]]:
    """As `encoded`. When `skipping`, a batch lacks its unreadable files, and comes with their places and faults."""
    size = int(np.clip(BATCH_VALUES // np.prod(encoder.shape), 16, 8192 if source.kind == "table" else 1024))
    size = step * max(size // step, 1)
    count, done, raw = len(source if rows is None else rows), 0, source.batches(size, rows)
    in_processes = count >= PROCESSES_FROM and source.kind in ("images", "texts")
    in_processes = in_processes and encoder.holds_lock(next(source.batches(1)))
    encode = partial(_encode, encoder, skipping)
    for batch, faults in ahead(encode, raw, in_processes) if count > size else map(encode, raw):
        if batch.dtype.kind == "f" and not (usable := np.abs(batch).reshape(len(batch), -1).max(1) <= 1e30).all():
            row = done + int(usable.argmin())
            raise ValueError(f"Input row {row if rows is None else rows[row]} (from 0) holds NaN or infinity.")
        done += len(batch)
        yield np.require(batch, requirements=["C_CONTIGUOUS", "WRITEABLE"]), faults  # as torch wants it


def _encode(encoder: Encoder, skipping: bool, raw: Any) -> tuple[np.ndarray, dict[int, str]]:
    try:
        return encoder(raw), {}
    except Unreadable:
        if not skipping:
            raise
    rows, faults = [], {}
    for place, item in enumerate(raw):
        try:
            rows.append(encoder([item]))
        except Unreadable as fault:
            faults[place] = str(fault)
    return np.concatenate(rows) if rows else np.zeros(0, np.uint8), faults
