"""Keeping the layers before a head as they were when it learned its rows, and noticing when they are not."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

Seal = dict[str, list[int]]  # checksums of weights, by name


def freeze(parts: Iterable[nn.Module]) -> ExitStack:
    """No gradients, no dropout and no running statistics, even if a parent is later put in training mode.

    Closing the result undoes it.
    """
    thaw = ExitStack()
    for module in {module for part in parts for module in part.modules()}:
        if _stay_frozen in module._forward_pre_hooks.values():
            continue
        thaw.callback(module.register_forward_pre_hook(_stay_frozen).remove)
        thaw.callback(setattr, module, "training", module.training)
        module.training = False
        for parameter in module.parameters(recurse=False):
            if parameter.requires_grad:
                thaw.callback(parameter.requires_grad_, True)
                parameter.requires_grad_(False)
    return thaw


def _stay_frozen(module: nn.Module, _: Any) -> None:
    module.training = False


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers, by the names that a checkpoint gives them."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def seal(module: nn.Module, parts: Iterable[nn.Module]) -> Seal:
    """A checksum of each weight in these parts of `module`. A move, or a cast that loses nothing, keeps them."""
    inside = {id(tensor) for part in parts for tensor in part.state_dict(keep_vars=True).values()}
    weights = weights_of(module)
    return _checksums({name: t for name, t in weights.items() if id(t) in inside and t.is_floating_point()})


def matches(sealed: Seal, weights: Mapping[str, Tensor]) -> bool:
    """Reads every value, since torch keeps no count of writes through `.data`, such as weight averaging's."""
    return _checksums({name: weights[name] for name in sealed if name in weights}) == sealed


def _checksums(weights: dict[str, Tensor]) -> Seal:
    """The values' bits as whole numbers, so that every device agrees: their sum, which wraps around, and their largest.

    Doubling or negating every value can leave the sum as it was, but not the largest.
    """
    bits = {name: tensor.detach().float().view(torch.int32) for name, tensor in weights.items() if tensor.numel()}
    pairs = [torch.stack([values.sum(dtype=torch.int32), values.amax()]) for values in bits.values()]
    return dict(zip(bits, torch.stack(pairs).tolist(), strict=True)) if pairs else {}
