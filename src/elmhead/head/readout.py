"""Keeps beta in step with the sums, by whichever form of the update is cheaper, and only when it is read."""

from typing import Any

import torch
from torch import Tensor

from elmhead.head import recursion
from elmhead.head.selection import Estimate, choose_ridge, estimate
from elmhead.head.settings import Settings
from elmhead.head.solvers import Factor, affine
from elmhead.head.sums import Sums

RECHOOSE = 0.25  # an automatic ridge is chosen again once this share of the rows is new


class Readout:
    def __init__(self, settings: Settings, sums: Sums) -> None:
        self.settings, self.sums = settings, sums
        self.ridge: float | None = None  # on the scale of the stored sums; None until chosen
        self.due = 0.0  # the turnover at which it is chosen again
        self._loaded = sums.cross  # a file's beta, which serves until there is a factor
        self._factor: Factor | None = None
        self._estimate: Estimate | None = None
        self._solved = (-1, 0)  # the sums' version and waiting rows that beta stands for

    @property
    def current(self) -> bool:
        return self._solved == (self.sums.version, self.sums.block.rows)

    @property
    def pooled(self) -> bool:
        """Whether the outputs share a unit, so that their errors add."""
        return self.settings.task != "regression"

    def solve(self) -> None:
        if not self.current:
            self._catch_up(None)

    def _catch_up(self, h: Tensor | None) -> Tensor | None:
        """Take in the rows that beta lacks. Returns the scores of `h` if they came along the way."""
        with torch.inference_mode():
            sums, factor, scores = self.sums, self._recursable(), None
            done, self._solved = self._solved[1], (-1, 0)  # if this is interrupted, the next read starts from the sums
            if factor and h is not None and factor.spares_beta(h):
                if (scores := factor.update_and_score(*sums.block.since(done), h)) is None:
                    self._refactor()
            elif not (factor and factor.update(*sums.block.since(done))):
                self._refactor()
            self._solved = (sums.version, sums.block.rows)
            return scores

    def beta(self) -> Tensor:
        """(1 + width, C): the intercept, then the weights, for targets less the sums' offset."""
        self.solve()
        return self._factor.beta if self._factor else self._loaded

    def scores(self, h: Tensor) -> Tensor:
        if not self.current and (scores := self._catch_up(h)) is not None:
            return scores.clone()  # an ordinary tensor, which the caller may change
        return self._factor.scores(h) if self._factor else affine(h, self._loaded)

    def factor(self) -> Factor:
        self.solve()
        if self._factor is None:  # beta came from a file
            with torch.inference_mode():
                self._refactor()
        assert self._factor is not None
        return self._factor

    def estimate(self) -> Estimate:
        """As of the last Cholesky factor, which is never more than RECHOOSE of the rows behind."""
        self.solve()
        if self._estimate is None:
            self._estimate = estimate(self.factor())
        return self._estimate

    def reset(self) -> None:
        """Start from the sums at the next read, with a ridge that owes nothing to earlier choices."""
        self.ridge, self._solved = None, (-1, 0)

    def drop_factor(self) -> None:
        self._factor, self._solved = None, (-1, 0)

    def _recursable(self) -> Factor | None:
        """The factor, if Eq. 10 is the way to bring it up to date."""
        settings, sums = self.settings, self.sums
        version, done = self._solved
        if version != sums.version or settings.solver == "gram":
            return None
        # Eq. 10 adds rows to a problem; it cannot reweigh the old ones against the ridge or against each other.
        if settings.balanced or (settings.forgetting < 1 and settings.ridge != "auto"):
            return None
        if sums.turnover >= self.due and settings.ridge == "auto":
            return None
        if settings.solver == "auto" and not recursion.is_cheaper(sums.gram.shape[0], done, sums.block.rows - done):
            return None
        return self._factor

    def _refactor(self) -> None:
        settings, sums = self.settings, self.sums
        sums.flush()
        problem = sums.problem(settings.balanced)
        if not isinstance(settings.ridge, str):
            self._factor = Factor(problem, settings.ridge * sums.growth, self._factor)
        elif self.ridge is not None and sums.turnover < self.due:
            self._factor = Factor(problem, self.ridge, self._factor)
        else:
            self._factor = choose_ridge(problem, self.pooled, self.ridge, self._factor)
            self.due = sums.turnover + RECHOOSE * min(sums.evidence, sums.rows)
        self.ridge, self._estimate = self._factor.ridge, None

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The choice of ridge and, if it is at hand, the solution, which spares a loaded head its first solve."""
        facts: dict[str, Any] = {"ridge": self.ridge, "due": self.due}
        if not self.current:
            return {}, facts
        found = self.estimate()
        errors = {"residual": torch.tensor(found.residual), "variance": torch.tensor(found.variance)}
        facts |= {"freedom": found.freedom, "evidence": found.evidence}
        return {"beta": self.beta().clone(memory_format=torch.contiguous_format), **errors}, facts

    def restore(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        self.ridge, self.due = facts["ridge"], facts["due"]
        if tensors:
            self._loaded = torch.empty_like(self.sums.cross).copy_(tensors["beta"])
            residual, variance = (tensors[name].cpu().numpy().copy() for name in ("residual", "variance"))
            self._estimate = Estimate(facts["freedom"], residual, variance, facts["evidence"])
            self._solved = (self.sums.version, 0)
