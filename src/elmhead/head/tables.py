"""Nodes for a table, where a few columns matter far more than the rest, and effects start and stop at thresholds.

The nodes read U: each column of Z, evened out towards its rank. A small pilot head shows which directions of U matter,
through G, the mean outer product of its gradients. Every other node is then sparse, with up to three columns drawn by
G's diagonal. The rest are shaped: the root of G times a normal vector. Each has its kink near a random row.
Where the pilot's errors show a jagged effect, steps.py replaces some of them.

All of this is worked out on the CPU in float64, and rounded, so that every process arrives at the same nodes.
"""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from elmhead.head import steps
from elmhead.head.nodes import BIASES, BLUR, COLUMNS, PICKS, WEIGHTS, rounded, stream
from elmhead.head.scale import Scale
from elmhead.head.settings import Settings

STEPS, STEPS_A_ROW = 16, 4096  # of a column's ranks, and of all columns together
VALUES_A_KNOT = 3  # a knot is the mean of at least so many distinct values, so it gives none away
RANKS = 0.7  # their part in U; the rest is Z itself
SPAN = 3.5  # ranks from 0 to this have a spread of about 1
PILOT_NODES, PILOT_RIDGE, PILOTS = 400, 0.1, 2  # the ridge is a share of a row's total variance in H
DOUBT = 0.02  # the least part of G that favours no direction, since later rows may need others
MOST_COLUMNS = 3  # of a sparse node
MOST_SHAPED = 512  # columns: of a wider table, only G's diagonal is used


def knots_of(z: Tensor) -> Tensor:
    """(steps + 1, M), rising: each column has equally many of its distinct values between any two neighbours."""
    steps = min(max(STEPS_A_ROW // z.shape[1], 1), STEPS)
    knots = np.tile(np.linspace(-SPAN / 2, SPAN / 2, steps + 1), (z.shape[1], 1))  # which leave a column as it is
    for own, column in zip(knots, z.T.numpy(), strict=True):
        values = np.unique(column.round(4))
        if (groups := min(len(values) // VALUES_A_KNOT, steps + 1)) > 2:
            means = [group.mean() for group in np.array_split(values, groups)]
            own[:] = np.interp(np.linspace(0, groups - 1, steps + 1), np.arange(groups), means)
    return torch.from_numpy(knots.T.copy())


def evened(z: Tensor, knots: Tensor) -> Tensor:
    """U. Columns of `z` beyond those of `knots` stay as they are."""
    used = knots.shape[1]
    passed = ((z[:, None, :used] - knots[:-1]) / (knots[1:] - knots[:-1])).clamp(0, 1).mean(1)
    u = (1 - RANKS) * z[:, :used] + RANKS * SPAN * (passed - 0.5)
    return u if used == z.shape[1] else torch.cat([u, z[:, used:]], 1)


def nodes_for(settings: Settings, u: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Weights (S, M) float32, biases (S,) float64 and any caps, for rows like `u`.

    Without `targets`, all columns count alike.
    """
    shape = u.new_ones(u.shape[1])  # the root of G, or of its diagonal
    if targets is not None:
        t = F.one_hot(targets).double() if targets.ndim == 1 else Scale.of(targets, None)(targets)
        for turn in range(PILOTS):
            pilot = replace(settings, hidden=PILOT_NODES, seed=settings.seed + turn + 1)
            shape, errors = _pilot(u, t - t.mean(0), *_draw(pilot, u, shape))
        if settings.activation == "relu" and (groups := steps.jagged_groups(u, errors, _importance(shape))):
            return steps.with_steps(settings, u, groups, *_draw(settings, u, shape))
    return *_draw(settings, u, shape), None


def _importance(shape: Tensor) -> Tensor:
    """The root of G's diagonal."""
    return shape if shape.ndim == 1 else shape.norm(dim=0)


def _draw(settings: Settings, u: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    (rows, inputs), nodes, spread = u.shape, settings.hidden, u.std(0, correction=0)
    normal = torch.from_numpy(stream(settings, WEIGHTS).standard_normal((nodes, inputs)))
    weights = normal * shape if shape.ndim == 1 else normal @ shape

    # The columns whose exponential clocks ring first are a draw without replacement.
    chance = (_importance(shape) * spread).clamp(min=1e-12)
    clocks = torch.from_numpy(stream(settings, COLUMNS).exponential(size=(len(normal[::2]), inputs))) / chance
    first = clocks.topk(min(MOST_COLUMNS, inputs), largest=False).values
    turns = torch.arange(len(first), device=u.device)[:, None] % first.shape[1]
    weights[::2] = normal[::2] * (clocks <= first.gather(1, turns)) / spread.clamp(min=0.3)

    some = u[:: -(rows // -1024)]
    sizes = ((some - some.mean(0)) @ weights.T).square().mean(0).sqrt()
    weights /= torch.maximum(sizes, 0.1 * weights.norm(dim=1))[:, None]
    at_row = (weights * u[stream(settings, PICKS).integers(rows, size=nodes)]).sum(1)
    kinks = at_row + BLUR * torch.from_numpy(stream(settings, BIASES).standard_normal(nodes))
    outwards = torch.where(kinks < weights @ u.mean(0), -1, 1)  # each node bends the smaller part of the rows
    return (weights * outwards[:, None]).float(), (-kinks * outwards).float().double()


def _pilot(u: Tensor, t: Tensor, weights: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a head with these nodes to the centred targets `t`. Returns the root of its G, and its errors."""
    (rows, inputs), weights = u.shape, weights.double()
    h = F.linear(u, weights, biases).relu_()
    is_on, h = h[:: -(rows // -1024)].sign(), h - h.mean(0)
    gram = h.T @ h
    gram.diagonal().add_(PILOT_RIDGE * gram.trace() / rows + 1e-9)
    beta = torch.linalg.solve(gram, h.T @ t)
    half = ((beta @ beta.T) * (is_on.T @ is_on)) @ weights  # G is weights' times this
    diagonal = (weights * half).sum(0).clamp(min=0)
    doubt = min(DOUBT + 4 * inputs / rows, 1)
    trust, floor = (1 - doubt) * inputs / diagonal.sum().clamp(min=1e-100), doubt
    if inputs > MOST_SHAPED:
        root = (trust * diagonal + floor).sqrt()
    else:
        values, vectors = torch.linalg.eigh(trust * weights.T @ half)
        root = vectors * (values.clamp(min=0) + floor).sqrt() @ vectors.T
    return rounded(root), t - h @ beta
