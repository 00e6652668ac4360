"""What a sample of inputs says about each feature's scale, and about how varied the rows are."""

import math

import numpy as np

SLAB = 2**17  # values of the sample that are in float64 at once, which keeps them in a core's cache


def centre_and_spread(x: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean, and a spread that stays safe when a rare or constant feature later varies."""
    share = np.full(len(x), 1 / len(x)) if weight is None else weight / weight.sum()
    step = max(SLAB // len(x), 1)
    slabs = (x[:, start : start + step].astype(np.float64) for start in range(0, x.shape[1], step))
    low, high, mean, variance, moving = np.hstack([_statistics(slab, share) for slab in slabs])
    varies = high - low > np.maximum(1e-14 * np.abs(mean), 1e-30)
    if not varies.any():
        return mean, np.maximum(np.abs(mean), 1)
    # A feature that mostly rests at one end (a blank pixel, a rare category) is measured on the rows where it moves.
    moving = np.maximum(moving, 1e-12)[varies]
    spread = np.sqrt(variance[varies] / moving * moving.mean())
    spreads = np.maximum(np.abs(mean), np.median(spread))
    spreads[varies] = spread
    return mean, spreads


def _statistics(x: np.ndarray, share: np.ndarray) -> list[np.ndarray]:
    """Each column's least, greatest, mean, variance, and share of rows away from its commoner end."""

    def average(values: np.ndarray) -> np.ndarray:
        return np.einsum("i,ij->j", share, values)  # not BLAS, whose threads would then fight torch's

    low, high, mean = x.min(0), x.max(0), average(x)
    return [low, high, mean, average(np.square(x - mean)), np.minimum(average(x > low), average(x < high))]


def variety(shuffled: np.ndarray) -> float:
    """One over the chance that two rows are equal, if their features were independent. At most 1e15."""
    ties = (np.count_nonzero(shuffled[1:] == shuffled[:-1], axis=0) + 1) / len(shuffled)
    return math.exp(min(-np.log(ties).sum(), 34.5))
