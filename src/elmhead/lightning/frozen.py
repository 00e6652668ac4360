"""Keeping the layers before a head as they were when it learned its rows, and noticing when they are not."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

Seal = dict[str, list[int]]  # checksums of weights, by name


class _StayFrozen:
    """A hook that keeps its module in evaluation mode, and remembers how the module was before."""

    def __init__(self, module: nn.Module) -> None:
        self.training = module.training
        self.trainable = [name for name, weight in module.named_parameters(recurse=False) if weight.requires_grad]

    def __call__(self, module: nn.Module, _: Any) -> None:
        module.training = False


def freeze(parts: Iterable[nn.Module]) -> None:
    """No gradients, no dropout and no running statistics, even if a parent is later put in training mode."""
    modules = {module for part in parts for module in part.modules()}
    for module in modules:
        if not any(isinstance(hook, _StayFrozen) for hook in module._forward_pre_hooks.values()):
            module.register_forward_pre_hook(_StayFrozen(module))
    for module in modules:
        module.training = False
        for weight in module.parameters(recurse=False):
            weight.requires_grad_(False)


def thaw(root: nn.Module) -> None:
    """Undo every `freeze` inside `root`. What the user had frozen stays so."""
    for module in root.modules():
        for key, hook in list(module._forward_pre_hooks.items()):
            if isinstance(hook, _StayFrozen):
                del module._forward_pre_hooks[key]
                module.training = hook.training
                for name in hook.trainable:
                    module.get_parameter(name).requires_grad_(True)


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers, by the names that a checkpoint gives them."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def seal(module: nn.Module, parts: Iterable[nn.Module]) -> Seal:
    """A checksum of each weight in these parts of `module`. A move, or a cast that loses nothing, keeps them."""
    inside = {id(tensor) for part in parts for tensor in part.state_dict(keep_vars=True).values()}
    weights = weights_of(module)
    return checksums({name: t for name, t in weights.items() if id(t) in inside and t.is_floating_point()})


def matches(sealed: Seal, weights: Mapping[str, Tensor]) -> bool:
    """Reads every value, since torch keeps no count of writes through `.data`, such as weight averaging's."""
    return checksums({name: weights[name] for name in sealed if name in weights}) == sealed


def checksums(weights: dict[str, Tensor]) -> Seal:
    """The values' bits as whole numbers, so that every device agrees: their sum, which wraps around, and their largest.

    Doubling or negating every value can leave the sum as it was, but not the largest.
    """
    bits = {name: tensor.detach().float().view(torch.int32) for name, tensor in weights.items() if tensor.numel()}
    pairs = [torch.stack([values.sum(dtype=torch.int32), values.amax()]) for values in bits.values()]
    return dict(zip(bits, torch.stack(pairs).tolist(), strict=True)) if pairs else {}
