"""From settings to data, its encoder and a backbone: all but pretraining, so that mistakes show before it."""

import hashlib
import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from elmhead.backbones import Backbone, Custom, Identity, Signature
from elmhead.backbones.base import Standardise
from elmhead.backbones.custom import instance, source_of
from elmhead.backbones.cut import pooled
from elmhead.backbones.layers import Layers
from elmhead.data.dataset import Dataset, encoded
from elmhead.data.encoders import Encoder
from elmhead.data.readers import Reader
from elmhead.data.sources import Source
from elmhead.model.encoding import Encoding
from elmhead.pipeline.cache import fingerprint
from elmhead.pipeline.config import Config, Network, built

SUITED = {"images": "auto, timm or vgg16", "texts": "auto, hf or rnn", "table": "none or mlp", "arrays": "none or mlp"}
OFFLINE = {
    "images": "backbone=timm backbone.name=local-dir:FOLDER for a copy, backbone=vgg16 to train one, or backbone=lrf",
    "texts": "backbone=hf backbone.name=FOLDER for a copy, backbone=rnn to train one, or backbone=none for the rest",
}


@dataclass
class Prepared:
    dataset: Dataset
    encoder: Encoder
    backbone: Backbone
    layers: Layers
    arguments: dict[str, Any]  # the backbone's
    parameters: int  # that training can change
    trained: bool = False  # on these labels, so that it has scores of its own
    history: list[dict[str, float]] = field(default_factory=list)
    seconds: float = 0.0  # that pretraining took, whenever it was
    file: Path | None = None  # of its weights
    precision: str = "float32"  # of a pretrained backbone
    extras: Encoder | None = None  # as in `Encoding`
    extras_scale: Standardise | None = None

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.encoder, self.backbone, self.extras, self.extras_scale)

    @property
    def spare(self) -> int:
        """How many of the head's last inputs are zero for now, and wait for new categories."""
        sees_table = self.extras or isinstance(self.backbone, Identity)
        return getattr(self.extras or self.encoder, "spare", 0) if sees_table else 0

    def width_at(self, cuts: list[str], max_width: int) -> int:
        """How many inputs a head gets from these layers, and from a table's extra columns."""
        shapes = (self.layers.trace.shapes[self.layers.modules[name]] for name in cuts)
        real = torch.ones(0, 1, dtype=torch.bool) if self.backbone.signature.vocabulary else None
        widths = (pooled(torch.empty(0, *shape), max_width, real).shape[1] for shape in shapes)
        return sum(widths) + (self.extras.shape[0] if self.extras else 0)

    @property
    def needs_training(self) -> bool:
        return self.backbone.needs_training and not self.file

    @property
    def inputs_key(self) -> str:
        return fingerprint(type(self.encoder).__name__, asdict(self.encoder))  # type: ignore[call-overload]

    def network_key(self) -> str:
        """A hash of the network as it now is, and of its preprocessing."""
        backbone, total = self.backbone, hashlib.sha256()
        for tensor in backbone.state_dict().values():
            total.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        code = [repr(backbone.net), source_of(backbone.net.modules())] if isinstance(backbone, Custom) else None
        return fingerprint(type(backbone).__name__, self.arguments, code, total.hexdigest(), self.inputs_key)

    @cached_property
    def frozen_key(self) -> str:
        scale = self.extras_scale and [part.tolist() for part in self.extras_scale.state_dict().values()]
        return fingerprint(self.network_key(), self.extras and asdict(self.extras), scale)  # type: ignore[call-overload]

    def target_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and spread that regression targets are standardised by for pretraining."""
        y = self.dataset.labels[self.dataset.train]
        return y.mean(0), np.where(y.std(0) > 0, y.std(0), 1)

    def pretraining_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The training and validation rows, ascending, and their class numbers or standardised targets."""
        dataset, wanted = self.dataset, self.backbone.signature.outputs
        given = self.layers.trace.shapes[self.layers.modules[self.layers.find("logits")]]
        if given != (wanted,):
            raise ValueError(
                f"To be pretrained, the backbone must give {wanted} outputs a row; it gives {given}. "
                "If it is trained already, name its weights with backbone.weights=."
            )
        rows = np.sort(np.concatenate([dataset.train, dataset.val]))
        if dataset.task == "classification":
            rows = rows[np.isin(dataset.labels[rows], dataset.classes)]
            return rows, dataset.classes.searchsorted(dataset.labels[rows])
        mean, spread = self.target_scale()
        return rows, ((dataset.labels[rows] - mean) / spread).astype(np.float32)


