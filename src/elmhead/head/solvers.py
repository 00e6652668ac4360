"""The two forms of the one recursion. Both minimise |A beta - T|^2 + ridge |beta[1:]|^2.

`Factor` is the Gram form, Cholesky of the sums. `Factor.update` goes on from there in the recursive form.
"""

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from elmhead.head.recursion import Recursion
from elmhead.head.sums import Problem


class Factor:
    """The solution of `problem` at one ridge. If the sums are singular at `ridge`, it is raised until they are not.

    `reuse` is a factor that is no longer needed, whose memory this one takes.
    """

    def __init__(self, problem: Problem, ridge: float, reuse: "Factor | None" = None) -> None:
        reuse = reuse if reuse and reuse.lower.shape == problem.gram.shape else None
        self.lower: Tensor = reuse.lower if reuse else torch.empty_like(problem.gram)  # (W, W)
        while not cholesky_in_place(problem.matrix(self.lower), ridge, problem.intercept):
            scale = float(problem.gram.diagonal().mean())
            if not ridge < 1e6 * (scale + 1):
                raise ValueError("The head's sums are damaged: no ridge makes them solvable.")
            ridge = max(10 * ridge, 1e-16 * scale, 1e-300)
        self.problem, self.ridge = problem, ridge
        self.upper = self.lower.T
        self.whitened = self.whiten(problem.cross)  # (W, C)
        self.base = solve_triangular(self.upper, self.whitened, upper=True)  # (W, C): beta without the pending rows
        self._since: Recursion = Recursion(self.whitened, reuse._since if reuse else None)
        self._beta: Tensor | None = self.base

    def whiten(self, columns: Tensor) -> Tensor:
        return solve_triangular(self.lower, columns, upper=False)

    def _whiten_rows(self, a: Tensor) -> Tensor:
        return self.whiten(a.T).T

    @property
    def beta(self) -> Tensor:
        if self._beta is None:
            self._beta = solve_triangular(self.upper, self._since.gamma(), upper=True)
        return self._beta

    def scores(self, h: Tensor) -> Tensor:
        """[1, H] beta."""
        if self._beta is None and self.spares_beta(h):
            return self._since.scores(self._whiten_rows(self._with_intercept(h)))
        return affine(h, self.beta)

    def spares_beta(self, h: Tensor) -> bool:
        """With no more rows than outputs, it is cheaper to solve for the rows than for a new beta."""
        return h.shape[0] <= self.base.shape[1] and not h.requires_grad

    def _with_intercept(self, h: Tensor) -> Tensor:
        return torch.constant_pad_nd(h, (1, 0), float(self.problem.intercept))

    def leverage(self, h: Tensor) -> Tensor:
        """a'Pa for each row of [1, H]."""
        return self._since.leverage(self._whiten_rows(self._with_intercept(h)))

    def update(self, a: Tensor, t: Tensor) -> bool:
        """Learn (D, W) rows with (D, C) targets by Eq. 10. Declines, unchanged, where that would be inexact."""
        self._beta = None
        return self._since.update(self._whiten_rows(a), t)

    def update_and_score(self, a: Tensor, t: Tensor, h: Tensor) -> Tensor | None:
        """`update` and then `scores`, with one pass over the factor for both. None if the update is declined."""
        self._beta = None
        both = self._whiten_rows(torch.cat([a, self._with_intercept(h)]))
        new, read = both.split_with_sizes([a.shape[0], h.shape[0]])
        return self._since.scores(read) if self._since.update(new, t) else None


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
