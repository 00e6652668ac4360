"""A category is known by a hash of its text, so that a model's file does not show it."""

import hashlib
import re

import numpy as np

from elmhead.data.spelling import folded
from elmhead.data.tables.layout import key_of

SPARE = 32  # inputs that are zero in training, and that categories learned later share
DECIMAL = re.compile(r"(-?)0*(\d+)(?:(\.\d*[1-9])0*)?")


def normalised(cell: str) -> str:
    """Folded, and a number without needless zeros: pandas makes 007 into 7.0, and 1.50 into 1.5."""
    text = folded(cell)
    return "".join(number.groups("")) if len(text) < 50 and (number := DECIMAL.fullmatch(text)) else text


def hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def spare_code(column: str, category: str, spare: int) -> np.ndarray:
    """(spare,) signs of length 1 in all, from a column's name and a category's hash alone."""
    digest = hashlib.sha256(f"{key_of(column)}:{category}".encode()).digest()
    return (2.0 * np.unpackbits(np.frombuffer(digest, np.uint8))[:spare] - 1) / np.sqrt(spare)
