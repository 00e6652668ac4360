"""scikit-learn estimators: thin covers over `OSELM`, which they keep as `head_`."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from elmhead.head import OSELM

FLOATS = (np.float64, np.float32)


class _Estimator(BaseEstimator):
    _task: str
    head_: OSELM
    _applied: dict[str, Any]  # the parameters as the head last got them

    def __init__(
        self,
        hidden: int = 600,
        activation: str = "relu",
        ridge: float | str = "auto",
        *,
        solver: str = "auto",
        forgetting: float = 1.0,
        direct: bool | str = "auto",
        init: str = "normal",
        layer: str = "plain",
        random_state: Any = 0,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.ridge = ridge
        self.solver = solver
        self.forgetting = forgetting
        self.direct = direct
        self.init = init
        self.layer = layer
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        head, (X, y) = self._new_head(), self._rows(X, y, first=True)
        self._check_classes(y)
        self.head_, self._applied = head.fit(X, y, sample_weight), self._parameters()
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn one more chunk, after any change that `set_params` has made; see `OSELM.configure`."""
        first, parameters = not hasattr(self, "head_"), self._parameters()
        head = self._new_head() if first else self.head_
        applied = getattr(self, "_applied", parameters)
        if not first and applied != parameters:
            head.configure(**{name: value for name, value in self.get_params().items() if value != applied[name]})
            self._applied = parameters
        self.head_, self._applied = head.partial_fit(*self._rows(X, y, first), sample_weight), parameters
        return self

    def _parameters(self) -> dict[str, Any]:
        """As `get_params`, which costs more than learning a row."""
        parameters = {name: value for name, value in vars(self).items() if name[0] != "_" and name[-1] != "_"}
        if isinstance(weights := parameters.get("class_weight"), dict):
            parameters["class_weight"] = dict(weights)
        return parameters

    def _check_classes(self, y: Any) -> None:
        """Given every class, refuse a `class_weight` that seems to misspell one, by scikit-learn's rule."""
        weights = getattr(self, "class_weight", None)
        if isinstance(weights, dict) and np.ndim(y) == 1:
            compute_class_weight(weights, classes=np.unique(y), y=y)

    def predict(self, X: Any) -> np.ndarray:
        X = self._inputs(X)
        return self.head_.predict(X)

    @property
    def ridge_(self) -> float:
        return self.head_.ridge_

    def _new_head(self) -> OSELM:
        settings = self.get_params()
        seed = settings.pop("random_state")
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        return OSELM(task=self._task, seed=int(seed), **settings)

    def _is_plain(self, X: Any) -> bool:
        """Whether scikit-learn's checks, which cost more than learning a row, could add nothing to the head's."""
        return (
            type(X) is np.ndarray
            and X.dtype in FLOATS
            and X.shape[1:] == (self.n_features_in_,)
            and X.size > 0
            and not hasattr(self, "feature_names_in_")
        )

    def _rows(self, X: Any, y: Any, first: bool) -> tuple[Any, Any]:
        if not first and self._is_plain(X) and type(y) is np.ndarray:
            return X, y
        X, y = validate_data(self, X, y, reset=first, dtype=FLOATS, multi_output=True, ensure_all_finite=False)
        if self._task == "classification" and y.dtype.kind in "fO" and np.all(y == y):
            check_classification_targets(y)
        return X, y

    def _inputs(self, X: Any) -> Any:
        if not hasattr(self, "head_"):
            check_is_fitted(self, "head_")
        return X if self._is_plain(X) else validate_data(self, X, reset=False, dtype=FLOATS, ensure_all_finite=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class OSELMRegressor(RegressorMixin, _Estimator):
    """OS-ELM regression on one or many targets. The parameters are `OSELM`'s, with `random_state` for `seed`."""

    _task = "regression"

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        X = self._inputs(X)
        return self.head_.predict_interval(X, coverage)


class OSELMClassifier(ClassifierMixin, _Estimator):
    """OS-ELM classification, multi-label too. The parameters are `OSELM`'s, with `random_state` for `seed`."""

    _task = "classification"

    def __init__(
        self,
        hidden: int = 600,
        activation: str = "relu",
        ridge: float | str = "auto",
        *,
        solver: str = "auto",
        forgetting: float = 1.0,
        direct: bool | str = "auto",
        init: str = "normal",
        layer: str = "plain",
        class_weight: str | dict[Any, float] | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            hidden, activation, ridge, solver=solver, forgetting=forgetting, direct=direct, init=init, layer=layer
        )
        self.class_weight = class_weight
        self.random_state = random_state

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Learn one more chunk. `classes` get their columns at once; any other class joins with its first row."""
        is_new = classes is not None and not (hasattr(self, "head_") and np.array_equal(classes, self.classes_))
        if is_new:
            self._check_classes(np.union1d(classes, y) if np.ndim(y) == 1 else y)
        super().partial_fit(X, y, sample_weight)
        if is_new and self.head_.task == "classification":
            self.head_.expect(classes)
        return self

    @property
    def classes_(self) -> np.ndarray:
        return self.head_.classes_

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._inputs(X)
        return self.head_.predict_proba(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Log-probabilities; log-odds for two classes, or for independent labels."""
        X = self._inputs(X)
        logits = self.head_.link().logits(self.head_(X))
        if self.head_.task == "multilabel":
            return logits.numpy()
        return (logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits.log_softmax(1)).numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
