"""The one owner of a head's state. It takes checked rows only, and its methods run in inference mode.

A row is copied into a buffer, where it waits. Waiting rows go through the hidden layer and into the sums together, when
a block is full or someone asks for `sums`. A read asks for the `solution`, which catches up with the new rows. Any
other change goes through `_replace`, which is the only place that discards a solution.

The first rows stay in the buffer, up to a budget. While it holds them all, the sums can be made again: with a better
scale, in float64, or without some rows.
"""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elmhead.devices import upload
from elmhead.head import drift, rounding
from elmhead.head.familiarity import Distances, Usual
from elmhead.head.hidden import HiddenLayer, float32_is_degraded
from elmhead.head.inputs import to_host
from elmhead.head.kept import WARM_UP, KeptRows, capacity
from elmhead.head.lineage import Lineage
from elmhead.head.rows import Buffer, Chunk, buffer_of
from elmhead.head.selection import Estimate, choose_ridge, first_guess
from elmhead.head.settings import Settings
from elmhead.head.solution import FEWEST_PENDING, Solution, Stored
from elmhead.head.solvers import Factor, Problem, solve
from elmhead.head.sums import Sums
from elmhead.head.targets import Targets, safe_sizes
from elmhead.interrupts import uninterrupted
from elmhead.kernels.small import product

RECURSIVE_STEP = 1024  # the most rows that solver="recursive" gives Eq. 10 at once
FEW_ROWS = 256  # so few scored rows are remembered, since a stream often predicts rows and then learns them
OUTGROWN = 4  # the usual distances are measured again once the rows have grown this many times
# An embedding's classes get at least this share of the first guess at a ridge. Under that they gain nothing, and the
# small differences between number types or devices would upset `forget` and leave-one-out.
STEADY = 0.33
RECHOOSE = 0.25  # an automatic ridge is chosen again once this share of the rows is new


class Choice(NamedTuple):
    ridge: float
    rows: int  # when it was made
    due: float  # the rows at which it is made again


@dataclass
class Facts:
    """What a head must remember besides its settings, layer, targets and sums."""

    pinned: bool = False  # the user fixed this layer, so `fit` keeps it
    next_review: int | None = None  # the rows at which the scale is checked; None once it is final
    warming_up: bool = False  # a bare stream of under WARM_UP rows
    warned: bool = False  # of a stale scale
    sharpening: float = 1.0  # of probabilities, fitted on held-out rows
    from_format_1: bool = False  # its probabilities follow the formula of that format
    format_1_weights: list[tuple[object, float]] | None = None  # balancing weights that are part of its sums


