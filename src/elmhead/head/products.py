"""A'A and A'T, which is where nearly all the time of learning goes."""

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


def add_products(gram: Tensor, cross: Tensor, a: Tensor, t: Tensor) -> None:
    """gram += a'a, on and below the diagonal, and cross += a't. The triangle is cut into bands of equal area."""
    rows, width = a.shape
    fewest = math.ceil(width**2 / 2 / BAND_VALUES)
    if a.is_cpu and cores.AVAILABLE and rows * width**2 >= SHARED_FROM and kernels.enabled():
        threads = torch.get_num_threads()
        bands = min(threads * math.ceil(fewest / threads), math.ceil(width / 32))
        cores.share(_tasks(gram.numpy(), cross.numpy(), a.numpy(), t.numpy(), bands))
    else:  # torch computes both halves of a band's square, so a CPU wants narrow bands; a GPU wants few products
        for task in _tasks(gram, cross, a, t, max(fewest, min(width // 96, 16)) if a.is_cpu else fewest):
            task()


def _tasks(gram: Any, cross: Any, a: Any, t: Any, bands: int) -> list[Callable[[], None]]:
    """Independent pieces of the work, on tensors or on arrays."""

    def add_gram(start: int, stop: int) -> None:
        band = a[:, start:stop]
        _add(gram[start:stop, start:stop], band.T @ band)
        if start:
            _add(gram[start:stop, :start], band.T @ a[:, :start])

    def add_cross(start: int, stop: int) -> None:
        _add(cross[start:stop], a[:, start:stop].T @ t)

    edges = [round(len(gram) * math.sqrt(band / bands)) for band in range(bands + 1)]
    return [partial(add, *band) for add in (add_gram, add_cross) for band in pairwise(edges)]


def _add(total: Any, part: Any) -> None:
    total += part
