"""Joining two copies of one model, the base, that were updated apart. Like `updating`, it changes a draft."""

from typing import TYPE_CHECKING, Any

import numpy as np

from elmhead.data.labels import respelled
from elmhead.model import classes, hashing

if TYPE_CHECKING:
    from elmhead.model import Model


def merge(model: "Model", other: "Model", base: "Model") -> None:
    """Give `model` what `other` has learned and forgotten since it was `base`. `other` is a draft too."""
    for one in (model, other):
        _require_copy(one, base)
    if (_states(model) & _states(other)) - _states(base):
        raise ValueError(
            "These copies share an update that the base lacks, which would count twice. "
            "Give as the base the last model that both came from."
        )
    _spell_alike(other, model, base)
    _require_different_rows(model, other, base)
    if model.head.task == "multilabel":
        model.columns = model.columns | {"labels": _joined_labels(model.columns["labels"], other.columns["labels"])}
    model.head.merge(other.head, base=base.head).choose_ridge()
    model.ledger = model.ledger.merged(other.ledger, base.ledger)
    model.encoder, model.extras = _joined(model.encoder, other.encoder), _joined(model.extras, other.extras)
    withdrawn = set(base.sent) - set(other.sent) | set(base.sent) - set(model.sent)
    model.sent = tuple(sent for sent in dict.fromkeys(model.sent + other.sent) if sent not in withdrawn)
    model.history = tuple(dict.fromkeys([*model.history, *other.history, other.ledger.digest]))


def _states(model: "Model") -> set[int]:
    """A hash of each set of rows that the model has ever held."""
    return {*model.history, model.ledger.digest}


def _require_copy(model: "Model", base: "Model") -> None:
    """Files of format 1 have no history, so one that holds all the rows of the base passes too."""
    was_base = base.ledger.digest in _states(model) or not len(base.ledger.beyond(model.ledger))
    if not was_base or not model.head.layer_.same_as(base.head.layer_):
        raise ValueError("Only copies of the base can be merged, and one of these models was never that base.")


def _spell_alike(other: "Model", model: "Model", base: "Model") -> None:
    """Where `other` and `model` have gained the same class, give it the spelling of `model`."""
    if other.head.task == "regression":
        return
    new = other.classes_[~np.isin(other.classes_, base.classes_)]
    if not len(new) or new.dtype.kind != "U" or model.classes_.dtype.kind != "U":
        return
    changes = [(old, ours) for old, ours in zip(new, respelled(new, model.classes_), strict=True) if old != ours]
    for old, ours in changes:
        classes.rename(other, old, ours)


def _require_different_rows(model: "Model", other: "Model", base: "Model") -> None:
    """An update would have skipped these rows. A merge cannot, as it has only their sums."""
    forgotten = [base.ledger.beyond(one.ledger) for one in (model, other)]
    if count := int(hashing.unmatched(np.concatenate(forgotten), base.ledger.all_marks).sum()):
        raise ValueError(
            f"Both copies have forgotten, relabelled or renamed the same {count:,} rows. "
            "Make that change in one of them only, or after the merge."
        )
    starts = [{sent.first for sent in set(one.sent) - set(base.sent)} for one in (model, other)]
    if model.rows_are_unique or starts[0] & starts[1]:
        ours, theirs = (one.ledger.inputs_beyond(base.ledger) for one in (model, other))
        if count := len(np.intersect1d(ours, theirs)):
            raise ValueError(
                f"Both copies have learned the same {count:,} rows, which would count twice. "
                "Forget them in one copy first, or update one copy with the other's rows."
            )


def _joined_labels(ours: list[str], theirs: list[str]) -> list[str]:
    shorter, longer = sorted((ours, theirs), key=len)
    if longer[: len(shorter)] != shorter:
        raise ValueError("The copies have gained or lost different labels. Update one with the other's rows instead.")
    return longer


def _joined(ours: Any, theirs: Any) -> Any:
    """A table's encoder that knows the new categories of both."""
    return ours if ours == theirs else ours.joined(theirs)
