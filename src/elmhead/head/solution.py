"""The output weights beta, and the recursive form of their update, which spares small chunks a new Cholesky factor.

That form is Eq. 10 of "FnnmOS-ELM: A Flexible Neural Network Mixed Online Sequential Elm". With P the inverse of
A'A + ridge, new rows A with targets T give, where R R' = I + A P A':

    V = R^-1 A P        beta += V' R^-1 (T - A beta)        P -= V'V

A solution soon gives way to a new one from the sums, so rounding errors cannot build up.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import linear

from elmhead.head.selection import Estimate, estimate, trace_of_p
from elmhead.head.solvers import Factor
from elmhead.kernels.small import product, quickest

FEWEST_PENDING = 4096  # a solution takes in this many rows, or four a column if that is more
FOLDED_FROM = 96  # rows of V: subtracting fewer from P costs more in memory traffic than it saves
# Rounding P's entries moves a'Pa by about the precision, times |a|^2, times P's mean diagonal entry. The last two make
# the steepness. These limits hold each row's error far below the contract.
STEEPEST = {torch.float64: 1e8, torch.float32: 100.0}


class Stored:
    """A file's solution. It predicts, which spares a loaded head its first solve."""

    def __init__(self, beta: Tensor, ridge: float, found: Estimate, rows: int) -> None:
        self.beta, self.ridge, self.estimate, self.rows, self.pending = beta, ridge, found, rows, 0


class Solution:
    """Beta for `rows` rows: those in a factor, and `pending` more by Eq. 10.

    At first P is held as the factor, less V'V for the pending rows. When that gets costly, P is written out.
    """

    def __init__(self, factor: Factor, rows: int, may_round: bool) -> None:
        self.factor, self.ridge, self.rows, self.pending = factor, factor.ridge, rows, 0
        self.beta = factor.beta  # (W, C) float64: the intercept, then the weights
        self.may_round = may_round  # whether P may be float32
        self._p: Tensor | None = None  # (W, W)
        self._v = self.beta.new_empty(0, len(self.beta))  # (k, W), not yet subtracted from P
        self._room = self._v

    @cached_property
    def estimate(self) -> Estimate:
        """As of the factor."""
        return estimate(self.factor)

    @cached_property
    def _mean_p(self) -> float:
        return float(trace_of_p(self.factor, 4)) / len(self.beta)

    def leverage(self, a: Tensor) -> Tensor:
        """a'Pa for each of these rows of A."""
        a = a.double()
        if self._p is None:
            return self.factor.whiten(a.T).square().sum(0) - linear(a, self._v).square().sum(1)
        return (linear(a, self._p.double()) * a).sum(1) - linear(a, self._v.double()).square().sum(1)

    def is_cheaper_than_a_factor(self, rows: int) -> bool:
        """Eq. 10 costs 4 W^2 a row, and a new factor W^3 / 3 at a third of the rate."""
        return rows <= self.beta.shape[0] // 4

    def learn(self, a: Tensor, t: Tensor, root: Tensor | None) -> bool:
        """Take in (D, W) rows of A with (D, C) targets. `root` (D, 1) holds the roots of the rows' weights.

        Returns False, with beta as it was, where it is time for a new factor or Eq. 10 would be inexact.
        """
        count, width = a.shape
        if self.pending + count > max(FEWEST_PENDING, 4 * width):
            return False
        if self._v.shape[0] >= (width // 4 if self._p is None else FOLDED_FROM):
            self._fold()
        if root is not None:
            a, t = a * root, t * root
        if self.beta is self.factor.beta:
            self.beta = self.beta.clone()
        rounded = a if a.dtype is self._v.dtype else a.to(self._v.dtype)
        if not torch.linalg.vector_norm(rounded).item() ** 2 / count * self._mean_p < STEEPEST[rounded.dtype]:
            return False
        if self._p is None:
            a_times_p = solve_triangular(self.factor.lower.T, self.factor.whiten(rounded.T), upper=True).T
        else:
            a_times_p = product(rounded, self._p)
        self._update(rounded, t, a_times_p, self._v, self.beta, self._next_rows(count))
        self.pending, self.rows = self.pending + count, self.rows + count
        return True

    @staticmethod
    def _update(a: Any, t: Any, a_times_p: Any, v: Any, beta: Any, new_v: Any) -> None:
        """Eq. 10. `a_times_p` is for P without V'V; `beta` is changed, and `new_v` filled."""
        if a.shape[0] == 1:  # R is a number
            a, t, a_times_p, v, beta, new_v = quickest(a, t, a_times_p, v, beta, new_v)
            a_times_p -= a @ v.T @ v
            scale = (1 + (a_times_p @ a.T).item()) ** -0.5
            new_v[:] = a_times_p * scale
            beta += new_v.T * ((t - product(a, beta)) * scale)
            return
        a_times_p.addmm_(linear(a, v), v, alpha=-1)
        identity = torch.eye(len(a), dtype=a.dtype, device=a.device)
        r = torch.linalg.cholesky_ex(identity.addmm(a_times_p, a.T))[0]
        r_inverse, error = solve_triangular(r, identity, upper=False), t.addmm(a.double(), beta, alpha=-1)
        beta += torch.mm(r_inverse, a_times_p, out=new_v).T @ (r_inverse @ error.to(a.dtype))

    def _next_rows(self, count: int) -> Tensor:
        """Give V this many more rows, and return them to be filled."""
        start, width = self._v.shape
        stop = start + count
        if stop > self._room.shape[0]:
            self._room = self._v.new_empty(2 * stop + FOLDED_FROM, width)
            self._room[:start] = self._v
        self._v = self._room[:stop]
        return self._room[start:stop]

    def _fold(self) -> None:
        """P -= V'V."""
        if self._p is not None:
            self._p.addmm_(self._v.T, self._v, alpha=-1)
        else:
            problem = self.factor.problem
            usual_steepness = float(problem.gram.trace()) / problem.mass * self._mean_p
            dtype = torch.float32 if self.may_round and 3 * usual_steepness < STEEPEST[torch.float32] else torch.float64
            v, self._room = self._v.to(dtype), self._room.to(dtype)
            inverse = torch.cholesky_inverse(self.factor.lower.to(dtype)).T.contiguous()
            self._p = inverse.addmm_(v.T, v, alpha=-1)
        self._v = self._room[:0]
