"""The two commands, and what they share. Heavy imports wait until they are needed, so that help is instant."""

import atexit
import gc
import io
import os
import sys
from contextlib import ExitStack
from functools import cache

from elmhead.noise import hushed

MISTAKES = (ValueError, OSError, MemoryError)  # these get a message, not a traceback


def debugging() -> bool:
    return os.environ.get("HYDRA_FULL_ERROR") == "1"


def tune_process() -> None:
    """Speed settings that suit a process of our own, and that a library should not make. Call before torch loads."""
    # Searching all of torch's and Lightning's objects for cycles, on import and at exit, is a third of a short run.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    if "OMP_WAIT_POLICY" not in os.environ:  # idle threads spin 100 times as long, and two runs then starve each other
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def escape_unprintable() -> None:
    """A name that the terminal cannot show is no reason to fail."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def quieten() -> None:
    """Keep the libraries' known noise off the terminal, for the rest of this process."""
    escape_unprintable()
    if not debugging():
        _hush_until_exit()


@cache  # a sweep's process comes here for each job
def _hush_until_exit() -> ExitStack:
    """The cache keeps the result alive, and so keeps the context open."""
    stack = ExitStack()
    stack.enter_context(hushed())
    return stack
