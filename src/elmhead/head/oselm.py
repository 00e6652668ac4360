"""`OSELM`: the head as users call it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from elmhead.head import branches, confidence, editing, leaving_out, merging, selection
from elmhead.head.familiarity import TYPICAL, Usual
from elmhead.head.hidden import HiddenLayer
from elmhead.head.inputs import LARGEST, as_features, as_weights, checked, column_names, refuse_unusable, to_host
from elmhead.head.learner import Facts, Learner
from elmhead.head.module import HeadModule, reads, writes
from elmhead.head.rows import Chunk
from elmhead.head.settings import CHANGEABLE, Settings, require_memory
from elmhead.head.solution import Solution
from elmhead.head.solvers import solve
from elmhead.head.targets import Targets
from elmhead.kernels.small import quickest


class OSELM(HeadModule):
    """An online sequential extreme learning machine: random, fixed hidden nodes and a least-squares readout.

    The nodes turn inputs into activations H. After any sequence of chunks, the readout minimises
    `|H coef' + intercept - T|^2 + ridge |coef|^2` over all rows seen, where T holds the targets, one-hot for classes.
    So the head equals scikit-learn's `Ridge(alpha=head.ridge_)` fitted in float64 on `head.activations(x)`.

    Everywhere, `x` is (rows, features): a tensor, an array or a DataFrame. `y` is (rows,) labels or numbers, or
    (rows, outputs) for several labels or numbers a row. `sample_weight` is (rows,), and a row of weight 0 is left out.
    A refused call raises ValueError and changes nothing.

    Args:
        hidden: the number of nodes, S.
        activation: relu, sigmoid, tanh, gelu, sine or rbf.
        ridge: the penalty, or "auto" to choose it by generalised cross-validation.
        solver: "gram" (Cholesky of the sums), "recursive" (Eq. 10), or "auto" for the cheaper at each read.
        task: classification, multilabel (a 0/1 matrix; classification recognises one too) or regression.
        seed: fixes the nodes. With one seed, fewer nodes are a prefix of more.
        forgetting: each new row multiplies the weight of all earlier rows by this.
        class_weight: "balanced" makes every class count equally; a dict gives labels their weights.
        direct: also pass the scaled inputs straight to the readout; "auto" does so for wide inputs.
        init: "normal", "uniform", or "anchored" to put each node's kink or centre at a calibration row.
        scale: centre and scale the inputs, pull far values in, and divide the weights by the root of their number.
        intercept: fit an unpenalised intercept.
        spare: this many last inputs are zero for now, and may later carry a new category as a code of length 1.
        layer: "plain" weighs all inputs alike; "embedding" suits a pretrained network's features, and "table" a table.
        table_columns: for an embedding, this many of a table's columns follow it, ahead of any spare inputs.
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
        direct: bool | str = "auto",
        init: str = "normal",
        scale: bool = True,
        intercept: bool = True,
        spare: int = 0,
        layer: str = "plain",
        table_columns: int = 0,
    ) -> None:
        super().__init__()
        shape = direct, init, scale, intercept, spare, layer, table_columns
        self.settings = Settings(hidden, activation, ridge, solver, task, seed, forgetting, class_weight, *shape)
        require_memory(self.settings.hidden, 0, torch.device("cpu"))

    # Learning

    @writes
    def calibrate(self, x: Any, labels: Any = None, *, targets: Any = None, final: bool = True) -> Self:
        """Make the hidden layer for inputs like `x`, without learning them.

        Args:
            x: (rows, features), a sample of the inputs to come.
            labels: classes to expect, as in `expect`.
            targets: the sample's `y`, which shows the table layer what matters. Other layers need none.
            final: keep this layer for good, in `fit` too. Otherwise the head calibrates again if the sample misled.
        """
        old = self._learner if self.rows_seen else None
        kept = old.kept() if old and old.facts.warming_up else None
        if old and not kept:
            raise ValueError(
                "Only a stream of under 512 rows can be calibrated again, as any other head's file no longer holds its "
                "rows. Calibrate a new head instead."
            )
        sample = self._features(x, old).detach()
        if not len(sample):
            raise ValueError("Calibration needs at least one row.")
        refuse_unusable(sample)
        t = None
        if targets is not None and self.settings.layer == "table":
            t = checked(sample, targets, None, Targets(self.settings.task), None)[1].t
        learner = Learner.calibrated(self.settings, sample, t, None, old.layer if old else None)
        if not old:  # an earlier layer hands its names on
            learner.layer.names = column_names(x)
        if final:
            learner.facts = Facts(pinned=True)
        if old and kept:
            learner.learn(old.targets, kept)
            learner.lineage = old.lineage
        if labels is not None and self.settings.task == "classification":
            _expect(learner, labels)
        return self._adopt(learner)

    @writes
    def expect(self, classes: Any) -> Self:
        """Give each of `classes` its place in `classes_` and its column of scores now, ahead of its first row."""
        _expect(self._calibrated(), classes)
        return self

    @writes
    def fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start afresh: calibrate on these rows, learn them, and choose the ridge."""
        old = self._learner if self._learner and self._learner.facts.pinned else None
        targets, chunk = self._chunk(old, Targets(self.settings.task), x, y, sample_weight)
        if not chunk.rows:
            raise ValueError("There is nothing to fit: no rows, or all sample weights are zero.")
        if old:
            learner = Learner(self.settings, old.layer, Facts(pinned=True))
            learner.lineage.branch, learner.lineage.spawned = old.lineage.branch, old.lineage.spawned
        else:
            learner = Learner.calibrated(self.settings, *chunk, None)
            learner.layer.names = column_names(x)
        learner.learn(targets, _weighed(learner, targets, chunk))
        learner.choose_afresh()
        learner.solution()
        return self._adopt(learner)

    @writes
    def partial_fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn one more chunk, of any size. It may bring new classes, or further columns of labels."""
        learner = self._learner
        known = learner.targets if learner else Targets(self.settings.task)
        targets, chunk = self._chunk(learner, known, x, y, sample_weight)
        if not chunk.rows:
            return self
        if learner:
            learner.learn(targets, _weighed(learner, targets, chunk))
            return self
        learner = Learner.warming_up(self.settings, chunk)
        learner.layer.names = column_names(x)
        learner.learn(targets, _weighed(learner, targets, chunk))
        return self._adopt(learner)

    @writes
    def forget(self, x: Any, y: Any, sample_weight: Any = None, *, approximate: bool = False) -> Self:
        """Remove rows that were learned, with the weights they had. A class leaves with its last row.

        With `approximate`, you vouch that they were learned, though perhaps with slightly other values: from a network
        in another precision, say. The head then keeps its ridge high enough to hide the difference.
        """
        learner = self._fitted()
        chunk = self._learned(x, y, sample_weight)
        if chunk.rows:
            learner.forget(chunk, approximate)
        return self

    @writes
    def rename(self, old: Any, new: Any) -> Self:
        """Call the class `old` by the name `new`. If that is a class already, the two become one."""
        editing.rename(learner := self._fitted(), old, new)
        return self._adopt(learner)

    @writes
    def retire(self, label: Any) -> Self:
        """Never predict this class again, unless it is taught afresh. With several labels a row, drop this column."""
        editing.retire(learner := self._fitted(), label)
        return self._adopt(learner)

    @writes
    def configure(self, **changes: Any) -> Self:
        """Change `ridge`, `solver`, `forgetting` or `class_weight` after training.

        A ridge, and `class_weight="balanced"` or its removal, apply to all rows seen. A dict of weights and
        `forgetting` apply to the rows to come.
        """
        if fixed := changes.keys() - set(CHANGEABLE):
            raise ValueError(f"{min(fixed)} cannot change after training; only {', '.join(CHANGEABLE)} can.")
        settings, learner = replace(self.settings, **changes), self._learner
        _require_one_label(settings, self.task)
        if learner and learner.facts.format_1_weights and not settings.balanced:
            raise ValueError("This head is from a file of format 1, where balance is part of the sums; fit it afresh.")
        if learner:
            learner.configure(settings)
        self.settings = settings
        return self

    @writes
    def spawn(self) -> "OSELM":
        """An empty head with this one's settings and hidden layer, to train apart and `merge` later."""
        return _holding(merging.spawn(self._calibrated()))

    def merge(self, other: "OSELM", base: "OSELM | None" = None) -> Self:
        """Add the rows of `other`, which must share this head's hidden layer, and is left as it is.

        If both began as copies of one head, give that as `base`: only what `other` has changed since is added.
        """
        heads: set[OSELM] = {self, other, base or self}
        with ExitStack() as locks, torch.inference_mode():
            for head in sorted(heads, key=id):  # one order, so no deadlock
                locks.enter_context(head._lock)
            if base is not None and base.calibrated:
                return self._adopt(branches.merged(self._calibrated(), other._calibrated(), base._calibrated()))
            merging.merge(self._calibrated(), other._calibrated())
        return self

    @writes
    def all_reduced(self) -> "OSELM":
        """A new head with the rows of every torch.distributed process, all of which must call this."""
        return _holding(merging.all_reduced(self._calibrated()))

    @writes
    def flush(self) -> Self:
        """Add the rows that are waiting to the sums now. A read does so anyway; this is for timing."""
        self._calibrated().flush()
        return self

    @writes
    def choose_ridge(self) -> Self:
        """Choose an automatic ridge afresh on all rows seen, as `fit` does."""
        self._fitted().choose_afresh()
        self._fitted().solution()
        return self

    # Reading

    @reads
    def forward(self, x: Any) -> Tensor:
        """(rows, outputs) float64 scores; the columns follow `classes_`. A 1-D regression target gives (rows,)."""
        learner = self._fitted()
        scores = self._blockwise(x, learner.scores)
        if learner.targets.task == "regression":
            scores = scores + learner.offset.to(scores.device)
        return scores[:, 0] if learner.targets.flat else scores

    @reads
    def activations(self, x: Any) -> Tensor:
        """H, (rows, width) float64: the direct links, if any, then the nodes."""
        return self._blockwise(x, lambda block: self.layer_(block)[:, 1:].double())

    @reads
    def predict(self, x: Any) -> Any:
        """Labels, a 0/1 matrix or numbers, shaped as `y` was: a tensor for a tensor, but an array for text labels."""
        scores, task = self.forward(x), self.task
        if task != "classification":
            return _like(x, scores if task == "regression" else (scores > 0.5).long())
        labels = self.classes_[to_host(quickest(scores.detach())[0].argmax(1))[0]]
        is_tensor = isinstance(x, Tensor) and labels.dtype.kind != "U"
        return torch.from_numpy(labels).to(scores.device) if is_tensor else labels

    @reads
    def predict_proba(self, x: Any) -> Any:
        """Calibrated probabilities, (rows, classes); the columns follow `classes_`."""
        scores = self.forward(x)  # first, so that waiting rows and a small x share one solve
        return _like(x, self.link()(scores))

    @writes
    def link(self) -> confidence.Link:
        """The map from scores to probabilities."""
        return self._link(self._fitted().facts.sharpening)

    def _link(self, sharpening: float) -> confidence.Link:
        learner = self._fitted()
        if self.task == "regression":
            raise ValueError("A regression head has no probabilities; see predict_interval.")
        found, is_old = learner.estimate(), learner.facts.from_format_1
        return confidence.link_of(found, learner.layer.used, self.task == "multilabel", sharpening, is_old)

    @writes
    def tune_probabilities(self, x: Any, y: Any) -> Self:
        """Refine the probabilities on held-out rows. Worth doing when the backbone was trained on the head's rows."""
        learner, scores = self._fitted(), self.forward(x).detach().cpu()
        y = learner.targets.checked(to_host(y)[0], len(scores))[1]
        known = torch.from_numpy(np.isin(y, self.classes_) if y.ndim == 1 else np.ones(len(y), bool))
        truth = torch.from_numpy(y[:, None] == self.classes_ if y.ndim == 1 else y[:, : len(self.classes_)])
        learner.facts.sharpening = confidence.best_sharpening(self._link, scores[known], truth[known])
        return self

    @writes
    def familiarity(self, x: Any) -> Any:
        """(rows,) from 0 to 1: the share of ordinary new rows that are less like the learned ones than this row is."""
        distances, usual = self._fitted().familiar()
        return _like(x, (usual or TYPICAL).share_further(self._blockwise(x, distances)))

    @writes
    def tune_familiarity(self, x: Any) -> Self:
        """Take held-out rows as the ordinary ones. Worth doing when the backbone was trained on the head's rows."""
        learner = self._fitted()
        if usual := Usual.of(self._blockwise(x, learner.familiar()[0]), learner.rows):
            learner.set_usual(usual)
        return self

    @reads
    def predict_interval(self, x: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """Lower and upper bounds, each shaped as `predict`'s result, that hold a new row's target with this chance."""
        learner = self._fitted()
        if self.task != "regression":
            raise ValueError("Only a regression head has prediction intervals; see predict_proba.")
        with torch.inference_mode():
            solution = learner.estimated()
        leverage = self._blockwise(x, lambda block: solution.leverage(learner.layer(block.detach())))
        return _interval(x, solution, self.forward(x), leverage, coverage)

    @writes
    def leave_one_out(self, x: Any, y: Any, sample_weight: Any = None) -> Tensor:
        """For rows that were learned: the scores that each would get if it alone had been left out, at this ridge.

        They are exact, and shaped as `head(x)`. A class's only row gets the score 0 for that class.
        """
        return self._left_out(x, y, sample_weight)[0]

    @writes
    def leave_one_out_interval(
        self, x: Any, y: Any, coverage: float = 0.9, sample_weight: Any = None
    ) -> tuple[Any, Any]:
        """For rows that were learned: `predict_interval` as if each had been left out."""
        if self.task != "regression":
            raise ValueError("Only a regression head has prediction intervals; see predict_proba.")
        return _interval(x, self._fitted().estimated(), *self._left_out(x, y, sample_weight), coverage)

    def _left_out(self, x: Any, y: Any, weight: Any) -> tuple[Tensor, Tensor]:
        learner, chunk = self._fitted(), self._learned(x, y, None)
        if weight is not None:  # a row of weight 0 still gets its scores
            chunk = chunk._replace(weight=chunk.weights() * as_weights(to_host(weight)[0], chunk.rows))
        scores, leverage = leaving_out.left_out(learner, chunk)
        home = x.device if isinstance(x, Tensor) and not x.is_mps else torch.device("cpu")
        return (scores[:, 0] if learner.targets.flat else scores).to(home), leverage.to(home)

    @property
    def task(self) -> str:
        return self._learner.targets.task if self._learner else self.settings.task

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels; for several labels or numbers a row, the column numbers."""
        return self._fitted().targets.known

    @property
    @writes
    def class_rows_(self) -> np.ndarray:
        """How many rows have each of `classes_`."""
        return self._fitted().class_rows().astype(int)

    @property
    def calibrated(self) -> bool:
        return self._learner is not None

    @property
    def rows_seen(self) -> int:
        return self._learner.rows if self._learner else 0

    @property
    @reads
    def ridge_(self) -> float:
        """The penalty in use: the one asked for, unless that is "auto" or too low for the sums' precision."""
        return self._fitted().ridge()

    @property
    def layer_(self) -> HiddenLayer:
        return self._calibrated().layer

    @property
    @reads
    def coef_(self) -> Tensor:
        """(outputs, width), as in scikit-learn."""
        return self._fitted().solution().beta[1:].T.clone()

    @property
    @reads
    def intercept_(self) -> Tensor:
        """(outputs,)."""
        learner = self._fitted()
        return learner.solution().beta[0] + learner.offset

    # Choosing S, and knowing what H is worth

    @writes
    def diagnostics(self, exact: bool = True) -> dict[str, float]:
        """H's numerical `rank`, as far as H'H resolves it, and its effective `degrees_of_freedom` at `ridge_`.

        Without `exact` there are no eigenvalues to wait for: no rank, and the estimate that chose the ridge.
        """
        learner = self._fitted()
        factor = learner.factored(fresh=True).factor
        if not exact:
            return {"degrees_of_freedom": learner.estimate().freedom}
        return selection.diagnostics(factor.problem, factor.ridge, float(learner.sums.rounding.sum().sqrt()))

    @writes
    def path(self, hidden: Iterable[int], ridge: Iterable[float]) -> np.ndarray:
        """The cross-validated error that smaller heads would have, as a share of the targets' variance.

        Returns (sizes, ridges): a row for each number of nodes in `hidden`, and a column for each `ridge`.
        """
        learner, ridges, errors = self._fitted(), list(ridge), []
        learner.estimate()  # which counts the near copies
        problem = learner.problem()
        for nodes in hidden:
            found = (selection.estimate(solve(problem.leading(self._columns(nodes)), value)) for value in ridges)
            errors.append([one.unexplained(self.task != "regression") * one.inflation() for one in found])
        return np.array(errors)

    @writes
    def truncate(self, hidden: int) -> Self:
        """Keep the first `hidden` nodes, which gives the head that this S would have learned."""
        learner = self._fitted()
        learner.keep_columns(torch.arange(self._columns(hidden), device=self._device))
        return self._adopt(learner)

    @writes
    def prune(self, n: int) -> Self:
        """Keep the `n` most useful columns of H (nodes and direct links). The head goes on learning with them."""
        learner = self._fitted()
        if not 1 <= n <= learner.layer.width:
            raise ValueError(f"n must be from 1 to {learner.layer.width}; got {n}.")
        factor = learner.factored(fresh=True).factor
        learner.keep_columns(selection.most_useful(factor.problem, factor.ridge, n, self.task != "regression"))
        return self._adopt(learner)

    def extra_repr(self) -> str:
        defaults = asdict(OSELM().settings) | {"hidden": None}
        return ", ".join(f"{k}={v!r}" for k, v in asdict(self.settings).items() if v != defaults[k])

    def _columns(self, nodes: int) -> int:
        layer = self.layer_
        if not 1 <= nodes <= len(layer.weight):
            raise ValueError(f"hidden must be from 1 to {len(layer.weight)}; got {nodes}.")
        return len(layer.links) + nodes

    def _features(self, x: Any, learner: Learner | None) -> Tensor:
        x = as_features(x, learner.layer if learner else None)
        return x if self._device is None or x.device == self._device else x.to(self._device)

    def _chunk(
        self, learner: Learner | None, known: Targets, x: Any, y: Any, weight: Any, refuses_far: bool = True
    ) -> tuple[Targets, Chunk]:
        is_final = refuses_far and learner is not None and not learner.facts.warming_up
        targets, chunk = checked(self._features(x, learner), y, weight, known, self.layer_ if is_final else None)
        _require_one_label(self.settings, targets.task)
        return targets, chunk

    def _learned(self, x: Any, y: Any, weight: Any) -> Chunk:
        """Rows that the head is said to have learned, with the weights that it gave them."""
        learner = self._fitted()
        if self.settings.forgetting < 1:
            raise ValueError("With forgetting below 1 a row's weight depends on its age, so it cannot be removed.")
        targets, chunk = self._chunk(learner, learner.targets, x, y, weight, refuses_far=False)
        if targets is not learner.targets:
            unknown = np.setdiff1d(targets.known, self.classes_)[0].item()
            raise ValueError(f"This head has not learned the class {unknown!r}.")
        return _weighed(learner, targets, chunk)

    def _blockwise(self, x: Any, read: Callable[[Tensor], Tensor]) -> Tensor:
        layer = self.layer_
        x = as_features(x, layer)
        if (home := x.device) != self._device:
            return self._blockwise(x.to(self._device), read).to(home)
        if not torch.linalg.vector_norm(x).item() <= LARGEST:
            refuse_unusable(x.detach())
        return read(x) if x.shape[0] <= layer.block else torch.cat([read(block) for block in x.split(layer.block)])


def _holding(learner: Learner) -> OSELM:
    return OSELM(**asdict(learner.settings))._adopt(learner)


def _require_one_label(settings: Settings, task: str) -> None:
    if settings.class_weight and task != "classification":
        raise ValueError("class_weight needs one label a row.")


def _expect(learner: Learner, classes: Any) -> None:
    if learner.targets.task != "classification" or np.ndim(classes := to_host(classes)[0]) != 1:
        raise ValueError("Only a head with one label a row has classes to expect, and they come as a flat list.")
    if (targets := learner.targets.checked(classes, len(classes))[0]) is not learner.targets:
        learner.retarget(targets)


def _weighed(learner: Learner, targets: Targets, chunk: Chunk) -> Chunk:
    """The chunk with its classes' weights. Balance needs none: it is worked out from the sums."""
    settings, from_file = learner.settings, learner.facts.format_1_weights
    if not from_file and (settings.class_weight is None or settings.balanced):
        return chunk
    by_class = settings.class_weights(targets.known, from_file)
    return chunk._replace(weight=chunk.weights() * by_class[to_host(chunk.t)[0]])


def _interval(x: Any, solution: Solution, centre: Tensor, leverage: Tensor, coverage: float) -> tuple[Any, Any]:
    problem = solution.factor.problem
    half = confidence.half_width(solution.estimate, leverage * (problem.mass / problem.evidence), coverage)
    return _like(x, centre - half.view_as(centre)), _like(x, centre + half.view_as(centre))


def _like(x: Any, result: Tensor) -> Any:
    return result if isinstance(x, Tensor) else result.numpy()
