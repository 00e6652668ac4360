"""Renaming and retiring classes, which needs only the sums."""

from dataclasses import replace
from typing import Any

import numpy as np

from elmhead.head.learner import Learner
from elmhead.head.targets import Targets


def rename(learner: Learner, old: Any, new: Any) -> None:
    if learner.targets.task != "classification":
        raise ValueError(f"The outputs of a {learner.targets.task} head are numbered columns, and have no names.")
    if new is None or np.ndim(new):
        raise ValueError(f"A label is text, a boolean or a whole number; got {new!r}.")
    old, new = _known(learner.targets, old), Targets("classification").checked([new], 1)[1].item()
    apply(learner, old, new)


def retire(learner: Learner, label: Any) -> None:
    targets = learner.targets
    if targets.task == "regression":
        raise ValueError("A regression head has no classes to retire.")
    label = _known(targets, label)
    stays = targets.known != label
    if not (stays if targets.task == "multilabel" else stays & (learner.class_rows() > 0)).any():
        raise ValueError(f"{label!r} is all that this head has learned; teach it another class first.")
    apply(learner, label, None)


def apply(learner: Learner, old: Any, new: Any) -> None:
    """Rename `old` to `new`, or retire it if that is None. The head need not have it."""
    targets = learner.targets
    before = targets.known.tolist()
    after = fates(before, [[old, new]], targets.task)
    labels = np.unique([label for label in after if label is not None])
    places = np.array([-1 if label is None else labels.searchsorted(label) for label in after], np.int64)
    weights = [
        _following(pairs, before, after) for pairs in (learner.settings.class_weight, learner.facts.format_1_weights)
    ]
    learner.regroup(replace(targets, classes=labels if len(labels) else None), places)
    learner.settings = replace(learner.settings, class_weight=weights[0])
    learner.facts.format_1_weights = weights[1]
    learner.lineage.edits.append([old, new])


def fates(labels: list[Any], edits: list[list[Any]], task: str) -> list[Any]:
    """What each of `labels` is called after these edits, or None if it was retired."""
    for old, new in edits:
        labels = [_fate(label, old, new, task) for label in labels]
    return labels


def _fate(label: Any, old: Any, new: Any, task: str) -> Any:
    if label is None:
        return None
    if task == "multilabel":  # later columns move up
        return None if label == old else label - (label > old)
    label = new if label == old else label
    return _as_text(label) if label is not None and (isinstance(old, str) or isinstance(new, str)) else label


def _as_text(label: Any) -> str:
    return str(int(label) if isinstance(label, float) else label)


def _known(targets: Targets, label: Any) -> Any:
    """The head's own form of `label`. A shell cannot tell 1 from "1", so either finds the other."""
    classes = targets.known.tolist()
    for known in classes if np.ndim(label) == 0 else ():
        if known == label or _as_text(known) == str(label):
            return known
    listed = ", ".join(map(repr, classes[:10])) + ", ..." * (len(classes) > 10)
    raise ValueError(f"This head has no class {label!r}; it has {listed}.")


def _following(pairs: Any, before: list[Any], after: list[Any]) -> Any:
    """(label, weight) pairs under the new names. A class that another one joins keeps its own weight."""
    if not isinstance(pairs, list):
        return pairs
    names = {str(old): new for old, new in zip(before, after, strict=True) if new is not None}
    unchanged = {_as_text(old) for old, new in zip(before, after, strict=True) if _as_text(old) == _as_text(new)}
    followed = {label: weight for label, weight in pairs if str(label) not in names}
    for label, weight in pairs:
        new = names.get(str(label))
        if new is not None and (_as_text(new) == _as_text(label) or _as_text(new) not in unchanged):
            followed[new] = weight
    return list(followed.items()) or None
