"""A run's figures, as metrics.json and run.json hold them."""

from typing import Any

import numpy as np
import torch

from elmhead.data.dataset import Dataset
from elmhead.head import OSELM
from elmhead.lightning.pretrainer import as_logits
from elmhead.pipeline.features import Features
from elmhead.pipeline.lessons import Lesson, score
from elmhead.pipeline.prepare import Prepared

RANK_NODES = 1000  # above this, the eigenvalues behind the rank cost more than the fit


def of_backbone(prepared: Prepared, logits: Features) -> dict[str, Any]:
    dataset, metrics = prepared.dataset, dict[str, Any]()
    for split, rows in dataset.held_out.items():
        metrics[key := f"backbone/{split}_{dataset.measure}"] = None
        if not (prepared.trained and len(rows)):
            continue
        if dataset.task == "classification":
            predicted = dataset.classes[as_logits(torch.from_numpy(logits.read(rows))).argmax(1).numpy()]
        else:
            mean, spread = prepared.target_scale()
            predicted = logits.read(rows) * spread + mean
            predicted = predicted > 0.5 if dataset.task == "multilabel" else predicted
        metrics[key] = score(dataset.labels[rows], predicted, dataset.task)
    return metrics | {"backbone/parameters": prepared.parameters, "backbone/train_seconds": prepared.seconds}


def of_head(dataset: Dataset, head: OSELM, lessons: list[Lesson]) -> dict[str, Any]:
    """Scores are means over the trials; `head` is the first one's."""
    metrics: dict[str, Any] = {}
    for split, rows in dataset.held_out.items():
        scores: Any = [score(dataset.labels[rows], lesson.predicted[split], dataset.task) for lesson in lessons]
        key = f"head/{split}_{dataset.measure}"
        metrics[key] = float(np.mean(scores)) if len(rows) else None
        metrics[f"{key}_std"] = float(np.std(scores, ddof=1)) if len(rows) and scores[1:] else None
        if dataset.task != "regression" and len(rows):
            name, measure = ("f1", _f1) if dataset.task == "multilabel" else ("recall", _mean_recall)
            scores = [measure(dataset.labels[rows], lesson.predicted[split]) for lesson in lessons]
            metrics[f"head/{split}_{name}"] = float(np.mean(scores))
    if "test" in (curve := mean_curve(lessons))[0]:
        metrics["head/mean_test_accuracy_over_tasks"] = float(np.mean([point["test"] for point in curve]))
    found = head.diagnostics(exact=head.layer_.width <= RANK_NODES)
    return metrics | {
        "head/rows": head.rows_seen,
        "head/parameters": head.coef_.numel() + head.settings.intercept * len(head.classes_),
        "head/fit_seconds": float(np.mean([lesson.seconds for lesson in lessons])),
        "head/ridge": head.ridge_,
        "head/rank": found.get("rank"),
        "head/degrees_of_freedom": found["degrees_of_freedom"],
        "head/trials": len(lessons),
        "features/width": head.layer_.used,
    }


def _f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    """Over all labels of all rows."""
    return float(2 * (truth * predicted).sum() / max(truth.sum() + predicted.sum(), 1))


def recalls(truth: np.ndarray, predicted: np.ndarray) -> dict[Any, float]:
    """For each class, the share of its rows that were found."""
    classes, index, rows = np.unique(truth, return_inverse=True, return_counts=True)
    return dict(zip(classes.tolist(), (np.bincount(index, truth == predicted) / rows).tolist(), strict=True))


def _mean_recall(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.mean(list(recalls(truth, predicted).values())))


def mean_curve(lessons: list[Lesson]) -> list[dict[str, float]]:
    curve = []
    for points in zip(*(lesson.curve for lesson in lessons), strict=True):
        curve.append({"rows": points[0]["rows"]})
        for split in points[0].keys() - {"rows"}:
            values = [point[split] for point in points]
            curve[-1] |= {split: float(np.mean(values)), f"{split}_std": float(np.std(values, ddof=len(values) > 1))}
    return curve
