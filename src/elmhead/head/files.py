"""A head as flat tensors, for files, checkpoints and pickles, and the reading of format 1."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.head.familiarity import Usual
from elmhead.head.hidden import FARTHEST, OWN_TENSORS, HiddenLayer
from elmhead.head.learner import Choice, Facts, Learner
from elmhead.head.lineage import Lineage
from elmhead.head.rows import Chunk
from elmhead.head.scale import Scale
from elmhead.head.selection import Estimate
from elmhead.head.settings import Settings, require_memory
from elmhead.head.solution import Stored
from elmhead.head.sums import FIELDS, Sums
from elmhead.head.targets import Targets
from elmhead.storage import FORMAT, prefixed, under

Tensors = dict[str, Tensor]
FORMAT_1_FARTHEST = 1e3  # spreads; its layers do not pull far values in, so one such row would outweigh all the others


def to_tensors(settings: Settings, learner: Learner | None, with_rows: bool = False) -> Tensors:
    """Everything needed to go on learning. The tensor `facts` is UTF-8 JSON.

    The rows that a head keeps in memory are left out, except `with_rows` or while a bare stream warms up.
    """
    facts: dict[str, Any] = {"format": FORMAT, "settings": asdict(settings)}
    tensors: Tensors = {}
    if learner:
        kept = learner.kept() if with_rows or learner.facts.warming_up else None
        sums, layer, targets = learner.sums if kept else learner.lasting_sums(), learner.layer, learner.targets
        lineage = learner.marked()
        lower_triangle = torch.cat([row[: i + 1] for i, row in enumerate(sums.gram)])
        stored = {name: tensor.clone() for name, tensor in sums.tensors().items() if name != "gram"}
        centred = replace(sums, **stored)  # type: ignore[arg-type]
        if learner.has_offset and learner.rows:  # the offset may still be one row's target
            centred.shift(sums.centre())
        gram_and_copies = {"gram": lower_triangle, "copies": sums.copies.table(sums.near > 0)}
        tensors = prefixed("sums.", centred.tensors() | gram_and_copies)
        tensors["marks"] = torch.from_numpy(np.array(sorted(lineage.marks), np.int64))
        if usual := learner.usual if kept else learner.lasting_usual():
            tensors |= {
                "usual.quantiles": torch.from_numpy(usual.quantiles.copy()),
                "usual.rows": torch.from_numpy(np.array(usual.rows)),
            }
        tensors |= prefixed("layer.", layer.tensors())
        classes = None if targets.classes is None else [targets.classes.tolist(), targets.classes.dtype.str]
        facts |= {
            "sums": {name: getattr(sums, name) for name, field in FIELDS.items() if not field.axes},
            "layer": {
                name: getattr(layer, name)
                for name in ("farthest", "link_gain", "variety", "names", "spare", "embedded")
            },
            "targets": {"task": targets.task, "classes": classes, "flat": targets.flat},
            "choice": learner.choice,
            "learner": asdict(learner.facts),
            "lineage": {name: getattr(lineage, name) for name in ("branch", "edits", "is_partial")},
        }
        if learner.is_solved:
            found = learner.estimate()
            errors = {name: torch.tensor(getattr(found, name)) for name in ("residual", "variance", "means")}
            beta = learner.solution().beta.clone(memory_format=torch.contiguous_format)
            if learner.has_offset:
                beta[0] += learner.offset - centred.offset
                errors["means"] = centred.totals / centred.mass
            tensors |= prefixed("readout.", errors | {"beta": beta})
            facts["readout"] = {"ridge": learner.ridge(), "freedom": found.freedom, "evidence": found.evidence}
        if kept:
            tensors |= {"held.x": kept.x.clone(), "held.t": kept.t.clone()}
            tensors |= {} if kept.weight is None else {"held.weight": torch.tensor(kept.weight)}
    return tensors | {"facts": torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)}


def from_tensors(tensors: Tensors, device: torch.device) -> tuple[Settings, Learner | None]:
    facts = json.loads(tensors["facts"].cpu().numpy().tobytes())
    if facts.get("format", 1) > FORMAT:
        raise ValueError(
            f"This head has format {facts['format']}, newer than this elmhead's {FORMAT}; upgrade elmhead."
        )
    settings = Settings(**facts["settings"])
    if "sums" not in facts:
        return settings, None
    if "format" not in facts:
        tensors, facts = _from_format_1(tensors, facts, settings)

    parts = under("layer.", tensors)
    own: dict[str, Any] = {name: parts.pop(name) for name in OWN_TENSORS if name in parts}
    layer = HiddenLayer(settings.node_activation, settings.intercept, Scale(**parts), **own, **facts["layer"])
    layer = layer.to(device)
    require_memory(layer.width, layer.inputs, device)
    stated = facts["targets"]
    targets = Targets(stated["task"], np.array(*stated["classes"]) if stated["classes"] else None, stated["flat"])

    learner = Learner(settings, layer, Facts(**facts["learner"]))
    sums = _sums(under("sums.", tensors), facts["sums"], layer)
    kept = None
    if held := under("held.", tensors):
        kept = Chunk(held["x"], held["t"], _array(held["weight"]) if "weight" in held else None).to(device)
    solution = None
    if stored := under("readout.", tensors):
        readout, errors = facts["readout"], (_array(stored[name]) for name in ("residual", "variance", "means"))
        found = Estimate(readout["freedom"], readout["evidence"], *errors)
        solution = Stored(torch.empty_like(sums.cross).copy_(stored["beta"]), readout["ridge"], found, sums.rows)
    learner.restore(targets, sums, kept, solution)
    if usual := under("usual.", tensors):
        learner.usual = Usual(_array(usual["quantiles"]), int(usual["rows"]))
    if "lineage" in facts:
        learner.lineage = Lineage(frozenset(tensors["marks"].tolist()), **facts["lineage"])
    else:
        learner.lineage = Lineage(is_partial=True, has_news=learner.rows > 0)
        learner.marked()
    learner.choice = Choice(*facts["choice"]) if facts["choice"] else None
    if (growth := facts.get("growth", 1)) != 1 and settings.ridge == "auto" and solution is None:
        # Format 1 would have chosen its ridge now, among steps that depend on the sums' scale.
        sums.multiply(growth)
        learner.choice = learner.choice and learner.choice._replace(ridge=learner.choice.ridge * growth)
        ridge = learner.ridge() / growth
        sums.multiply(1 / growth)
        learner.restore(targets, sums, kept)
        learner.choice = learner.choice and learner.choice._replace(ridge=ridge)
    return settings, learner


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().copy()


def _sums(tensors: Tensors, numbers: dict[str, Any], layer: HiddenLayer) -> Sums:
    sums = Sums.empty(layer, len(tensors["offset"]))
    for name, tensor in sums.tensors().items():
        if name == "gram":
            tensor.masked_scatter_(torch.ones_like(tensor, dtype=torch.bool).tril_(), tensors[name].to(layer.device))
        else:
            tensor.copy_(tensors[name])
    copies = sums.copies.restored(tensors.get("copies")) if numbers["rows"] else sums.copies
    return replace(sums, **numbers, copies=copies)


def _from_format_1(tensors: Tensors, old: dict[str, Any], settings: Settings) -> tuple[Tensors, dict[str, Any]]:
    """The same head in format 2. Its hidden layer and its probabilities stay as they were."""
    tensors, counters, readout = dict(tensors), old["sums"], old["readout"]
    growth, rows = counters["growth"], counters["rows"]  # its sums were stored multiplied by `growth`
    for name in ("gram", "cross", "totals", "squares"):
        tensors["sums." + name] = tensors["sums." + name] / growth
    tensors["sums.rounding"] = tensors["sums.residue"] = torch.zeros(())
    tensors["sums.profile"] = torch.full((), float(rows))
    if old["task"] == "regression":  # it counted the targets that differ from the first
        tensors["sums.support"] = torch.full((), float(rows))
    mass, ridge = counters["mass"] / growth, readout["ridge"] and readout["ridge"] / growth
    if "readout.beta" in tensors:
        tensors["readout.means"] = tensors["sums.totals"] / mass
    # Weights that balanced the classes in `fit` are part of its sums, so forgetting a row needs them.
    balancing = old["class_weights"] if settings.balanced and old["class_weights"] else None
    facts = Facts(old["pinned"], sharpening=old["sharpening"], from_format_1=True, format_1_weights=balancing)
    if "held" in old:
        facts.warming_up, facts.next_review = True, 1 << rows.bit_length()
        y = np.array(old["held"])
        tensors["held.t"] = torch.from_numpy(np.array(*old["classes"]).searchsorted(y) if y.ndim == 1 else y)
        if settings.class_weight and not settings.balanced:
            by_class = settings.class_weights(np.array(*old["classes"]))
            tensors["held.weight"] = tensors["held.weight"].cpu() * torch.from_numpy(by_class)[tensors["held.t"]]
    farthest = FORMAT_1_FARTHEST if settings.scale else FARTHEST
    return tensors, {
        "sums": {"mass": mass, "rows": rows, "profiled": rows, "evidence": counters["evidence"]},
        "layer": {"farthest": farthest, "variety": old.get("variety", 1.0), "names": old.get("names")},
        "targets": {name: old[name] for name in ("task", "classes", "flat")},
        "choice": None if ridge is None else (ridge, rows, rows + readout["due"] - counters["turnover"]),
        "learner": asdict(facts),
        "growth": growth,
        "readout": readout | {"ridge": ridge},
    }
