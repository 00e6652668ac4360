"""The one style of progress bar: on standard error, only for work that lasts, and sparing in logs."""

import os
import sys

from tqdm import tqdm


def progress(description: str, total: float | None, unit: str = " rows", initial: int = 0) -> tqdm:
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        initial=initial,
        delay=1,
        leave=not terminal,
        mininterval=0.2 if terminal else 20,
        maxinterval=60,
        disable=os.environ.get("LOCAL_RANK", "0") != "0",
    )
