"""Stream stored features through the callback, and score the head along the way."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.data.dataset import Dataset
from elmhead.head import OSELM
from elmhead.head.hidden import SAMPLE_ROWS
from elmhead.training.callback import OSELMCallback
from elmhead.training.features import Features
from elmhead.training.ranks import Ranks

CURVE_POINTS = 10
CURVE_NODES = 2000  # above this many nodes a solve takes seconds, so the curve has 3 points


@dataclass
class Plan:
    """The training rows in streaming order, where chunks end, and after which chunks to score."""

    order: np.ndarray
    ends: np.ndarray
    watched: set[int]
    first_task: int  # rows before the second task, the only ones that calibration may see
    in_tasks: bool

    @classmethod
    def of(cls, dataset: Dataset, callback: OSELMCallback, tasks: int, seed: int) -> "Plan":
        order, bounds = dataset.train, np.array([0, len(dataset.train)])
        most = len(dataset.classes) if dataset.task == "classification" else 1
        if type(tasks) is not int or not 1 <= tasks <= most:
            raise ValueError(f"elm.tasks must be from 1 to {most} for this data; got {tasks!r}.")
        settings = callback.head.settings
        named = () if settings.balanced else {str(label) for label, _ in settings.class_weight or ()}
        if named and (unknown := set(named) - set(map(str, dataset.classes.tolist()))):
            raise ValueError(f"elm.class_weight names {min(unknown)!r}, which is not a class of the training rows.")
        if tasks > 1:
            task_of_class = np.random.default_rng(seed).permutation(most) * tasks // most
            task = task_of_class[dataset.classes.searchsorted(dataset.labels[order])]
            order, bounds = order[task.argsort(kind="stable")], np.append(0, np.bincount(task).cumsum())
        inner = [np.append(np.arange(a + callback.chunk, b, callback.chunk), b) for a, b in pairwise(bounds)]
        ends = np.concatenate(inner)[: callback.max_chunks]
        points = CURVE_POINTS if callback.head.settings.hidden <= CURVE_NODES else 3
        watched = np.flatnonzero(np.isin(ends, bounds)) + 1 if tasks > 1 else np.geomspace(1, len(ends), points).round()
        return cls(order[: ends[-1]], ends, set(watched.astype(int).tolist()), int(bounds[1]), tasks > 1)


@dataclass
class Trial:
    head: OSELM
    seconds: float
    curve: list[dict[str, float]] = field(default_factory=list)  # rows, and the scores after them
    predicted: dict[str, np.ndarray] = field(default_factory=dict)  # for the val and test rows, by the finished head


def score(truth: np.ndarray, predicted: np.ndarray, task: str) -> float | None:
    """Accuracy, or the root mean squared error."""
    if not len(truth):
        return None
    if task == "classification":
        return float(np.mean(truth == predicted))
    return float(np.sqrt(np.mean(np.square(truth - predicted.reshape(truth.shape)))))


def read_rows(read: Callable[[Tensor], Any], features: Features, rows: np.ndarray, ranks: Ranks) -> np.ndarray:
    """`read` of the features of `rows`, each computed by the process that owns it."""
    own = ranks.own(rows)
    results = (read(features[own[start : start + 4096]]) for start in range(0, max(len(own), 1), 4096))
    return ranks.collect(rows, np.concatenate([r.numpy(force=True) if isinstance(r, Tensor) else r for r in results]))


def teach(callback: OSELMCallback, plan: Plan, dataset: Dataset, features: Features, ranks: Ranks) -> Trial:
    start, trial, labels = time.perf_counter(), Trial(callback.head, 0.0), dataset.labels
    held_out = {"val": dataset.val, "test": dataset.test}

    def measure(head: OSELM) -> None:
        """Between tasks, only the classes seen so far are asked for."""
        point: dict[str, float] = {"rows": head.rows_seen}
        for name in held_out if plan.in_tasks else ["val"]:
            rows = held_out[name]
            asked = np.isin(labels[rows], head.classes_) if plan.in_tasks else slice(None)
            known = trial.predicted.get(name)
            predicted = read_rows(head.predict, features, rows[asked], ranks) if known is None else known[asked]
            found = score(labels[rows[asked]], predicted, dataset.task)
            point |= {} if found is None else {name: found}
        trial.curve.append(point)

    def watch(done: int, head: OSELM) -> None:
        if done in plan.watched and done < len(plan.ends):
            paused = time.perf_counter()
            measure(head if ranks.count == 1 else head.all_reduced())
            trial.seconds -= time.perf_counter() - paused

    sample = read_rows(lambda x: x, features, plan.order[: min(plan.first_task, SAMPLE_ROWS)], ranks)
    shares = (ranks.own(plan.order[a:b]) for a, b in pairwise([0, *plan.ends]))
    chunks = ((features[rows], labels[rows]) for rows in shares)
    balanced = labels[plan.order] if callback.head.settings.balanced else None
    callback.learn(chunks, torch.from_numpy(sample).to(ranks.device), balanced, watch)
    trial.seconds += time.perf_counter() - start
    trial.predicted = {name: read_rows(trial.head.predict, features, rows, ranks) for name, rows in held_out.items()}
    measure(trial.head)
    return trial
