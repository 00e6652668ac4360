"""Choices made from the sums alone: the ridge, by generalised cross-validation, and the nodes worth keeping."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from elmhead.head.inputs import to_host
from elmhead.head.solvers import Factor, Problem, solve

PROBES = 32  # random vectors behind the estimate of the degrees of freedom; up to 4 times as many nodes are exact
CAUTION = 0.1  # each degree of freedom is charged this much more; plain GCV can collapse onto interpolation
# Interpolating about S rows is ruinous, so a share of the nodes' freedom, RESERVE * S / rows, always stays unused.
RESERVE = 0.4
SPARE_FACTOR_UNDER = 5000  # nodes; the search then keeps two factors, which spares it one
SMALLEST = 1e-7  # the lowest automatic ridge, as a share of a node's mean sum of squares


@dataclass(eq=False)  # so that a cache can know one by its identity
class Estimate:
    """How a solution is expected to do on new rows."""

    freedom: float  # effective degrees of freedom, with the intercept
    evidence: float  # how many independent rows it has seen
    residual: np.ndarray  # (C,) mean squared error on the rows seen
    variance: np.ndarray  # (C,) of the targets
    means: np.ndarray  # (C,) of the targets: for classes, their shares

    def inflation(self, reserve: float = 0.0) -> float:
        """New rows' squared error over that of the rows seen, by generalised cross-validation."""
        left = 1 - (self.freedom + reserve) / self.evidence
        return left**-2 if left > 0 else math.inf

    def unexplained(self, pooled: bool) -> float:
        """Error on the rows seen as a share of the variance: of all targets `pooled`, or the mean over targets."""
        if pooled:
            return float(self.residual.sum() / max(self.variance.sum(), 1e-300))
        return float(np.mean(self.residual / np.maximum(self.variance, 1e-300) * (self.variance > 0)))


def estimate(factor: Factor) -> Estimate:
    problem, nodes = factor.problem, len(factor.lower) - 1
    explained = factor.whitened.square().sum(0) + factor.ridge * factor.beta[1:].square().sum(0)
    fitted, shrunk = to_host(explained, trace_of_p(factor, PROBES))
    residual = np.maximum(problem.squares - fitted, 1e-14 * problem.squares)
    freedom = max(nodes - factor.ridge * float(shrunk), 0) + problem.intercept
    averages = (total / problem.mass for total in (residual, problem.variation, problem.totals))
    return Estimate(freedom, problem.evidence, *averages)


def trace_of_p(factor: Factor, probes: int) -> Tensor:
    """An estimate of the trace of the inverse of A'A + ridge, without the intercept's entry."""
    return factor.whiten(_probes(len(factor.lower) - 1, probes, factor.lower.device)).square().sum()


@lru_cache(maxsize=8)
def _probes(nodes: int, count: int, device: torch.device) -> Tensor:
    """Columns Z with E[ZZ'] = I over the nodes (Hutchinson's estimator), and zero for the intercept."""
    if nodes <= 4 * count:
        probes = np.eye(nodes)
    else:
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (nodes, count)) / math.sqrt(count)
    return torch.from_numpy(np.pad(probes, ((1, 0), (0, 0)))).to(device)


def _caution(freedom: float, trusted: int) -> float:
    """Further degrees of freedom to charge. The `trusted` columns pay only for the estimate's noise."""
    return min(CAUTION * freedom, CAUTION * max(freedom - trusted, 0) + math.sqrt(freedom / PROBES * 2))


def first_guess(problem: Problem) -> float:
    """A ridge to start from: a tenth of a row's sum of squares."""
    return 0.1 * max(float(problem.gram.diagonal()[1:].sum()), 1e-12 * problem.mass) / problem.evidence


