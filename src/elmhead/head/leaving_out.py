"""The scores that a row would get if the head had not learned it, exactly and without solving again.

Here `a` are rows of A = [1, H], w their weights, and the factor is of a problem that includes them. P is the
inverse of that problem's matrix, and a'Pa is a row's leverage: how far its own target moves its score.
"""

import torch
from torch import Tensor

from elmhead.devices import upload
from elmhead.head.learner import Learner
from elmhead.head.rows import Chunk
from elmhead.head.solvers import Factor
from elmhead.head.sums import raised_target


def left_out(learner: Learner, chunk: Chunk) -> tuple[Tensor, Tensor]:
    """(D, C) scores and (D,) leverages. Only intervals need the latter, so they are 0 for balanced classes."""
    if learner.rows < 2:
        raise ValueError("This head has learned one row, so leaving it out leaves nothing; teach it more.")
    settings, factor, parts = learner.settings, learner.factored(fresh=True).factor, []
    balanced = _Balanced(factor, learner.sums.totals, settings.raises_small_classes) if settings.balanced else None
    for part in chunk.split(learner.layer.block):
        a, weight = learner.layer(part.x).double(), upload(part.weights(), part.x.device)
        if balanced:
            parts.append((balanced.scores(a, part.t, weight), torch.zeros_like(weight)))
        else:
            parts.append(_plain(factor, a, part.targets(len(learner.offset)) - learner.offset, weight))
    scores, leverage = (torch.cat(column) for column in zip(*parts, strict=True))
    return scores + learner.offset, leverage


def _plain(factor: Factor, a: Tensor, t: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """(D, C) scores and (D,) leverages. Without a row, its error and its leverage grow by 1 / (1 - w a'Pa)."""
    leverage = factor.whiten(a.T).square().sum(0)
    rest = 1 - weight * leverage
    rest = torch.where(rest < -1e-6, 1, rest.clamp(min=1e-12))  # below 0, the row was never learned
    return t - (t - a @ factor.beta) / rest[:, None], leverage / rest


class _Balanced:
    """For balanced classes, where the matrix is the scatter about the class means m, plus share * sum(m m').

    Without a row, every class's share is smaller, and its own class has another mean and scatter. The first is a
    change along the eigenvectors of the means' m'Pm. The second lies in the plane of the row and its class's mean.
    """

    def __init__(self, factor: Factor, masses: Tensor, raises_small_classes: bool) -> None:
        """`masses` (C,) are the classes' total weights."""
        self.raises_small_classes = raises_small_classes
        self.factor, self.masses, self.classes = factor, masses, (masses > 0).sum()
        self.share = factor.problem.mass / self.classes.double()
        means = factor.whitened / self.share / self._targets(masses)
        values, vectors = torch.linalg.eigh((means.T @ means).cpu())
        self.values, self.vectors = upload(values.numpy(), means.device), upload(vectors.numpy(), means.device)
        self.means = means @ self.vectors

    def scores(self, a: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
        """(D, C), for rows of the classes numbered `labels`."""
        others = self.masses[labels] - weight
        is_alone = others <= 1e-9 * weight  # its class leaves with it
        share = (self.factor.problem.mass - weight) / (self.classes - is_alone.long()).clamp(min=1)

        # Products under the P that has the new share: of the row with itself, and of it and its mean with every mean.
        whitened, change = self.factor.whiten(a.T).T, (share - self.share)[:, None]
        along, damping = whitened @ self.means, 1 / (1 + change * self.values)
        row_row = whitened.square().sum(1) - (change * damping * along.square()).sum(1)
        row_means = (along * damping) @ self.vectors.T
        mean_means = (self.vectors[labels] * self.values * damping) @ self.vectors.T
        row_mean, mean_mean = (part.gather(1, labels[:, None])[:, 0] for part in (row_means, mean_means))
        products = torch.stack([row_row, row_mean, row_mean, mean_mean], 1).view(-1, 2, 2)

        # In the plane, a vector is a pair of coefficients: on the row, and on its class's mean.
        pull = torch.where(is_alone, 0, weight / others)
        zero, one = torch.zeros_like(pull), torch.ones_like(pull)
        row, mean = torch.stack([one, zero], 1), torch.stack([zero, one], 1)
        new_mean = (mean - pull[:, None] * (row - mean)) * ~is_alone[:, None]
        lost_scatter = (weight * (1 + pull) * ~is_alone)[:, None, None] * _outer(row - mean)
        update = share[:, None, None] * (_outer(new_mean) - _outer(mean)) - lost_scatter
        solved = torch.linalg.solve_ex(_outer(row) + _outer(mean) + update @ products, row)[0]  # Woodbury's identity

        scores = solved[:, :1] * row_means + solved[:, 1:] * mean_means
        own = (new_mean[:, None] @ products @ solved[:, :, None])[:, 0]
        masses = self.masses.expand_as(scores).scatter(1, labels[:, None], others[:, None])
        return share[:, None] * scores.scatter(1, labels[:, None], own) * self._targets(masses)

    def _targets(self, masses: Tensor) -> Tensor | float:
        return raised_target(masses, masses.amax(-1, keepdim=True)) if self.raises_small_classes else 1.0


def _outer(vectors: Tensor) -> Tensor:
    return vectors[:, :, None] * vectors[:, None]
