"""The labels that come with rows for a trained model, in the forms that its head and its ledger take."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from elmhead.data.labels import as_matrix, respelled
from elmhead.data.opening import file_of, open_labelled
from elmhead.data.sources import Source
from elmhead.head.inputs import to_host
from elmhead.head.targets import Targets

if TYPE_CHECKING:
    from elmhead.model import Model


@dataclass
class Labelled:
    source: Source
    y: np.ndarray  # for the head: (rows,) classes, or (rows, outputs) numbers or 0s and 1s
    names: list[str] | None  # of the columns of `y`, where a row may have several labels
    file: Path | None  # that the rows come from, if it is one

    @classmethod
    def of(cls, model: "Model", inputs: Any, labels: Any) -> "Labelled":
        task, file = model.head.task, file_of(inputs)
        if labels is None:
            columns = model.columns | ({"target": model.target} if model.target else {})
            source, labels = open_labelled(inputs, model.encoder, columns, task, model.decimal)
            source = model.open(source)
        else:
            source = model.open(inputs)
        names = None
        if task == "multilabel":
            labels, names = _matrix(labels, model.columns["labels"])
        y = Targets(task).checked(to_host(labels)[0], len(source))[1]
        if task == "classification" and y.ndim == 2:
            raise ValueError(f"The labels have {y.shape[1]} columns, and this model takes one label a row.")
        if task == "regression" and y.shape[1] != len(model.classes_):
            raise ValueError(f"The targets have {y.shape[1]} columns, and this model takes {len(model.classes_)}.")
        return cls(source, respelled(y, model.classes_) if task == "classification" else y, names, file)

    def noted(self, rows: np.ndarray) -> np.ndarray:
        return for_ledger(self.y[rows], self.names)


def _matrix(labels: Any, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """From a DataFrame with a column for each label, 0s and 1s in the order of `names`, or each row's names."""
    if hasattr(labels, "columns"):
        marks = Targets("multilabel").checked(labels.to_numpy(), len(labels))[1]
        labels = [tuple(np.array(labels.columns, str)[row > 0].tolist()) for row in marks]
    rows = [[row] if isinstance(row, str) else list(row) for row in to_host(labels)[0]]
    if all(isinstance(name, str) for row in rows for name in row):
        return as_matrix(rows, names)
    if {len(row) for row in rows} != {len(names)}:
        raise ValueError(f"Give each row a list of its labels' names, or a 0 or 1 for each of the {len(names)} labels.")
    return np.array(rows), names


def for_ledger(y: np.ndarray, names: list[str] | None) -> np.ndarray:
    """The head's labels as the ledger takes them: a text for each class or set of labels, and numbers as they are."""
    if names is None:
        return y.astype(str) if y.ndim == 1 else y
    distinct, index = np.unique(y, axis=0, return_inverse=True)
    return np.array([text_of_set(np.array(names)[row > 0].tolist()) for row in distinct], str)[index.ravel()]


def text_of_set(names: list[str]) -> str:
    return json.dumps(sorted(names))


def for_head(noted: list[Any], model: "Model") -> np.ndarray:
    """The reverse of `for_ledger`, for labels that `model` has learned."""
    if model.head.task == "multilabel":
        return as_matrix(list(map(json.loads, noted)), model.columns["labels"])[0]
    if model.head.task == "regression":
        return np.array(noted)
    class_of = {str(label): label for label in model.classes_.tolist()}
    return np.array([class_of[label] for label in noted])
