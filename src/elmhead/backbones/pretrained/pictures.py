"""timm's networks for pictures."""

import inspect
import json
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from elmhead.backbones.base import Signature
from elmhead.backbones.pretrained.base import NoRandomWeights, Pretrained

# With the named arguments of `timm.create_model`, these say where weights come from or go, not what the network is.
LOADING = ("pretrained_strict", "pretrained_filter_fn", "pretrained_model_args", "device", "dtype")


class Timm(Pretrained):
    """`build` holds the arguments of the `architecture`. Without a `net`, its weights are left for a file to fill."""

    takes = ("images",)

    def __init__(
        self, signature: Signature, architecture: str, build: dict[str, Any], net: Any = None, any_layout: bool = False
    ) -> None:
        import timm

        super().__init__(signature, architecture=architecture, build=build, any_layout=any_layout)
        if net is None:
            if not architecture.replace("_", "").isalnum() or not timm.is_model(architecture):
                raise ValueError(f"This timm has no architecture {architecture!r}; upgrade timm.")
            barred = {*inspect.signature(timm.create_model).parameters, *LOADING}
            arguments = {key: value for key, value in build.items() if key not in barred}
            with NoRandomWeights():
                net = timm.create_model(architecture, pretrained=False, **arguments)
        self.net, self.features, self.logits = net, nn.Identity(), nn.Identity()

    @classmethod
    def fetch(cls, name: str, size: int | None = None, weights: bool = True) -> "Timm":
        import timm

        name = name.removeprefix("timm/")
        if ":" not in name and not timm.is_model(name):
            near = timm.list_models(f"*{name.split('.')[0][:6]}*")[:8]
            raise ValueError(f"timm has no model {name!r}." + (f" It has {', '.join(near)}." if near else ""))
        try:
            build, has_fixed_size = _published(name)
            resized = {"img_size": size} if size and has_fixed_size else {}
            net = timm.create_model(name, pretrained=weights, **resized)
        except Exception as error:
            raise OSError(f"Could not get the timm model {name!r}: {error}") from error
        config = timm.data.resolve_model_data_config(net)
        channels, height, width = config["input_size"]
        height, width = (size, size) if size else (height, width)
        implied = {"img_size": height if height == width else [height, width]} if has_fixed_size else {}
        implied |= {"in_chans": channels} if channels != 3 else {}
        if channels not in (1, 3):
            raise ValueError(f"{name!r} takes {channels} channels, and pictures are read as grey or RGB.")
        build = implied | build | resized | {"num_classes": net.num_classes}
        signature = Signature((channels, height, width))
        backbone = cls(signature, net.pretrained_cfg["architecture"], build, net, any_layout=True)
        statistics = {"mean": config["mean"], "spread": config["std"]}
        backbone.input.load_state_dict({k: 255 * torch.tensor(v).view(-1, 1, 1) for k, v in statistics.items()})
        backbone.preprocessing = {
            "shape": signature.shape,
            "crop": config["crop_pct"],
            "crop_mode": config["crop_mode"],
            "interpolation": config["interpolation"],
            "border": [round(255 * mean) if config["crop_mode"] == "border" else 0 for mean in config["mean"]],
        }
        if ":" in name:
            backbone.check_rebuilds(name)
        return backbone

    def forward(self, x: Tensor) -> Tensor:
        net: Any = self.net
        maps = net.forward_features(self.input(x))
        self.features(net.forward_head(maps, pre_logits=True))
        return self.logits(net.forward_head(maps))

    def load_state_dict(self, *arguments: Any, **named: Any) -> Any:
        """Some networks keep values that they derived from their weights, until they next go into training mode."""
        result, was_training = super().load_state_dict(*arguments, **named), self.training
        self.train().train(was_training)
        return result

    def has_channels_last(self, shape: tuple[int, ...]) -> bool:
        """Networks mix both layouts. The map's height and width are the two sides with the picture's proportions."""
        says_so = getattr(self.net, "output_fmt", None) == "NHWC"
        if not self.options.get("any_layout"):  # format 1
            return says_so and shape[0] == shape[1]
        _, height, width = self.signature.shape
        first, last = (abs(math.log(rows * width / (columns * height))) for rows, columns in (shape[:2], shape[1:]))
        return says_so if first == last else first < min(last, 0.3)  # attention's tensors have no such sides

    def named_layers(self) -> dict[str, nn.Module]:
        layers = super().named_layers()
        return layers | {"features": self.features, "logits": self.logits}

    def stages(self) -> list[str]:
        return [*super().stages(), "features", "logits"]


def _published(name: str) -> tuple[dict[str, Any], bool]:
    """The arguments that a model's maker gave its architecture, and whether it is built for one picture size."""
    import timm

    source, place = timm.models.parse_model_name(name)
    if not source:
        return {}, bool(getattr(timm.models.get_pretrained_cfg(name), "fixed_input_size", False))
    if source == "local-dir":
        config = json.loads((Path(place) / "config.json").read_text("utf-8"))
        facts, arguments = config.get("pretrained_cfg", config), config.get("model_args")
    else:
        facts, _, arguments = timm.models.load_model_config_from_hf(place)
    return dict(arguments or {}), bool(facts.get("fixed_input_size"))
