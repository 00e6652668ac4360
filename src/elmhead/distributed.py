"""The processes of one run. Each takes every n-th row, so that none is repeated or dropped."""

import atexit
from typing import Any

import numpy as np
import torch.distributed as dist

_used = False


def place() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


def gather(value: Any) -> list[Any]:
    """Every process's `value`, in rank order. Without a process group, just this one's."""
    global _used
    values = [value] * place()[1]
    if len(values) > 1:
        _used = True
        try:
            dist.all_gather_object(values, value)
        except RuntimeError as error:
            raise ConnectionError(f"Another process has stopped, or cannot be reached: {error}") from error
    return values


def from_first(value: Any) -> Any:
    """The first process's `value`."""
    return gather(value if place()[0] == 0 else None)[0]


def share(rows: Any) -> Any:
    """This process's share of a sequence."""
    rank, count = place()
    return rows[rank::count]


def unshared(own: np.ndarray) -> np.ndarray:
    """The whole array, from every process's `share` of it."""
    shares = [part for part in gather(own) if len(part)] or [own]
    turns = np.concatenate([np.arange(len(part)) for part in shares])
    return np.concatenate(shares)[turns.argsort(kind="stable")]


@atexit.register  # on import, so that a program's own handlers still find the group
def _leave() -> None:
    """Join Gloo's workers. One that frees its last tensor while Python shuts down aborts the process.

    Lightning closes only NCCL groups.
    """
    if _used and dist.is_initialized() and dist.get_backend() == "gloo":
        dist.destroy_process_group()
