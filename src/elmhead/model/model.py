"""A trained model: preprocessing, a cut backbone and a head, in one file that works anywhere."""

import copy
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from elmhead import storage
from elmhead.backbones import KNOWN, Backbone, Custom, Signature
from elmhead.backbones.cut import BackboneCut
from elmhead.backbones.layers import Layers
from elmhead.data.dataset import encoded
from elmhead.data.encoders import Encoder
from elmhead.data.labels import respelled
from elmhead.data.opening import build_encoder, open_inputs, open_labelled
from elmhead.data.sources import Source
from elmhead.head import OSELM
from elmhead.head.inputs import to_host
from elmhead.head.targets import Targets
from elmhead.model import ledger
from elmhead.progress import progress
from elmhead.run_folder import model_file

PROBE_TOLERANCE = 0.02  # leaves room for a module that computes in bfloat16, on another machine


@dataclass(eq=False, repr=False)
class Model:
    """Made by a training run, and opened with `elmhead.load`.

    Inputs are what the model was trained on: paths of files or folders, arrays, PIL images, a list of texts, or a
    table (a path, a DataFrame, a dict of columns or a list of dicts).
    """

    encoder: Encoder
    layers: Layers  # the backbone's
    cuts: list[str]
    max_width: int
    head: OSELM
    learned: np.ndarray  # the sorted ledger of its rows
    columns: dict[str, str] = field(default_factory=dict)  # of a table: the target, and the text if that is read
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    decimal: str | None = None  # "point" or "comma", for tables that do not show which they use
    probe: dict[str, Tensor] = field(default_factory=dict)  # made-up `rows`, and their `features` by a user's module
    as_trained: bool = False  # only its run writes it so; any other file may hold rows that exist nowhere else

    @property
    def classes_(self) -> np.ndarray:
        return self.head.classes_

    @cached_property
    def cut(self) -> BackboneCut:
        layers = [self.layers.modules[name] for name in self.cuts]
        return BackboneCut(self.layers.backbone.to(self.device), layers, self.max_width)

    def open(self, inputs: Any) -> Source:
        source = inputs if isinstance(inputs, Source) else open_inputs(inputs, self.encoder, self.columns, self.decimal)
        if not len(source):
            raise ValueError("There are no inputs.")
        return source

    def encode(self, inputs: Any) -> np.ndarray:
        """The array that the backbone, or an exported graph, takes."""
        return np.concatenate(list(encoded(self.open(inputs), self.encoder)))

    def stream(self, inputs: Any, doing: str = "Predicting") -> Iterator[tuple[np.ndarray, Tensor]]:
        """Encoded rows and their features, a batch at a time."""
        source = self.open(inputs)
        with progress(doing, len(source)) as bar:
            for batch in encoded(source, self.encoder, step=self.cut.batch_size):
                yield batch, self.cut(batch)
                bar.update(len(batch))

    def _read(self, inputs: Any, read: Callable[[Tensor], Any]) -> np.ndarray:
        results = (read(features) for _, features in self.stream(inputs))
        return np.concatenate([r.numpy(force=True) if isinstance(r, Tensor) else r for r in results])

    def features(self, inputs: Any) -> np.ndarray:
        return self._read(inputs, lambda features: features)

    def predict(self, inputs: Any) -> np.ndarray:
        return self._read(inputs, self.head.predict)

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """(rows, classes); the columns follow `classes_`."""
        return self._read(inputs, self.head.predict_proba)

    def predict_interval(self, inputs: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        bounds = self._read(inputs, lambda features: torch.stack(self.head.predict_interval(features, coverage), 1))
        return bounds[:, 0], bounds[:, 1]

    def update(self, inputs: Any, labels: Any = None) -> "Model":
        """Learn more rows, and any new classes among them. On an error, the model stays as it was.

        Without `labels`, the inputs are class folders, a table with the target column, or an .npz with x and y.
        """
        head, entries = copy.deepcopy(self.head), [self.learned]
        for features, y, hashes in self._labelled(inputs, labels, "Learning"):
            head.partial_fit(features, y)
            entries.append(hashes)
        self.head, self.learned = head.choose_ridge(), np.sort(np.concatenate(entries))
        return self

    def forget(self, inputs: Any, labels: Any = None) -> int:
        """Remove those of these rows that the model has learned, with these labels. Returns how many were not."""
        head, learned, skipped = copy.deepcopy(self.head), self.learned, 0
        for features, y, hashes in self._labelled(inputs, labels, "Forgetting"):
            learned, held = ledger.remove(learned, hashes)
            if not len(learned):
                raise ValueError("Forgetting these rows would leave the model with none.")
            if held.any():
                head.forget(features[torch.from_numpy(held)], y[held])
            skipped += int((~held).sum())
        self.head, self.learned = head.choose_ridge(), learned
        return skipped

    def _labelled(self, inputs: Any, labels: Any, doing: str) -> Iterator[tuple[Tensor, np.ndarray, np.ndarray]]:
        if labels is None:
            source, labels = open_labelled(inputs, self.encoder, self.columns, self.head.task, self.decimal)
        else:
            source = self.open(inputs)
        checked = Targets(self.head.task).checked(to_host(labels)[0], len(source))[1]
        labels, start = respelled(checked, self.classes_) if self.head.task == "classification" else checked, 0
        for batch, features in self.stream(source, doing):
            y = labels[start : start + len(batch)]
            start += len(batch)
            yield features, y, ledger.with_labels(ledger.hash_rows(batch), y)

    def made_up_rows(self, count: int) -> Tensor:
        """Rows of the encoder's type and shape."""
        backbone, generator = self.layers.backbone, torch.Generator().manual_seed(0)
        shape = (count, *self.encoder.shape)
        if self.encoder.kind == "images":
            return torch.randint(256, shape, generator=generator, dtype=torch.uint8)
        if self.encoder.kind == "texts":
            ids = torch.randint(backbone.signature.vocabulary, shape, generator=generator, dtype=torch.int32)
            return torch.where(torch.arange(shape[1]) < torch.linspace(1, shape[1], count)[:, None], ids, -1)
        return backbone.example(count).to(getattr(torch, getattr(self.encoder, "dtype", "float64")))

    def take_probe(self) -> "Model":
        """A file holds no code, so it knows a user's module by its features, unless they are random."""
        if isinstance(self.layers.backbone, Custom):
            rows = self.made_up_rows(2)
            self.probe = {"rows": rows, "features": self._probed(rows)}
            self.probe = self.probe if self._matches_probe(PROBE_TOLERANCE / 100) else {}
        return self

    def _probed(self, rows: Tensor) -> Tensor:
        return self.cut(rows).cpu().double().nan_to_num(0, 0, 0)

    def _matches_probe(self, tolerance: float) -> bool:
        found, expected = self._probed(self.probe["rows"]), self.probe["features"]
        return found.shape == expected.shape and bool((found - expected).norm() <= tolerance * expected.norm())

    def save(self, path: str | os.PathLike[str]) -> None:
        backbone = self.layers.backbone
        weights = {name: tensor.clone() for name, tensor in self.layers.state_up_to(self.cuts).items()}  # some are tied
        tensors = storage.prefixed("backbone.", weights) | storage.prefixed("head.", self.head.state_dict())
        facts = {
            "encoder": [type(self.encoder).__name__, asdict(self.encoder)],  # type: ignore[call-overload]
            "backbone": [type(backbone).__name__, asdict(backbone.signature), backbone.options],
            "cuts": self.cuts,
            "max_width": self.max_width,
            "columns": self.columns,
            "as_trained": self.as_trained,
        }
        tensors |= storage.prefixed("probe.", self.probe) | {"learned": torch.tensor(self.learned)}
        storage.write(path, "model", tensors, facts)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cut"}

    def __repr__(self) -> str:
        backbone = type(self.layers.backbone).__name__
        return f"Model({self.encoder.kind}, {backbone} cut at {', '.join(self.cuts)}, {self.head})"


def load(path: str | os.PathLike[str], module: nn.Module | None = None, device: Any = None) -> Model:
    """Open a model file or a run's folder, on CUDA if there is one. Your own network goes in as `module`."""
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError("There is no CUDA device.")
    path = model_file(path)
    with storage.reading(path, "model") as (tensors, facts), torch.random.fork_rng([]):
        layers = Layers(_rebuild(path, module, *facts["backbone"]))
        cuts, weights = [layers.find(name) for name in facts["cuts"]], storage.under("backbone.", tensors)
        expected = {name: tensor.shape for name, tensor in layers.state_up_to(cuts).items()}
        if wrong := set(expected.items()) ^ {(name, tensor.shape) for name, tensor in weights.items()}:
            raise ValueError(f"The weights in {path} do not fit the backbone, first at {min(wrong)[0]}.")
        layers.backbone.load_state_dict(weights, strict=False)
        head = OSELM(1).to(device)
        head.load_state_dict(storage.under("head.", tensors))
        encoder, learned = build_encoder(*facts["encoder"]), tensors["learned"].numpy().copy()
        model = Model(encoder, layers, cuts, facts["max_width"], head, learned, facts["columns"], device)
        model.probe = {name: tensor.clone() for name, tensor in storage.under("probe.", tensors).items()}
    if model.probe and not model._matches_probe(PROBE_TOLERANCE):
        raise ValueError(
            f"This {type(module).__qualname__} gives other features than the module that {path} was trained on. "
            "Its code, or the arguments that it was built with, must be the same as then."
        )
    return model


def has_been_updated(path: str | os.PathLike[str], rows: int) -> bool:
    """Whether a model file is no longer the one that its run wrote with this many rows."""
    with storage.reading(path, "model") as (tensors, facts):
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
