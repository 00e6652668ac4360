"""Eq. 10 of "FnnmOS-ELM: A Flexible Neural Network Mixed Online Sequential Elm", on rows whitened by a Cholesky factor.

With L the factor and U = A L^-T, P is held as L^-T (I - V'V) L^-1, where V gains a row for each row learned. The next L
starts afresh from the sums, so rounding errors cannot build up.
"""

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import linear

from elmhead.head.block import BLOCK

STEEPEST = 1e7  # Eq. 10 loses this factor of float64's precision on rows whose a'Pa is this large
DEFERRED_FROM = 24  # with fewer rows in a chunk, the number of calls matters more than their arithmetic


class Recursion:
    """V, and gamma = L' beta.

    Working out a chunk's rows of V costs as much again as using V. So from the first large chunk on, the rows of U are
    stored as they are: V = R^-1 stored, where R is the Cholesky factor of I + UU', and gamma lacks the term V'E.
    """

    def __init__(self, gamma: Tensor, reuse: "Recursion | None") -> None:
        self._gamma = gamma  # (W, C)
        self._room: Tensor | None = reuse._room if reuse else None  # (BLOCK, W)
        self._stored = gamma.new_empty(0, len(gamma))  # (k, W)
        self._deferred: tuple[Tensor, Tensor] | None = None  # R (k, k) and E (k, C)

    def gamma(self) -> Tensor:
        if self._deferred is None:
            return self._gamma
        r, e = self._deferred
        return self._gamma.addmm(self._stored.T, solve_triangular(r.T, e, upper=True))

    def _times_v(self, u: Tensor) -> Tensor:
        """U V', (D, k)."""
        overlap = linear(u, self._stored)
        return overlap if self._deferred is None else solve_triangular(self._deferred[0], overlap.T, upper=False).T

    def scores(self, u: Tensor) -> Tensor:
        scores = u.mm(self._gamma)
        return scores if self._deferred is None else scores.addmm_(self._times_v(u), self._deferred[1])

    def leverage(self, u: Tensor) -> Tensor:
        """a'Pa for each row."""
        return u.square().sum(1) - self._times_v(u).square().sum(1)

    def update(self, u: Tensor, t: Tensor) -> bool:
        """Learn (D, W) whitened rows with (D, C) targets. Declines, unchanged, where that would be inexact."""
        if not torch.linalg.vector_norm(u).item() ** 2 < STEEPEST:
            return False
        if self._room is None:
            self._room = u.new_empty(BLOCK, u.shape[1])
        start = self._stored.shape[0]
        stop = start + u.shape[0]
        overlap, error = self._times_v(u), t.addmm(u, self._gamma, alpha=-1)  # (D, k), (D, C)
        if self._deferred is None and stop - start < DEFERRED_FROM:
            p = u.addmm(overlap, self._stored, alpha=-1)
            v, e = _divided(linear(p, u), p, error)
            self._room[start:stop], self._gamma = v, self._gamma.addmm(v.T, e)
        else:
            r, e = self._deferred or (u.new_ones(start).diag(), t.new_zeros(start, t.shape[1]))
            root = _root(linear(u, u).addmm_(overlap, overlap.T, alpha=-1))
            grown = r.new_empty(stop, stop)
            grown[:start, :start], grown[start:, :start], grown[start:, start:] = r, overlap, root
            error = solve_triangular(root, error.addmm_(overlap, e, alpha=-1), upper=False)
            self._room[start:stop], self._deferred = u, (grown, torch.cat([e, error]))
        self._stored = self._room[:stop]
        return True


def _root(inner: Tensor) -> Tensor:
    """The Cholesky factor of I + `inner`, which is overwritten."""
    inner.diagonal().add_(1.0)
    return torch.linalg.cholesky_ex(inner)[0]


def _divided(inner: Tensor, *matrices: Tensor) -> list[Tensor]:
    """Each of `matrices`, divided on the left by the Cholesky factor of I + `inner`."""
    if inner.shape[0] == 1:
        scale = (1 + inner.item()) ** -0.5
        return [matrix.mul_(scale) for matrix in matrices]
    root = _root(inner)
    return [solve_triangular(root, matrix, upper=False) for matrix in matrices]


def is_cheaper(width: int, pending: int, rows: int) -> bool:
    """Eq. 10 costs about D W (W + 4 pending + 3 D) at most, and a new factor W^3 / 3 at under half the rate.

    It is time for one when the pending rows have cost as much. Under 6 rows, products wait on memory and cost as 6 do.
    """
    fits = rows <= width // 4 and pending + rows <= BLOCK
    return fits and (pending + rows) ** 2 * max(6 / rows, 1) <= 0.38 * width**2
