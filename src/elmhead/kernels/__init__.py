"""Every operator that torch does not document, and every ctypes call. ELMHEAD_KERNELS=0 switches them all off."""

import os
from collections.abc import Callable, Hashable
from contextlib import suppress

from torch import Tensor

TOLERANCE = 1e-4  # of the largest value


def enabled() -> bool:
    return os.environ.get("ELMHEAD_KERNELS") != "0"


class Checked:
    """Takes a fast way to a result only after it has matched the plain way, on real rows."""

    def __init__(self) -> None:
        self.passed: set[Hashable] = set()
        self.failed = False

    def run(self, case: Hashable, fast: Callable[[], list[Tensor]], plain: Callable[[], list[Tensor]]) -> list[Tensor]:
        """The first time that a `case` comes, both ways run. After one mismatch, only the plain way does."""
        if self.failed or not enabled():
            return plain()
        if case in self.passed:
            return fast()
        expected = plain()
        with suppress(RuntimeError, AttributeError, TypeError):  # torch may have changed or dropped an operator
            found = fast()
            if all(map(agree, found, expected)):
                self.passed.add(case)
                return found
        self.failed = True
        return expected


def agree(found: Tensor, expected: Tensor) -> bool:
    return found.shape == expected.shape and bool((found - expected).abs().max() <= TOLERANCE * expected.abs().max())
