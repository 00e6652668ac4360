"""A head's settings, and the refusal of those that cannot work."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

CHOICES = {
    "activation": ("relu", "sigmoid", "tanh", "gelu", "sine", "rbf"),
    "solver": ("auto", "gram", "recursive"),
    "task": ("classification", "multilabel", "regression"),
    "layer": ("plain", "embedding", "table"),
    "init": ("normal", "uniform", "anchored"),
}
CHANGEABLE = ("ridge", "solver", "forgetting", "class_weight")  # the others shape the hidden layer
NARROW, MOST_LINKS = 32, 8192  # direct="auto" links no fewer inputs, and no more: that many take 1.7 GB
PEAK_MATRICES = 3  # the sums, their factor, and one more while saving, merging or forgetting


@dataclass(frozen=True)
class Settings:
    """The arguments of `OSELM`, which documents them, as plain Python values."""

    hidden: int
    activation: str
    ridge: float | str
    solver: str
    task: str
    seed: int
    forgetting: float
    class_weight: Any  # None, "balanced", or (label, weight) pairs
    direct: bool | str
    init: str
    scale: bool
    intercept: bool
    spare: int = 0
    layer: str = "plain"
    table_columns: int = 0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        plain: dict[str, Any] = {}
        for name in ("direct", "scale", "intercept"):
            if (name, getattr(self, name)) != ("direct", "auto"):
                self._require(name, getattr(self, name) in (True, False), "true or false")
                plain[name] = bool(getattr(self, name))
        fewest = 0 if plain.get("direct", self.layer != "plain") else 1  # the links can do without nodes
        self._require("hidden", _is(self.hidden, Integral, fewest), f"a whole number, {fewest} or more")
        for name in ("seed", "spare", "table_columns"):
            self._require(name, _is(getattr(self, name), Integral, 0), "a whole number, 0 or more")
            plain[name] = int(getattr(self, name))
        self._require("ridge", self.ridge == "auto" or _is(self.ridge, Real, 0), '"auto" or a number, 0 or more')
        self._require("forgetting", _is(self.forgetting, Real, 1e-3) and self.forgetting <= 1, "from 0.001 to 1")
        if self.class_weight not in (None, "balanced"):
            pairs = dict(self.class_weight) if isinstance(self.class_weight, Mapping | list) else {}
            holds = bool(pairs) and all(_is(weight, Real, 1e-30) for weight in pairs.values())
            self._require("class_weight", holds, 'None, "balanced", or a dict of positive weights')
            plain["class_weight"] = [(np.asarray(label).item(), float(weight)) for label, weight in pairs.items()]
        if self.layer != "plain":
            self._require("init", self.init == "normal", f'"normal" for the {self.layer} layer')
            self._require("scale", self.scale, f"true for the {self.layer} layer")
            self._require("activation", self.activation != "rbf", f"other than rbf for the {self.layer} layer")
        self._require(
            "table_columns", self.layer == "embedding" or not self.table_columns, '0 unless layer="embedding"'
        )
        if self.task != "classification":
            self._require("class_weight", self.class_weight is None, f"None for {self.task}")
        plain |= {"hidden": int(self.hidden), "forgetting": float(self.forgetting)}
        vars(self).update(plain, ridge=self.ridge if self.ridge == "auto" else float(self.ridge))

    @property
    def balanced(self) -> bool:
        return self.class_weight == "balanced"

    @property
    def raises_small_classes(self) -> bool:
        return self.balanced and self.layer == "embedding"

    @property
    def node_activation(self) -> str:
        """An embedding's kinks rise on both sides, which leaves the linear part to the links."""
        return "abs" if (self.layer, self.activation) == ("embedding", "relu") else self.activation

    def class_weights(self, classes: np.ndarray, pairs: Any = None) -> np.ndarray:
        """The weight of each of `classes`, by `pairs` of label and weight or else by this dict. Others weigh 1."""
        given = dict(pairs or self.class_weight)
        given = {str(label): weight for label, weight in given.items()} | given  # a config cannot tell 1 from "1"
        return np.array([given.get(label, given.get(str(label), 1.0)) for label in classes.tolist()])

    def has_links(self, inputs: int) -> bool:
        """Whether Z goes straight to the readout too.

        S nodes carry a linear function of M inputs only roughly, and the error grows with M / S. A number needs that
        function precisely; a class needs only the highest score, which holds until the inputs outnumber the nodes.
        """
        if isinstance(self.direct, bool):
            return self.direct
        if self.layer != "plain":
            return inputs <= MOST_LINKS
        most_without = 0 if self.task == "regression" else self.hidden
        return self.scale and max(most_without, NARROW) < inputs <= MOST_LINKS

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise ValueError(f"{name} must be {expected}; got {getattr(self, name)!r}.")


def _is(value: Any, kind: Any, least: float) -> bool:
    return not isinstance(value, bool) and least <= value < math.inf if isinstance(value, kind) else False


def memory_needed(nodes: int, inputs: int) -> int:
    """In bytes, at the peak."""
    return 8 * PEAK_MATRICES * nodes**2 + 12 * nodes * inputs


def require_memory(nodes: int, inputs: int, device: torch.device) -> None:
    """Refuse a head whose state cannot fit on `device`."""
    needed, total = memory_needed(nodes, inputs), memory_of(device)
    if needed > total:
        raise MemoryError(
            f"A head with {nodes:,} nodes needs {needed / 2**30:,.1f} GiB, and the {device.type} has "
            f"{total / 2**30:,.1f} GiB. Lower `hidden`: memory grows with its square."
        )


def memory_of(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.exists() else ""
    return min(total, int(limit)) if limit.isdigit() else total
