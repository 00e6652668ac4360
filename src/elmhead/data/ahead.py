"""Work on the next batches while the caller is busy with this one."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ahead(work: Callable[[Any], Any], items: Iterable[Any], in_processes: bool = False) -> Iterator[Any]:
    """`map(work, items)`, a few items ahead of the caller.

    One thread does work that spreads over the cores by itself. Work that holds Python's lock asks for processes, and
    gets them on Linux, where they start at once and need nothing of the user's script.
    """
    workers, pending = 1, deque[Future]()
    if in_processes and sys.platform == "linux" and not multiprocessing.current_process().daemon:
        workers = min(cores(), 32)
        pool: Executor = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _follow_parent)
    else:
        pool = ThreadPoolExecutor(1)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and never outlive it: a worker shares the locks that its parent held."""

    def leave() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    gc.freeze()  # the parent's garbage may hold CUDA memory, which a forked process must not free
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=leave, daemon=True).start()
