"""Where a head's rows came from, so that merging can tell when two heads hold the same ones.

Whenever a head is saved, copied or merged, the changes since the last such time get a mark: a hash of the sums. Two
heads that share a mark share those rows. Nothing here is random, so the same calls give the same file.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from elmhead.head.inputs import to_host
from elmhead.head.sums import Sums


@dataclass
class Lineage:
    marks: frozenset[int] = frozenset()
    branch: int = 0  # tells spawned heads apart, even if they learn equal rows
    edits: list[list[Any]] = field(default_factory=list)  # in order: [old, new] renames, and [old, None] retires
    is_partial: bool = False  # it starts at a file of format 1, which recorded nothing
    has_news: bool = False  # rows were learned or forgotten since the last mark
    spawned: int = 0

    def mark(self, sums: Sums) -> None:
        if self.has_news:
            content = (array.tobytes() for array in to_host(sums.gram.diagonal(), sums.cross, sums.offset))
            self.marks, self.has_news = self.marks | {self._hash(*content)}, False

    def spawn(self) -> "Lineage":
        self.spawned += 1
        return Lineage(branch=self._hash(str(self.spawned).encode()))

    def descends_from(self, base: "Lineage") -> bool:
        """Whether this head began as a copy of `base`, as far as can be told."""
        has_its_edits = self.edits[: len(base.edits)] == base.edits
        return has_its_edits and (base.marks <= self.marks or (self.is_partial and base.is_partial))

    def _hash(self, *content: bytes) -> int:
        history = f"{self.branch} {sum(self.marks)}".encode()
        return int.from_bytes(hashlib.blake2b(b"".join([history, *content]), digest_size=8).digest(), signed=True)
