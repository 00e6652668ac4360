"""Short hashes, as int64. They are added and multiplied freely, which wraps around."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np


def of_bytes(items: Iterable[bytes | memoryview], count: int = 1) -> np.ndarray:
    """(items, count): that many independent hashes of each item."""
    digests = b"".join(blake2b(item, digest_size=8 * count).digest() for item in items)
    return np.frombuffer(digests, "<i8").reshape(-1, count)


def of_rows(rows: np.ndarray, count: int = 1) -> np.ndarray:
    return of_bytes((row.data for row in np.ascontiguousarray(rows).reshape(len(rows), -1)), count)


def of_texts(texts: Iterable[str], count: int = 1) -> np.ndarray:
    return of_bytes((text.encode(errors="replace") for text in texts), count)


def by_place(count: int) -> np.ndarray:
    """A factor for each of `count` places. Multiplied by these, the sum of some hashes depends on their order."""
    return (2 * np.arange(count) + 1) * 0x5851F42D4C957F2D


def places(held: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each `wanted` hash is among the sorted `held` ones, or -1. One that is held twice is found twice."""
    order = wanted.argsort(kind="stable")
    ordered = wanted[order]
    earlier_equals = np.arange(len(ordered)) - ordered.searchsorted(ordered)
    place = held.searchsorted(ordered) + earlier_equals
    return np.where(place < held.searchsorted(ordered, "right"), place, -1)[order.argsort()]


def unmatched(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of `hashes` are left once each of the sorted `others` has cancelled one."""
    return places(others, hashes) < 0
