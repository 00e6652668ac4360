"""Labelled rows and their split into train, validation and test."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data.ahead import ahead
from elmhead.data.encoders import Arrays, Encoder, Images, Words, picture_shape
from elmhead.data.labels import respelled
from elmhead.data.sources import Source, within

MAX_VALIDATION = 5000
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
    columns: dict[str, str] = field(default_factory=dict)  # of a table: the `target`, and the `text` if that is read

    @property
    def kind(self) -> str:
        return self.sources[0].kind

    @property
    def held_out(self) -> dict[str, np.ndarray]:
        return {"val": self.val, "test": self.test}

    @property
    def measure(self) -> str:
        return "accuracy" if self.task == "classification" else "rmse"

    @cached_property
    def classes(self) -> np.ndarray:
        return np.unique(self.labels[self.train])

    @cached_property
    def digests(self) -> list[str]:
        return [source.digest() for source in self.sources]

    def digest(self, rows: np.ndarray) -> list[str]:
        """The hashes of the sources that these rows come from."""
        ends = np.cumsum([len(source) for source in self.sources])
        return [self.digests[i] for i in np.unique(ends.searchsorted(rows, "right"))]

    def encoded(self, encoder: Encoder, rows: np.ndarray, step: int = 1) -> Iterator[np.ndarray]:
        """These ascending rows, a batch at a time."""
        start = 0
        for source in self.sources:
            if len(own := within(rows, start, len(source))):
                yield from encoded(source, encoder, own, step)
            start += len(source)

    def fit_encoder(self) -> Encoder:
        """The encoder for a backbone that brings none, fitted on the training rows."""
        source, rows, size = self.sources[0], np.sort(self.train), self.options.get("size")
        if self.kind == "table":
            from elmhead.data.columns import Columns

            return Columns.fitted(source, rows, self.options["inputs"], self.options["categorical"])  # type: ignore[arg-type]
        if self.kind == "texts":
            return Words.fitted(source.batches(1024, rows), self.options.get("vocabulary", 3800), size or 400)
        first = next(source.batches(1))[0]
        if self.kind == "arrays":
            return Arrays(first.shape, np.result_type(first.dtype, np.float32).name)
        shape = (3, 32, 32) if isinstance(first, Path) else picture_shape(first)
        return Images((shape[0], size, size) if size else shape, white=self.options.get("white", 255))


def encoded(source: Source, encoder: Encoder, rows: np.ndarray | None = None, step: int = 1) -> Iterator[np.ndarray]:
    """The rows with these ascending numbers, or all, in batches of a multiple of `step` rows where the source allows.

    The next batches are encoded while one is in use.
    """
    size = int(np.clip(BATCH_VALUES // np.prod(encoder.shape), 16, 8192 if source.kind == "table" else 1024))
    size = step * max(size // step, 1)
    count, done, raw = len(source if rows is None else rows), 0, source.batches(size, rows)
    in_processes = count >= PROCESSES_FROM and source.kind in ("images", "texts")
    in_processes = in_processes and encoder.holds_lock(next(source.batches(1)))
    for batch in ahead(encoder, raw, in_processes) if count > size else map(encoder, raw):
        if batch.dtype.kind == "f" and not (usable := np.abs(batch).reshape(len(batch), -1).max(1) <= 1e30).all():
            row = done + int(usable.argmin())
            raise ValueError(f"Input row {row if rows is None else rows[row]} (from 0) holds NaN or infinity.")
        done += len(batch)
        yield np.require(batch, requirements=["C_CONTIGUOUS", "WRITEABLE"])  # as torch wants it


def split(
    name: str, parts: dict[str, tuple[Source, np.ndarray]], task: str, val: float, test: float, seed: list[int]
) -> Dataset:
    """Join the given `parts`, and take the splits that they lack from the one named train."""
    order: list[str] = [key for key in ("train", "val", "test") if key in parts]
    if len({parts[key][1].dtype.kind == "U" for key in order}) > 1:
        raise ValueError("The training and test labels must both be text, or both be numbers.")
    labels, rows, start = np.concatenate([parts[key][1] for key in order]), {}, 0
    for key in order:
        rows[key] = start + np.arange(len(parts[key][1]))
        start += len(rows[key])
    if labels.dtype.kind == "U":
        labels = respelled(labels, np.array([], str))
    for key in order[1:] if task == "classification" else ():
        if not np.isin(labels[rows[key]], labels[rows["train"]]).any():
            raise ValueError(
                f"No class of the {key} rows, such as {labels[rows[key][0]].item()!r}, is a training class."
            )
    strata = labels if task == "classification" else np.zeros(len(labels))
    if task == "classification" and len(classes := np.unique(labels[rows["train"]])) < 2:
        raise ValueError(f"{name} has only the class {classes[0].item()!r}; a classifier needs at least two.")
    random = np.random.default_rng(seed)
    for key, fraction, most in (("test", test, len(labels)), ("val", val, MAX_VALIDATION)):
        if key not in rows:
            count = min(round(fraction * len(rows["train"])), most)
            taken = _stratified(strata[rows["train"]], count, random)
            rows[key], rows["train"] = rows["train"][taken], rows["train"][~taken]
    sources = [parts[key][0] for key in order]
    return Dataset(name, sources, labels, task, random.permutation(rows["train"]), rows["val"], rows["test"])


def _stratified(strata: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Mark up to `count` rows, in proportion to the strata, and never the last row of one."""
    _, group, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    order = np.lexsort((random.random(len(group)), group))
    rank = np.empty(len(group))
    rank[order] = np.arange(len(group)) - (np.cumsum(sizes) - sizes)[group[order]]
    place = np.where(rank + 1 < sizes[group], (rank + random.random(len(group))) / sizes[group], np.inf)
    taken = np.zeros(len(group), bool)
    taken[place.argsort()[:count]] = True
    return taken & np.isfinite(place)
