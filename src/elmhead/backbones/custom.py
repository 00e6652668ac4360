"""A user's own `nn.Module` as a backbone."""

import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from elmhead.backbones.base import Backbone, Signature

STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Custom(Backbone):
    """The module gets rows as float32, pictures from 0 to 1, and does any further scaling itself.

    `features` is the layer before its last one, if that is an `nn.Linear`, and otherwise its output.
    """

    def __init__(self, signature: Signature, net: nn.Module, pixels: bool, name: str = "") -> None:
        super().__init__(signature, pixels=pixels, name=name or type(net).__qualname__)
        if not isinstance(net, nn.Module):
            raise ValueError(f"The backbone must be an nn.Module; got {type(net).__name__}.")
        self.net, self.input = net, _Scale(255 if pixels else 1)
        self.aliases = {"logits": "output"}

    def stages(self) -> list[str]:
        return [*super().stages(), "output"]


def source_of(objects: Iterable[object]) -> list[str]:
    """The code that decides what `objects` do: their classes' files, and all imported ones of the user's."""
    homes = {kind.__module__ for one in objects for kind in type(one).__mro__}
    files = set()
    for name, module in list(sys.modules.items()):
        file, package = getattr(module, "__dict__", {}).get("__file__"), name.split(".")[0]
        if file and package != "torch" and (name in homes or _is_users(package, Path(file))):
            files.add(Path(file))
    return sorted(file.read_bytes().hex() for file in files if file.is_file())


def _is_users(package: str, file: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(file.parts) or file.is_relative_to(STANDARD_LIBRARY)
    return not installed and package not in ("elmhead", "__main__", "__mp_main__")


def instance(factory: Any, /, *arguments: Any, **named: Any) -> Any:
    try:
        return factory(*arguments, **named)
    except TypeError as error:
        raise ValueError(f"Cannot build the backbone: {error}") from error


class _Scale(nn.Module):
    top: Tensor

    def __init__(self, top: int) -> None:
        super().__init__()
        self.register_buffer("top", torch.tensor(float(top)))

    def forward(self, x: Tensor) -> Tensor:
        return x.to(self.top.dtype) / self.top
