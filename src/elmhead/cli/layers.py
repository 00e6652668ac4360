"""`elmhead layers`: the table of a backbone that is named on the command line."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from elmhead.backbones.layers import Layers
from elmhead.model import load
from elmhead.pipeline import CONF
from elmhead.pipeline.composing import composed
from elmhead.pipeline.config import Network
from elmhead.pipeline.prepare import untrained
from elmhead.run_folder import MODEL


def layers_of(name: str, overrides: list[str]) -> Layers:
    """Without a model file, shapes are for the paper's data: Iris for mlp, IMDb for rnn and lstm, else CIFAR-10."""
    if name.endswith(".safetensors") or (Path(name) / MODEL).is_file():
        return load(name).layers
    name = name.removeprefix("backbone=")
    if not (CONF / "backbone" / f"{name}.yaml").is_file():
        hub = "hf" if "/" in name and not name.startswith(("timm/", "hf-hub:")) else "timm"
        name, overrides = hub, [f"backbone.name='{name}'", *overrides]
    config, _ = composed([f"backbone={name}", *overrides])
    settings: Any = OmegaConf.to_container(config.backbone, resolve=True)
    network = next(iter(Network.by_kind(settings, on_gpu=False).values()))  # of a choice, the one for pictures
    size = config.data.get("size") or network.arguments.get("size")
    if network.kind.is_pretrained:
        return Layers(network.kind.fetch(network.arguments["name"], size, weights=False))
    rows = network.kind.usual_rows
    if size and (rows.vocabulary or len(rows.shape) == 3):
        rows = replace(rows, shape=(size,) if rows.vocabulary else (3, size, size))
    return Layers(untrained(network, rows, pixels=True))
