"""Eight-byte hashes of the rows that a model has learned, so that it never subtracts a row that it did not add."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np


def _hashes(items: Iterable[bytes | memoryview]) -> np.ndarray:
    return np.frombuffer(b"".join(blake2b(item, digest_size=8).digest() for item in items), "<i8")


def hash_rows(encoded: np.ndarray) -> np.ndarray:
    if encoded.dtype == np.float64:  # readers of text disagree on the last digit
        encoded = encoded.astype(np.float32)
    return _hashes(row.data for row in np.ascontiguousarray(encoded).reshape(len(encoded), -1))


def with_labels(row_hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind != "U":
        return row_hashes + hash_rows(labels.astype(np.float64)) if len(labels) else row_hashes
    distinct, index = np.unique(labels, return_inverse=True)
    return row_hashes + _hashes(label.encode(errors="replace") for label in distinct.tolist())[index]


def remove(ledger: np.ndarray, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted `ledger` without `entries`, and which of them it held. One held twice can be removed twice."""
    order = entries.argsort(kind="stable")
    ordered = entries[order]
    place = ledger.searchsorted(ordered) + np.arange(len(ordered)) - ordered.searchsorted(ordered)
    held = place < ledger.searchsorted(ordered, "right")
    return np.delete(ledger, place[held]), held[order.argsort()]
