"""The short table that ends a run."""

from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data.dataset import Dataset
from elmhead.data.encoders import Encoder
from elmhead.formats import aligned, formatted
from elmhead.run_folder import METRICS, MODEL


def _classes(classes: np.ndarray) -> str:
    first = ", ".join(map(str, classes[:3])) + ", ..." * (len(classes) > 3)
    return f"{len(classes)} class{'es' * (len(classes) > 1)} ({first})"


def summary(dataset: Dataset, encoder: Encoder, settings: dict[str, Any], metrics: dict[str, Any], folder: Path) -> str:
    measure = dataset.measure
    about = _classes(dataset.classes) if measure == "accuracy" else "regression"
    if dataset.labels.ndim > 1:
        about += f" on {dataset.labels.shape[1]} targets, with one RMSE over all"
    if measure != "accuracy" and dataset.columns and not np.any(dataset.labels % 1):
        about += " (data.task=classification reads the target as classes)"
    sizes = f"{len(dataset.train):,} train, {len(dataset.val):,} validation, {len(dataset.test):,} test rows"
    facts = [("data", f"{dataset.name}: {about}; {sizes}")]
    if measure == "accuracy" and len(unknown := np.setdiff1d(dataset.labels, dataset.classes)):
        facts.append(("unknown", f"{_classes(unknown)} with no training rows, which count as errors"))
    if left_out := getattr(encoder, "left_out", None):
        facts.append(("left out", f"{', '.join(left_out)} (empty, an identifier, or free text)"))
    if "text" in dataset.columns:
        facts.append(("reads", f"only the column {dataset.columns['text']!r}"))
    where = f"{settings['backbone']} at layer {settings['i']} ({settings['layer']})"
    facts.append(("cut", f"{where}: {metrics['features/width']:,} features"))
    trials = f"; mean of {metrics['head/trials']} trials" if metrics["head/trials"] > 1 else ""
    freedom = f"rank {metrics['head/rank']}, " if metrics["head/rank"] is not None else ""
    freedom += f"{metrics['head/degrees_of_freedom']:.0f} degrees of freedom"
    facts.append(
        ("head", f"S={settings['S']}, D={settings['D']}, ridge {metrics['head/ridge']:.3g}; {freedom}{trials}")
    )

    rows = [("", f"validation {measure}", f"test {measure}", "parameters", "seconds")]
    seconds = {"backbone": "cached" if metrics["backbone/cached"] else f"{metrics['backbone/train_seconds']:.1f}"}
    has_scores = any(metrics[f"backbone/{split}_{measure}"] is not None for split in dataset.held_out)
    for part in ("backbone", "head") if has_scores or metrics["backbone/train_seconds"] else ("head",):
        keys = (f"{part}/{split}_{measure}" for split in ("val", "test"))
        val, test = (formatted(measure, metrics[key], metrics.get(f"{key}_std")) for key in keys)
        time = seconds.get(part, f"{metrics['head/fit_seconds']:.2f}")
        rows.append((part, val, test, f"{metrics[f'{part}/parameters']:,}", time))
    lines = [f"{name:<10}{text}" for name, text in facts]
    return "\n".join(
        [
            *lines,
            "",
            aligned(rows, "<>>>>"),
            "",
            f"{'files':<10}{folder} ({MODEL}, {METRICS}, logs)",
        ]
    )
