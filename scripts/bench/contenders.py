"""elmhead, its peers and a bare loop behind one interface. Each runs in a process of its own, and imports only then.

`learn` defers all the work that its library allows; `read` brings the output weights up to date and predicts.
"""

import numpy as np

RIDGE = 1.0


class Contender:
    one_hot = True
    first_rows = 0  # that its first chunk must have

    def prepare(self, x, t):
        """Put the data, untimed, in the form that this library likes best."""
        return x, t


class Torch(Contender):
    def __init__(self, work, dtype, device):
        self.work, self.device = work, device

    def prepare(self, x, t):
        import torch

        return torch.from_numpy(x).to(self.device), torch.from_numpy(t).to(self.device)


class Head(Torch):
    one_hot = False

    def start(self):
        from elmhead import OSELM

        self.head = OSELM(self.work.hidden, ridge=RIDGE)

    def learn(self, x, t):
        self.head.partial_fit(x, t)

    def read(self, x):
        return self.head(x)


class Defaults(Head):
    def start(self):
        from elmhead import OSELM

        self.head = OSELM(self.work.hidden)

    def read(self, x):
        return self.head.predict_proba(x)


class Classifier(Head):
    def prepare(self, x, t):
        return x, t

    def start(self):
        from elmhead.sklearn import OSELMClassifier

        self.estimator = OSELMClassifier(self.work.hidden, ridge=RIDGE)

    @property
    def head(self):
        return self.estimator.head_

    def learn(self, x, t):
        self.estimator.partial_fit(x, t)

    def read(self, x):
        return np.eye(self.work.classes)[self.estimator.predict(x)]


class Regressor(Classifier):
    one_hot = True

    def start(self):
        from elmhead.sklearn import OSELMRegressor

        self.estimator = OSELMRegressor(self.work.hidden, ridge=RIDGE, direct=False)  # the peers have no links

    def read(self, x):
        return self.estimator.predict(x)


class Loop(Torch):
    """Eq. 10, well grouped, with a float32 projection, checking nothing."""

    def start(self):
        import torch

        self.torch, work, options = torch, self.work, {"device": self.device, "dtype": torch.float64}
        self.w = torch.randn(work.inputs, work.hidden, device=self.device) / work.inputs**0.5
        self.b = torch.randn(work.hidden, device=self.device)
        self.p, self.beta = torch.eye(work.hidden, **options) / RIDGE, torch.zeros(work.hidden, work.classes, **options)

    def _h(self, x):
        return self.torch.addmm(self.b, x, self.w).relu_().double()

    def learn(self, x, t):
        linalg, h = self.torch.linalg, self._h(x)
        hp = h @ self.p
        inner = hp @ h.T
        inner.diagonal().add_(1)
        root = linalg.cholesky_ex(inner)[0]
        v = linalg.solve_triangular(root, hp, upper=False)
        self.beta.addmm_(v.T, linalg.solve_triangular(root, t.addmm(h, self.beta, alpha=-1), upper=False))
        self.p.addmm_(v.T, v, alpha=-1)

    def read(self, x):
        return self._h(x) @ self.beta


class Peer(Contender):
    def __init__(self, work, dtype, device):
        self.work, self.dtype = work, dtype

    def prepare(self, x, t):
        return x.astype(self.dtype), t.astype(self.dtype)


class Hpelm(Peer):
    def start(self):
        from hpelm import ELM

        work = self.work
        self.elm = ELM(
            work.inputs, work.classes, precision="double" if self.dtype == "float64" else "single", norm=RIDGE
        )
        self.elm.add_neurons(work.hidden, "tanh")
        self.elm.nnet.func["tanh"] = lambda x, w, b: np.maximum(x @ w + b, 0)  # it has no ReLU of its own
        assert work.hidden == self.elm.nnet.L

    def learn(self, x, t):
        self.elm.nnet.add_batch(x, t)

    def read(self, x):
        self.elm.nnet.solve()
        return self.elm.predict(x)


class ScikitElm(Peer):
    def start(self):
        from skelm import ELMRegressor

        self.elm = ELMRegressor(alpha=RIDGE, n_neurons=self.work.hidden, ufunc="relu", random_state=0)

    def learn(self, x, t):
        self.elm.partial_fit(x, t, compute_output_weights=False)

    def read(self, x):
        return self.elm.partial_fit(None, None).predict(x)


class PyRcn(Peer):
    def start(self):
        from pyrcn.extreme_learning_machine import ELMRegressor

        self.elm, self.last = (
            ELMRegressor(hidden_layer_size=self.work.hidden, input_activation="relu", alpha=RIDGE),
            None,
        )

    def learn(self, x, t):  # it solves only along with a chunk, so the last one waits
        if self.last:
            self.elm.partial_fit(*self.last, postpone_inverse=True)
        self.last = x, t

    def read(self, x):
        self.elm.partial_fit(*self.last)
        self.last = None
        return self.elm.predict(x)


class PyOselm(Peer):
    def start(self):
        from pyoselm import OSELMRegressor

        self.first_rows = self.work.hidden
        self.elm = OSELMRegressor(
            self.work.hidden, "relu", use_woodbury=self.work.chunk < self.work.hidden, random_state=0
        )

    def learn(self, x, t):
        self.elm.partial_fit(x, t)

    def read(self, x):
        return self.elm.predict(x)


PEERS = {"hpelm": Hpelm, "scikit-elm": ScikitElm, "PyRCN": PyRcn, "pyoselm": PyOselm}
HEADS = {"elmhead": Head, "defaults": Defaults, "classifier": Classifier, "regressor": Regressor}
OURS = HEADS | {"Eq. 10 loop": Loop}
