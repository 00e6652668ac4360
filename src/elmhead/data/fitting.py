"""Choosing and fitting the encoder for pictures, texts or arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data.encoders import Arrays, Encoder, Images, Tokens, Words, picture_shape
from elmhead.data.sources import Source


def fitted_encoder(source: Source, rows: np.ndarray, options: dict[str, Any], steps: dict[str, Any] | None) -> Encoder:
    """For these ascending training `rows`. A pretrained backbone brings its own `steps`."""
    size, white = options.get("size"), options.get("white", 255)
    if steps:
        return Tokens(**steps) if source.kind == "texts" else Images(**steps, white=white)
    if source.kind == "texts":
        return Words.fitted(source.batches(1024, rows), options.get("vocabulary", 3800), size or 400)
    first = next(source.batches(1))[0]
    if source.kind == "arrays":
        return Arrays(first.shape, np.result_type(first.dtype, np.float32).name)
    shape = (3, 32, 32) if isinstance(first, Path) else picture_shape(first)
    return Images((shape[0], size, size) if size else shape, white=white)
