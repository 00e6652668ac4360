"""The two forms of the one recursion. Both minimise |A beta - T|^2 + ridge |beta[1:]|^2.

`Factor` is the Gram form: Cholesky of the sums. `Factor.update` is the recursive form, Eq. 10 of "FnnmOS-ELM: A
Flexible Neural Network Mixed Online Sequential Elm", with P = (A'A + ridge)^-1 held as L^-T (I - V'V) L^-1: L is the
Cholesky factor, and V gains a row for each row learned since. No inverse is formed, and the next L starts afresh from
the sums, so rounding errors cannot build up.
"""

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import linear

from elmhead.head.block import BLOCK
from elmhead.head.sums import Problem

STEEPEST = 1e7  # Eq. 10 loses this factor of float64's precision on rows whose a'Pa is this large


class Factor:
    """The solution of `problem` at one ridge. If the sums are singular at `ridge`, it is raised until they are not.

    `reuse` is a factor that is no longer needed, whose memory this one takes.
    """

    def __init__(self, problem: Problem, ridge: float, reuse: "Factor | None" = None) -> None:
        fits = reuse is not None and reuse.lower.shape == problem.gram.shape
        self.lower: Tensor = reuse.lower if reuse and fits else torch.empty_like(problem.gram)  # (W, W)
        self._v: Tensor | None = reuse._v if reuse and fits else None  # (BLOCK, W)
        while not cholesky_in_place(problem.matrix(self.lower), ridge, problem.intercept):
            scale = float(problem.gram.diagonal().mean())
            if not ridge < 1e6 * (scale + 1):
                raise ValueError("The head's sums are damaged: no ridge makes them solvable.")
            ridge = max(10 * ridge, 1e-16 * scale, 1e-300)
        self.problem, self.ridge, self.pending = problem, ridge, 0
        self.upper = self.lower.T
        self.whitened = self.whiten(problem.cross)  # (W, C)
        self.base = solve_triangular(self.upper, self.whitened, upper=True)  # (W, C): beta without the pending rows
        self._gamma = self.whitened  # L' beta. Eq. 10 updates this, and beta waits until it is needed
        self._beta: Tensor | None = self.base

    def whiten(self, columns: Tensor) -> Tensor:
        return solve_triangular(self.lower, columns, upper=False)

    def _whiten_rows(self, a: Tensor) -> Tensor:
        return self.whiten(a.T).T

    @property
    def beta(self) -> Tensor:
        if self._beta is None:
            self._beta = solve_triangular(self.upper, self._gamma, upper=True)
        return self._beta

    def scores(self, h: Tensor) -> Tensor:
        """[1, H] beta. With fewer rows than outputs, it is cheaper to solve for the rows than for a new beta."""
        if self._beta is None and h.shape[0] < self._gamma.shape[1] and not h.requires_grad:
            return self._whiten_rows(self._with_intercept(h)).mm(self._gamma)
        return affine(h, self.beta)

    def _with_intercept(self, h: Tensor) -> Tensor:
        return torch.constant_pad_nd(h, (1, 0), float(self.problem.intercept))

    def _times_p(self, a: Tensor) -> tuple[Tensor, Tensor]:
        """U = A L^-T and U (I - V'V), both (D, W). The product of the second with U' is A P A'."""
        u = self._whiten_rows(a)
        if not self.pending:
            return u, u
        assert self._v is not None
        v = self._v[: self.pending]
        return u, u.addmm(linear(u, v), v, alpha=-1)

    def leverage(self, h: Tensor) -> Tensor:
        """a'Pa for each row of [1, H]."""
        return torch.linalg.vecdot(*self._times_p(self._with_intercept(h)))

    def update(self, a: Tensor, t: Tensor) -> bool:
        """Learn (D, W) rows with (D, C) targets by Eq. 10. Declines, unchanged, where that would be inexact."""
        u, p = self._times_p(a)
        if not torch.linalg.vector_norm(u).item() ** 2 < STEEPEST:
            return False
        rows, inner = a.shape[0], linear(p, u)  # (D, D)
        inner.diagonal().add_(1.0)
        root = torch.linalg.cholesky_ex(inner)[0]
        if self._v is None:
            self._v = a.new_empty(BLOCK, a.shape[1])
        v = solve_triangular(root, p, upper=False)  # (D, W)
        self._v[self.pending : self.pending + rows].copy_(v)
        surprise = solve_triangular(root, t.addmm(u, self._gamma, alpha=-1), upper=False)  # (D, C)
        self._gamma, self._beta = self._gamma.addmm(v.T, surprise), None
        self.pending += rows
        return True


def affine(h: Tensor, beta: Tensor) -> Tensor:
    if h.requires_grad:  # autograd cannot keep a tensor that was made in inference mode
        beta = beta.clone()
    return torch.addmm(beta[0], h, beta[1:])


def cholesky_in_place(matrix: Tensor, ridge: float, intercept: bool) -> bool:
    """Overwrite the lower triangle of `matrix` + ridge with its Cholesky factor, and say whether there is one."""
    matrix.diagonal()[1:] += ridge
    if not intercept:
        matrix[0, 0] = 1
    info = matrix.new_empty((), dtype=torch.int32)
    torch.linalg.cholesky_ex(matrix.T, upper=True, out=(matrix.T, info))  # column-major, as LAPACK needs: no copy
    return int(info) == 0


def recursion_is_cheaper(width: int, pending: int, rows: int) -> bool:
    """Eq. 10 costs about D W (W + 4 pending + 3 D), and a new factor W^3 / 3 at under half the rate.

    It is time for one when the pending rows have cost as much. Under 6 rows, products wait on memory and cost as 6 do.
    """
    return rows <= width // 4 and (pending + rows) ** 2 * max(6 / rows, 1) <= 0.38 * width**2
