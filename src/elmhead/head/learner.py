"""The life of a head's state: calibration, then rows added, removed and merged. Takes checked input only."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.head.block import STEP
from elmhead.head.hidden import HiddenLayer
from elmhead.head.inputs import Chunk, join
from elmhead.head.readout import Readout
from elmhead.head.settings import Settings, require_memory
from elmhead.head.solvers import cholesky_in_place
from elmhead.head.sums import Sums
from elmhead.head.targets import Targets
from elmhead.storage import prefixed, under

WARM_UP = 512  # a bare stream is calibrated on its first rows, this many
LAYER_FACTS = ("safe_norm", "variety", "names")


class Learner:
    """A hidden layer, its sums and their readout. Call its methods in inference mode."""

    def __init__(self, settings: Settings, layer: HiddenLayer) -> None:
        require_memory(layer.width, layer.inputs, layer.mean.device)
        self.settings = settings
        self.held: list[Chunk] | None = None  # every row so far, while the calibration is provisional
        self.sums = Sums(layer, settings.intercept)
        self.readout = Readout(settings, self.sums)
        self.targets = Targets(settings.task)
        self.class_weights = {} if settings.balanced else dict(settings.class_weight or ())  # other labels weigh 1
        self.pinned = False  # the user fixed this layer, so `fit` keeps it
        self.sharpening = 1.0  # of probabilities, fitted on held-out rows

    @property
    def layer(self) -> HiddenLayer:
        return self.sums.layer

    @classmethod
    def calibrated(
        cls, settings: Settings, x: Tensor, weight: np.ndarray | None = None, earlier: HiddenLayer | None = None
    ) -> "Learner":
        require_memory(settings.hidden + settings.direct * x.shape[1], x.shape[1], x.device)
        return cls(settings, HiddenLayer.calibrated(settings, x, weight, earlier))

    @classmethod
    def warming_up(cls, settings: Settings, previous: "Learner | None", targets: Targets, chunk: Chunk) -> "Learner":
        """Learn a chunk before the calibration is final, redoing it each time the row count passes a power of two."""
        held = previous.held if previous and previous.held else []
        before = previous.sums.rows if previous else 0
        rows = min(1 << (before + len(chunk.y)).bit_length() - 1, WARM_UP)
        if rows < WARM_UP:  # the caller may reuse its arrays
            chunk = Chunk(chunk.x.clone(), chunk.y.copy(), None if chunk.weight is None else chunk.weight.copy())
        if previous and rows <= before:
            held.append(chunk)
            previous.learn(targets, chunk)
            return previous
        sample = join([*held, chunk.take(slice(rows - before))])
        learner = cls.calibrated(settings, sample.x, sample.weight, previous.layer if previous else None)
        if rows < WARM_UP:
            learner.held = [*held, chunk]
        else:
            learner.layer.refuse_far(chunk.x)
        for part in [join(held), chunk] if held else [chunk]:
            learner.learn(targets, part)
        return learner

    def spawn(self) -> "Learner":
        """An empty learner with the same hidden layer and class weights."""
        self.held = None
        other = Learner(replace(self.settings), self.layer)
        other.class_weights, other.pinned = dict(self.class_weights), True
        return other

    def weigh_classes(self, y: np.ndarray, weight: np.ndarray | None) -> None:
        if self.settings.balanced:
            labels, index = np.unique(y, return_inverse=True)
            mass = np.bincount(index, weight)
            self.class_weights = dict(zip(labels.tolist(), (mass.mean() / mass).tolist(), strict=True))

    def learn(self, targets: Targets, chunk: Chunk) -> None:
        settings, sums = self.settings, self.sums
        if targets is not self.targets:
            self.retarget(targets)
        if not sums.rows and targets.task == "regression" and settings.intercept:
            sums.shift(chunk.y[0])
        if self.class_weights:
            chunk = chunk._replace(weight=self._weighed(chunk))
        step = STEP if settings.solver == "recursive" else sums.block.step
        parts = (chunk.take(slice(i, i + step)) for i in range(0, len(chunk.y), step))
        for x, y, weight in [chunk] if len(chunk.y) <= step else parts:
            if settings.solver == "recursive" and sums.rows:  # leave a current beta for Eq. 10 to start from
                if sums.block.rows + len(y) > STEP:
                    sums.flush()
                self.readout.solve()
            sums.add(x, targets.columns(y), weight, settings.forgetting)
            sums.copies.add(x, y)

    def _weighed(self, chunk: Chunk) -> np.ndarray:
        assert self.targets.classes is not None
        known = self.class_weights  # a config file cannot tell the label 1 from "1"
        known = {str(label): value for label, value in known.items()} | known
        by_class = np.array([known.get(c, known.get(str(c), 1.0)) for c in self.targets.classes.tolist()])
        by_row = by_class[self.targets.columns(chunk.y)]
        return by_row if chunk.weight is None else chunk.weight * by_row

    def retarget(self, targets: Targets) -> None:
        """Give the sums one output for each of these classes."""
        old, new = self.targets.classes, targets.classes
        known = {} if old is None else {label: column for column, label in enumerate(old.tolist())}
        self.sums.arrange(np.array([known.get(label, -1) for label in ([] if new is None else new.tolist())], int))
        self.targets = targets

    def merge(self, other: "Learner") -> None:
        if not self.layer.same_as(other.layer) or self.settings.intercept != other.settings.intercept:
            raise ValueError(
                "These heads have different hidden layers. Calibrate one head, and make the others with its spawn()."
            )
        if self.settings.task != other.settings.task:
            raise ValueError(f"A {self.settings.task} head cannot take the rows of a {other.settings.task} head.")
        if not other.sums.rows:
            return
        targets = self.targets.joined(other.targets)
        self.retarget(targets)
        if not self.sums.rows:
            self.sums.shift(other.sums.offset)
        part = other.copy()
        part.retarget(targets)
        part.sums.shift(self.sums.offset)
        self.sums.absorb(part.sums)
        self.class_weights = other.class_weights | self.class_weights
        self.held = None
        self.readout.reset()

    def copy(self) -> "Learner":
        """A learner with a copy of these sums."""
        other = Learner(replace(self.settings), self.layer)
        other.retarget(self.targets)
        other.sums.shift(self.sums.offset)
        other.sums.absorb(self.sums)
        other.class_weights, other.pinned = dict(self.class_weights), self.pinned
        return other

    def forget(self, chunk: Chunk) -> None:
        sums, classes = self.sums, self.targets.classes
        assert classes is not None
        gone = Learner(replace(self.settings, solver="gram"), self.layer)
        gone.class_weights = self.class_weights
        gone.learn(self.targets, chunk)
        gone.sums.shift(sums.offset)
        sums.flush()
        exclusive = self.targets.task == "classification"
        if gone.sums.rows > sums.rows or (exclusive and (gone.sums.support > sums.support).any()):
            raise ValueError("That is more rows, of a class or in all, than this head has learned.")
        if gone.sums.rows == sums.rows:
            self._require_learned(gone.sums)
            self.sums = Sums(self.layer, sums.intercept)
            self.readout, self.targets = Readout(self.settings, self.sums), Targets(self.settings.task)
        else:
            self.readout.drop_factor()
            self._require_learned(gone.sums)
            if ((sums.squares - gone.sums.squares < 1e-14 * sums.squares) & (sums.support > gone.sums.support)).any():
                raise ValueError("These rows' targets are so large that they rounded the others away; fit afresh.")
            sums.absorb(gone.sums, -1)
            if exclusive:
                self.retarget(Targets("classification", classes[sums.support > 0]))
            self.readout.reset()
        self.held = None

    def _require_learned(self, gone: Sums) -> None:
        """What is left after removing rows that were learned is still a Gram matrix."""
        slack = 1e-6 * float(self.sums.gram.diagonal().mean())  # float32 activations differ from chunk to chunk
        left = self.sums.gram - gone.gram
        left[0, 0] += slack
        if not cholesky_in_place(left, slack, self.sums.intercept):
            raise ValueError("This head has not learned these rows (with these weights), so it cannot forget them.")

    def keep(self, columns: Tensor) -> None:
        self.sums.keep(columns)
        self.held, self.pinned = None, True
        self.settings.hidden, self.settings.direct = len(self.layer.weight), len(self.layer.links) > 0
        self.readout.reset()

    def move(self, device: torch.device) -> None:
        require_memory(self.layer.width, self.layer.inputs, device)
        self.sums.move(device)
        self.readout.drop_factor()
        if self.held:
            self.held = [chunk._replace(x=chunk.x.to(device)) for chunk in self.held]


def to_tensors(settings: Settings, learner: Learner | None) -> dict[str, Tensor]:
    """Everything needed to go on learning, as flat tensors. `facts` is UTF-8 JSON."""
    facts: dict[str, object] = {"settings": asdict(settings)}
    tensors: dict[str, Tensor] = {}
    if learner:
        solution, facts["readout"] = learner.readout.state()  # before the sums are flushed
        sums, facts["sums"] = learner.sums.state()
        tensors = prefixed("layer.", learner.layer.tensors()) | prefixed("sums.", sums) | prefixed("readout.", solution)
        targets = learner.targets
        classes = None if targets.classes is None else [targets.classes.tolist(), targets.classes.dtype.str]
        facts |= {"task": targets.task, "classes": classes, "flat": targets.flat, "pinned": learner.pinned}
        facts |= {"class_weights": list(learner.class_weights.items()), "sharpening": learner.sharpening}
        facts |= {name: getattr(learner.layer, name) for name in LAYER_FACTS}
        if learner.held:
            tensors["held.x"], y, weight = join(learner.held)
            tensors["held.weight"], facts["held"] = torch.tensor(weight), y.tolist()
    return tensors | {"facts": torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)}


def from_tensors(tensors: dict[str, Tensor], device: torch.device) -> tuple[Settings, Learner | None]:
    facts = json.loads(tensors["facts"].cpu().numpy().tobytes())
    settings = Settings(**facts["settings"])
    if "sums" not in facts:
        return settings, None
    parts: dict[str, Any] = {name: tensor.to(device, copy=True) for name, tensor in under("layer.", tensors).items()}
    parts |= {name: facts[name] for name in LAYER_FACTS if name in facts}
    learner = Learner(settings, HiddenLayer(settings.activation, **parts))
    learner.sums.restore(under("sums.", tensors), facts["sums"])
    learner.readout.restore(under("readout.", tensors), facts["readout"])
    classes = np.array(*facts["classes"]) if facts["classes"] else None
    learner.targets = Targets(facts["task"], classes, facts["flat"])
    learner.class_weights, learner.pinned = dict(facts["class_weights"]), facts["pinned"]
    learner.sharpening = facts["sharpening"]
    if "held" in facts:
        x, weight = tensors["held.x"].to(device, copy=True), tensors["held.weight"].cpu().numpy().copy()
        learner.held = [Chunk(x, np.array(facts["held"]), weight)]
    return settings, learner
