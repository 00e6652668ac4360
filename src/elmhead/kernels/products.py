"""H'H, which is where most of the time of learning goes."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from elmhead import kernels
from elmhead.kernels import cores

BAND_VALUES = 2**22  # each thread holds one band's product at a time
SHARED_FROM = 2**21  # fewer multiply-adds are done before the threads would have started


def product_rounding(rows: int, device: torch.device) -> float:
    """The relative error of a float32 sum of `rows` products of one sign. It grows as the root of the sum's length.

    A CPU's BLAS starts a new sum every few hundred rows; a GPU's may not.
    """
    length = min(rows, 512) if device.type == "cpu" else rows
    return torch.finfo(torch.float32).eps * max(math.sqrt(length) / 12, 1)


def add_gram(gram: Tensor, h: Tensor) -> None:
    """gram += h'h, on and below the diagonal. `gram` is float64, and the product is taken in `h`'s precision."""
    (rows, width), threads = h.shape, torch.get_num_threads()
    fewest = math.ceil(width**2 / 2 / BAND_VALUES)
    if not (h.is_cpu and cores.AVAILABLE and rows * width**2 >= SHARED_FROM and kernels.enabled()):
        # torch computes both halves of a band's square, so a CPU wants narrow bands; a GPU wants few products
        for task in _bands(gram, h, max(fewest, min(width // 96, 16)) if h.is_cpu else fewest):
            task()
    else:
        cores.share(_bands(gram.numpy(), h.numpy(), min(threads * math.ceil(fewest / threads), math.ceil(width / 32))))


def _bands(gram: Any, h: Any, count: int) -> list[Callable[[], None]]:
    """Independent pieces of the work, on tensors or on arrays: the triangle, cut into bands of equal area."""

    def add(start: int, stop: int) -> None:
        band = h[:, start:stop]
        _add(gram[start:stop, start:stop], band.T @ band)
        if start:
            _add(gram[start:stop, :start], band.T @ h[:, :start])

    edges = [round(len(gram) * math.sqrt(band / count)) for band in range(count + 1)]
    return [partial(add, *band) for band in pairwise(edges)]


def _add(total: Any, part: Any) -> None:
    total += part
