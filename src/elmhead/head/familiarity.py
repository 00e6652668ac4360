"""How like the learned rows a new row is.

A row's distance is its Mahalanobis distance, in H, to the nearest class's mean. That follows from the sums, and so does
the mean distance of ordinary new rows. How widely those distances vary about their mean does not, so it is measured on
rows while the head has some, and kept as a few quantiles.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from elmhead.devices import upload
from elmhead.head.hidden import HiddenLayer
from elmhead.head.inputs import to_host
from elmhead.head.rows import Chunk
from elmhead.head.sums import Sums

COLUMNS = 1024  # of H are enough, or up to twice as many if they are all direct links
SHRINKAGE = 1.5  # times the columns' mean variance is added to each, or the directions of least variance would decide
LEVELS = np.linspace(-2.5, 2.5, 21)  # of the quantiles, as standard normal scores
FEWEST_ROWS = 10  # to measure them on
TYPICAL_WIDTH = 0.5  # of the distances' logarithms, where nothing could be measured


class Usual(NamedTuple):
    """The distances of ordinary new rows."""

    quantiles: np.ndarray  # of their logarithms, at LEVELS
    rows: int  # that the head had learned when they were measured

    @classmethod
    def of(cls, distances: Tensor, rows: int) -> "Usual | None":
        logs = np.sort(np.log(to_host(distances)[0]))
        logs = logs[np.isfinite(logs)]
        if len(logs) < FEWEST_ROWS:
            return None
        scores = torch.special.ndtri(torch.from_numpy(np.arange(1, len(logs) + 1) / (len(logs) + 1))).numpy()
        beyond_the_rows = LEVELS - LEVELS.clip(scores[0], scores[-1])
        return cls(np.interp(LEVELS, scores, logs) + beyond_the_rows * logs.std(), rows)

    def share_further(self, distances: Tensor) -> Tensor:
        """The share of ordinary rows that are further away than each of these."""
        quantiles = upload(self.quantiles + 1e-9 * LEVELS, distances.device)  # strictly rising
        logs = distances.log()
        within = logs.clamp(quantiles[0], quantiles[-1])
        below = (torch.searchsorted(quantiles, within) - 1).clamp(0, len(LEVELS) - 2)
        steps = below + (within - quantiles[below]) / (quantiles[below + 1] - quantiles[below])
        score = LEVELS[0] + steps * (LEVELS[1] - LEVELS[0]) + (logs - within) / TYPICAL_WIDTH
        return torch.special.erfc(score / 2**0.5) / 2


TYPICAL = Usual(TYPICAL_WIDTH * LEVELS - TYPICAL_WIDTH**2 / 2, 0)


class Distances:
    """Squared distances to the nearest class, in units of their expected mean. Without classes, all rows are one."""

    def __init__(self, sums: Sums, layer: HiddenLayer, has_classes: bool, evidence: float) -> None:
        """The rows count as `evidence` distinct ones."""
        width = min(layer.width, max(COLUMNS, min(len(layer.links), 2 * COLUMNS)))
        self.layer = layer if width == layer.width else layer.subset(torch.arange(width, device=layer.device))
        self.rows, self.has_classes, self.repeats = sums.rows, has_classes, max(sums.evidence / evidence, 1)
        columns, one = slice(1, width + 1), sums.gram.new_ones(1)
        if has_classes:
            totals, self.masses, counts = sums.cross[columns], sums.totals, sums.support
        else:
            totals, self.masses, counts = sums.gram[columns, :1], sums.mass * one, sums.rows * one
        self.counts = torch.where(self.masses > 0, (counts / self.repeats).clamp(min=1), 0)
        means, gram = totals / self.masses.clamp(min=1e-300), sums.gram[columns, columns]

        variation = (gram.trace() - totals.sum(1).square().sum() / sums.mass).clamp(min=1e-9 * sums.mass)
        ridge, identity = SHRINKAGE * variation / width, torch.eye(width, dtype=gram.dtype, device=gram.device)
        scatter = torch.addmm(gram, means, totals.T, alpha=-1).add_(ridge * identity)
        self.whitening = solve_triangular(torch.linalg.cholesky_ex(scatter)[0], identity, upper=False).T
        self.means = means.T @ self.whitening

        # As in generalised cross-validation. With no scatter to go by, rows are taken to be as far apart as classes.
        freedom, independent = width - ridge * self.whitening.square().sum(), evidence - (self.counts > 0).sum()
        expected = freedom / (independent - freedom).clamp(min=0.1) * evidence
        self.unit = torch.where(freedom > 1e-6, expected, width / SHRINKAGE / 2) / sums.mass

    def __call__(self, x: Tensor) -> Tensor:
        """(D,), for new rows."""
        return self._nearest(self._to_means(self._whitened(x)), self.counts)

    def left_out(self, chunk: Chunk) -> Tensor:
        """For rows that were learned, as if each had been left out with its copies. NaN for a class's only row."""
        whitened, weight = self._whitened(chunk.x), upload(chunk.weights() * self.repeats, chunk.x.device)[:, None]
        own = (chunk.t if self.has_classes else chunk.t.new_zeros(chunk.rows, dtype=torch.int64))[:, None]
        away = whitened - self.means[own[:, 0]]
        stretch = self.masses[own] / (self.masses[own] - weight)  # its class's mean moves away from it
        length = away.square().sum(1, keepdim=True)
        rest = 1 - weight * stretch * length  # Sherman and Morrison's formula takes it out of the scatter
        overlap = (away * whitened).sum(1, keepdim=True) - away @ self.means.T
        squares = self._to_means(whitened) + weight * stretch * overlap.square() / rest
        squares.scatter_(1, own, stretch.square() * length / rest)
        counts = self.counts.expand_as(squares).scatter(1, own, self.counts[own] - 1)
        return torch.where(((rest > 0) & (self.counts[own] > 1.5))[:, 0], self._nearest(squares, counts), torch.nan)

    def _whitened(self, x: Tensor) -> Tensor:
        return self.layer(x.detach())[:, 1:].double() @ self.whitening

    def _to_means(self, whitened: Tensor) -> Tensor:
        return whitened.square().sum(1, keepdim=True) - 2 * whitened @ self.means.T + self.means.square().sum(1)

    def _nearest(self, squares: Tensor, counts: Tensor) -> Tensor:
        """The mean of a few rows is itself off, which is not held against a row."""
        fair = torch.where(counts > 0, squares / (1 + 1 / counts), torch.inf)
        return (fair.amin(1) / self.unit).clamp(min=1e-6)