def choose_ridge(
    problem: Problem, pooled: bool, trusted: int, near: float | None, room: Tensor | None, least: float
) -> Factor:
    """Walk downhill in cross-validated error over the ridges 10^(k/2), from `near` if given, down to about `least`.

    Each step is one Cholesky factor, which is far cheaper than an eigendecomposition. Outputs are `pooled` if they
    share a unit, so that their errors add. GCV is `trusted` for so many columns, such as strong direct links, which
    are plain ridge. `room` is memory, as in `solve`.
    """
    nodes = len(problem.gram) - 1
    trace = max(float(problem.gram.diagonal()[1:].sum()), 1e-12 * problem.mass)

    def step_of(ridge: float) -> int:
        return round(2 * math.log10(ridge))

    lowest, highest = step_of(max(SMALLEST * trace / nodes, least, problem.least_ridge)), step_of(10 * trace)
    most_freedom = problem.intercept + nodes * (1 - RESERVE * min(nodes / problem.evidence, 1))
    errors: dict[int, float] = {}
    freedoms: dict[int, float] = {}
    factors: dict[int, Factor] = {}  # the last, and the best so far if memory is no concern

    def factor_at(k: int) -> Factor:
        nonlocal room
        if k not in factors:
            if len(factors) > (nodes < SPARE_FACTOR_UNDER):
                room = factors.pop(max(factors, key=lambda other: errors.get(other, math.inf))).lower
            factors[k], room = solve(problem, 10 ** (k / 2), room), None
        return factors[k]

    def error(k: int) -> float:
        if k not in errors and lowest <= k <= highest:
            found = estimate(factor_at(k))
            freedoms[k] = found.freedom
            loss = max(found.unexplained(pooled), 1e-10) * found.inflation(_caution(found.freedom, trusted))
            errors[k] = loss if found.freedom <= most_freedom else math.inf  # a loss under 1e-10 is rounding
        return errors.get(k, math.inf)

    best = min(max(step_of(near or first_guess(problem)), lowest), highest)
    while error(best) == math.inf and best < highest:
        best += 1
    for stride in (1,) if near else (2, 1):
        for step in (stride, -stride):
            start = best
            while error(best + step) < error(best):
                best += step
            if best != start:
                break
    # No class of one row can be predicted when that row is left out, so GCV would settle for the classes' shares.
    least_freedom = min(0.7 * min(float(np.count_nonzero(problem.squares)), problem.evidence), nodes / 2)
    while pooled and best > lowest and freedoms[best] < least_freedom:
        best -= 1
        error(best)
    return factor_at(best)


def diagnostics(problem: Problem, ridge: float, rounding: float) -> dict[str, float]:
    """The rank of H, and the exact degrees of freedom, from eigenvalues. Those under `rounding` count as 0."""
    matrix = problem.matrix()
    values = torch.linalg.eigvalsh(matrix[1:, 1:])
    rank = int((values > rounding + values[-1] * len(values) * torch.finfo(values.dtype).eps).sum())
    if problem.intercept:
        values = torch.linalg.eigvalsh(matrix[1:, 1:].addr_(matrix[1:, 0], matrix[1:, 0] / matrix[0, 0], alpha=-1))
    values = values[len(values) - rank :].clamp(min=0)
    return {"rank": rank, "degrees_of_freedom": float((values / (values + ridge)).nansum()) + problem.intercept}


def most_useful(problem: Problem, ridge: float, count: int, pooled: bool) -> Tensor:
    """`count` columns of H, ascending, by forward selection: each pick lowers the ridge objective the most."""
    matrix = problem.matrix()
    matrix.diagonal()[1:] += ridge
    left = problem.cross.clone()  # (W, C): what the picked columns leave unexplained
    if not pooled:
        left /= torch.from_numpy(np.sqrt(np.maximum(problem.variation, 1e-300))).to(left.device)
    room = matrix.diagonal().clone()  # (W,): each column's square, orthogonal to those picked
    floor = 1e-13 * room + 1e-300
    basis = matrix.new_zeros(count + 1, len(matrix))  # the pivoted Cholesky factor
    free = torch.ones_like(room, dtype=torch.bool)
    for done in range(count + 1):
        gain = torch.where(room > floor, left.square().sum(1) / room, 0)
        pick = int(torch.where(free, gain, -1).argmax()) if done else 0
        free[pick] = False
        if room[pick] > floor[pick]:
            column = torch.cat([matrix[pick, :pick], matrix[pick:, pick]]) - basis[:done, pick] @ basis[:done]
            root = room[pick].sqrt()
            basis[done] = column / root
            left -= torch.outer(basis[done], left[pick] / root)
            room -= basis[done].square()
    return (~free[1:]).nonzero()[:, 0]
