"""Plain float32, whatever shortcuts the program has allowed torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No gradients, autocast or TF32, so that features do not depend on the device or the batch beyond rounding."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    recurrent = type(cudnn.conv)("cuda", "rnn")  # before torch 2.11, a submodule of that name can hide `cudnn.rnn`
    operations = (backends.cuda.matmul, cudnn.conv, recurrent, mkldnn.conv, mkldnn.matmul)
    before = [operation.fp32_precision for operation in operations]
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for operation, precision in zip(operations, before, strict=True):
            operation.fp32_precision = precision
