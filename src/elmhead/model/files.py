"""A model's file: its parts as tensors and JSON facts, and back. It holds no code."""

import copy
import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from elmhead import storage
from elmhead.backbones import KNOWN, Backbone, Custom, Signature
from elmhead.backbones.base import Standardise
from elmhead.backbones.layers import Layers
from elmhead.data.opening import build_encoder
from elmhead.head import OSELM
from elmhead.model.ledger import Ledger
from elmhead.model.old_ledger import OldLedger
from elmhead.model.sent import Sent

if TYPE_CHECKING:
    from elmhead.model import Model


def write(model: "Model", path: str | os.PathLike[str], as_trained: bool) -> None:
    """Only a run writes a file `as_trained`; any other may hold rows that exist nowhere else."""
    backbone, ledger = model.layers.backbone, model.ledger
    weights = {name: tensor.clone() for name, tensor in model.layers.state_up_to(model.cuts).items()}  # some are tied
    arrays = {
        "ledger": ledger.entries,
        "learned": ledger.old.entries,
        "sent": np.array(model.sent, np.int64),
        "history": np.array(model.history, np.int64),
    }
    tensors = (
        storage.prefixed("backbone.", weights)
        | storage.prefixed("extras.", model.extras_scale.state_dict() if model.extras_scale else {})
        | storage.prefixed("head.", model.head.state_dict())
        | storage.prefixed("probe.", model.probe)
        | {name: torch.tensor(array) for name, array in arrays.items()}
    )
    facts = {
        "encoder": _described(model.encoder),
        "extras": model.extras and _described(model.extras),
        "backbone": [type(backbone).__name__, asdict(backbone.signature), backbone.options],
        "cuts": model.cuts,
        "max_width": model.max_width,
        "precision": model.precision,
        "columns": model.columns,
        "ledger": {"labels": ledger.labels, "centre": ledger.centre, "old_labels": ledger.old.labels},
        "settings": model.settings,
        "scores": {name: value for name, value in model.metrics.items() if not name.endswith(("seconds", "cached"))},
        "as_trained": as_trained,
    }
    storage.write(path, "model", tensors, facts, model.origin)


def _described(encoder: Any) -> list[Any]:
    return [type(encoder).__name__, asdict(encoder)]


def read(path: str | os.PathLike[str], module: nn.Module | None, device: torch.device) -> dict[str, Any]:
    """The arguments of the `Model` that the file holds."""
    origin = storage.Origin()
    with storage.reading(path, "model", origin) as (tensors, facts), torch.random.fork_rng([]):
        layers = Layers(_rebuild(path, module, *facts["backbone"]))
        cuts, weights = [layers.find(name) for name in facts["cuts"]], storage.under("backbone.", tensors)
        expected = {name: tensor.shape for name, tensor in layers.state_up_to(cuts).items()}
        if wrong := set(expected.items()) ^ {(name, tensor.shape) for name, tensor in weights.items()}:
            raise ValueError(f"The weights in {path} do not fit the backbone, first at {min(wrong)[0]}.")
        layers.backbone.load_state_dict(weights, strict=False)
        head = OSELM(1).to(device)
        head.load_state_dict(storage.under("head.", tensors))
        parts = {
            "encoder": build_encoder(*facts["encoder"]),
            "layers": layers,
            "cuts": cuts,
            "max_width": facts["max_width"],
            "columns": facts["columns"],
            "device": device,
            "head": head,
            "probe": {name: tensor.clone() for name, tensor in storage.under("probe.", tensors).items()},
            "origin": origin,
        }
        if "ledger" not in facts:
            return parts | {"ledger": ledger_of_format_1(tensors["learned"].numpy().copy(), head)}
        return parts | _since_format_2(tensors, facts)


def _since_format_2(tensors: dict[str, Tensor], facts: dict[str, Any]) -> dict[str, Any]:
    entries, old_entries = (tensors[name].numpy().copy() for name in ("ledger", "learned"))
    noted = facts["ledger"]
    old = OldLedger(old_entries, tuple(map(tuple, noted["old_labels"])))
    parts = {
        "ledger": Ledger(entries, tuple(noted["labels"]), tuple(noted["centre"]), old),
        "sent": tuple(Sent(*record) for record in tensors["sent"].tolist()),
        "history": tuple(tensors["history"].tolist()),
        "precision": facts["precision"],
        "settings": facts["settings"],
        "metrics": facts["scores"],
    }
    if facts["extras"]:
        extras = build_encoder(*facts["extras"])
        scale = Standardise(extras.shape).eval()
        scale.load_state_dict(storage.under("extras.", tensors))
        parts |= {"extras": extras, "extras_scale": scale}
    return parts


def ledger_of_format_1(entries: np.ndarray, head: OSELM) -> Ledger:
    if head.task == "regression":
        empty, old = Ledger.empty_for(np.zeros((1, len(head.classes_)))), OldLedger(entries)
    else:
        empty, old = Ledger.empty_for(head.classes_), OldLedger.of(entries, head.classes_)
    return Ledger(empty.entries, centre=empty.centre, old=old)


def has_been_updated(path: str | os.PathLike[str], rows: int, origin: storage.Origin | None = None) -> bool:
    """Whether a model file is no longer the one that its run wrote with this many rows."""
    with storage.reading(path, "model", origin) as (tensors, facts):
        return not facts.get("as_trained", len(tensors["learned"]) == rows)  # older files do not say


def _rebuild(path: Any, module: nn.Module | None, kind: str, signature: dict[str, Any], options: Any) -> Backbone:
    if kind != "Custom":
        return KNOWN[kind](Signature(**signature), **options).eval()
    if module is None:
        raise ValueError(
            f"{path} was built on your own module, {options['name']}, and a model file holds no code. "
            "Pass an instance: load(path, module=...), or --module package.Class on the command line."
        )
    return Custom(Signature(**signature), copy.deepcopy(module).cpu(), **options).eval()
