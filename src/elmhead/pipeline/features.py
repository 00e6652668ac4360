"""A run's features: one pass of the backbone serves every cut, trial and job that needs them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.backbones.cut import BackboneCut, Cut
from elmhead.backbones.tracing import device_of
from elmhead.data.sources import digest_of_array
from elmhead.devices import upload
from elmhead.distributed import gather, place
from elmhead.head.inputs import to_host
from elmhead.kernels.half import types_for
from elmhead.pipeline.cache import Array, Cache, fingerprint
from elmhead.pipeline.prepare import Prepared
from elmhead.progress import progress

KEYS, EXTRAS = "#", "+"  # the parts that hold each row's keys for the ledger, and a table's extra columns
CPU_ROWS, GPU_ROWS = 4096, 32_768  # taken from the store at once


@dataclass
class Features:
    """Some values for each of this process's rows."""

    rows: np.ndarray  # ascending
    parts: list[Array]  # side by side
    device: torch.device

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        places = self.rows.searchsorted(rows)
        parts = [upload(part[places], self.device) for part in self.parts]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def batches(self, rows: np.ndarray) -> Iterator[tuple[Tensor, np.ndarray]]:
        """The values of `rows` with their numbers, in that order. No rows give one empty batch."""
        size = CPU_ROWS if self.device.type == "cpu" else GPU_ROWS
        for start in range(0, max(len(rows), 1), size):
            yield self[rows[start : start + size]], rows[start : start + size]

    def read(self, rows: np.ndarray, read: Callable[[Tensor], Any] = lambda values: values) -> np.ndarray:
        """`read` of the values of the ascending `rows`, each computed by the process that holds it."""
        own = rows[np.isin(rows, self.rows)] if place()[1] > 1 else rows
        results = np.concatenate([to_host(read(values))[0] for values, _ in self.batches(own)])
        numbers, everyones = zip(*gather((own, results)), strict=True)
        return np.concatenate(everyones)[np.concatenate(numbers).argsort()]

    def whole(self, rows: np.ndarray) -> Tensor:
        """The values of the ascending `rows`, whichever processes hold them."""
        return self[rows] if place()[1] == 1 else upload(self.read(rows), self.device)


@dataclass
class Extracted:
    features: Features
    logits: Features  # of a backbone that was trained on these labels
    keys: Features
    cached: bool


def extract(prepared: Prepared, cut: Cut, rows: np.ndarray, cache: Cache, also: Sequence[str], keep: bool) -> Extracted:
    """What `cut` gives for the ascending `rows`, followed by the table's extra columns, if any.

    If the backbone has to run, the layers named in `also` are stored too, as many as fit in half of the cache.
    """
    dataset, layers, device = prepared.dataset, prepared.layers, device_of(prepared.backbone)
    name_of = {module: name for name, module in layers.modules.items()}
    cuts, logits = [name_of[layer] for layer in cut.layers], [layers.find("logits")] if prepared.trained else []
    names = list(dict.fromkeys([*cuts, *also]))
    widths = accumulate(prepared.width_at([name], cut.max_width) for name in names)
    also = [name for name, width in zip(names, widths, strict=True) if 8 * len(rows) * width <= cache.limit]
    encoding, inputs = prepared.encoding, [*cuts, EXTRAS] if prepared.extras else cuts

    def produce(missing: list[str]) -> Iterator[dict[str, Any]]:
        names = [part for part in missing if part not in (KEYS, EXTRAS)] or cuts
        wider = BackboneCut(
            prepared.backbone, [layers.modules[name] for name in names], cut.max_width, prepared.precision
        )
        if not len(rows):
            empty = [features[:0] for features in wider.each(prepared.backbone.example())]
            no_extras = torch.zeros(0, *prepared.extras.shape) if prepared.extras else None
            yield {KEYS: torch.zeros(0, 2, dtype=torch.int64), EXTRAS: no_extras} | dict(zip(names, empty, strict=True))
        with progress("Features", len(rows)) as bar:
            for source, own in dataset.by_source(rows):
                for batch in encoding.batches(source, own, wider.batch_size, keyed=True):
                    features = dict(zip(names, wider.each(batch.inputs), strict=True))
                    yield {KEYS: torch.tensor(batch.keys), EXTRAS: batch.extras} | features
                    bar.update(len(batch.rows))

    number_types = str(types_for(device)) if prepared.precision == "auto" else None
    key = fingerprint(prepared.frozen_key, dataset.digest(rows), digest_of_array(rows), cut.max_width, number_types)
    (keys, *parts), cached = cache.arrays(key, [KEYS, *inputs, *logits], len(rows), produce, also, keep)
    parts = [part.to(device) for part in parts]
    features, scores = (Features(rows, own, device) for own in (parts[: len(inputs)], parts[len(inputs) :]))
    return Extracted(features, scores, Features(rows, [keys], torch.device("cpu")), cached)
