"""`Model`: a trained model as users call it."""

import copy
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from elmhead.head import OSELM
from elmhead.model import classes, files, judging, merging, probe, updating
from elmhead.model.extractor import Extractor
from elmhead.model.labelled import Labelled
from elmhead.model.ledger import Ledger
from elmhead.model.measures import measures
from elmhead.model.probe import Probe
from elmhead.model.sent import Sent
from elmhead.run_folder import model_file
from elmhead.storage import Origin


@dataclass(eq=False, repr=False, kw_only=True)
class Model(Extractor):
    """Preprocessing, a frozen backbone and a head. `elmhead.train` makes one, and `elmhead.load` opens its file.

    Everywhere, `inputs` are of the kind that the model was trained on: paths of files or folders, arrays, PIL images,
    a list of texts, or a table (a path, a DataFrame, a dict of columns or a list of dicts). Without `labels`, the
    inputs carry their own: class folders, a table with the target column, or an .npz with x and y.

    Threads take turns. A call that fails leaves the model as it was.
    """

    head: OSELM
    ledger: Ledger  # the rows that it has learned
    sent: tuple[Sent, ...] = ()  # the tables that they came in
    history: tuple[int, ...] = ()  # the ledger's digest before each change since training
    settings: dict[str, Any] = field(default_factory=dict)  # of its run
    metrics: dict[str, Any] = field(default_factory=dict)  # its run's scores, as in metrics.json
    probe: Probe = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    last_update: updating.Change = field(default_factory=updating.Change)

    def __post_init__(self) -> None:
        self._lock = threading.RLock()

    @property
    def classes_(self) -> np.ndarray:
        """What the columns of `predict_proba` stand for."""
        return np.array(self.columns["labels"]) if self.head.task == "multilabel" else self.head.classes_

    # Asking

    def features(self, inputs: Any) -> np.ndarray:
        """(rows, width): what the head takes."""
        return self._read(inputs, lambda features: features)

    def predict(self, inputs: Any, unknown: Any = None, refuse: float = 0.05) -> np.ndarray:
        """A class or number for each row. With several labels a row, 0s and 1s whose columns follow `classes_`.

        With `unknown`, that is the answer for rows whose `familiarity` is under `refuse`.
        """
        if unknown is None:
            return self._read(inputs, lambda features: self.head.predict(features))
        if not 0 <= refuse <= 1:
            raise ValueError(f"refuse must be from 0 to 1; got {refuse!r}.")
        if self.head.task == "multilabel" or (self.head.task == "regression" and isinstance(unknown, str)):
            raise ValueError("This model's answers are numbers, so they cannot hold a label. Call familiarity instead.")

        def answers(features: Tensor) -> np.ndarray:
            found = _as_array(self.head.predict(features))
            is_mixed = (found.dtype.kind == "U") != isinstance(unknown, str)
            found = found.astype(object if is_mixed else np.result_type(found, np.array(unknown)))
            found[_as_array(self.head.familiarity(features)) < refuse] = unknown
            return found

        return self._read(inputs, answers)

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """(rows, classes); the columns follow `classes_`."""
        return self._read(inputs, lambda features: self.head.predict_proba(features))

    def predict_interval(self, inputs: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds that hold a row's target with this chance."""
        bounds = self._read(inputs, lambda features: torch.stack(self.head.predict_interval(features, coverage), 1))
        return bounds[:, 0], bounds[:, 1]

    def familiarity(self, inputs: Any) -> np.ndarray:
        """(rows,) from 0 to 1: how much each is like the rows learned. About 5% of ordinary rows get under 0.05."""
        return self._read(inputs, lambda features: self.head.familiarity(features))

    def _read(self, inputs: Any, read: Callable[[Tensor], Any]) -> np.ndarray:
        with self._lock:
            return np.concatenate([_as_array(read(features)) for _, features in self.stream(inputs)])

    # Judging

    def evaluate(self, inputs: Any, labels: Any = None) -> dict[str, Any]:
        """Gives "accuracy" or "rmse", and more. A row that was learned is scored as if it had been left out."""
        with self._lock:
            return measures(judging.judge(self, Labelled.of(self, inputs, labels))[0])

    def audit(self, inputs: Any, labels: Any = None) -> list[dict[str, Any]]:
        """Every row, the most suspect label first: "row" (from 0), "input", "label", "suggested" and "suspicion"."""
        with self._lock:
            data = Labelled.of(self, inputs, labels)
            return judging.suspects(*judging.judge(self, data), data)

    # Correcting

    def update(self, inputs: Any, labels: Any = None, again: bool = False) -> Self:
        """Learn more rows, and any new classes or categories among them. `last_update` then has the counts.

        It is safe to repeat. A picture or text that was learned is skipped or, with a new label, relabelled. So is a
        table, or the start of one, that was sent before. With `again`, every row is learned once more.
        """
        with self._changing() as draft:
            draft.last_update = updating.learn(draft, Labelled.of(draft, inputs, labels), again)
        return self

    def forget(self, inputs: Any, labels: Any = None) -> int:
        """Remove those of these rows that the model has learned, with these labels. Returns how many were not."""
        with self._changing() as draft:
            return updating.forget(draft, Labelled.of(draft, inputs, labels))

    def rename(self, old: Any, new: Any) -> Self:
        """Give a class another name. If a class has that name already, the two become one."""
        with self._changing() as draft:
            classes.rename(draft, old, new)
        return self

    def retire(self, label: Any) -> Self:
        """Never predict this class again."""
        with self._changing() as draft:
            classes.retire(draft, label)
        return self

    def merge(self, other: "Model", base: "Model") -> Self:
        """Take in the updates of `other`. It and this model are copies of `base`, and were updated apart."""
        other, base = other._draft(), base._draft()
        with self._changing() as draft:
            merging.merge(draft, other, base)
        return self

    def _draft(self) -> Self:
        """A copy to change. Of its parts only the head is ever changed in place, so it shares the others."""
        with self._lock:
            draft = object.__new__(type(self))
            vars(draft).update(vars(self), head=copy.deepcopy(self.head))
            return draft

    @contextmanager
    def _changing(self) -> Iterator[Self]:
        """Yield a draft, which takes this model's place if the block succeeds."""
        with self._lock:
            yield (draft := self._draft())
            if draft.ledger is not self.ledger and draft.ledger.digest != self.ledger.digest:
                draft.history = (*draft.history, self.ledger.digest)
            vars(self).update(vars(draft))

    # Keeping

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file. If the model came from that file, and it has changed since, it is kept and this fails."""
        with self._lock:
            files.write(self, model_file(path), as_trained=False)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {name: value for name, value in vars(self).items() if name not in ("cut", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "learned" in state:  # a pickle from the time of format 1
            state["ledger"] = files.ledger_of_format_1(state.pop("learned"), state["head"])
            state.pop("as_trained", None)
        self.__init__(**state)  # type: ignore[misc]

    def __repr__(self) -> str:
        backbone = type(self.layers.backbone).__name__
        return f"Model({self.encoder.kind}, {backbone} cut at {', '.join(self.cuts)}, {self.head})"


def _as_array(result: Any) -> np.ndarray:
    return result.numpy(force=True) if isinstance(result, Tensor) else result


def load(path: str | os.PathLike[str], module: nn.Module | None = None, device: Any = None) -> Model:
    """Open a model file or a run's folder, on CUDA if there is one. Your own network goes in as `module`."""
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError("There is no CUDA device.")
    path = model_file(path)
    model = Model(**files.read(path, module, device))
    probe.check(model, model.probe, path)
    return model
