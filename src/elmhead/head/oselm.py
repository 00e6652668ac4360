"""`OSELM`: the head as users call it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from elmhead.head import confidence, selection
from elmhead.head.all_reduce import add_across_processes
from elmhead.head.block import rows_at_once
from elmhead.head.hidden import HiddenLayer
from elmhead.head.inputs import LARGEST, Chunk, as_features, checked, column_names, join, refuse_unusable, to_host
from elmhead.head.learner import Learner
from elmhead.head.module import HeadModule, reads, writes
from elmhead.head.settings import Settings, require_memory
from elmhead.head.solvers import Factor
from elmhead.head.targets import Targets


class OSELM(HeadModule):
    """An online sequential extreme learning machine: random, fixed hidden nodes and a least-squares readout.

    After any sequence of chunks, the head equals `Ridge(alpha=head.ridge_)` fitted in float64 on
    `head.activations(x)` of all rows seen, with one-hot targets for classes. A refused call changes nothing.

    Args:
        hidden: the number of nodes, S.
        activation: relu, sigmoid, tanh, gelu, sine or rbf.
        ridge: the penalty, or "auto" to choose it by generalised cross-validation.
        solver: "gram" (Cholesky of the sums), "recursive" (Eq. 10), or "auto" for the cheaper at each read.
        task: classification, multilabel (a 0/1 matrix; classification recognises one too) or regression.
        seed: fixes the nodes. With one seed, fewer nodes are a prefix of more.
        forgetting: each new row multiplies the weight of all earlier rows by this.
        class_weight: "balanced" makes every class count equally; a dict gives labels their weights.
        direct: also pass the scaled inputs straight to the readout.
        init: "normal", "uniform", or "anchored" to put each node's kink or centre at a calibration row.
        scale: centre and scale the inputs, and divide the weights by the root of their number.
        intercept: fit an unpenalised intercept.
    """

    def __init__(
        self,
        hidden: int = 600,
        activation: str = "relu",
        ridge: float | str = "auto",
        solver: str = "auto",
        task: str = "classification",
        seed: int = 0,
        *,
        forgetting: float = 1.0,
        class_weight: str | Mapping[Any, float] | None = None,
        direct: bool = False,
        init: str = "normal",
        scale: bool = True,
        intercept: bool = True,
    ) -> None:
        super().__init__()
        self.settings = Settings(
            hidden, activation, ridge, solver, task, seed, forgetting, class_weight, direct, init, scale, intercept
        )
        require_memory(self.settings.hidden, 0, torch.device("cpu"))

    # Learning

    @writes
    def calibrate(self, x: Any, labels: Any = None) -> Self:
        """Fix the hidden layer from a sample of inputs, for good: `fit` keeps it too.

        With `class_weight="balanced"`, the `labels` of all rows to come make a stream's weights exact.
        """
        old = self._learner
        if old and old.sums.rows and not old.held:
            raise ValueError("This head has learned rows that it no longer holds; calibrate a new head instead.")
        old = old if old and old.held else None
        sample = self._features(x, old)
        if not len(sample):
            raise ValueError("Calibration needs at least one row.")
        refuse_unusable(sample)
        learner = _named(Learner.calibrated(self.settings, sample), old, x)
        learner.pinned = True
        if labels is not None:
            learner.weigh_classes(Targets("classification").checked(to_host(labels)[0], len(labels))[1], None)
        if old and old.held:
            learner.learn(old.targets, join(old.held))
        return self._adopt(learner)

    @writes
    def fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start afresh and learn these rows."""
        old = self._learner if self._learner and self._learner.pinned else None
        targets, chunk = self._chunk(old, Targets(self.settings.task), x, y, sample_weight)
        if not len(chunk.y):
            raise ValueError("There is nothing to fit: no rows, or all sample weights are zero.")
        learner = old.spawn() if old else _named(Learner.calibrated(self.settings, chunk.x, chunk.weight), None, x)
        learner.weigh_classes(chunk.y, chunk.weight)
        learner.learn(targets, chunk)
        learner.readout.reset()
        learner.readout.solve()
        return self._adopt(learner)

    @writes
    def partial_fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn one more chunk, of any size, which may bring new classes."""
        old = self._learner
        targets, chunk = self._chunk(old, old.targets if old else Targets(self.settings.task), x, y, sample_weight)
        if not len(chunk.y):
            return self
        if old and old.held is None:
            old.learn(targets, chunk)
            return self
        return self._adopt(_named(Learner.warming_up(self.settings, old, targets, chunk), old, x))

    @writes
    def forget(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        """Remove rows that were learned, with the weights they had. A class leaves with its last row."""
        learner = self._fitted()
        if self.settings.forgetting < 1:
            raise ValueError("With forgetting below 1 a row's weight depends on its age, so it cannot be removed.")
        targets, chunk = self._chunk(learner, learner.targets, x, y, sample_weight)
        if targets is not learner.targets:
            unknown = np.setdiff1d(chunk.y, self.classes_)[0].item()
            raise ValueError(f"This head has not learned the class {unknown!r}.")
        if len(chunk.y):
            learner.forget(chunk)
        return self

    @writes
    def spawn(self) -> "OSELM":
        """An empty head with this one's settings and hidden layer, to train apart and `merge` later."""
        return self._sibling(self._calibrated().spawn())

    def merge(self, other: "OSELM") -> Self:
        """Add the rows of `other`, which must share this head's hidden layer, and is left as it is."""
        first, second = (self, other) if id(self) < id(other) else (other, self)  # one order, so no deadlock
        with first._lock, second._lock, torch.inference_mode():
            self._calibrated().merge(other._calibrated())
        return self

    @writes
    def all_reduced(self) -> "OSELM":
        """A new head with the rows of every torch.distributed process, all of which must call this."""
        learner = self._calibrated().copy()
        add_across_processes(learner)
        return self._sibling(learner)

    @writes
    def flush(self) -> Self:
        """Add the rows that wait in a block to the sums now. A read does so anyway; this is for timing."""
        self._calibrated().sums.flush()
        return self

    @reads
    def choose_ridge(self) -> Self:
        """Choose an automatic ridge afresh on all rows seen, as `fit` does."""
        readout = self._fitted().readout
        readout.reset()
        readout.solve()
        return self

    # Reading

    @reads
    def forward(self, x: Any) -> Tensor:
        """(rows, outputs) float64 scores; the columns follow `classes_`. A 1-D regression target gives (rows,)."""
        learner = self._fitted()
        scores = self._blockwise(x, learner.readout.scores)
        if learner.targets.task == "regression":
            scores = scores + torch.tensor(learner.sums.offset, device=scores.device)
        return scores[:, 0] if learner.targets.flat else scores

    def activations(self, x: Any) -> Tensor:
        """H, (rows, width) float64: the direct links, if any, then the nodes."""
        return self._blockwise(x, lambda h: h)

    @reads
    def predict(self, x: Any) -> Any:
        """Labels, a 0/1 matrix or numbers: a tensor for a tensor (unless the labels are text), else an array."""
        scores, task = self.forward(x), self.task
        if task != "classification":
            return _like(x, scores if task == "regression" else (scores > 0.5).long())
        labels = self.classes_[scores.argmax(1).cpu().numpy()]
        return (
            torch.from_numpy(labels).to(scores.device) if isinstance(x, Tensor) and labels.dtype.kind != "U" else labels
        )

    @reads
    def predict_proba(self, x: Any) -> Any:
        """Calibrated probabilities, (rows, classes)."""
        scores = self.forward(x)  # first, so that waiting rows and a small x share one solve
        return _like(x, self.link()(scores))

    @reads
    def link(self) -> confidence.Link:
        """The map from scores to probabilities."""
        learner = self._fitted()
        if self.task == "regression":
            raise ValueError("A regression head has no probabilities; see predict_interval.")
        found, independent = learner.readout.estimate(), self.task == "multilabel"
        return confidence.Link.of(found, learner.layer.inputs, independent, learner.sharpening)

    @reads
    def tune_probabilities(self, x: Any, y: Any) -> Self:
        """Refine the probabilities on held-out rows. Worth doing when the backbone was trained on the head's rows."""
        learner, scores = self._fitted(), self.forward(x).detach().cpu()
        y = learner.targets.checked(to_host(y)[0], len(scores))[1]
        known = torch.from_numpy(np.isin(y, self.classes_) if y.ndim == 1 else np.ones(len(y), bool))
        truth = torch.from_numpy(y[:, None] == self.classes_ if y.ndim == 1 else y)
        learner.sharpening = 1.0
        learner.sharpening = self.link().best_sharpening(scores[known], truth[known])
        return self

    @reads
    def predict_interval(self, x: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """Lower and upper bounds that a new row's target falls between with probability `coverage`."""
        learner = self._fitted()
        if self.task != "regression":
            raise ValueError("Only a regression head has prediction intervals; see predict_proba.")
        factor = learner.readout.factor()
        leverage = self._blockwise(x, lambda h: factor.leverage(h.detach()))
        centre = self.forward(x)
        weight = factor.problem.mass / factor.problem.evidence
        half = confidence.half_width(learner.readout.estimate(), leverage * weight, coverage).view_as(centre)
        return _like(x, centre - half), _like(x, centre + half)

    @property
    def task(self) -> str:
        return self._learner.targets.task if self._learner else self.settings.task

    @property
    def classes_(self) -> np.ndarray:
        classes = self._fitted().targets.classes
        assert classes is not None
        return classes

    @property
    def calibrated(self) -> bool:
        return self._learner is not None

    @property
    def rows_seen(self) -> int:
        return self._learner.sums.rows if self._learner else 0

    @property
    @reads
    def ridge_(self) -> float:
        """The penalty in use: the one asked for, unless that is "auto" or leaves the sums singular."""
        learner = self._fitted()
        learner.readout.solve()
        assert learner.readout.ridge is not None
        return learner.readout.ridge / learner.sums.growth

    @property
    def layer_(self) -> HiddenLayer:
        return self._calibrated().layer

    @property
    @reads
    def coef_(self) -> Tensor:
        """(outputs, width), as in scikit-learn."""
        return self._fitted().readout.beta()[1:].T.clone()

    @property
    @reads
    def intercept_(self) -> Tensor:
        learner = self._fitted()
        return learner.readout.beta()[0] + torch.tensor(learner.sums.offset, device=self._device)

    # Choosing S, and knowing what H is worth

    @writes
    def diagnostics(self, exact: bool = True) -> dict[str, float]:
        """H's numerical `rank`, as far as H'H resolves it, and its effective `degrees_of_freedom` at `ridge_`.

        Without `exact` there are no eigenvalues to wait for: no rank, and the estimate that chose the ridge.
        """
        learner = self._fitted()
        learner.sums.flush()
        if not exact:
            return {"degrees_of_freedom": learner.readout.estimate().freedom}
        factor = learner.readout.factor()
        return selection.diagnostics(factor.problem, factor.ridge)

    @writes
    def path(self, hidden: Iterable[int], ridge: Iterable[float]) -> np.ndarray:
        """Cross-validated error of the first S nodes at each ridge, (sizes, ridges), as a share of the variance."""
        learner, ridges = self._fitted(), list(ridge)
        learner.sums.flush()
        problem, errors = learner.sums.problem(self.settings.balanced), []
        for nodes in hidden:
            smaller = selection.leading(problem, self._columns(nodes))
            found = (selection.estimate(Factor(smaller, value * learner.sums.growth)) for value in ridges)
            errors.append([one.unexplained(learner.readout.pooled) * one.inflation() for one in found])
        return np.array(errors)

    @writes
    def truncate(self, hidden: int) -> Self:
        """Keep the first `hidden` nodes, which gives the head that this S would have learned."""
        self._fitted().keep(torch.arange(self._columns(hidden), device=self._device))
        return self

    @writes
    def prune(self, n: int) -> Self:
        """Keep the `n` most useful columns of H (nodes and direct links). The head goes on learning with them."""
        learner = self._fitted()
        if not 1 <= n <= learner.layer.width:
            raise ValueError(f"n must be from 1 to {learner.layer.width}; got {n}.")
        learner.sums.flush()
        factor = learner.readout.factor()
        learner.keep(selection.most_useful(factor.problem, factor.ridge, n, learner.readout.pooled))
        return self

    def extra_repr(self) -> str:
        defaults = asdict(OSELM().settings) | {"hidden": None}
        return ", ".join(f"{k}={v!r}" for k, v in asdict(self.settings).items() if v != defaults[k])

    def _sibling(self, learner: Learner) -> "OSELM":
        return OSELM(**asdict(learner.settings))._adopt(learner)

    def _columns(self, nodes: int) -> int:
        layer = self._calibrated().layer
        if not 1 <= nodes <= len(layer.weight):
            raise ValueError(f"hidden must be from 1 to {len(layer.weight)}; got {nodes}.")
        return len(layer.links) + nodes

    def _features(self, x: Any, learner: Learner | None) -> Tensor:
        x = as_features(x, learner.layer if learner else None)
        return x if self._device is None or x.device == self._device else x.to(self._device)

    def _chunk(self, learner: Learner | None, known: Targets, x: Any, y: Any, weight: Any) -> tuple[Targets, Chunk]:
        x = self._features(x, learner)
        targets, chunk = checked(x, y, weight, known, learner.layer if learner and learner.held is None else None)
        if self.settings.class_weight and targets.task != "classification":
            raise ValueError("class_weight needs one label a row.")
        return targets, chunk

    def _blockwise(self, x: Any, read: Callable[[Tensor], Tensor]) -> Tensor:
        layer = self._calibrated().layer
        x = as_features(x, layer)
        if (home := x.device) != self._device:
            return self._blockwise(x.to(self._device), read).to(home)
        if not torch.linalg.vector_norm(x).item() <= LARGEST:
            refuse_unusable(x.detach())
        if x.shape[0] <= (step := rows_at_once(layer)):
            return read(layer(x).double())
        return torch.cat([read(layer(block).double()) for block in x.split(step)])


def _named(learner: Learner, earlier: Learner | None, x: Any) -> Learner:
    """A new layer keeps the column names of the first table that the head saw."""
    learner.layer.names = earlier.layer.names if earlier else column_names(x)
    return learner


def _like(x: Any, result: Tensor) -> Any:
    return result if isinstance(x, Tensor) else result.numpy()
