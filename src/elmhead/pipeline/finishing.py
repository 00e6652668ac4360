"""From a run's scored head to the model that it saves, which also learns the rows that were held out."""

from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data.dataset import Dataset
from elmhead.data.opening import file_of
from elmhead.formats import csv_writer
from elmhead.head import OSELM
from elmhead.model import Model
from elmhead.model.labelled import for_ledger
from elmhead.model.sent import marks_for, recorded
from elmhead.pipeline.features import GPU_ROWS, Features
from elmhead.storage import replacing


def learn_set_aside(head: OSELM, dataset: Dataset, features: Features) -> None:
    """Teach the head the rows that the split set aside."""
    rows = dataset.set_aside
    for part in np.split(rows, range(GPU_ROWS, len(rows), GPU_ROWS)):
        head.partial_fit(features.whole(part), dataset.labels[part])
    head.choose_ridge()


def noted_labels(dataset: Dataset) -> np.ndarray:
    """Those of the training data, as the ledger takes them."""
    y = dataset.labels[: len(dataset.sources[0])]
    return for_ledger(y.reshape(len(y), -1) if dataset.task == "regression" else y, dataset.columns.get("labels"))


def record_rows(model: Model, noted: np.ndarray, keys: np.ndarray, learned: np.ndarray, file: Any) -> None:
    """Note which rows of the training data the model has `learned`, and that this `file` was sent."""
    model.ledger = model.ledger.plus(keys[learned], noted[learned])
    if not model.rows_are_unique:
        marks = marks_for(model.ledger, keys, noted)
        model.sent = recorded((), marks, file_of(file))


def write_held_out(path: Path, dataset: Dataset, learned: np.ndarray) -> None:
    """A line for each validation and test row: its path or number, its split, and whether it was then learned."""
    rows = np.sort(np.concatenate(list(dataset.held_out.values())))
    names = [name for source, own in dataset.by_source(rows) for name in source.named(own)]
    splits = np.where(np.isin(rows, dataset.val), "validation", "test").tolist()
    with replacing(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write = csv_writer(file)
        write(["input", "split", "learned"])
        for line in zip(names, splits, np.where(np.isin(rows, learned), "yes", "no").tolist(), strict=True):
            write(line)
