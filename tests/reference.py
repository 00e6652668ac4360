"""Data and independent answers that the tests compare with."""

import numpy as np
from sklearn.linear_model import Ridge


def blobs(rows=300, features=8, classes=3, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return 2 * random.normal(size=(classes, features))[y] + random.normal(size=(rows, features)), y


def stream(head, x, y, chunk, read=False, weight=None):
    for start in range(0, len(x), chunk):
        rows = slice(start, start + chunk)
        head.partial_fit(x[rows], y[rows], None if weight is None else weight[rows])
        if read:
            head(x[:1])
    return head


def assert_batch(head, x, y, weight=None, tolerance=1e-6):
    """The contract: scikit-learn's ridge on the head's activations, at the rows learned and at others."""
    y = np.asarray(y)
    targets = (y[:, None] == np.unique(y)).astype(float) if head.task == "classification" else y
    ridge = Ridge(alpha=head.ridge_, fit_intercept=head.settings.intercept, solver="svd")
    ridge.fit(head.activations(x).cpu().numpy(), targets, sample_weight=weight)
    probe = np.concatenate([x, (x + np.roll(x, 1, 0)) / 2])
    found = head(probe).numpy()
    expected = ridge.predict(head.activations(probe).numpy()).reshape(found.shape)
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


def balanced_scores(head, x, y):
    """The scores at `x` when each class's mean has the same weight, and each row's distance from it has weight 1."""
    a = np.column_stack([np.ones(len(x)), head.activations(x).cpu().numpy()])
    classes, codes = np.unique(y, return_inverse=True)
    means = np.stack([a[codes == code].mean(0) for code in range(len(classes))])
    scatter, share = a - means[codes], len(x) / len(classes)
    matrix = scatter.T @ scatter + share * means.T @ means + head.ridge_ * np.diag(np.arange(a.shape[1]) > 0)
    return a @ np.linalg.solve(matrix, share * means.T)
