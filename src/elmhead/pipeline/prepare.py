"""From settings to data, its encoder and a backbone: all but pretraining, so that mistakes show before it."""

import hashlib
import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from elmhead.backbones import Backbone, Custom, Signature
from elmhead.backbones.base import Standardise
from elmhead.backbones.custom import instance, source_of
from elmhead.backbones.layers import Layers
from elmhead.data.dataset import Dataset
from elmhead.data.encoders import Encoder
from elmhead.pipeline.cache import fingerprint
from elmhead.pipeline.config import Config, Network, built

SUITED = {"images": "vgg16, timm or none", "texts": "hf, rnn or lstm", "table": "none or mlp", "arrays": "none or mlp"}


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
        return self.network_key()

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


def prepare(config: Config, downloads: Path) -> Prepared:
    network, kind = config.network, config.network.kind
    dataset = config.data.reader().read(config.seed, downloads, kind.takes)
    if dataset.kind not in kind.takes:
        raise ValueError(f"{dataset.name} holds {dataset.kind} data; use backbone={SUITED[dataset.kind]}.")
    torch.manual_seed(config.seed)
    if kind.is_pretrained:
        backbone = kind.fetch(str(network.arguments["name"]), config.data.size)
        encoder = dataset.fit_encoder(backbone.preprocessing)
    else:
        encoder = dataset.fit_encoder()
        outputs = len(dataset.classes) if dataset.task == "classification" else math.prod(dataset.labels.shape[1:])
        if outputs == 2 and dataset.task == "classification" and kind.has_one_logit:
            outputs = 1
        backbone = untrained(network, Signature(encoder.shape, outputs, encoder.vocabulary), dataset.kind == "images")
        if isinstance(backbone.input, Standardise):
            sample = np.sort(dataset.train[: max(16, min(2**22 // math.prod(encoder.shape), 4096))])
            backbone.input.fit(torch.from_numpy(np.concatenate(list(dataset.encoded(encoder, sample)))))
    parameters = sum(p.numel() for p in backbone.parameters() if p.requires_grad)
    prepared = Prepared(dataset, encoder, backbone.eval(), Layers(backbone), network.arguments, parameters)
    if network.weights:
        _load_weights(prepared, Path(network.weights).expanduser())
    return prepared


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
