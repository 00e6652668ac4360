"""Settling the `elm.*` settings that are `auto`, from the kind of features and the amount of data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.backbones import Identity
from elmhead.head import OSELM, hidden_for
from elmhead.head.scale import SAMPLE_ROWS
from elmhead.pipeline.config import Elm
from elmhead.pipeline.prepare import Prepared

PLAIN_NODES = 600  # after a backbone that was trained on these labels, more gain nothing
FEW_INPUTS = 64  # arrays with no more than this are a table's columns; wider ones may be an embedding
PILOT_NODES, PILOT_ROWS = 512, 40  # a pilot head's size, and the fewest rows that it can tell anything from
CUT_ROWS = 2048  # are enough to choose a cut on


def settled(elm: Elm, prepared: Prepared, cuts: list[str], device: torch.device) -> Elm:
    dataset, inputs = prepared.dataset, prepared.width_at(cuts, elm.max_width)
    nodes = _kind_of_nodes(elm, prepared, inputs) if elm.nodes == "auto" else elm.nodes
    hidden: Any = elm.hidden
    if hidden == "auto" and nodes == "plain":
        hidden = PLAIN_NODES
    elif hidden == "auto":
        outputs = int(np.prod(dataset.labels.shape[1:])) if dataset.task == "regression" else len(dataset.classes)
        hidden = hidden_for(len(dataset.train), inputs, outputs, nodes, device)
    class_weight = elm.class_weight
    if class_weight == "auto":  # how many pictures or texts were collected says little about how often they will come
        class_weight = "balanced" if dataset.task == "classification" and dataset.kind in ("images", "texts") else None
    direct = prepared.backbone.direct_links if elm.direct == "auto" and nodes == "plain" else elm.direct
    return replace(elm, nodes=nodes, hidden=hidden, class_weight=class_weight, direct=direct)


def best_cut(candidates: list[Tensor], labels: np.ndarray, head: Callable[[], OSELM]) -> int:
    """Which of these features of the same rows lets a new `head` predict each row best, when that row is left out.

    On too few rows to tell, it is the first.
    """
    if len(labels) < PILOT_ROWS:
        return 0
    pilot, errors = head(), []
    for x in candidates:
        errors.append(_squared_error(pilot.fit(x, labels), pilot.leave_one_out(x, labels), labels))
        pilot = head().configure(ridge=pilot.ridge_)  # a step of the ridge would move the error more than a cut does
    return int(np.argmin(errors))


def _squared_error(head: OSELM, scores: Tensor, labels: np.ndarray) -> float:
    truth = labels[:, None] == head.classes_ if head.task == "classification" else labels
    return float(np.square(scores.numpy(force=True) - truth).mean())


def _kind_of_nodes(elm: Elm, prepared: Prepared, inputs: int) -> str:
    kind = prepared.dataset.kind
    if elm.init != "normal" or not elm.scale or elm.activation == "rbf":
        return "plain"
    if prepared.backbone.is_pretrained:
        return "embedding"
    if not isinstance(prepared.backbone, Identity) or kind == "images":
        return "plain"
    return "table" if inputs - prepared.spare <= FEW_INPUTS else _best_pilot(prepared)


def _best_pilot(prepared: Prepared) -> str:
    """Fit a small head of each kind on some training rows, and see which does best on others."""
    dataset = prepared.dataset
    rows = np.sort(dataset.train[: min(SAMPLE_ROWS, max(2**23 // int(np.prod(prepared.encoder.shape)), PILOT_ROWS))])
    if len(rows) < PILOT_ROWS:
        return "table"
    with torch.no_grad():
        encoded = torch.from_numpy(np.concatenate(list(dataset.encoded(prepared.encoder, rows))))
        x, y = prepared.encoding.scale_on_host(encoded).flatten(1), dataset.labels[rows]
    is_asked = np.isin(rows, dataset.train[: len(rows) // 4])

    def error(nodes: str) -> float:
        head = OSELM(PILOT_NODES, task=dataset.task, layer=nodes, spare=prepared.spare).fit(x[~is_asked], y[~is_asked])
        return _squared_error(head, head(x[is_asked]), y[is_asked])

    return min(("table", "embedding"), key=error)
