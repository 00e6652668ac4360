"""Runs NumPy's matrix products on the threads that torch already keeps.

NumPy has a symmetric product, which torch lacks, and its BLAS uses AVX-512 on AMD cores, which torch's does not. But
NumPy's threads and torch's each spin while the others work, which halves the speed. So NumPy is held to one thread,
and is called from each of torch's.
"""

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)  # `omp parallel` in torch's runtime
_limiting = threading.Lock()  # two limits at once would restore each other's thread count
AVAILABLE = _parallel is not None


def share(tasks: Iterable[Callable[[], None]]) -> None:
    """Call each of `tasks` once, on whichever of torch's threads is free. They must not write to the same memory."""
    assert _parallel is not None
    threads, errors = torch.get_num_threads(), []
    queue = deque([*tasks, *[None] * threads])

    def work(_: object) -> None:
        try:
            while task := queue.popleft():
                task()
        except BaseException as error:  # ctypes would print it and go on
            errors.append(error)

    with _limiting, _own_pools().limit(limits=1):
        _parallel(_Body(work), None, threads, 0)
    if errors:
        raise errors[0]
    for task in filter(None, queue):  # the self-check: none is left, unless the runtime started no thread
        task()


@cache
def _own_pools() -> ThreadpoolController:
    """A BLAS that is built on OpenMP needs no limit: it stays on its thread inside a parallel region."""
    return ThreadpoolController().select(threading_layer="pthreads")