def prepare(config: Config, downloads: Path, reader: Reader | None = None) -> Prepared:
    """`reader` takes the place of the one that the settings name."""
    dataset = (reader or config.data.reader()).read(config.seed, downloads, tuple(config.networks))
    if dataset.kind not in config.networks:
        raise ValueError(f"{dataset.name} holds {dataset.kind} data; use backbone={SUITED[dataset.kind]}.")
    network, kind = config.networks[dataset.kind], config.networks[dataset.kind].kind
    torch.manual_seed(config.seed)
    if kind.is_pretrained:
        try:
            backbone = kind.fetch(str(network.arguments["name"]), config.data.size or network.arguments.get("size"))
        except OSError as error:
            raise OSError(f"{error}\nWith no network, these work: {OFFLINE[dataset.kind]}.") from error
        encoder = dataset.fit_encoder(backbone.preprocessing)
    else:
        encoder = dataset.fit_encoder()
        outputs = len(dataset.classes) if dataset.task == "classification" else math.prod(dataset.labels.shape[1:])
        if outputs == 2 and dataset.task == "classification" and kind.has_one_logit:
            outputs = 1
        backbone = untrained(network, Signature(encoder.shape, outputs, encoder.vocabulary), dataset.kind == "images")
        if isinstance(backbone.input, Standardise):
            backbone.input.fit(_sample(dataset, dataset.sources[0], encoder))
    parameters = sum(p.numel() for p in backbone.parameters() if p.requires_grad)
    prepared = Prepared(dataset, encoder, backbone.eval(), Layers(backbone), network.arguments, parameters)
    prepared.precision = config.precision if kind.is_pretrained else "float32"
    if network.weights:
        _load_weights(prepared, Path(network.weights).expanduser())
    if dataset.kind != "table" and hasattr(dataset.sources[0], "table"):
        _add_extras(prepared)
    for source in dataset.sources[1:]:  # a test table is held to the same rules as any later one
        prepared.encoding.reviewed(source, learning=False)
    return prepared


def _sample(dataset: Dataset, source: Source, encoder: Encoder) -> torch.Tensor:
    """Some training rows, encoded, to take each value's centre and spread from."""
    rows = np.sort(dataset.train[: max(16, min(2**22 // math.prod(encoder.shape), 4096))])
    return torch.from_numpy(np.concatenate(list(encoded(source, encoder, rows))))


def _add_extras(prepared: Prepared) -> None:
    """The numbers and categories beside a table's texts or pictures go to the head too."""
    from elmhead.data.tables.opening import fit_extras

    dataset, source = prepared.dataset, cast(Any, prepared.dataset.sources[0])
    if extras := fit_extras(source, np.sort(dataset.train), dataset.options):
        prepared.extras, prepared.extras_scale = extras, Standardise(extras.shape).eval()
        prepared.extras_scale.fit(_sample(dataset, source.table, extras))


def untrained(network: Network, signature: Signature, pixels: bool) -> Backbone:
    """Parts with a `_target_` of their own are built only now, so that the seed decides their weights too."""
    arguments = built(network.arguments, "backbone")
    if network.kind is Custom:
        return Custom(signature, instance(network.target, **arguments), pixels)
    return instance(network.target, signature, **arguments)


def _load_weights(prepared: Prepared, path: Path) -> None:
    """From safetensors, or from a torch file or Lightning checkpoint that holds no code."""
    backbone = prepared.backbone
    network: nn.Module = backbone.net if isinstance(backbone, Custom) else backbone
    try:
        state: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        state = state.get("state_dict", state)
        ours = {name.removeprefix("backbone."): tensor for name, tensor in state.items()}  # as a run stores them
        if is_ours := ours.keys() == backbone.state_dict().keys():
            network, state = backbone, ours
        network.load_state_dict(state)
    except Exception as error:
        raise ValueError(f"Cannot load backbone.weights={path}: {error}") from error
    prepared.trained, prepared.file = backbone.needs_training and is_ours, path
