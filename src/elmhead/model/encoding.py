"""From a source of raw rows to what the backbone takes, and to the keys by which the ledger knows each row."""

import copy
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from elmhead.backbones import Backbone
from elmhead.backbones.base import Standardise
from elmhead.data.ahead import ahead
from elmhead.data.dataset import encoded, readable
from elmhead.data.encoders import Encoder, text_of
from elmhead.model import hashing


class UnreadableWarning(UserWarning):
    """A file was skipped."""


class Encoded(NamedTuple):
    """One batch."""

    rows: np.ndarray  # each row's number in its source
    inputs: np.ndarray  # for the backbone
    extras: Tensor | None  # (rows, width) float32, to go beside the backbone's features
    keys: np.ndarray  # (rows, 2) hashes of all that the head can see of each row; empty unless they were asked for

    def only(self, chosen: np.ndarray) -> "Encoded":
        if chosen.all():
            return self
        extras = None if self.extras is None else self.extras[torch.from_numpy(chosen)]
        return Encoded(self.rows[chosen], self.inputs[chosen], extras, self.keys[chosen])


@dataclass
class Encoding:
    """`extras` encodes the numbers and categories that a table has beside its texts or pictures."""

    encoder: Encoder
    backbone: Backbone
    extras: Encoder | None = None
    extras_scale: Standardise | None = None

    def reviewed(self, source: Any, learning: bool) -> tuple[Encoder, Encoder | None]:
        """`encoder` and `extras` for these new rows. Columns that cannot be used are refused."""
        return self.encoder.reviewed(source, learning), self.extras and self.extras.reviewed(source.table, learning)

    def batches(
        self, source: Any, rows: np.ndarray | None = None, step: int = 1, keyed: bool = False, skipping: bool = False
    ) -> Iterator[Encoded]:
        """The ascending `rows` of `source`, or all, in multiples of `step`. `skipping` goes past broken files."""
        batches = self._unkeyed(source, rows, step, keyed and source.kind == "texts", skipping)
        if not keyed:
            return (batch for batch, _ in batches)
        is_long = len(source if rows is None else rows) > step
        return ahead(self._keyed, batches) if is_long else map(self._keyed, batches)

    def _unkeyed(
        self, source: Any, rows: np.ndarray | None, step: int, with_texts: bool, skipping: bool
    ) -> Iterator[tuple[Encoded, list[Any]]]:
        numbers, extras, start = np.arange(len(source)) if rows is None else rows, self._extras(source, rows), 0
        all_texts = chain.from_iterable(source.batches(1024, rows) if with_texts else ())
        for inputs, faults in readable(source, self.encoder, rows, step, skipping):
            for fault in faults.values():
                warnings.warn(f"Skipped a file. {fault}", UnreadableWarning, stacklevel=1)
            count = len(inputs) + len(faults)
            places = start + np.delete(np.arange(count), list(faults))
            texts = [text for place, text in enumerate(islice(all_texts, count)) if place not in faults]
            if len(places):
                own_extras = None if extras is None else extras[places]
                yield Encoded(numbers[places], inputs, own_extras, np.zeros((len(places), 0), np.int64)), texts
            start += count

    def _extras(self, source: Any, rows: np.ndarray | None) -> Tensor | None:
        if self.extras is None or self.extras_scale is None:
            return None
        batches = encoded(source.table, self.extras, rows)
        return torch.cat([self.extras_scale(torch.from_numpy(batch)) for batch in batches])

    def _keyed(self, batch_and_texts: tuple[Encoded, list[Any]]) -> Encoded:
        batch, texts = batch_and_texts
        inputs = batch.inputs
        if inputs.dtype == np.float64:
            # The head gets float32, after the backbone's scaling. That keeps Unix times apart, and drops the last digit
            # of a float64, on which readers of text disagree. Adding 0 turns -0 into 0.
            inputs = self.scale_on_host(torch.from_numpy(inputs)).float().numpy() + 0
        keys = hashing.of_rows(inputs, 2)
        if texts:  # texts with the same known words, or the same beginning, are still different texts
            words = (unicodedata.normalize("NFC", text_of(text)).split() for text in texts)
            keys = keys + hashing.of_texts(map(" ".join, words), 2)
        if batch.extras is not None:
            keys = keys + hashing.of_rows(batch.extras.numpy() + 0, 2)
        return batch._replace(keys=keys)

    @cached_property
    def scale_on_host(self) -> nn.Module:
        """The backbone's first layer, on the CPU."""
        return copy.deepcopy(self.backbone.input).cpu().eval()
