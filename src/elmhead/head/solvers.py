"""The Gram form of the solution: minimise |A beta - T|^2 + ridge |beta[1:]|^2, by a Cholesky factor of the sums.

A = [1, H] has W columns, and the targets T have C. No function here changes its problem.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from elmhead.devices import upload


@dataclass(frozen=True)
class Problem:
    """The normal equations. Column 0 of A is all zeros when there is no intercept."""

    gram: Tensor  # (W, W) A'A; only the lower triangle is valid
    cross: Tensor  # (W, C) A'T
    totals: np.ndarray  # (C,) each target's sum
    squares: np.ndarray  # (C,) and its sum of squares
    mass: float  # the rows' total weight
    evidence: float  # how many observations that is
    intercept: bool
    lift: Tensor | None = None  # (C,) class balancing: the matrix is gram + cross diag(lift) cross'
    least_ridge: float = 0.0  # that its sums can be trusted at

    @property
    def variation(self) -> np.ndarray:
        """(C,) each target's sum of squares about its mean."""
        return np.maximum(self.squares - self.totals**2 / self.mass, 0)

    def matrix(self, out: Tensor | None = None) -> Tensor:
        out = self.gram.clone() if out is None else out.copy_(self.gram)
        return out if self.lift is None else out.addmm_(self.cross * self.lift, self.cross.T)

    def leading(self, columns: int) -> "Problem":
        """The problem of a head that has only the first `columns` of H."""
        stop = columns + 1
        return replace(self, gram=self.gram[:stop, :stop], cross=self.cross[:stop])


class Factor(NamedTuple):
    """A problem solved at one ridge. With L L' = A'A + ridge, to "whiten" is to multiply by the inverse of L."""

    problem: Problem
    ridge: float
    lower: Tensor  # (W, W) L
    whitened: Tensor  # (W, C) A'T, whitened
    beta: Tensor  # (W, C): the intercept, then the output weights

    def whiten(self, columns: Tensor) -> Tensor:
        return solve_triangular(self.lower, columns, upper=False)


def solve(problem: Problem, ridge: float, room: Tensor | None = None) -> Factor:
    """Solve at `ridge`, or at a higher one if the sums are singular there.

    `room` is the `lower` of a factor that is no longer needed. This one takes its memory.
    """
    ridge = max(ridge, problem.least_ridge)
    lower = room if room is not None and room.shape == problem.gram.shape else torch.empty_like(problem.gram)
    while not cholesky_in_place(problem.matrix(lower), ridge, problem.intercept):
        scale = float(problem.gram.diagonal().mean())
        if not ridge < 1e6 * (abs(scale) + 1):
            raise ValueError("The head's sums are damaged: no ridge makes them solvable.")
        ridge = max(10 * ridge, 1e-16 * scale, 1e-300)
    whitened = solve_triangular(lower, problem.cross, upper=False)
    return Factor(problem, ridge, lower, whitened, solve_triangular(lower.T, whitened, upper=True))


def cholesky_in_place(matrix: Tensor, ridge: float, intercept: bool) -> bool:
    """Overwrite the lower triangle of `matrix` + ridge with its Cholesky factor, and say whether there is one."""
    matrix.diagonal()[1:] += ridge
    if not intercept:
        matrix[0, 0] = 1
    info = matrix.new_empty((), dtype=torch.int32)
    torch.linalg.cholesky_ex(matrix.T, upper=True, out=(matrix.T, info))  # column-major, as LAPACK needs: no copy
    return int(info) == 0


def score_errors(factor: Factor, a: Tensor, errors: Tensor, residue: Tensor, sizes: Tensor) -> list[float]:
    """How far rounding in A'A moves the scores of the rows `a` of A, as a share of the (C,) `sizes` of the targets.

    Each row e of the (cases, W) `errors` is one case: entry (i, j) of A'A is off by a random amount of the size
    sqrt(e[i] e[j]). Such a matrix E moves the score of a row a by a'PE beta, where P is the inverse of A'A + ridge.
    In every case, the rows of A'T are also off, with the (W,) variances `residue`, as shares of the `sizes`.
    """
    whitened = factor.whiten(a.T)
    p_times_a = solve_triangular(factor.lower.T, whitened, upper=True)  # (W, rows)
    by_row, by_beta = p_times_a.square().mean(1), (factor.beta / sizes).square()
    mean_squares = upload(factor.problem.squares / factor.problem.mass, a.device)
    by_beta[0] += mean_squares / sizes**2  # A'T is rounded too, as if the intercept had the size of the targets
    # Entry (0, 0) is a count, and exact.
    variance = (errors[:, 1:] @ by_row[1:]) * (errors @ by_beta).amax(1)
    variance += errors[:, 0] * by_row[0] * (errors[:, 1:] @ by_beta[1:]).amax(1)
    return (variance + residue[1:] @ by_row[1:]).sqrt().tolist()
