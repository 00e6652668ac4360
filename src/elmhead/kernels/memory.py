"""A setting of the C allocator. It holds for the whole process, so only our commands make it."""

import ctypes
import sys

from elmhead.kernels import enabled

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's numbers for them


def reuse_freed_blocks() -> None:
    """Left alone, glibc returns each batch's tensors to the system. Getting them back is a third of a large job."""
    if enabled() and sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(MMAP_THRESHOLD, 2**25)
        mallopt(TRIM_THRESHOLD, 2**28)
