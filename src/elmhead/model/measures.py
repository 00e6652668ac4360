"""How good a model is on labelled rows, as plain values that JSON takes. A value that is undefined is None."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from elmhead.model.judged import Judged

BINS = 10  # of equal width, for calibration
CONFUSIONS = 10
SMALLEST_PROBABILITY = float(np.finfo(np.float64).eps)  # keeps the log loss finite


def measures(judged: Judged) -> dict[str, Any]:
    of_task = {"classification": _of_classes, "multilabel": _of_labels, "regression": _of_numbers}[judged.task]
    return {"task": judged.task, "rows": len(judged), "learned_rows": int(judged.learned.sum()), **of_task(judged)}


def _of_classes(judged: Judged) -> dict[str, Any]:
    (names, truth), predicted = judged.numbered_truth, judged.predicted_columns
    rows, chosen, hits = (np.bincount(part, minlength=len(names)) for part in (truth, predicted, truth[~judged.wrong]))
    classes, is_known = _each_class(names, rows, chosen, hits), truth < len(judged.classes)
    found: dict[str, Any] = {
        "accuracy": _ratio(hits.sum(), len(judged)),
        "majority_baseline": _ratio(rows.max(), len(judged)),
        "balanced_accuracy": _mean(one["recall"] for one in classes.values()),
        "unknown_rows": int((~is_known).sum()),
    }
    if len(judged.classes) == 2:
        positive = int(rows[1] <= rows[0])  # the rarer class
        lead = judged.scores[:, positive] - judged.scores[:, 1 - positive]
        ranked = _Ranking(
            truth == positive, lead if judged.probabilities is None else judged.probabilities[:, positive]
        )
        found |= {"positive": names[positive], "auc": ranked.auc(), "average_precision": ranked.average_precision()}
    found |= {"calibration_error": _calibration_error(judged), "log_loss": None}
    if judged.probabilities is not None:  # a class that the model lacks has no probability
        given = judged.probabilities[is_known, truth[is_known]].astype(np.float64)
        found["log_loss"] = _ratio(-np.log(np.maximum(given, SMALLEST_PROBABILITY)).sum(), len(given))

    pairs, counts = np.unique((truth * len(names) + predicted)[judged.wrong], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:CONFUSIONS]
    confusions = [
        {"label": names[pair // len(names)], "predicted": names[pair % len(names)], "rows": count}
        for pair, count in zip(pairs[commonest].tolist(), counts[commonest].tolist(), strict=True)
    ]
    return found | {"classes": classes, "confusions": confusions}


def _of_labels(judged: Judged) -> dict[str, Any]:
    truth, predicted = judged.truth == 1, judged.predicted == 1
    rows, chosen, hits = truth.sum(0), predicted.sum(0), (truth & predicted).sum(0)
    ranks = judged.scores if judged.probabilities is None else judged.probabilities
    commonest_set = np.unique(np.packbits(truth, axis=1), axis=0, return_counts=True)[1].max()
    return {
        "accuracy": _ratio((~judged.wrong).sum(), len(judged)),
        "majority_baseline": _ratio(commonest_set, len(judged)),
        "micro_f1": _ratio(2 * hits.sum(), rows.sum() + chosen.sum()),
        "macro_f1": _mean(map(_ratio, 2 * hits, rows + chosen)),
        "mean_average_precision": _mean(map(_Ranking.average_precision, map(_Ranking, truth.T, ranks.T))),
        "calibration_error": _calibration_error(judged),
        "classes": _each_class(judged.classes.tolist(), rows, chosen, hits),
    }


def _of_numbers(judged: Judged) -> dict[str, Any]:
    """Errors are pooled over the targets. R squared is the mean of those of the targets that vary."""
    truth = judged.truth.reshape(len(judged), -1)
    errors = judged.predicted.reshape(truth.shape) - truth
    variances = (truth - truth[0]).var(0)  # the shift makes a constant target's exactly 0
    unexplained = _mean(map(_ratio, np.square(errors).mean(0), variances))
    coverage = None
    if judged.lower is not None and judged.upper is not None:
        coverage = _plain(np.mean((judged.lower <= judged.truth) & (judged.truth <= judged.upper)))
    return {
        "rmse": _plain(np.sqrt(np.square(errors).mean())),
        "baseline_rmse": _plain(np.sqrt(variances.mean())),
        "mae": _plain(np.abs(errors).mean()),
        "r2": None if unexplained is None else 1 - unexplained,
        "interval_coverage": coverage,
    }


def reliability(judged: Judged) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group the model's claims by their probability. For each group: its size, mean probability and share come true.

    A claim is that a row has its predicted class or, with several labels a row, that it has one of the labels.
    """
    if judged.probabilities is None:
        return np.zeros(0, int), np.zeros(0), np.zeros(0)
    if judged.task == "classification":
        claimed, is_true = judged.probabilities[np.arange(len(judged)), judged.predicted_columns], ~judged.wrong
    else:
        claimed, is_true = judged.probabilities.ravel(), judged.truth.ravel() == 1
    bins = np.digitize(claimed, np.arange(1, BINS) / BINS, right=True)
    sizes = np.bincount(bins)
    used = sizes > 0
    return sizes[used], np.bincount(bins, claimed)[used] / sizes[used], np.bincount(bins, is_true)[used] / sizes[used]


def _calibration_error(judged: Judged) -> float | None:
    sizes, claimed, come_true = reliability(judged)
    return _ratio((sizes * np.abs(claimed - come_true)).sum(), sizes.sum())


class _Ranking:
    """Rows from the highest score down, in groups of equal score."""

    def __init__(self, is_positive: np.ndarray, scores: np.ndarray) -> None:
        group = np.unique(-scores, return_inverse=True)[1]
        self.positives, self.negatives = np.bincount(group, is_positive), np.bincount(group, ~is_positive)

    def auc(self) -> float | None:
        """The chance that a positive row is ranked above a negative one. A tie counts half."""
        positives_above = self.positives.cumsum() - self.positives / 2
        return _ratio((self.negatives * positives_above).sum(), self.positives.sum() * self.negatives.sum())

    def average_precision(self) -> float | None:
        """The mean, over the positive rows, of the precision down to that row."""
        precision = self.positives.cumsum() / (self.positives + self.negatives).cumsum()
        return _ratio((self.positives * precision).sum(), self.positives.sum())


def _each_class(names: list[Any], rows: np.ndarray, chosen: np.ndarray, hits: np.ndarray) -> dict[str, dict[str, Any]]:
    """Each class is the truth in `rows` rows, the prediction in `chosen`, and both in `hits`."""
    return {
        str(name): {"rows": int(count), "precision": _ratio(right, picked), "recall": _ratio(right, count)}
        for name, count, picked, right in zip(names, rows, chosen, hits, strict=True)
    }


def _plain(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def _ratio(part: Any, whole: Any) -> float | None:
    return _plain(float(part) / float(whole)) if whole else None


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _ratio(sum(defined), len(defined))