class Learner:
    def __init__(self, settings: Settings, layer: HiddenLayer, facts: Facts) -> None:
        self.settings, self.layer, self.facts = settings, layer, facts
        self.targets = Targets(settings.task)
        self.rows = 0
        self.choice: Choice | None = None
        self._sums = Sums.empty(layer, 0)
        self.lineage = Lineage()
        self.usual: Usual | None = None  # from a file, from held-out rows, or from rows that are gone
        self._kept = KeptRows()
        self._familiar: tuple[Distances, Usual | None] | None = None
        self._solution: Solution | Stored | None = None
        self._projected = Buffer()  # the first waiting rows, as Eq. 10 saw them: with A in place of the inputs
        self._scored: tuple[Tensor, Tensor] | None = None  # the rows of the last read, and their A
        self._safe_sizes: Tensor | None = None  # no regression target under these is a stray
        self._in_float32 = layer.farthest is None and not layer.is_narrow  # no value so far has needed float64
        self._may_round: bool | None = None  # whether float32 products suit the problem; None until a solve shows it
        self._factored = 0  # the rows at the last factor

    @classmethod
    def calibrated(
        cls, settings: Settings, x: Tensor, t: Tensor | None, weight: np.ndarray | None, earlier: HiddenLayer | None
    ) -> "Learner":
        layer = HiddenLayer.calibrated(settings, x, t, weight, earlier)
        return cls(settings, layer, Facts(next_review=drift.review_after(len(x), layer.used)))

    @classmethod
    def warming_up(cls, settings: Settings, first: Chunk) -> "Learner":
        sample = first.take(slice(_power_of_two(first.rows)))
        learner = cls.calibrated(settings, *sample, None)
        learner.facts.warming_up = sample.rows < WARM_UP
        return learner

    # From rows to sums

    def learn(self, targets: Targets, chunk: Chunk) -> None:
        """Take in a chunk. `targets` are those of the head once it is learned."""
        if targets.task == "regression":
            self._refuse_stray_targets(chunk)
        if targets is not self.targets:
            self.retarget(targets)
        self.lineage.has_news = True
        if chunk.x.dtype is not torch.float32:
            self._in_float32 = False
        if self.settings.solver != "recursive":
            return self._append(chunk)
        for part in chunk.split(RECURSIVE_STEP):
            if self.rows:
                self.solution()  # a current beta, for Eq. 10 to start from
            self._append(part)

    def _append(self, chunk: Chunk) -> None:
        if self._kept.keeping:
            most = capacity(self.layer, chunk)
            room = most - self._kept.buffer.rows
            if chunk.rows <= room:
                self._keep(chunk, most)
                return
            if room > 0:
                self._keep(chunk.take(slice(room)), most)
                chunk = chunk.take(slice(room, None))
            self.release()
        block = self.layer.block
        if 4 * chunk.rows < block or self.settings.solver == "recursive":
            if self._kept.buffer.rows + chunk.rows > block:
                self.flush()
            self._kept.buffer.append(chunk, block)
            self.rows += chunk.rows
        else:  # large enough to need no company, and so no copy
            self.flush()
            for part in chunk.split(block):
                self._add(part, None, new=True)
        if self._in_float32 and not self._may_round and self.rows > 2 * max(self._factored, 4 * self.layer.width):
            self.solution()  # to see whether float32 products have become safe

    def _keep(self, chunk: Chunk, most: int) -> None:
        self._kept.buffer.append(chunk, most)
        self.rows += chunk.rows
        if self.facts.next_review is not None and self.facts.next_review <= self.rows:
            self._review_scale()

    def flush(self) -> None:
        """Add the waiting rows to the sums."""
        if waiting := self.rows - self._sums.rows:
            # While the rows are kept, a product that proves too coarse can be made again. Few rows seldom pass.
            hopeful = self._may_round is None and self.holds_all and waiting >= 2 * self.layer.width
            rows, done = self._kept.last(waiting), self._projected.rows
            if done:
                a = self._projected.since(0).x
                self._projected.clear()
                self._add(rows.take(slice(done)), a)
            for part in rows.take(slice(done, None)).split(self.layer.block) if done < waiting else ():
                self._add(part, None, hopeful=hopeful)
        if not self._kept.keeping:
            self._kept.buffer.clear()

    def _add(self, chunk: Chunk, a: Tensor | None, hopeful: bool = False, new: bool = False) -> None:
        settings, sums = self.settings, self._sums
        if not sums.rows and self.has_offset:
            sums.offset = chunk.t[:32].quantile(0.5, 0, interpolation="lower")
        a = self.layer(chunk.x) if a is None else a
        if not (self._in_float32 and (self._may_round or hopeful)) or float32_is_degraded(a):
            a = a.double()
        copies = sums.copies.counting(self.layer, chunk, self.targets.known)
        with uninterrupted():  # a block that was half added would be added again
            sums.add(chunk, a, settings.intercept, settings.forgetting)
            sums.copies, self.rows = copies, self.rows + new * chunk.rows
        if 16 * (sums.rows - sums.profiled) >= sums.rows:
            sums.take_profile(self.layer, chunk.x)
            if self.facts.next_review is None and not self.facts.warned and settings.scale:
                message = drift.complaint(self.layer, sums.profile, sums.profiled)
                self.facts.warned = message is not None
                if message:
                    warnings.warn(message, drift.StaleScaleWarning, stacklevel=2)

    @property
    def sums(self) -> Sums:
        """Of every row. Only this class changes them."""
        self.flush()
        return self._sums

    # From sums to scores

    def scores(self, x: Tensor) -> Tensor:
        """(rows, C) float64, less the sums' offset."""
        beta, a = self.solution().beta, self.layer(x)
        if x.requires_grad:  # autograd cannot keep a tensor that was made in inference mode
            return product(a, beta.clone())
        if x.is_cpu and x.shape[0] <= FEW_ROWS:
            self._scored = x.clone(), a
        return product(a, beta)

    @property
    def is_solved(self) -> bool:
        return self._solution is not None and self._solution.rows == self.rows

    @property
    def has_offset(self) -> bool:
        return self.targets.task == "regression" and self.settings.intercept

    @property
    def offset(self) -> Tensor:
        """Of the targets. Read it after a solution."""
        return self._sums.offset

    def solution(self) -> Solution | Stored:
        if not self.is_solved:
            with torch.inference_mode():
                if not self._recurse():
                    self._factorise()
        assert self._solution is not None
        return self._solution

    def factored(self, fresh: bool = False) -> Solution:
        """A solution with a factor, which a file's lacks. A `fresh` one has no rows pending."""
        solution = self.solution()
        if not isinstance(solution, Solution) or (fresh and solution.pending):
            with torch.inference_mode():
                return self._factorise()
        return solution

    def ridge(self) -> float:
        solution = self.solution()
        return solution.ridge * self.settings.forgetting**solution.pending

    def estimate(self) -> Estimate:
        """As of the last factor, which is never more than RECHOOSE of the rows behind."""
        solution = self.solution()
        if self.settings.ridge != "auto":  # choosing a ridge sees to both
            is_behind = solution.pending and self.choice and self.rows >= self.choice.due
            if self._count_near_copies() or is_behind:
                self._replace(self.sums)
        return self.solution().estimate

    def estimated(self) -> Solution:
        """A solution with a factor, whose estimate is up to date."""
        self.factored()
        self.estimate()
        return self.factored()

    def problem(self) -> Problem:
        sums = self.sums
        distinct_share = 1 - (sums.near + self._kept.near) / sums.rows
        return sums.problem(self.settings, distinct_share)

    def _recurse(self) -> bool:
        """Bring the solution up to date by Eq. 10, if that is exact and the cheaper way."""
        settings, solution = self.settings, self._solution
        if not isinstance(solution, Solution) or settings.solver == "gram" or self.choice is None:
            return False
        missing = self.rows - solution.rows
        if solution.rows < self._sums.rows or (self.rows >= self.choice.due and settings.ridge == "auto"):
            return False
        # Eq. 10 adds rows to a problem; it cannot reweigh the old ones against the ridge or against each other.
        if settings.balanced or (settings.forgetting < 1 and settings.ridge != "auto"):
            return False
        if settings.solver == "auto" and not solution.is_cheaper_than_a_factor(missing):
            return False
        chunk = self._kept.last(missing)

        weight, t = chunk.weight, chunk.targets(len(self.targets.known))
        if settings.forgetting < 1:  # new rows get heavier, which is the same as old ones getting lighter
            weight = chunk.weights() / settings.forgetting ** (solution.pending + np.arange(1.0, missing + 1))
        root = None if weight is None else upload(np.sqrt(weight)[:, None], t.device)
        x, a = self._scored or (None, None)
        if x is None or a is None or x.dtype is not chunk.x.dtype or not torch.equal(x, chunk.x):
            a = self.layer(chunk.x)
        if solution.may_round and a.dtype is torch.float64 and (not self._in_float32 or float32_is_degraded(a)):
            return False
        self._solution = None  # if this is interrupted, the next read starts from the sums
        is_done = solution.learn(a, t - self.offset if self.targets.task == "regression" else t, root)
        self._solution = solution
        if is_done:
            self._projected.append(Chunk(a, chunk.t), FEWEST_PENDING)
        return is_done

    def _factorise(self) -> Solution:
        """Solve from the sums, and see to it that float32 has not moved the scores beyond the contract."""
        room = self._solution.factor.lower if isinstance(self._solution, Solution) else None
        self._solution = None
        factor = self._solve(room)
        if self._in_float32 or self._sums.is_inexact():
            parts = self.layer, self.targets.task == "regression"
            errors = rounding.errors_of(factor, self._sums, *parts)
            self._may_round = errors.if_all_rounded <= rounding.ALLOWED
            if errors.made > rounding.ALLOWED and self.holds_all:
                self._may_round = False
                self._start_again(self.layer)
                factor = self._solve(factor.lower)
            elif errors.made > rounding.ALLOWED:
                factor = rounding.within_contract(factor, self._sums, *parts)
        rounds = self._in_float32 and self._may_round and not float32_is_degraded(factor.lower)
        self._solution = Solution(factor, self.rows, bool(rounds))
        self._factored = self.rows
        return self._solution

    def _solve(self, room: Tensor | None) -> Factor:
        settings, sums, choice = self.settings, self.sums, self.choice
        if self.has_offset:
            sums.shift(sums.centre())
        faded = choice and choice.ridge * settings.forgetting ** (self.rows - choice.rows)
        if choice and faded and self.rows < choice.due:
            return solve(self.problem(), faded if isinstance(settings.ridge, str) else settings.ridge, room)
        if isinstance(settings.ridge, str):
            self._count_near_copies()
            problem, is_pooled = self.problem(), self.targets.task != "regression"
            trusted = len(self.layer.links) * (self.layer.link_gain > 1)
            if settings.layer != "plain" and is_pooled:  # a class needs only the top score, which likes a low ridge
                trusted = self.layer.width
            guess = first_guess(problem) if settings.layer == "embedding" else None
            least = guess * STEADY if guess and is_pooled else 0.0
            factor = choose_ridge(problem, is_pooled, trusted, faded or least or guess, room, least)
        else:
            factor = solve(self.problem(), settings.ridge, room)
        self.choice = Choice(factor.ridge, self.rows, self.rows + RECHOOSE * sums.evidence)
        return factor

    # Familiarity

    def familiar(self) -> tuple[Distances, Usual | None]:
        """Rows' distances from those learned, and what is usual for them, if that is known."""
        if self._familiar is None or self._familiar[0].rows != self.rows:
            if self._count_near_copies():
                self._replace(self.sums)
            distances = Distances(self.sums, self.layer, self.targets.task == "classification", self.problem().evidence)
            witnesses = self.witnesses()
            self._familiar = distances, (witnesses and Usual.of(distances.left_out(witnesses), self.rows)) or self.usual
        return self._familiar

    def witnesses(self) -> Chunk | None:
        """Rows to measure the usual distances on, if that is due and they are enough to stand for all."""
        if self.usual and self.rows <= OUTGROWN * self.usual.rows:
            return None
        rows = self._kept.witnesses(self.settings.forgetting)
        return rows if rows and rows.rows >= min(self.rows / 4, 256) else None

    def lasting_usual(self) -> Usual | None:
        return self.familiar()[1] if self.rows and self.witnesses() else self.usual

    def set_usual(self, usual: Usual | None, witnesses: Chunk | None = None) -> None:
        self.usual, self._kept.sample, self._familiar = usual, witnesses, None

    # Changes other than new rows

    def _replace(self, sums: Sums, choose_afresh: bool = False) -> None:
        """Take changed sums, from which the next read starts. `choose_afresh` also forgets the last ridge."""
        self._sums, self._solution, self._projected = sums, None, Buffer()
        self._scored = self._familiar = None
        if choose_afresh:
            self.choice, self._safe_sizes = None, None
            self._kept.drop_count()

    def choose_afresh(self) -> None:
        self._replace(self.sums, choose_afresh=True)

    def configure(self, settings: Settings) -> None:
        if settings.forgetting != self.settings.forgetting:  # the kept rows could no longer be weighed as they were
            self.release(entirely=True)
        self.choose_afresh()
        self.settings = settings

    def retarget(self, targets: Targets, places: np.ndarray | None = None) -> None:
        """Give the sums one output for each of these classes or labels.

        Output j goes to `places[j]`, or nowhere if that is -1. Without `places`, each follows its name.
        """
        if places is None:
            now = {label: place for place, label in enumerate(targets.known.tolist())}
            places = np.array([now.get(label, -1) for label in self.targets.known.tolist()], np.int64)
        with uninterrupted():
            self._replace(self._sums.regrouped(places, len(targets.known)))
            self._kept.rearrange(places, len(targets.known))
            self.targets = targets

    def regroup(self, targets: Targets, places: np.ndarray) -> None:
        """Rename, join or retire outputs, as `retarget` would move them."""
        if (places < 0).any():  # the kept rows would no longer add up to the sums
            self.release(entirely=True)
        sums, old = self.sums, self.targets.known
        with uninterrupted():
            if targets.task == "classification":
                for retired in np.flatnonzero(places < 0).tolist():
                    sums.remove_mean(retired)
                names = dict(zip(old[places >= 0].tolist(), targets.known[places[places >= 0]].tolist(), strict=True))
                self.rows, sums.copies = sums.rows, sums.copies.renamed(names)
                self._kept.earlier = self._kept.earlier and self._kept.earlier.renamed(names)
            self.retarget(targets, places)
            if len(targets.known) < len(old):
                self.choose_afresh()

    def class_rows(self) -> np.ndarray:
        return to_host(self.sums.support)[0]

    def marked(self) -> Lineage:
        """The lineage, with a mark for every row so far."""
        self.lineage.mark(self.sums)
        return self.lineage

    def keep_columns(self, columns: Tensor) -> None:
        """Keep only these (ascending) columns of H."""
        self._replace(self.sums.selected(torch.constant_pad_nd(columns + 1, (1, 0))), choose_afresh=True)
        self.layer = self.layer.subset(columns)
        self.settings = replace(self.settings, hidden=len(self.layer.weight), direct=len(self.layer.links) > 0)
        self.fix_layer()
        self.facts.pinned = True

    def move(self, device: torch.device) -> None:
        self._replace(self.sums.to(device))
        self.layer, self._safe_sizes = self.layer.to(device), None
        self._kept.move(device)

    def restore(self, targets: Targets, sums: Sums, kept: Chunk | None, solution: Stored | None = None) -> None:
        """Fill an empty learner. `kept` are all the rows in `sums`, if they are at hand."""
        self._replace(sums)
        self.targets, self.rows, self._solution = targets, sums.rows, solution
        if kept is not None:
            self._kept.buffer = buffer_of(kept)
            self._in_float32 &= kept.x.dtype is torch.float32
        elif self.rows:
            self._kept.earlier = sums.copies
            self.fix_layer()

    def absorb(self, sums: Sums, kept: Chunk | None) -> None:
        """Add sums that have this head's outputs. `kept` are their rows, which `can_keep` has allowed."""
        if kept is None:
            self.release()
        ours = self.sums
        if not ours.rows:
            ours.offset = sums.offset.clone()
        sums.shift(ours.offset)
        with uninterrupted():
            ours.absorb(sums)
            self._replace(ours, choose_afresh=True)
            self.rows = ours.rows
            if kept is not None:
                self._kept.buffer.append(kept, capacity(self.layer, kept))
                self._in_float32 &= kept.x.dtype is torch.float32
        self.fix_layer()

    def forget(self, chunk: Chunk, approximate: bool) -> None:
        gone, places = self._sums_of(chunk), self._kept.buffer.find(chunk) if self.holds_all else None
        if places is None:
            self.sums.require_holds(gone, self.targets.task)
            if approximate and gone.rows < self.rows:
                self.sums.padding += self.sums.padding_to_spare(gone, self.settings.intercept)
            elif not approximate and not self.sums.can_spare(gone, self.settings.intercept):
                raise ValueError("This head has not learned these rows (with these weights), so it cannot forget them.")
            self.release(entirely=True)
        sums = self.sums
        gone.shift(sums.offset)
        gone.near = sums.near * gone.rows / sums.rows
        (stays,) = to_host((sums.support > gone.support) | (gone.support == 0))
        # Subtracting most of a sum would leave its rounding errors, and little else.
        sizes = ([part.gram.diagonal(), part.squares, part.squares_about_zero()] for part in (gone, sums))
        lost_sizes, had_sizes = (torch.cat(parts) for parts in sizes)
        is_most = bool((2 * lost_sizes > had_sizes).any())
        with uninterrupted():
            self.rows -= chunk.rows
            self.facts.warming_up, self.lineage.has_news = False, True
            if places is not None:
                self._kept.buffer.remove(places)
                self.facts.next_review = self.facts.next_review and self.facts.next_review - chunk.rows
            if places is not None and is_most:
                self._start_again(self.layer)
            else:
                sums.absorb(gone, -1)
                sums.clear_empty_outputs()
            self.take_remainder(self._sums, stays)

    def take_remainder(self, sums: Sums, stays: np.ndarray) -> None:
        """Take sums from which rows have left. Only the classes marked in `stays` remain."""
        self._replace(sums, choose_afresh=True)
        if not self.rows:
            self._start_again(self.layer)
            self.set_usual(None)
            self.retarget(Targets(self.settings.task))
        elif self.targets.task == "classification":
            self.retarget(Targets("classification", self.targets.known[stays]))

    def _sums_of(self, chunk: Chunk) -> Sums:
        """The sums of rows that are to be forgotten."""
        other = Learner(replace(self.settings, solver="gram"), self.layer, Facts(warned=True))
        other._kept.keeping = other._in_float32 = False
        other.retarget(self.targets)
        other._append(chunk)
        rounding.note_subtraction(other.sums, chunk.x.dtype is torch.float32 and not self.layer.is_narrow)
        return other.sums

    # The kept rows, and the scale

    @property
    def holds_all(self) -> bool:
        return self._kept.keeping and self._kept.buffer.rows == self.rows

    def kept(self) -> Chunk | None:
        """Every row that was learned, if the head still has them all."""
        return self._kept.buffer.since(0) if self.holds_all and self.rows else None

    def can_keep(self, chunk: Chunk) -> bool:
        has_room = self.rows + chunk.rows <= capacity(self.layer, chunk)
        return self.holds_all and self.settings.forgetting == 1 and has_room

    def lasting_sums(self) -> Sums:
        """The sums, made fit to outlive the kept rows. They share their tensors with this head's."""
        if self.sums.is_inexact() and self.holds_all:
            self.solution()  # which makes them again if they are too coarse
        if self._count_near_copies():
            self._replace(self._sums)
        return replace(self._sums, near=self._sums.near + self._kept.near)

    def release(self, entirely: bool = False) -> None:
        """Let go of the kept rows for good. Unless `entirely`, a few stay as witnesses."""
        entirely = entirely or self.settings.forgetting < 1  # they would fade
        usual = self.lasting_usual() if entirely else self.usual
        if self._kept.keeping:
            self._sums = self.lasting_sums()
            self._kept.release()
            self.fix_layer()
        if entirely:
            self.set_usual(usual)

    def fix_layer(self) -> None:
        self.facts.next_review, self.facts.warming_up = None, False

    def _start_again(self, layer: HiddenLayer) -> None:
        """Empty the sums, which leaves every kept row waiting."""
        self._replace(Sums.empty(layer, len(self.targets.known)))
        self.layer, self.choice = layer, None

    def _review_scale(self) -> None:
        """Calibrate again if the first rows misled. Reviews come at fixed counts of rows, so chunks do not matter."""
        facts, kept = self.facts, self._kept.buffer.since(0)
        while facts.next_review is not None and facts.next_review <= self.rows:
            count, power = facts.next_review, _power_of_two(self.rows)
            is_due = facts.warming_up and power >= count
            sample = kept.take(slice(power if is_due else count))
            if is_due or drift.has_drifted(self.layer, sample.x):
                self._start_again(HiddenLayer.calibrated(self.settings, *sample, self.layer))
            facts.next_review = drift.review_after(sample.rows, self.layer.used)
            facts.warming_up &= sample.rows < WARM_UP

    def _count_near_copies(self) -> bool:
        return self._kept.count_near_copies(self.layer, self.targets.known, self._sums.near > 0)

    def _refuse_stray_targets(self, chunk: Chunk) -> None:
        if self._safe_sizes is not None and bool((chunk.t.abs() <= self._safe_sizes).all()):
            return
        sums = self.sums if self.rows else Sums.empty(self.layer, chunk.t.shape[1])
        unweighted = sums.squares_about_zero() * (sums.evidence / sums.mass if self.rows else 0)
        sizes = safe_sizes(*to_host(chunk.t, unweighted, sums.support))
        self._safe_sizes = upload(sizes, self.layer.device)
        largest = np.maximum(sizes, to_host(chunk.t.abs().amax(0))[0])
        self._in_float32 &= bool(((largest == 0) | ((largest > 1e-15) & (largest < 1e15))).all())


def _power_of_two(rows: int) -> int:
    """The last one that `rows` has reached, up to WARM_UP."""
    return min(1 << rows.bit_length() - 1, WARM_UP)
