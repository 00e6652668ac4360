"""The order in which a run's head gets its rows, and its scores along the way."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from elmhead.backbones.cut import Cut
from elmhead.data.dataset import Dataset
from elmhead.distributed import place, share
from elmhead.head import OSELM
from elmhead.lightning.streaming import Feed, chunk_ends, limited
from elmhead.pipeline.config import Elm
from elmhead.pipeline.features import Features

CURVE_POINTS = 10
CURVE_NODES = 2000  # above this many nodes a solve takes seconds, so the curve has 3 points


@dataclass
class Plan:
    """The training rows in streaming order. A task is a group of classes that arrives together."""

    order: np.ndarray
    task_ends: list[int]  # as far as `elm.max_chunks` lets the head get
    watched: set[int]  # the head is scored after this many rows
    in_tasks: bool

    @classmethod
    def of(cls, dataset: Dataset, elm: Elm, seed: int, has_curve: bool) -> "Plan":
        """With `has_curve`, the head is also scored on the way through a task."""
        order, task_ends = dataset.train, [len(dataset.train)]
        most = len(dataset.classes) if dataset.task == "classification" else 1
        if elm.tasks > most:
            raise ValueError(f"elm.tasks must be from 1 to {most} for this data; got {elm.tasks}.")
        named = set(map(str, dict(elm.class_weight))) if isinstance(elm.class_weight, dict | list) else set()
        if named and (unknown := named - set(map(str, dataset.classes.tolist()))):
            raise ValueError(f"elm.class_weight names {min(unknown)!r}, which is not a class of the training rows.")
        if elm.tasks > 1:
            task_of_class = np.random.default_rng(seed).permutation(most) * elm.tasks // most
            task = task_of_class[dataset.classes.searchsorted(dataset.labels[order])]
            order, task_ends = order[task.argsort(kind="stable")], np.bincount(task).cumsum().tolist()
        watched = task_ends = limited(task_ends, elm.chunk, elm.max_chunks)
        if elm.tasks == 1 and has_curve:
            ends, points = list(chunk_ends(task_ends, elm.chunk)), CURVE_POINTS if elm.hidden <= CURVE_NODES else 3
            watched = [ends[round(number) - 1] for number in np.geomspace(1, len(ends), points)]
        return cls(order, task_ends, set(watched), elm.tasks > 1)

    @property
    def learned(self) -> np.ndarray:
        return self.order[: self.task_ends[-1]]


def score(truth: np.ndarray, predicted: np.ndarray, task: str) -> float | None:
    """The share of rows that are wholly right, or the root mean squared error."""
    if not len(truth):
        return None
    if task != "regression":
        return float((truth == predicted).reshape(len(truth), -1).all(1).mean())
    return float(np.sqrt(np.mean(np.square(truth - predicted.reshape(truth.shape)))))


class Lesson:
    """Feeds one head through the callback, and keeps its scores."""

    def __init__(self, plan: Plan, dataset: Dataset, features_of: Callable[[Cut], Features]) -> None:
        self.plan, self.dataset, self._features_of = plan, dataset, features_of
        self.seconds = 0.0  # of learning alone
        self.curve: list[dict[str, float]] = []  # rows, and the scores after them
        self.predicted: dict[str, np.ndarray] = {}  # for the held-out rows, by the finished head

    def head_feed(self, cut: Cut) -> Feed:
        self.features, labels, own = self._features_of(cut), self.dataset.labels, share(self.plan.learned)
        batches = ((x, labels[rows]) for x, rows in self.features.batches(own))
        self._resumed = time.perf_counter()
        return Feed(
            batches, is_shuffled=True, task_ends=self.plan.task_ends, watch=self._watch, finished=self._stop_clock
        )

    def _watch(self, rows: int, head: OSELM) -> None:
        if rows in self.plan.watched and rows < self.plan.task_ends[-1]:
            head.flush()
            self._stop_clock()
            self._measure(head if place()[1] == 1 else head.all_reduced())
            self._resumed = time.perf_counter()

    def _stop_clock(self) -> None:
        if self.features.device.type == "cuda":
            torch.cuda.synchronize(self.features.device)
        self.seconds += time.perf_counter() - self._resumed

    def finish(self, head: OSELM) -> None:
        self.predicted = {name: self.features.read(rows, head.predict) for name, rows in self.dataset.held_out.items()}
        self._measure(head)

    def _measure(self, head: OSELM) -> None:
        """Between tasks, only the classes seen so far are asked for."""
        point: dict[str, float] = {"rows": head.rows_seen}
        for name in ("val", "test") if self.plan.in_tasks else ("val",):
            rows, labels = self.dataset.held_out[name], self.dataset.labels
            asked = np.isin(labels[rows], head.classes_) if self.plan.in_tasks else slice(None)
            known = self.predicted.get(name)
            predicted = self.features.read(rows[asked], head.predict) if known is None else known[asked]
            found = score(labels[rows[asked]], predicted, self.dataset.task)
            point |= {} if found is None else {name: found}
        self.curve.append(point)
