"""Renaming and retiring classes, which needs no rows. Like those of `updating`, these functions change a draft."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from elmhead.data.labels import respelled
from elmhead.model.labelled import text_of_set

if TYPE_CHECKING:
    from elmhead.model import Model


def rename(model: "Model", old: Any, new: Any) -> None:
    """A `new` name that is another class, however it is spelled, joins the two."""
    old = _class(model, old)
    if not str(new).strip():
        raise ValueError("A label is empty.")
    others = model.classes_[model.classes_ != old]
    try:
        new = respelled(np.array([new]), others)[0].item() if len(others) else new
    except ValueError:  # a name among numbered classes, which makes them all text
        new = respelled(np.array([str(new)]), others.astype(str))[0].item()
    if model.head.task == "classification":
        if new in others.tolist() and len(others) < 2:
            raise ValueError(f"Joining {old!r} to {new!r} would leave one class, and a classifier needs two.")
        model.head.rename(old, new)
        model.ledger = model.ledger.relabelled({str(old): str(new)})
    elif new in others:
        raise ValueError(f"A row may have both {old!r} and {new!r}, so they cannot be joined without the rows.")
    else:
        _replace_label(model, old, [new])


def retire(model: "Model", label: Any) -> None:
    label = _class(model, label)
    if model.head.task == "classification":
        if len(model.classes_) <= 2:
            raise ValueError(f"Retiring {label!r} would leave one class, and a classifier needs two.")
        model.head.retire(label)
        model.ledger = model.ledger.relabelled({str(label): None})
    else:
        model.head.retire(model.columns["labels"].index(label))
        _replace_label(model, label, [])


def _class(model: "Model", label: Any) -> Any:
    """`label` as the model spells it."""
    if model.head.task == "regression":
        raise ValueError("A regression has no classes.")
    classes = model.classes_.tolist()
    if (found := respelled(np.array([label]), model.classes_)[0].item()) not in classes:
        shown = ", ".join(map(str, classes[:20])) + ", ..." * (len(classes) > 20)
        raise ValueError(f"This model has no class {label!r}. Its classes are: {shown}.")
    return found


def _replace_label(model: "Model", old: str, replacements: list[str]) -> None:
    """In a model whose rows may have several labels."""

    def replaced(names: list[str]) -> list[str]:
        return [new for name in names for new in (replacements if name == old else [name])]

    model.columns = model.columns | {"labels": replaced(model.columns["labels"])}
    changes: Any = {text: text_of_set(replaced(json.loads(text))) for text in model.ledger.labels}
    model.ledger = model.ledger.relabelled(changes)
