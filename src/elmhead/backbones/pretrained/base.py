"""What pretrained backbones share: they are fetched once, and from then on built from a model file alone."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from elmhead.backbones.base import Backbone
from elmhead.backbones.tracing import evaluating

TOLERANCE = 1e-3  # of the outputs' size


class Pretrained(Backbone):
    needs_training = False
    is_pretrained = True
    direct_links = True  # pretrained features are made to be read linearly
    preprocessing: dict[str, Any]  # what the encoder of its inputs must do; set by `fetch`

    @classmethod
    def fetch(cls, name: str, size: int | None = None, weights: bool = True) -> "Pretrained":
        """Get `name` from its hub or a folder. `size` replaces its own picture side, or bounds its tokens."""
        raise NotImplementedError

    def check_rebuilds(self, name: str) -> None:
        """Refuse a network that would be another one when its model file is opened."""
        try:
            twin = type(self)(self.signature, **json.loads(json.dumps(self.options)))
            twin.load_state_dict(self.state_dict(), assign=True)
            rows = self.example()
            if not agree(output_of(twin, rows), output_of(self, rows)):
                raise ValueError("built again from its settings, it gives other features")
        except Exception as error:
            raise ValueError(f"{name!r} cannot be kept in a model file; choose another backbone: {error}") from error


def output_of(network: nn.Module, rows: Tensor) -> Tensor:
    with evaluating(network), torch.no_grad():
        return network(rows)


def agree(found: Tensor, expected: Tensor) -> bool:
    return found.shape == expected.shape and bool((found - expected).norm() <= TOLERANCE * expected.norm())


class NoRandomWeights(TorchFunctionMode):
    """In this block and thread, weights get zeros in place of random numbers, which take most of a build's time."""

    DRAWS = ("uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "erfinv_")

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        filled = args[0] if args else kwargs.get("tensor")
        if isinstance(filled, nn.Parameter) and getattr(func, "__name__", "") in self.DRAWS:
            filled.detach().zero_()
            return filled
        return func(*args, **kwargs)
