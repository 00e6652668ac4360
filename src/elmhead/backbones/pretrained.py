"""Networks that come with their weights and preprocessing: timm's for images, Hugging Face's for text."""

import json
from typing import Any

import torch
from torch import Tensor, nn

from elmhead.backbones.base import PADDING, Backbone, Signature


class Pretrained(Backbone):
    needs_training = False
    is_pretrained = True
    direct_links = True  # pretrained features are made to be read linearly
    preprocessing: dict[str, Any]  # what the encoder of its inputs must do; set by `fetch`

    @classmethod
    def fetch(cls, name: str, size: int | None = None, weights: bool = True) -> "Pretrained":
        """Get `name` from its hub or a folder. `size` replaces its own picture side, or bounds its tokens."""
        raise NotImplementedError


class Timm(Pretrained):
    takes = ("images",)

    def __init__(self, signature: Signature, architecture: str, build: dict[str, int], net: Any = None) -> None:
        import timm

        super().__init__(signature, architecture=architecture, build=build)
        if net is None:
            if not architecture.replace("_", "").isalnum() or not timm.is_model(architecture):
                raise ValueError(f"This timm has no architecture {architecture!r}; upgrade timm.")
            sizes = {key: int(build[key]) for key in ("num_classes", "img_size") if key in build}
            net = timm.create_model(architecture, pretrained=False, **sizes)
        self.net, self.features, self.logits = net, nn.Identity(), nn.Identity()
        self.maps_channels_last = getattr(net, "output_fmt", None) == "NHWC"

    @classmethod
    def fetch(cls, name: str, size: int | None = None, weights: bool = True) -> "Timm":
        import timm

        name = name.removeprefix("timm/")
        if ":" not in name and not timm.is_model(name):
            near = timm.list_models(f"*{name.split('.')[0][:6]}*")[:8]
            raise ValueError(f"timm has no model {name!r}." + (f" It has {', '.join(near)}." if near else ""))
        build: dict[str, int] = {}
        try:
            net = timm.create_model(name, pretrained=weights)
            if size and net.pretrained_cfg.get("fixed_input_size"):
                build["img_size"] = size
                net = timm.create_model(name, pretrained=weights, **build)
        except Exception as error:
            raise OSError(f"Could not get the timm model {name!r}: {error}") from error
        config, source = timm.data.resolve_model_data_config(net), net.pretrained_cfg
        channels, side = config["input_size"][0], size or config["input_size"][1]
        architecture = source["architecture"]
        build["num_classes"] = net.num_classes
        backbone = cls(Signature((channels, side, side)), architecture, build, net)
        statistics = {"mean": config["mean"], "spread": config["std"]}
        backbone.input.load_state_dict({k: 255 * torch.tensor(v).view(-1, 1, 1) for k, v in statistics.items()})
        crop, interpolation = config["crop_pct"], config["interpolation"]
        backbone.preprocessing = {"shape": (channels, side, side), "crop": crop, "interpolation": interpolation}
        return backbone

    def forward(self, x: Tensor) -> Tensor:
        net: Any = self.net
        maps = net.forward_features(self.input(x))
        self.features(net.forward_head(maps, pre_logits=True))
        return self.logits(net.forward_head(maps))

    def named_layers(self) -> dict[str, nn.Module]:
        layers = super().named_layers()
        return layers | {"features": self.features, "logits": self.logits}

    def stages(self) -> list[str]:
        return [*super().stages(), "features", "logits"]


class HuggingFace(Pretrained):
    takes = ("texts",)

    def __init__(self, signature: Signature, config: dict[str, Any], net: Any = None) -> None:
        super().__init__(signature, config=config)
        if net is None:
            library = _transformers()
            # These keys could make transformers fetch or import code.
            unsafe = ("_", "auto_map", "attn_implementation", "experts_implementation", "quantization_config")
            plain = {key: value for key, value in config.items() if not key.startswith(unsafe)}
            net = library.AutoModel.from_config(library.AutoConfig.for_model(**plain), trust_remote_code=False)
        self.net = (net.get_encoder() if net.config.is_encoder_decoder else net).float()
        self.features = nn.Identity()
        self.pad = getattr(net.config, "pad_token_id", None) or 0

    @classmethod
    def fetch(cls, name: str, size: int | None = None, weights: bool = True) -> "HuggingFace":
        library = _transformers()
        try:
            tokenizer = library.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            net = library.AutoModel.from_pretrained(name, trust_remote_code=False)
        except Exception as error:
            raise OSError(f"Could not get the Hugging Face text model {name!r}: {error}") from error
        config = json.loads(net.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)
        length = min(size or 256, tokenizer.model_max_length, config.get("max_position_embeddings") or 2**20)
        backbone = cls(Signature((length,), vocabulary=len(tokenizer)), config, net)
        backbone.preprocessing = {"tokenizer": tokenizer.backend_tokenizer.to_str(), "length": length}
        return backbone

    def forward(self, x: Tensor) -> Tensor:
        real = self.input(x) != PADDING
        return self.features(self.net(input_ids=torch.where(real, x, self.pad), attention_mask=real.long())[0])

    def named_layers(self) -> dict[str, nn.Module]:
        return super().named_layers() | {"features": self.features}

    def stages(self) -> list[str]:
        return [*(name for name in super().stages() if name != "pooler"), "features"]


def _transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise ValueError(
            'Hugging Face backbones need the hf extra: pip install ".[hf]" in a clone of elmhead.'
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
