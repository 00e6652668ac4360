"""The part of a model that never learns: from what users give to the features that the head takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.backbones.base import Standardise
from elmhead.backbones.cut import BackboneCut
from elmhead.backbones.layers import Layers
from elmhead.data.encoders import Encoder
from elmhead.data.opening import open_inputs
from elmhead.data.sources import Source
from elmhead.devices import upload
from elmhead.model.encoding import Encoded, Encoding
from elmhead.progress import progress


@dataclass(eq=False, repr=False, kw_only=True)
class Extractor:
    """Preprocessing, then a frozen backbone as far as the layers named in `cuts`."""

    encoder: Encoder
    layers: Layers  # the backbone's
    cuts: list[str]
    max_width: int
    columns: dict[str, Any] = field(default_factory=dict)  # of a table: the target, and the text or picture
    extras: Encoder | None = None  # for the numbers and categories beside that text or picture
    extras_scale: Standardise | None = None
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "float32"  # "auto" lets a pretrained backbone run in half precision

    # How to read the next inputs. These are not saved.
    decimal: str | None = None  # "point" or "comma", for tables that do not show which they use
    target: str | None = None  # the column of labels, if it is not named as in training
    skip_unreadable: bool = False  # for the commands: go past a broken file, with a warning that names it

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("device", "precision"):  # the cut is made for them
            vars(self).pop("cut", None)
        super().__setattr__(name, value)

    @cached_property
    def cut(self) -> BackboneCut:
        layers = [self.layers.modules[name] for name in self.cuts]
        return BackboneCut(self.layers.backbone.to(self.device), layers, self.max_width, self.precision)

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.encoder, self.layers.backbone, self.extras, self.extras_scale)

    @property
    def rows_are_unique(self) -> bool:
        """A picture or text that comes twice is the same one. Equal rows of numbers may be different events."""
        return self.encoder.kind in ("images", "texts")

    def open(self, inputs: Any) -> Source:
        source = inputs if isinstance(inputs, Source) else open_inputs(inputs, self.encoder, self.columns, self.decimal)
        if not len(source):
            raise ValueError("There are no inputs.")
        if self.extras and not hasattr(source, "table"):
            names = ", ".join(self.extras.names)  # type: ignore[attr-defined]
            raise ValueError(f"This model also reads the columns {names}, so its inputs must be a table.")
        return source

    def encode(self, inputs: Any) -> np.ndarray:
        """The array that the backbone takes."""
        self.encoding.reviewed(source := self.open(inputs), learning=False)
        return np.concatenate([batch.inputs for batch in self.encoding.batches(source)])

    def batches(
        self, source: Source, doing: str, rows: np.ndarray | None = None, keyed: bool = False
    ) -> Iterator[Encoded]:
        """The ascending `rows` of `source`, or all, under a progress bar that says what it is `doing`."""
        batch = None
        with progress(doing, len(source if rows is None else rows)) as bar:
            for batch in self.encoding.batches(source, rows, self.cut.batch_size, keyed, self.skip_unreadable):
                yield batch
                bar.update(len(batch.rows))
        if batch is None:
            raise ValueError("None of the files can be read.")

    def features_of(self, batch: Encoded) -> Tensor:
        features = self.cut(batch.inputs)
        return features if batch.extras is None else torch.cat([features, upload(batch.extras, self.device)], 1)

    def stream(self, inputs: Any) -> Iterator[tuple[np.ndarray, Tensor]]:
        """The rows' numbers and their features, a batch at a time."""
        self.encoding.reviewed(source := self.open(inputs), learning=False)
        return ((batch.rows, self.features_of(batch)) for batch in self.batches(source, "Predicting"))

    def made_up_rows(self, count: int) -> Tensor:
        """Rows of the encoder's type and shape."""
        backbone, generator = self.layers.backbone, torch.Generator().manual_seed(0)
        shape = (count, *self.encoder.shape)
        if self.encoder.kind == "images":
            return torch.randint(256, shape, generator=generator, dtype=torch.uint8)
        if self.encoder.kind == "texts":
            ids = torch.randint(backbone.signature.vocabulary, shape, generator=generator, dtype=torch.int32)
            return torch.where(torch.arange(shape[1]) < torch.linspace(1, shape[1], count)[:, None], ids, -1)
        return backbone.example(count).to(getattr(torch, getattr(self.encoder, "dtype", "float64")))
