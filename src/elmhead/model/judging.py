"""Scoring labelled rows fairly: one that the model has learned gets the score that it would have had without it."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from elmhead.head import OSELM
from elmhead.model.encoding import Encoded
from elmhead.model.judged import COVERAGE, Judged
from elmhead.model.labelled import Labelled, for_head
from elmhead.model.ledger import Ledger

if TYPE_CHECKING:
    from elmhead.model import Model


def judge(model: "Model", data: Labelled) -> tuple[Judged, np.ndarray]:
    """Also returns the numbers of the rows that were judged: all, unless unreadable files are skipped."""
    model.encoding.reviewed(data.source, learning=False)
    head, ledger, parts = model.head, model.ledger, []
    for batch in model.batches(data.source, "Scoring", keyed=True):
        ledger, known = _learned(model, ledger, batch, data)
        outputs = _outputs(head, model.features_of(batch), known)
        parts.append([batch.rows, known.rows, *(output.numpy(force=True) for output in outputs)])
    rows, learned, scores, *more = (np.concatenate(part) for part in zip(*parts, strict=True))
    truth, classes = data.y[rows], model.classes_
    if head.task == "regression":
        lower, upper = more
        return Judged("regression", classes, truth.reshape(scores.shape), scores, None, lower, upper, learned), rows
    (probabilities,) = more
    if data.names is not None:  # a label that the model lacks is one that it never gives
        classes, padding = np.array(data.names), ((0, 0), (0, len(data.names) - len(classes)))
        scores, probabilities = np.pad(scores, padding), np.pad(probabilities, padding)
    return Judged(head.task, classes, truth, scores, probabilities, None, None, learned), rows


class _Learned(NamedTuple):
    """The rows of a batch that the model has learned."""

    rows: np.ndarray  # (batch,) bool
    y: np.ndarray  # the labels that they had
    times: np.ndarray | None  # how often each was learned, if that may be more than once


def _learned(model: "Model", ledger: Ledger, batch: Encoded, data: Labelled) -> tuple[Ledger, _Learned]:
    """Also returns what is left of the ledger for later batches."""
    noted = data.noted(batch.rows)
    if not model.rows_are_unique:
        ledger, rows = ledger.minus(batch, noted)
        y = data.y[batch.rows[rows]]
        return ledger, _Learned(rows, y if y.ndim == 1 else y[:, : len(model.classes_)], None)
    held, given = ledger.labels_held(batch, noted), ledger.as_read(noted)
    labels = {place: given[place] if given[place] in held[place] else min(held[place]) for place in sorted(held)}
    times = np.array([held[place][label] for place, label in labels.items()])
    return ledger, _Learned(np.isin(np.arange(len(noted)), list(held)), for_head([*labels.values()], model), times)


def _outputs(head: OSELM, features: Tensor, learned: _Learned) -> list[Tensor]:
    """The scores, and then the probabilities or an interval's two bounds."""
    rows = torch.from_numpy(learned.rows).to(features.device)
    if learned.rows.any() and head.settings.forgetting < 1:
        raise ValueError("With elm.forgetting below 1, rows that were learned cannot be scored fairly. Give new ones.")
    if head.task == "regression":
        lower, upper = (bound.clone() for bound in head.predict_interval(features, COVERAGE))
        if learned.rows.any():
            lower[rows], upper[rows] = head.leave_one_out_interval(features[rows], learned.y, COVERAGE, learned.times)
        return [(lower + upper) / 2, lower, upper]
    scores = head(features).clone()
    if learned.rows.any():
        scores[rows] = head.leave_one_out(features[rows], learned.y, learned.times)
    return [scores, head.link()(scores)]


def suspects(judged: Judged, rows: np.ndarray, data: Labelled, count: int | None = None) -> list[dict[str, Any]]:
    """The `count` most suspect rows, or all, the worst first."""
    suspicion = judged.suspicion()
    order = np.argsort(-suspicion, kind="stable")[:count]
    labels, suggested = (_plain(judged, values[order]) for values in (judged.truth, judged.suggested()))
    ascending = np.sort(rows[order])
    input_of = dict(zip(ascending.tolist(), data.source.shown(ascending), strict=True))
    return [
        {"row": row, "input": input_of[row], "label": label, "suggested": better, "suspicion": doubt}
        for row, label, better, doubt in zip(
            rows[order].tolist(), labels, suggested, suspicion[order].tolist(), strict=True
        )
    ]


def _plain(judged: Judged, values: np.ndarray) -> list[Any]:
    if judged.task == "multilabel":
        return [judged.classes[row > 0].tolist() for row in values]
    return values.tolist()
