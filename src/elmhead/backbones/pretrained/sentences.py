"""What a sentence-transformers model does around its network, read from its files without that library."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from elmhead.backbones.base import mean_over_steps

ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid", "LeakyReLU", "ELU", "Mish", "Softplus")
POOLINGS = {  # with the switch that older files have for each
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


class Embedding(nn.Module):
    """A vector for each token to one for the text: the `pooling`s side by side, and then the `steps`."""

    def __init__(self, pooling: list[str], steps: list[dict[str, Any]], skipped: int, width: int | None) -> None:
        super().__init__()
        self.pooling, self.skipped, self.width = pooling, skipped, width  # `skipped` tokens are a prompt's
        self.steps = nn.Sequential(*(STEPS[step["kind"]](step) for step in steps))

    def forward(self, tokens: Tensor, real: Tensor) -> Tensor:
        """`tokens` is (rows, steps, features), and `real` (rows, steps) marks those before the padding."""
        places = real.long().cumsum(1)  # from 1
        is_last = real & (places == real.sum(1, keepdim=True))
        counted = real & ((places > self.skipped) | is_last)
        tokens, vectors = tokens.float(), []
        for mode in self.pooling:
            if mode == "max":
                vectors.append(torch.where(counted[:, :, None], tokens, -torch.inf).amax(1))
            elif mode == "weightedmean":
                weights = (places * counted).float()[:, :, None]
                vectors.append((tokens * weights).sum(1) / weights.sum(1))
            elif mode == "mean_sqrt_len_tokens":
                vectors.append(mean_over_steps(tokens, counted) * counted.float().sum(1, keepdim=True).sqrt())
            else:
                is_first = counted & (counted.long().cumsum(1) == 1)
                vectors.append(mean_over_steps(tokens, {"mean": counted, "cls": is_first, "lasttoken": is_last}[mode]))
        return self.steps(torch.cat(vectors, 1))[:, : self.width]


class Dense(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        sizes = config["in_features"], config["out_features"]
        activation = config.get("activation_function", "torch.nn.Tanh")
        if not activation.startswith("torch.") or (kind := activation.rpartition(".")[2]) not in ACTIVATIONS:
            raise ValueError(f"its Dense step has the activation {activation}, which elmhead does not have")
        self.linear, self.activation = nn.Linear(*sizes, config.get("bias", True)), getattr(nn, kind)()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.linear(x))
        return y if self.residual is None else y + self.residual(x)


class LayerNorm(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config["dimension"])

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x)


class Normalize(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x)


STEPS: dict[str, type[nn.Module]] = {
    "Dense": Dense,
    "LayerNorm": LayerNorm,
    "Normalize": Normalize,
    "Dropout": nn.Identity,
}


@dataclass
class Recipe:
    """How a model's maker embeds a text. The defaults describe a bare network."""

    folder: str = ""  # that holds the network and its tokenizer
    prompt: str = ""
    lower_case: bool = False
    max_tokens: int | None = None
    pooling: list[str] = field(default_factory=list)
    pools_prompt: bool = True
    steps: list[dict[str, Any]] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)  # of the steps
    width: int | None = None  # that the embedding is cut to


def recipe_of(name: str) -> Recipe:
    modules = _settings(name, "modules.json")
    general = _settings(name, "config_sentence_transformers.json") if modules else {}
    if not modules or general.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        return Recipe()
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    are_standard = all(module["type"].startswith("sentence_transformers.") for module in modules)
    if not are_standard or kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= set(STEPS):
        raise ValueError(
            f"it is made of {', '.join(module['type'] for module in modules)}, and elmhead follows only "
            f"sentence-transformers' Transformer and Pooling, and then {', '.join(STEPS)}"
        )
    network = _settings(name, modules[0]["path"], "sentence_bert_config.json")
    if "message" in (network.get("modality_config") or {}):
        raise ValueError("it puts texts in a chat template, which elmhead does not follow")
    if not (pooling := _settings(name, modules[1]["path"], "config.json")):
        raise ValueError(f"its {modules[1]['path']}/config.json is missing")
    modes = pooling.get("pooling_mode") or [mode for mode, switch in POOLINGS.items() if pooling.get(switch)] or "mean"
    recipe = Recipe(
        folder=modules[0]["path"],
        prompt=(general.get("prompts") or {}).get(general.get("default_prompt_name")) or "",
        lower_case=network.get("do_lower_case", False),
        max_tokens=network.get("max_seq_length"),
        pooling=[modes] if isinstance(modes, str) else modes,
        pools_prompt=pooling.get("include_prompt", True),
        width=general.get("truncate_dim"),
    )
    for number, (module, kind) in enumerate(zip(modules[2:], kinds[2:], strict=True)):
        has_weights = kind in ("Dense", "LayerNorm")
        recipe.steps.append((_settings(name, module["path"], "config.json") if has_weights else {}) | {"kind": kind})
        if has_weights:
            recipe.weights |= {f"{number}.{key}": value for key, value in _weights(name, module["path"]).items()}
    return recipe


def _file(name: str, *parts: str) -> Path | None:
    """A file of a model in a folder or on the hub, if it has one."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    if Path(name).is_dir():
        return path if (path := Path(name, *parts)).is_file() else None
    try:
        return Path(hf_hub_download(name, "/".join(filter(None, parts))))
    except EntryNotFoundError:
        return None


def _settings(name: str, *parts: str) -> Any:
    return json.loads(path.read_text("utf-8")) if (path := _file(name, *parts)) else {}


def _weights(name: str, folder: str) -> dict[str, Tensor]:
    if path := _file(name, folder, "model.safetensors"):
        return load_file(path)
    if path := _file(name, folder, "pytorch_model.bin"):
        return torch.load(path, "cpu", weights_only=True)
    raise ValueError(f"its {folder} has no weights")
