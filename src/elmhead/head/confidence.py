"""How far to trust a prediction, from the sums alone: so it survives chunking, merging, forgetting and saving."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from elmhead.head.selection import Estimate

LEAST_SLOPE = 0.1  # of a logit against its score
FACTORS = np.geomspace(1 / 8, 8, 61).tolist()  # that held-out rows may put on the power


class Constants(NamedTuple):
    """Of `Link.of`. scripts/probabilities.py fits them."""

    knee: float
    knee_by_rate: float
    knee_by_skill: float
    power: float
    power_by_classes: float
    power_by_inputs: float
    power_by_error: float
    anchor: float


CONSTANTS = Constants(0.58, 0.78, -0.23, 1.72, 0.03, 0.17, -0.18, 0.36)


class Curves(NamedTuple):
    """For each class, a curve from its score to its logit: power * log(softplus(score / knee)) + offset."""

    knee: Tensor
    power: Tensor
    offset: Tensor

    def __call__(self, scores: Tensor) -> Tensor:
        # Autograd cannot keep a tensor that was made in inference mode, so it gets copies.
        knee, power, offset = (tensor.to(scores, copy=scores.requires_grad) for tensor in self)
        values = scores / knee
        return power * torch.where(values < -15, values, F.softplus(values.clamp(min=-15)).log()) + offset


@dataclass
class Link:
    """Scores to probabilities.

    A least-squares score is a blurred probability: it can fall below 0, and it is too timid, the more so with many
    classes, many inputs and a close fit. So it is bent to stay above 0, at a knee, and then raised to a power.
    """

    present: Curves
    absent: Curves | None  # for independent labels, each is a contest between its score and 1 less that

    @classmethod
    def of(
        cls, found: Estimate, inputs: int, independent: bool, sharpening: float, constants: Constants = CONSTANTS
    ) -> "Link":
        c, classes, inflation = constants, 2 if independent else len(found.means), min(found.inflation(), 1e30)
        # Errors on new rows, as shares of the variance: of each class, and of the contest that it is in.
        variance = np.maximum(found.variance, 1e-200)
        own_error = torch.from_numpy(np.minimum(found.residual * inflation / variance, 1))
        error = own_error if independent else own_error.new_tensor(min(found.unexplained(True) * inflation, 1))
        # Among classes of one size, differences in error are mostly noise. A rarer class has a reason to differ.
        trust = torch.from_numpy(1 - (classes * found.means).clip(0, 1))
        skill = 1.001 - (trust * own_error + (1 - trust) * error)  # the share that is explained, and never 0
        power = c.power * classes**c.power_by_classes * min(inputs, 32) ** c.power_by_inputs
        power = sharpening * power * (error + 0.02) ** c.power_by_error

        def curves(rates: np.ndarray) -> Curves:
            rate = torch.from_numpy(rates.clip(1e-12, 1))
            knee = c.knee * rate**c.knee_by_rate * skill**c.knee_by_skill
            # The score that says nothing, and so gives the class's rate. Without skill, that is the rate itself.
            anchor = rate + c.anchor * skill * (0.5 - rate)
            return Curves(knee, power, rate.log() - Curves(knee, power, torch.zeros_like(rate))(anchor))

        return cls(curves(found.means), curves(1 - found.means) if independent else None)

    @classmethod
    def of_format_1(cls, found: Estimate, inputs: int, independent: bool, sharpening: float) -> "Link":
        """The formula that heads of that format were released with. It has one curve for all classes."""
        classes = 2 if independent else len(found.residual)
        unexplained = found.residual / np.maximum(found.variance, 1e-300) if independent else found.unexplained(True)
        error = np.minimum(unexplained * min(found.inflation(), 1e30), 1)
        power = sharpening * 1.38 * classes**0.09 * min(inputs, 32) ** 0.26 * (error + 0.02) ** -0.31
        curves = Curves(*(torch.from_numpy(np.asarray(value)) for value in (0.7 * classes**-0.57, power, 0.0)))
        return cls(curves, curves if independent else None)

    def logits(self, scores: Tensor) -> Tensor:
        """(rows, classes). The class with the highest score, which `predict` gives, is always the likeliest."""
        logits = self.present(scores)
        if self.absent is not None:
            odds, margin = logits - self.absent(1 - scores), LEAST_SLOPE * (2 * scores - 1)
            return torch.where(margin > 0, torch.maximum(odds, margin), torch.minimum(odds, margin))
        top_score, top = scores.max(1, keepdim=True)
        return torch.minimum(logits, logits.gather(1, top) + LEAST_SLOPE * (scores - top_score))

    def __call__(self, scores: Tensor) -> Tensor:
        return self.logits(scores).softmax(1) if self.absent is None else self.logits(scores).sigmoid()


@lru_cache(maxsize=4)  # a stream reads many times between two estimates
def link_of(found: Estimate, inputs: int, independent: bool, sharpening: float, from_format_1: bool) -> Link:
    return (Link.of_format_1 if from_format_1 else Link.of)(found, inputs, independent, sharpening)


def best_sharpening(link_at: Callable[[float], Link], scores: Tensor, truth: Tensor) -> float:
    """The factor on the power that is most probable given 0/1 `truth`. A prior keeps it near 1 on few rows."""
    scores, truth = scores.float(), truth.float()

    def cost(step: int) -> float:
        link = link_at(FACTORS[step])
        loss = F.cross_entropy if link.absent is None else F.binary_cross_entropy_with_logits
        return float(loss(link.logits(scores), truth, reduction="sum")) + 4 * math.log(FACTORS[step]) ** 2

    coarse = min(range(4, len(FACTORS) - 4, 4), key=cost)
    return FACTORS[min(range(coarse - 4, coarse + 5), key=cost)]


def half_width(found: Estimate, leverage: Tensor, coverage: float) -> Tensor:
    """(rows, targets): half of a prediction interval, for Gaussian noise of one variance for each target."""
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must be between 0 and 1; got {coverage}.")
    spare = max(found.evidence - found.freedom, 1e-9)
    z = NormalDist().inv_cdf((1 + coverage) / 2)
    student = z * (1 + (z**2 + 1) / (4 * spare))  # Student's t, to first order
    noise = torch.from_numpy(found.residual * found.evidence / spare).to(leverage.device)
    return student * torch.outer(1 + leverage, noise).sqrt()
