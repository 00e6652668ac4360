"""Merging two copies of one base: one of them gets what the other has learned or forgotten since."""

from dataclasses import replace

import numpy as np

from elmhead.head import editing
from elmhead.head.hidden import HiddenLayer
from elmhead.head.inputs import to_host
from elmhead.head.learner import Learner
from elmhead.head.rows import places_in
from elmhead.head.targets import Targets

BOTH_FORGOT = "Both copies have forgotten the same rows, which can leave only once. Forget them after merging instead."


def merged(learner: Learner, other: Learner, base: Learner) -> Learner:
    """`learner` plus `other` minus `base`. None of the three is changed."""
    ours, theirs, common = learner.marked(), other.marked(), base.marked()
    if not (ours.descends_from(common) and theirs.descends_from(common)):
        raise ValueError("Both heads must have begun as copies of base, as it is now. Give the head from before both.")
    if (theirs.marks - common.marks) & ours.marks:
        raise ValueError(
            "These heads share rows that base lacks, which merging would count twice: they were merged before, or one "
            "update went to both. If they were copied from a later head, give that one as base=."
        )
    edits = theirs.edits[len(common.edits) :]
    _require_same_fates(base.targets, ours.edits[len(common.edits) :], edits)

    heads = learner, other, base
    by_rows = all(head.holds_all and head.rows for head in heads) and all(new is not None for _, new in edits)
    layer = learner.layer if by_rows else _common_layer(heads)
    total, added, start = (_copy(head, layer, learner) for head in heads)
    for old, new in edits:
        editing.apply(start, old, new)
    targets = total.targets.joined(added.targets).joined(start.targets)
    for part in (total, added, start):
        part.retarget(targets)
    total.set_usual(learner.usual if by_rows else learner.lasting_usual())
    (_add_rows if by_rows else _add_sums)(total, added, start)
    total.lineage = replace(ours, marks=ours.marks | theirs.marks, edits=list(ours.edits))
    return total


def _require_same_fates(base: Targets, our_edits: list[list[object]], their_edits: list[list[object]]) -> None:
    labels = base.known.tolist()
    ours, theirs = (editing.fates(labels, edits, base.task) for edits in (our_edits, their_edits))
    differing = [fates for fates in zip(labels, ours, theirs, strict=True) if fates[1] != fates[2]]
    if differing:  # other classes may differ merely by having become text, or by having moved up
        edited = [old for old, _ in our_edits + their_edits]
        label, *fates = next((fates for fates in differing if fates[0] in edited), differing[0])
        one, other = ("retired" if fate is None else f"called {fate!r}" for fate in fates)
        raise ValueError(
            f"The class {label!r} is {one} in one copy and {other} in the other. Rename and retire alike in both."
        )


def _common_layer(heads: tuple[Learner, ...]) -> HiddenLayer:
    """A copy that keeps its rows may have calibrated again. It can also put them through another's layer."""
    fixed = [head.layer for head in heads if not head.holds_all] or [heads[0].layer]
    if any(not fixed[0].same_as(layer) for layer in fixed) or any(fixed[0].width != h.layer.width for h in heads):
        raise ValueError(
            "These copies have different hidden layers, as one was pruned or has calibrated again. To prevent the "
            "latter, load each copy from the base's file."
        )
    return fixed[0] if fixed[0].device == heads[0].layer.device else fixed[0].to(heads[0].layer.device)


def _copy(head: Learner, layer: HiddenLayer, like: Learner) -> Learner:
    """The rows of `head`, through `layer`, with the settings of `like`."""
    copy, kept = Learner(like.settings, layer, replace(like.facts)), head.kept()
    if head.layer.same_as(layer):
        sums = head.sums if kept else head.lasting_sums()
        copy.restore(head.targets, sums.to(layer.device), kept and kept.to(layer.device))
    elif kept:
        copy.fix_layer()
        copy.learn(head.targets, kept.to(layer.device))
    return copy


def _add_rows(total: Learner, added: Learner, start: Learner) -> None:
    """All three have their rows at hand, so `total` can do just what `added` did."""
    ours, theirs, common = total.kept(), added.kept(), start.kept()
    assert ours and theirs and common
    backwards = np.arange(theirs.rows)[::-1].copy()  # of equal rows, the first ones are the base's
    places = places_in(theirs.take(backwards), common)
    gone = common.take(np.flatnonzero(places < 0))
    new = theirs.take(np.delete(np.arange(theirs.rows), backwards[places[places >= 0]]))
    if (places_in(ours, gone) < 0).any():
        raise ValueError(BOTH_FORGOT)
    if new.rows:
        total.learn(total.targets, new)
    if gone.rows:
        total.forget(gone, approximate=False)
    had_rows = np.isin(total.targets.known, start.targets.known[start.class_rows() > 0])
    total.take_remainder(total.sums, (total.class_rows() > 0) | ~had_rows)


def _add_sums(total: Learner, added: Learner, start: Learner) -> None:
    total.release(entirely=True)
    sums, theirs, common = total.sums, added.lasting_sums(), start.lasting_sums()
    for older in (sums, common):
        older.fade(total.settings.forgetting ** max(theirs.rows - common.rows, 0))
    for part in (theirs, common):
        part.shift(sums.offset)
    # The base's rounding errors are in all three, and cancel once.
    rounding = sums.rounding + (theirs.rounding - common.rounding).abs()
    residue = sums.residue + (theirs.residue - common.residue).abs()
    sums.absorb(theirs)
    try:
        sums.require_holds(common, total.targets.task)
    except ValueError:
        raise ValueError(BOTH_FORGOT) from None
    if not sums.can_spare(common, total.settings.intercept):
        raise ValueError(BOTH_FORGOT)
    sums.absorb(common, -1)
    sums.rounding, sums.residue, sums.near = rounding, residue, min(max(sums.near, 0), sums.rows)
    sums.clear_empty_outputs()
    (stays,) = to_host((sums.support > 0) | (common.support == 0))
    total.rows = sums.rows
    total.take_remainder(sums, stays)
