"""Labelled rows beside what a model says about them. Evaluating and auditing both start from here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

COVERAGE = 0.9  # the share of targets that the intervals are meant to hold


@dataclass(eq=False)
class Judged:
    """A row that the model has learned is scored by leave-one-out: as if the head had learned every row but it.

    `truth` is (rows,) labels for classification, where it may hold classes that the model lacks; a (rows, labels)
    matrix of 0 and 1 for multilabel; and (rows,) or (rows, targets) numbers for regression.
    """

    task: str  # "classification", "multilabel" or "regression"
    classes: np.ndarray  # the names of the columns of `scores`
    truth: np.ndarray
    scores: np.ndarray  # (rows, columns); the head aims at 1 for a row's classes and 0 for the others, or at its number
    probabilities: np.ndarray | None  # (rows, columns)
    lower: np.ndarray | None  # the ends of a number's interval
    upper: np.ndarray | None
    learned: np.ndarray  # (rows,) bool

    def __post_init__(self) -> None:
        if not len(self.truth):
            raise ValueError("There are no rows to judge.")
        if self.task == "regression":  # everything takes the shape of the truth, so that nothing is broadcast
            self.truth = self.truth.astype(np.float64)
            self.scores = self.scores.reshape(self.truth.shape)
            if self.lower is not None and self.upper is not None:
                self.lower, self.upper = self.lower.reshape(self.truth.shape), self.upper.reshape(self.truth.shape)

    def __len__(self) -> int:
        return len(self.truth)

    @cached_property
    def predicted(self) -> np.ndarray:
        """The model's answers, shaped as `truth`."""
        if self.task == "classification":
            return self.classes[self.predicted_columns]
        return (self.scores > 0.5).astype(np.int64) if self.task == "multilabel" else self.scores

    @cached_property
    def predicted_columns(self) -> np.ndarray:
        return self.scores.argmax(1)

    @cached_property
    def numbered_truth(self) -> tuple[list[object], np.ndarray]:
        """For classification: the model's classes followed by those that it lacks, and each row's place among them."""
        places = {name: column for column, name in enumerate(self.classes.tolist())}
        distinct, index = np.unique(self.truth, return_inverse=True)
        found = [places.setdefault(name, len(places)) for name in distinct.tolist()]
        return list(places), np.array(found)[index]

    @cached_property
    def wrong(self) -> np.ndarray:
        """(rows,) bool. A number is wrong when it is outside its interval, or without one when it is not exact."""
        if self.task == "classification":
            return self.numbered_truth[1] != self.predicted_columns
        if self.lower is not None and self.upper is not None:
            return self._worst((self.truth < self.lower) | (self.truth > self.upper))
        return self._worst(self.truth != self.predicted)

    def suspicion(self) -> np.ndarray:
        """(rows,): the larger, the more the model disagrees with the row's label.

        - Classes: the best other class's score minus the given one's. It is over 0 where the model is wrong.
        - Several labels: the largest distance from a score to its 0 or 1. Over 0.5 is wrong.
        - Numbers: the error over half the interval's width. Over 1 is outside the interval.
        """
        if self.task == "classification":
            is_given = self.numbered_truth[1][:, None] == np.arange(len(self.classes))
            given = self.scores.sum(1, where=is_given)  # a class that the head has no rows of scores 0
            best_other = self.scores.max(1, where=~is_given, initial=-np.inf)
            return np.where(np.isneginf(best_other), 0, best_other) - given
        if self.task == "multilabel":
            return self._worst(np.where(self.truth == 1, 1 - self.scores, self.scores))
        error = np.abs(self.truth - self.scores)
        if self.lower is None or self.upper is None:
            return self._worst(error)
        half_width = np.maximum((self.upper - self.lower) / 2, np.finfo(np.float32).tiny)
        return self._worst(error / half_width)

    def suggested(self) -> np.ndarray:
        """The label that the model would give each row, shaped as `truth`. Where it agrees, that is the given one."""
        return self.predicted

    def _worst(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self), -1).max(1)
