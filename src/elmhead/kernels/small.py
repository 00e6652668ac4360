"""Arithmetic on a row or two, in NumPy. Its calls cost a third of torch's, and wake no other core."""

from typing import Any

import torch
from torch import Tensor

FEW_ROWS = 2
MOST_VALUES = 460_000  # of a matrix: with more, OpenBLAS would start its own threads, which fight torch's


def quickest(*tensors: Tensor) -> Any:
    """These tensors, as arrays that share their memory if they are small and on the CPU."""
    if tensors[0].is_cpu and all(tensor.numel() <= MOST_VALUES for tensor in tensors):
        return [tensor.numpy() for tensor in tensors]
    return tensors


def product(rows: Any, matrix: Any) -> Any:
    """`rows @ matrix`, of tensors or of arrays, in the precision of `matrix`."""
    if not isinstance(rows, Tensor):
        return rows @ matrix
    if rows.shape[0] <= FEW_ROWS and rows.is_cpu and matrix.numel() <= MOST_VALUES and not rows.requires_grad:
        return torch.from_numpy((rows.numpy()[:, None] @ matrix.numpy())[:, 0])  # row by row, which needs no packing
    return rows.to(matrix.dtype) @ matrix
