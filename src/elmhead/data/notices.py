"""Saying aloud what was passed over, joined or newly learned in a user's data."""

import warnings
from collections.abc import Sequence


class DataWarning(UserWarning):
    """The data was usable, but not all of it in the ordinary way."""


def notify(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def shown(cell: object) -> str:
    """A cell for a message: quoted, escaped and short."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Sequence[object], most: int = 30) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def counted(count: int, one: str, many: str = "") -> str:
    return f"1 {one}" if count == 1 else f"{count:,} {many or one + 's'}"
