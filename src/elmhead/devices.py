"""Getting rows onto the device that computes, and how many may stay there. The host is the CPU."""

import numpy as np
import torch
from torch import Tensor

HOST_BYTES = 2**25  # the host reads larger arrays from disk as it needs them, so its memory stays flat


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """`values` on `device`. A copy to CUDA goes through pinned memory, so the host does not wait for it."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def fits(size: int, device: torch.device) -> bool:
    """Whether an array of `size` bytes may stay on `device` for a whole run."""
    if device.type != "cuda":
        return size <= HOST_BYTES
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return 3 * size <= torch.cuda.mem_get_info(device)[0] + unused
