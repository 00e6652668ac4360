"""Choosing and fitting the encoder for pictures, texts or arrays."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data.encoders import Arrays, Encoder, Images, Tokens, Unreadable, Words
from elmhead.data.encoders.decoding import Upright, opened
from elmhead.data.encoders.deep_colour import DeepColour
from elmhead.data.encoders.depth import Range, fitted_range, is_deep, sample_of
from elmhead.data.encoders.images import picture_shape
from elmhead.data.sources import Source

LOOKED_AT = 1024  # pictures, spread over the training rows, that show whether there are deep ones
SAMPLED_PIXELS = 2**21


def fitted_encoder(source: Source, rows: np.ndarray, options: dict[str, Any], steps: dict[str, Any] | None) -> Encoder:
    """For these ascending training `rows`. A pretrained backbone brings its own `steps`."""
    size = options.get("size")
    if source.kind == "texts" and steps:
        return Tokens(**steps, tidy=True)
    if source.kind == "texts":
        return Words.fitted(source.batches(1024, rows), options.get("vocabulary", 3800), size or 400)
    first = next(source.batches(1))[0]
    if source.kind == "arrays":
        return Arrays(first.shape, np.result_type(first.dtype, np.float32).name)
    if not steps:
        shape = picture_shape(first) if isinstance(first, np.ndarray) else (3, 32, 32)
        steps = {"shape": (shape[0], size, size) if size else shape, "crop_mode": "center"}
    return Images(**steps, white=options.get("white", 255), deep_range=_deep_range(source, rows))


def _deep_range(source: Source, rows: np.ndarray) -> Range | None:
    """The range of the pictures whose pixels are not bytes, if there are any."""
    some = rows[np.unique(np.linspace(0, len(rows) - 1, LOOKED_AT).astype(int))]
    if next(_deep_samples(source, some, 1), None) is None:
        return None
    return fitted_range(_deep_samples(source, rows, max(SAMPLED_PIXELS // len(rows), 16)))


def _deep_samples(source: Source, rows: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """About `count` values from each deep picture, or from each strip of a large one."""
    for batch in source.batches(256, rows):
        if isinstance(batch, np.ndarray) and not is_deep(batch):
            return
        for item in batch:
            if isinstance(item, np.ndarray):
                yield from [sample_of(item, count)] if is_deep(item) else []
            elif not (isinstance(item, Path) and item.suffix.lower() in (".jpg", ".jpeg")):  # those hold bytes
                yield from _samples_of_picture(item, count)


def _samples_of_picture(item: Any, count: int) -> list[np.ndarray]:
    with suppress(Unreadable), opened(item) as image:  # encoding the picture will name it
        if colour := DeepColour.of(image):
            return [sample_of(colour.values, count)]
        if is_deep(image):
            return [sample_of(np.asarray(strip), count) for strip in Upright(image).strips()]
    return []
