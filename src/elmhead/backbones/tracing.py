"""Watching any network run: the order in which its modules start and finish, and their shapes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn


def first_tensor(output: Any) -> Any:
    """A module's main output: the first of a tuple or a mapping."""
    while isinstance(output, tuple | list | dict) and output:
        output = next(iter(output.values() if isinstance(output, dict) else output))
    return output


@contextmanager
def hooked(handles: list[Any]) -> Iterator[None]:
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


@contextmanager
def evaluating(root: nn.Module) -> Iterator[None]:
    training = [module for module in root.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


@dataclass
class Trace:
    """What happened to each module in one run. Times are those of its first call."""

    started: dict[nn.Module, int] = field(default_factory=dict)
    finished: dict[nn.Module, int] = field(default_factory=dict)
    shapes: dict[nn.Module, tuple[int, ...]] = field(default_factory=dict)
    input_shapes: dict[nn.Module, tuple[int, ...]] = field(default_factory=dict)
    repeated: set[nn.Module] = field(default_factory=set)
    fed_by: dict[nn.Module, nn.Module] = field(default_factory=dict)  # where the input is the previous output

    def until(self, layers: Sequence[nn.Module]) -> "Trace":
        """The part of the run that was over once all of `layers` had finished."""
        end = max(self.finished[layer] for layer in layers)
        done = {module: time for module, time in self.finished.items() if time <= end}

        def of_those(facts: dict[nn.Module, Any]) -> dict[nn.Module, Any]:
            return {module: fact for module, fact in facts.items() if module in done}

        shapes = of_those(self.shapes), of_those(self.input_shapes)
        return Trace(self.started, done, *shapes, self.repeated, of_those(self.fed_by))


def _changes(value: Any) -> int:
    return value._version if isinstance(value, Tensor) and not value.is_inference() else 0


def trace(root: nn.Module, run: Callable[[], Any]) -> Trace:
    found = Trace()
    latest: list[Any] = [None, None, None]  # a module, its output, and the count of in-place changes to that

    def before(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if module in found.started:
            found.repeated.add(module)
        found.started.setdefault(module, len(found.started) + len(found.finished))
        if inputs and isinstance(inputs[0], Tensor):
            found.input_shapes.setdefault(module, tuple(inputs[0].shape[1:]))
        if inputs and type(module) is not nn.Identity and inputs[0] is latest[1] and _changes(inputs[0]) == latest[2]:
            found.fed_by.setdefault(module, latest[0])

    def after(module: nn.Module, _: Any, output: Any) -> None:
        output = first_tensor(output)
        if type(module) is not nn.Identity:
            latest[:] = module, output, _changes(output)
        found.finished.setdefault(module, len(found.started) + len(found.finished))
        if isinstance(output, Tensor):
            found.shapes.setdefault(module, tuple(output.shape[1:]))

    hooks = ((m.register_forward_pre_hook(before), m.register_forward_hook(after)) for m in root.modules())
    with hooked([handle for pair in hooks for handle in pair]), evaluating(root), torch.no_grad():
        run()
    return found


def device_of(module: nn.Module) -> torch.device:
    return next((tensor.device for tensor in chain(module.parameters(), module.buffers())), torch.device("cpu"))
