"""Run a function in a fresh process, since libraries' thread pools fight."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock


@contextmanager
def process(threads=None):
    """Yields a function that calls a function in one fresh process."""
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, dict.fromkeys(names, str(threads)) if threads else {}):
            pool.submit(int).result()
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def isolated(function, *arguments):
    with process() as call:
        return call(function, *arguments)


def best_time(action, repeats=3):
    import torch

    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
