"""Splitting labelled rows into train, validation and test."""

import numpy as np

from elmhead.data.dataset import Dataset
from elmhead.data.labels import require_few, respelled
from elmhead.data.sources import Source

MAX_VALIDATION = 5000


def split(
    name: str, parts: dict[str, tuple[Source, np.ndarray]], task: str, val: float, test: float, seed: list[int]
) -> Dataset:
    """Join the given `parts`, and take the splits that they lack from the one named train."""
    order: list[str] = [key for key in ("train", "val", "test") if key in parts]
    if len({parts[key][1].dtype.kind == "U" for key in order}) > 1:
        raise ValueError("The training and test labels must both be text, or both be numbers.")
    labels, rows, start = np.concatenate([parts[key][1] for key in order]), {}, 0
    for key in order:
        rows[key] = start + np.arange(len(parts[key][1]))
        start += len(rows[key])
    if labels.dtype.kind == "U":
        labels = respelled(labels, np.array([], str))
    for key in order[1:] if task == "classification" else ():
        if not np.isin(labels[rows[key]], labels[rows["train"]]).any():
            raise ValueError(
                f"No class of the {key} rows, such as {labels[rows[key][0]].item()!r}, is a training class."
            )
    strata = labels if task == "classification" else np.zeros(len(labels))
    if task == "classification":
        require_few(len(classes := np.unique(labels[rows["train"]])))
        if len(classes) < 2:
            raise ValueError(f"{name} has only the class {classes[0].item()!r}; a classifier needs at least two.")
    if task == "multilabel":
        if not labels.any():
            raise ValueError(f"No row of {name} has a label.")
        strata = _rarest_labels(labels)
    random = np.random.default_rng(seed)
    for key, fraction, most in (("test", test, len(labels)), ("val", val, MAX_VALIDATION)):
        if key not in rows:
            count = min(round(fraction * len(rows["train"])), most)
            taken = _stratified(strata[rows["train"]], count, random)
            rows[key], rows["train"] = rows["train"][taken], rows["train"][~taken]
    sources = [parts[key][0] for key in order]
    return Dataset(name, sources, labels, task, random.permutation(rows["train"]), rows["val"], rows["test"])


def _rarest_labels(matrix: np.ndarray) -> np.ndarray:
    """A number for each row's rarest label, so that every label keeps a training row; -1 for a row with none."""
    rarest_first = matrix[:, matrix.sum(0).argsort(kind="stable")]
    return np.where(matrix.any(1), rarest_first.argmax(1), -1)


def _stratified(strata: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Mark up to `count` rows, in proportion to the strata, and never the last row of one."""
    _, group, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    order = np.lexsort((random.random(len(group)), group))
    rank = np.empty(len(group))
    rank[order] = np.arange(len(group)) - (np.cumsum(sizes) - sizes)[group[order]]
    place = np.where(rank + 1 < sizes[group], (rank + random.random(len(group))) / sizes[group], np.inf)
    taken = np.zeros(len(group), bool)
    taken[place.argsort()[:count]] = True
    return taken & np.isfinite(place)
