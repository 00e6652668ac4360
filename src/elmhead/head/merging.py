"""Joining heads that share a hidden layer: two in one process, or one from each process."""

from dataclasses import replace
from functools import reduce

import numpy as np
import torch

from elmhead.distributed import gather, place
from elmhead.head.copies import most_searched, near_copies
from elmhead.head.learner import Facts, Learner
from elmhead.head.lineage import Lineage
from elmhead.head.rows import Buffer, Chunk
from elmhead.head.targets import Targets

SHARED = 0.05  # of their distinct rows: unrelated heads may have this many in common


def spawn(learner: Learner) -> Learner:
    """An empty learner with the same hidden layer, which is final for both from now on."""
    learner.fix_layer()
    facts = Facts(pinned=True, format_1_weights=learner.facts.format_1_weights)
    child = Learner(learner.settings, learner.layer, facts)
    child.lineage = learner.marked().spawn()
    return child


def merge(learner: Learner, other: Learner) -> None:
    """Add the rows of `other`, none of which `learner` may have from a common ancestor."""
    ours, theirs = learner.marked(), other.marked()
    if learner.rows and other.rows and (ours.marks & theirs.marks or _look_related(learner, other)):
        raise ValueError(
            "These heads share learned rows, which merging would count twice: they are copies of one head, or were "
            "merged before. Give the head that both were copied from as base=."
        )
    if not learner.layer.same_as(other.layer):
        raise ValueError(
            "These heads have different hidden layers. Calibrate one head, and make the others with its spawn()."
        )
    if learner.settings.task != other.settings.task:
        raise ValueError(f"A {learner.settings.task} head cannot take the rows of a {other.settings.task} head.")
    if not other.rows:
        return
    targets, kept = learner.targets.joined(other.targets), other.kept()
    keeps_rows = kept is not None and other.settings.forgetting == 1 and learner.can_keep(kept)
    part = _copy(other, targets, learner.layer.device, keeps_rows)
    if not keeps_rows and other.rows > learner.rows and (usual := other.lasting_usual()):
        learner.set_usual(usual)
    learner.retarget(targets)
    learner.absorb(part.sums, part.kept())
    learner.facts.format_1_weights = learner.facts.format_1_weights or other.facts.format_1_weights
    ours.marks, ours.is_partial = ours.marks | theirs.marks, ours.is_partial or theirs.is_partial


def _look_related(learner: Learner, other: Learner) -> bool:
    """Whether two heads from files of format 1, which has no marks, show signs of a common ancestor."""
    if not (learner.lineage.is_partial and other.lineage.is_partial and learner.layer.same_as(other.layer)):
        return False
    calibrated_on_own_rows = not learner.facts.pinned and not other.facts.pinned
    were_tuned_alike = learner.facts.sharpening == other.facts.sharpening != 1
    return calibrated_on_own_rows or were_tuned_alike or learner.sums.copies.share_of(other.sums.copies) > SHARED


def all_reduced(learner: Learner) -> Learner:
    """A learner with the rows of every torch.distributed process, all of which must call this."""
    signature = [float(tensor.cpu().double().numpy().sum()) for tensor in learner.layer.tensors().values()]
    offset = learner.sums.offset.cpu() if learner.rows else None
    all_targets, offsets, signatures = zip(*gather((replace(learner.targets), offset, signature)), strict=True)
    if any(theirs != signature for theirs in signatures):
        raise ValueError("The processes have different hidden layers; calibrate each on the same rows.")
    if learner.settings.forgetting < 1 and place()[1] > 1:
        raise ValueError("Forgetting depends on the order of the rows, so it needs a single process.")
    targets, device = reduce(Targets.joined, all_targets), learner.layer.device
    sums = _copy(learner, targets, device, keeps_rows=False).sums
    if place()[1] > 1:
        if targets.task == "regression":
            sums.shift(next((offset for offset in offsets if offset is not None), sums.offset).to(device))
        sums.add_other_processes()
        if 0 < sums.rows <= most_searched(learner.layer) and (rows := _everyones_rows(learner, targets)):
            sums.near = near_copies(learner.layer, rows.to(device)) or 0.0
    total = Learner(learner.settings, learner.layer, replace(learner.facts, next_review=None, warming_up=False))
    total.restore(targets, sums, None)
    witnesses, places = learner.witnesses(), np.searchsorted(targets.known, learner.targets.known)
    total.set_usual(learner.usual, witnesses and witnesses.rearranged(places, len(targets.known)))
    total.lineage = Lineage(frozenset().union(*gather(learner.marked().marks)))
    return total


def _copy(learner: Learner, targets: Targets, device: torch.device, keeps_rows: bool) -> Learner:
    """A copy of `learner`'s sums on `device`, with an output for each of `targets`."""
    copy, kept = Learner(learner.settings, learner.layer.to(device), Facts()), learner.kept()
    if keeps_rows and kept:
        copy.restore(learner.targets, learner.sums.to(device), kept.to(device))
    else:
        copy.restore(learner.targets, learner.lasting_sums().to(device), None)
    copy.retarget(targets)
    return copy


def _everyones_rows(learner: Learner, targets: Targets) -> Chunk | None:
    """A row and its near copies may have gone to different processes. None unless all of them keep all their rows."""
    own = learner.kept()
    if own:
        places = np.searchsorted(targets.known, learner.targets.known)
        own = own._replace(x=own.x.clone()).rearranged(places, len(targets.known)).to(torch.device("cpu"))
    everyone = gather((learner.holds_all, own))
    if not all(holds_all for holds_all, _ in everyone):
        return None
    buffer = Buffer()
    for _, rows in everyone:
        if rows:
            buffer.append(rows, 0)
    return buffer.since(0)
