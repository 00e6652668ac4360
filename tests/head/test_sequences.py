"""Any sequence of calls leaves the head equal to scikit-learn's ridge on the rows that it should hold."""

import copy
import pickle
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from reference import balanced_scores
from sklearn.linear_model import Ridge

from elmhead import OSELM
from elmhead.head import kept

pytestmark = pytest.mark.filterwarnings("ignore::elmhead.head.StaleScaleWarning")
SEEDS = st.integers(0, 10_000)
CHUNKS = st.fixed_dictionaries(
    {
        "rows": st.sampled_from([1, 2, 5, 30, 200, 700]),
        "seed": SEEDS,
        "weighted": st.sampled_from([False, False, True]),
        "oddity": st.sampled_from([None, None, None, "stray", "shift", "new output"]),
    }
)


class Calls(RuleBasedStateMachine):
    """`self.x`, `self.y` and `self.weight` are the rows that the head should hold."""

    @initialize(
        task=st.sampled_from(["classification", "multilabel", "regression"]),
        dtype=st.sampled_from([np.float32, np.float64]),
        hidden=st.sampled_from([5, 40, 120]),
        inputs=st.sampled_from([2, 6, 16, 40]),
        ridge=st.sampled_from(["auto", "auto", 0.1, 10.0]),
        solver=st.sampled_from(["auto", "auto", "gram", "recursive"]),
        layer=st.sampled_from(["plain", "plain", "plain", "embedding", "table"]),
        kept_bytes=st.sampled_from([0, kept.KEPT_BYTES]),
        first=CHUNKS,
    )
    def start(self, task, dtype, hidden, inputs, ridge, solver, layer, kept_bytes, first):
        self.budget = mock.patch.object(kept, "KEPT_BYTES", kept_bytes)
        self.budget.start()
        self.head = OSELM(hidden, ridge=ridge, solver=solver, task=task, layer=layer)
        self.task, self.dtype, self.inputs, self.outputs = task, dtype, inputs, 2
        self.x = self.y = self.weight = None
        self.partial_fit(first)

    def teardown(self):
        if hasattr(self, "head"):
            self.budget.stop()
            self.read(50)

    def chunk(self, rows, seed, weighted, oddity):
        random = np.random.default_rng(seed)
        self.outputs += oddity == "new output" and self.task != "regression"
        z = random.normal(size=(rows, self.inputs))
        signal = np.sin(z[:, :1] * np.arange(1, self.outputs + 1) + z[:, 1:2]) + random.normal(0, 0.2, (rows, 1))
        y = {"classification": 10 - signal.argmax(1), "multilabel": 1.0 * (signal > 0.5), "regression": signal + 3}
        z[0, 0] += 1e7 * (oddity == "stray")
        z[:, 1] += 5 * (oddity == "shift")
        weight = random.uniform(0.2, 3, rows) if weighted else None
        return (z * np.geomspace(0.01, 100, self.inputs)).astype(self.dtype), y[self.task], weight

    def remember(self, x, y, weight):
        weight = np.ones(len(x)) if weight is None else weight
        if self.x is not None and len(self.x):
            old = np.pad(self.y, ((0, 0), (0, y.shape[1] - self.y.shape[1]))) if y.ndim == 2 else self.y
            x, y, weight = (np.concatenate(pair) for pair in ((self.x, x), (old, y), (self.weight, weight)))
        self.x, self.y, self.weight = x, y, weight

    @rule(chunk=CHUNKS)
    def partial_fit(self, chunk):
        rows = self.chunk(**chunk)
        self.head.partial_fit(*rows)
        self.remember(*rows)

    @rule(chunk=CHUNKS)
    def fit(self, chunk):
        rows, self.x = self.chunk(**chunk), None
        self.head.fit(*rows)
        self.remember(*rows)

    @rule(chunk=CHUNKS, saved=st.booleans())
    def merge(self, chunk, saved):
        rows = self.chunk(**chunk)
        other = self.head.spawn().partial_fit(*rows)
        self.head.merge(pickle.loads(pickle.dumps(other)) if saved else other)
        self.remember(*rows)

    @precondition(lambda self: len(self.x))
    @rule(seed=SEEDS, left=st.sampled_from([0, 1, 3, 0.5, 0.98]))
    def forget(self, seed, left):
        order = np.random.default_rng(seed).permutation(len(self.x))
        stay, gone = np.split(order, [left if isinstance(left, int) else int(left * len(order))])
        self.head.forget(self.x[gone], self.y[gone], self.weight[gone])
        self.x, self.y, self.weight = self.x[stay], self.y[stay], self.weight[stay]

    @precondition(lambda self: len(self.x))
    @rule(share=st.sampled_from([0.3, 0.9]))
    def prune(self, share):
        self.head.prune(int(share * self.head.layer_.width) + 1)

    @precondition(lambda self: len(self.x))
    @rule(ours=CHUNKS, theirs=CHUNKS)
    def merge_a_copy(self, ours, theirs):
        base, other, self.head = (pickle.loads(pickle.dumps(self.head)) for _ in range(3))
        self.partial_fit(ours)
        rows = self.chunk(**theirs | {"seed": ours["seed"] + 1})
        self.head.merge(other.partial_fit(*rows), base=base)
        self.remember(*rows)

    @precondition(lambda self: self.task == "classification" and len(self.x))
    @rule(new=st.integers(7, 12))
    def rename(self, new):
        self.head.rename(self.y[0], new)
        self.y = np.where(self.y == self.y[0], new, self.y)

    @rule(through_a_file=st.booleans())
    def save_and_load(self, through_a_file):
        with tempfile.TemporaryDirectory() as folder:
            self.head.save(path := Path(folder, "head"))
            self.head = OSELM.load(path) if through_a_file else copy.deepcopy(self.head)

    @precondition(lambda self: self.task == "classification" and len(self.x) and (self.weight == 1).all())
    @rule()
    def balance_and_back(self):
        found = self.head.configure(class_weight="balanced")(self.x).numpy()
        rows = np.unique(self.y, return_counts=True)[1]
        raised = (rows + 3) / (rows + 1) if self.head.settings.layer == "embedding" else np.ones(1)
        self.assert_close(found, balanced_scores(self.head, self.x, self.y) * raised / raised.min())
        self.head.configure(class_weight=None)

    @rule(rows=st.sampled_from([1, 50]))
    def read(self, rows):
        head, x, y = self.head, self.x, self.y
        assert head.rows_seen == len(x)
        if not len(x):
            return
        asked = np.concatenate([self.chunk(rows, 0, False, None)[0], x[: rows - 1]])
        found = head(asked).numpy()
        targets = 1.0 * (y[:, None] == np.unique(y)) if self.task == "classification" else y
        ridge = Ridge(alpha=head.ridge_, solver="svd").fit(head.activations(x).numpy(), targets, self.weight)
        self.assert_close(found, ridge.predict(head.activations(asked).numpy()).reshape(found.shape))
        assert np.isfinite(
            head.predict_interval(asked) if self.task == "regression" else head.predict_proba(asked)
        ).all()
        assert np.isfinite(head.familiarity(asked)).all()

    def assert_close(self, found, expected):
        tolerance = 1e-4 if self.dtype is np.float32 else 1e-6
        assert np.abs(found - expected).max() <= tolerance * max(np.abs(expected).max(), 1)


TestCalls = Calls.TestCase
TestCalls.settings = settings(
    settings.get_profile("seeded"), max_examples=100, stateful_step_count=12, phases=[Phase.generate]
)  # shrinking takes minutes
