"""`elmhead layers`: the table of a backbone that is named on the command line."""

from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import OmegaConf

from elmhead.backbones import MLP, RNN, Backbone, Custom, Signature
from elmhead.backbones.custom import instance, locate
from elmhead.backbones.layers import Layers
from elmhead.backbones.pretrained import Pretrained
from elmhead.cli import CONF
from elmhead.model import load
from elmhead.run_folder import MODEL


def layers_of(name: str, overrides: list[str]) -> Layers:
    """Without a model file, shapes are for the paper's data: Iris for mlp, IMDb for rnn and lstm, else CIFAR-10."""
    if name.endswith(".safetensors") or (Path(name) / MODEL).is_file():
        return load(name).layers
    name = name.removeprefix("backbone=")
    if not (CONF / "backbone" / f"{name}.yaml").is_file():
        hub = "hf" if "/" in name and not name.startswith(("timm/", "hf-hub:")) else "timm"
        name, overrides = hub, [f"backbone.name='{name}'", *overrides]
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            config = compose("config", [f"backbone={name}", *overrides])
    except HydraException as error:
        raise ValueError(str(error)) from error
    arguments: Any = OmegaConf.to_container(config.backbone, resolve=True)
    kind, size = locate(arguments.pop("_target_")), config.data.size
    arguments = {key: value for key, value in arguments.items() if key not in ("recipe", "weights")}
    pictures = Signature((3, size or 32, size or 32), 10)
    if not (isinstance(kind, type) and issubclass(kind, Backbone)):
        return Layers(Custom(pictures, instance(kind, arguments), pixels=True))
    if issubclass(kind, Pretrained):
        return Layers(kind.fetch(arguments["name"], size, weights=False))
    texts = Signature((size or 400,), 1, 3800)
    return Layers(
        kind(texts if issubclass(kind, RNN) else Signature((4,), 3) if kind is MLP else pictures, **arguments)
    )
