"""The short table that ends a run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data.dataset import Dataset
from elmhead.data.encoders import Encoder
from elmhead.formats import aligned, formatted, printable
from elmhead.run_folder import DETAILS, HELD_OUT, METRICS, MODEL

Facts = Iterator[tuple[str, str]]  # a name, and its line

SHOWN_COLUMNS = 30
SHOWN_RECALLS = 5
UNEQUAL = 2  # accuracy hides a class's errors once another has this many times its rows


def summary(
    dataset: Dataset,
    table: Encoder,
    settings: dict[str, Any],
    metrics: dict[str, Any],
    recalls: dict[Any, float],
    folder: Path | None,
) -> str:
    """`table` is the encoder of the data's columns, if it has any. `recalls` are each class's on held-out rows."""
    before = [*_data(dataset), *_columns(dataset, table), *_head(settings, metrics)]
    after = [*_recall(dataset, metrics, recalls), *_model(metrics, folder)]
    return "\n\n".join([listed(before), _scores(dataset, metrics), listed(after)])


def listed(facts: list[tuple[str, str]]) -> str:
    return "\n".join(f"{name:<10}{printable(text)}" for name, text in facts)


def _some(names: np.ndarray, one: str = "class", many: str = "classes") -> str:
    first = ", ".join(map(str, names[:3])) + ", ..." * (len(names) > 3)
    return f"{len(names)} {many if len(names) > 1 else one} ({first})"


def _data(dataset: Dataset) -> Facts:
    if dataset.task == "classification":
        about = _some(dataset.classes)
    elif dataset.task == "multilabel":
        about = f"{_some(dataset.classes, 'label', 'labels')}, any number a row"
    else:
        about = "regression"
        if dataset.labels.ndim > 1:
            about += f" on {dataset.labels.shape[1]} targets, with one RMSE over all"
        if dataset.columns and not np.any(dataset.labels % 1):
            about += " (data.task=classification reads the target as classes)"
    sizes = f"{len(dataset.train):,} train, {len(dataset.val):,} validation, {len(dataset.test):,} test rows"
    yield "data", f"{dataset.name}: {about}; {sizes}"
    if dataset.task == "classification" and len(unknown := np.setdiff1d(dataset.labels, dataset.classes)):
        yield "unknown", f"{_some(unknown)} with no training rows, which count as errors"


def _columns(dataset: Dataset, table: Any) -> Facts:
    """How each column was understood. Of very many, those that were left out come first."""
    roles = {"text": "text", "picture": "paths of pictures"}
    understood = [(dataset.columns[role], meaning) for role, meaning in roles.items() if role in dataset.columns]
    understood += table.understood() if hasattr(table, "understood") else []
    if (more := len(understood) - SHOWN_COLUMNS) > 0:
        understood.sort(key=lambda column: not column[1].startswith("left out"))
        understood = [*understood[:SHOWN_COLUMNS], (f"and {more:,} more", f"see {DETAILS}")]
    for line, (name, meaning) in enumerate(understood):
        yield "" if line else "columns", f"{name}: {meaning}"


def _head(settings: dict[str, Any], metrics: dict[str, Any]) -> Facts:
    where = f"{settings['backbone']} at layer {settings['i']} (elm.layer={settings['layer']})"
    yield "cut", f"{where}: {metrics['features/width']:,} features"
    sizes = f"S={settings['S']} nodes (elm.hidden), D={settings['D']} rows a chunk (elm.chunk)"
    trials = f"; mean of {metrics['head/trials']} trials" if metrics["head/trials"] > 1 else ""
    freedom = f"rank {metrics['head/rank']}, " if metrics["head/rank"] is not None else ""
    freedom += f"{metrics['head/degrees_of_freedom']:.0f} degrees of freedom"
    yield "head", f"{sizes}, ridge {metrics['head/ridge']:.3g}; {freedom}{trials}"


def _scores(dataset: Dataset, metrics: dict[str, Any]) -> str:
    measure = dataset.measure
    rows = [("", f"validation {measure}", f"test {measure}", "parameters", "seconds")]
    seconds = {"backbone": "cached" if metrics["backbone/cached"] else f"{metrics['backbone/train_seconds']:.1f}"}
    has_scores = any(metrics[f"backbone/{split}_{measure}"] is not None for split in dataset.held_out)
    for part in ("backbone", "head") if has_scores or metrics["backbone/train_seconds"] else ("head",):
        keys = (f"{part}/{split}_{measure}" for split in ("val", "test"))
        val, test = (formatted(measure, metrics[key], metrics.get(f"{key}_std")) for key in keys)
        time = seconds.get(part, f"{metrics['head/fit_seconds']:.2f}")
        rows.append((part, val, test, f"{metrics[f'{part}/parameters']:,}", time))
    return aligned(rows, "<>>>>")


def _recall(dataset: Dataset, metrics: dict[str, Any], recalls: dict[Any, float]) -> Facts:
    split, name = ("test", "test") if len(dataset.test) else ("val", "validation")
    if f"head/{split}_f1" in metrics:
        yield "F1", f"{metrics[f'head/{split}_f1']:.3f} on the {name} rows; accuracy counts only wholly right rows"
    rows = np.unique(dataset.labels[dataset.train], return_counts=True)[1] if recalls else np.ones(1)
    if rows.max() >= UNEQUAL * rows.min():
        lowest = sorted(recalls, key=recalls.__getitem__)[:SHOWN_RECALLS]
        listed = ", ".join(f"{label} {recalls[label]:.0%}" for label in lowest) + ", ..." * (len(recalls) > len(lowest))
        yield "recall", f"{listed} of each class's {name} rows were found"
        yield "", f"the classes are unequal: always answering the largest would score {rows.max() / rows.sum():.1%}"


def _model(metrics: dict[str, Any], folder: Path | None) -> Facts:
    added = metrics["model/rows"] - metrics["head/rows"]
    yield (
        "model",
        f"holds {metrics['model/rows']:,} rows" + f"; it learned {added:,} after scoring on them" * bool(added),
    )
    if folder:
        yield "files", f"{folder} ({MODEL}, {METRICS}, {HELD_OUT}, logs)"
