"""`elmhead predict`: predictions, written a batch at a time."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from elmhead.cli.lines import answer_lines
from elmhead.cli.opening import opened
from elmhead.cli.output import record_writer
from elmhead.data import folders
from elmhead.data.sources import Items, Source
from elmhead.model import Model


def predict(arguments: Namespace) -> int:
    if arguments.top_k is not None and arguments.top_k < 1:
        raise ValueError(f"--top-k must be 1 or more; got {arguments.top_k}.")
    if not 0 <= arguments.refuse <= 1:
        raise ValueError(f"--refuse must be from 0 to 1; got {arguments.refuse}.")
    answers = Answers(opened(arguments), arguments.top_k, arguments.unknown, arguments.refuse)
    if arguments.inputs == [Path("-")]:
        return answer_lines(answers.model, answers.of, answers.header, arguments.format)
    records = _records(answers, arguments.inputs)
    first = list(islice(records, 1))  # so that a refused input leaves no header behind
    write = record_writer(answers.header, arguments.format)
    for record in chain(first, records):
        write(record)
    return 0


def _records(answers: "Answers", paths: list[Path]) -> Iterator[tuple[Any, ...]]:
    for prefix, source in _sources(answers.model, paths):
        names, name, named_row = source.names(), "", -1
        for row, *answer in answers.of(source):
            while named_row < row:  # a row may have several lines, or none if it was skipped
                name, named_row = next(names), named_row + 1
            yield prefix + name, *answer


def _sources(model: Model, paths: list[Path]) -> list[tuple[str, Source]]:
    """Each source, with what to put before its row numbers. Files are joined, so that they share batches."""
    sources = [model.open(path) for path in paths]
    files = [s.items for s in sources if isinstance(s, Items) and isinstance(s.items, list)]
    if len(files) == len(sources) and model.encoder.kind in folders.SUFFIXES:
        return [("", Items(model.encoder.kind, list(chain.from_iterable(files))))]
    return [(f"{path}:" * (len(paths) > 1), source) for path, source in zip(paths, sources, strict=True)]


@dataclass
class Answers:
    """A row gets a line for each class asked for, each label that it has, or each target of a regression."""

    model: Model
    top_k: int | None
    unknown: str | None
    refuse: float

    @property
    def header(self) -> list[str]:
        certainty = ["lower", "upper"] if self.model.head.task == "regression" else ["probability"]
        return ["input", "prediction", *certainty, *["familiarity"] * (self.unknown is not None)]

    def of(self, source: Source) -> Iterator[tuple[Any, ...]]:
        """Each line, with its row's number in place of the input's name."""
        for rows, features in self.model.stream(source):
            columns, is_shown = self._columns(features)
            if self.unknown is not None:
                familiarity = self.model.head.familiarity(features).numpy(force=True)
                is_strange = familiarity < self.refuse
                columns = _instead(columns, is_shown, is_strange, self.unknown)
                columns.append(np.broadcast_to(familiarity.round(6)[:, None], is_shown.shape))
            numbers = np.broadcast_to(rows[:, None], is_shown.shape)
            yield from zip(*(column[is_shown].tolist() for column in (numbers, *columns)), strict=True)

    def _columns(self, features: Tensor) -> tuple[list[np.ndarray], np.ndarray]:
        """(rows, most lines a row) for each column, and which of those lines are shown."""
        head, classes = self.model.head, self.model.classes_
        if head.task == "regression":
            lower, upper = (
                bound.reshape(len(features), -1).numpy(force=True) for bound in head.predict_interval(features)
            )
            return [(lower + upper) / 2, lower, upper], np.ones(lower.shape, bool)
        own_labels = head.task == "multilabel" and self.top_k is None
        best = head.predict_proba(features).topk(len(classes) if own_labels else min(self.top_k or 1, len(classes)))
        order = best.indices.numpy(force=True)
        columns = [classes[order], best.values.numpy(force=True).round(6)]
        if not own_labels:
            return columns, np.ones(order.shape, bool)
        is_shown = np.take_along_axis(head.predict(features).numpy(force=True), order, 1) > 0
        return _instead(columns, is_shown, is_shown.sum(1) == 0, None), is_shown


def _instead(columns: list[np.ndarray], is_shown: np.ndarray, rows: np.ndarray, answer: Any) -> list[np.ndarray]:
    """Give these rows one line, which holds only `answer`. It changes `is_shown`."""
    columns = [column.astype(object) for column in columns]
    for number, column in enumerate(columns):
        column[rows] = None if number else answer
    is_shown[rows] = np.arange(is_shown.shape[1]) == 0
    return columns
