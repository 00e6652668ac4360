"""What makes a head a torch module: its state, its device, its file, and one thread at a time."""

import copy
import os
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, Self, TypeVar, cast

import torch
from torch import Tensor, nn

from elmhead import storage
from elmhead.head.files import from_tensors, to_tensors
from elmhead.head.learner import Learner
from elmhead.head.settings import Settings, require_memory

Method = TypeVar("Method", bound=Callable[..., Any])


def reads(method: Method) -> Method:
    """Threads take turns, even to read: a read may first add rows that are waiting."""

    @wraps(method)
    def alone(self: "HeadModule", *arguments: Any, **keywords: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **keywords)

    return cast(Method, alone)


def writes(method: Method) -> Method:
    """Threads take turns, and autograd sees nothing."""

    @wraps(method)
    def alone(self: "HeadModule", *arguments: Any, **keywords: Any) -> Any:
        with self._lock, torch.inference_mode():
            return method(self, *arguments, **keywords)

    return cast(Method, alone)


class HeadModule(nn.Module):
    settings: Settings

    def __init__(self) -> None:
        super().__init__()
        self._learner: Learner | None = None
        self._device: torch.device | None = None  # the first features' device, until `to` says otherwise
        self._lock = threading.RLock()
        self._origin = storage.Origin()

    @reads
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file that holds enough to go on learning. An old file is replaced in one step.

        A file that has changed since this head was loaded from it, or saved to it, is kept: that raises ValueError.
        """
        storage.write(path, "head", self.state_dict(), {}, self._origin)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a file that `save` wrote, in this or any earlier release."""
        head = cls(1)  # type: ignore[call-arg]
        with storage.reading(path, "head", head._origin) as (tensors, _):
            head.load_state_dict(tensors)
        return head

    @writes
    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update(storage.prefixed(prefix, to_tensors(self.settings, self._learner)))

    def _load_from_state_dict(self, state: Any, prefix: str, _: Any, strict: bool, missing: Any, *rest: Any) -> None:  # type: ignore[override]
        if prefix + "facts" not in state:
            missing.append(prefix + "facts")
            return
        with self._lock, torch.inference_mode():
            device = self._device or state.get(prefix + "sums.gram", state[prefix + "facts"]).device
            self.settings, self._learner = from_tensors(storage.under(prefix, state), device)
        self._device = device if self._learner else self._device

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_learner": self.state_dict(), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_origin": storage.Origin()} | state | {"_learner": None, "_lock": threading.RLock()})
        self.load_state_dict(state["_learner"])

    @reads
    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a pickle, a copy stays in memory, so it gets the kept rows too."""
        with torch.inference_mode():
            tensors = to_tensors(self.settings, self._learner, with_rows=True)
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(vars(self) | {"_learner": None, "_lock": None}, memo) | {"_learner": tensors})
        return twin

    @reads
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow moves between devices, and ignore casts. The state is not in buffers, which DDP would overwrite."""
        device = fn(torch.empty(0, device=self._device)).device
        device = torch.device("cpu") if device.type == "mps" else device  # no float64 there
        if device != (self._device or torch.device("cpu")):
            if self._learner:
                require_memory(self._learner.layer.width, self._learner.layer.inputs, device)
                with torch.inference_mode():
                    self._learner.move(device)
            self._device = device
        return self

    def _calibrated(self) -> Learner:
        if self._learner is None:
            raise ValueError("This head has no hidden layer yet; call calibrate, fit or partial_fit first.")
        return self._learner

    def _fitted(self) -> Learner:
        if self._learner is None or not self._learner.rows:
            raise ValueError("This head has learned no rows yet; call fit or partial_fit first.")
        return self._learner

    def _adopt(self, learner: Learner) -> Self:
        self._learner, self.settings, self._device = learner, learner.settings, learner.layer.device
        return self
