"""Deep pictures, whose pixels are not bytes (12 or 16 bits, int32, floats), and the range that maps them to bytes."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

Range = tuple[float, float]  # the values that become black and white
TAIL = 0.001  # the share of pixels at each end that may be strays


def is_deep(picture: Image.Image | np.ndarray) -> bool:
    if isinstance(picture, np.ndarray):
        return picture.dtype not in (np.uint8, np.bool_)
    return picture.mode.startswith(("I", "F"))


def extremes(pixels: np.ndarray) -> np.ndarray:
    """The lowest and the highest value, passing over NaN."""
    return np.array([np.fmin.reduce(pixels, None), np.fmax.reduce(pixels, None)])


def sample_of(pixels: np.ndarray, count: int) -> np.ndarray:
    """About `count` of a picture's finite values, with the lowest and the highest."""
    values = pixels[np.isfinite(pixels)] if pixels.dtype.kind == "f" else pixels.ravel()
    if len(values) > count:
        values = np.append(values[np.random.default_rng(0).integers(len(values), size=count)], extremes(values))
    return values.astype(np.float64)


def fitted_range(samples: Iterable[np.ndarray]) -> Range | None:
    """From the lowest value to the highest, unless those are strays, such as hot pixels or a mark for "no data"."""
    values = np.concatenate([np.empty(0), *samples])
    if not len(values):
        return None
    low, high = float(values.min()), float(values.max())
    if low >= 0 and 1 < high <= 255 and not (values % 1).any():
        return 0.0, 255.0  # bytes in a wider type
    between = values[(low < values) & (values < high)]  # a mark for "no data" may be common, but it is an extreme
    if len(between):
        bottom, top = np.quantile(between, [TAIL, 1 - TAIL]).tolist()
        if span := top - bottom:
            low, high = low if low >= bottom - 2 * span else bottom, high if high <= top + 2 * span else top
    return low, high if high > low else low + 1


def to_bytes(pixels: np.ndarray, limits: Range) -> np.ndarray:
    """Values beyond the `limits` are held to them, and NaN becomes black."""
    low, high = limits
    shares = (np.nan_to_num(pixels.astype(np.float64), nan=low).clip(low, high) - low) / (high - low)
    return np.rint(255 * shares).astype(np.uint8)


def range_for(pixels: np.ndarray, fitted: Range | None) -> Range:
    """The range for one deep picture: the `fitted` one or, for a model that was trained on bytes, its bit depth's."""
    lowest, highest = extremes(pixels).tolist()
    if fitted:
        low, high = fitted
        if lowest == highest or not (lowest > 2 * high - low or highest < 2 * low - high):
            return fitted
        raise ValueError(f"Its pixels run from {lowest} to {highest}, far from the {low:g} to {high:g} of training.")
    is_from_file = pixels.dtype.kind in "iu" and pixels.dtype.itemsize in (2, 4)  # as Pillow gives deep pixels
    are_fractions = pixels.dtype.kind == "f" and 0 < highest <= 1
    for white in (2**8 - 1, 2**12 - 1, 2**16 - 1) if is_from_file else (255,):
        if 0 <= lowest <= highest <= white and not are_fractions:
            return 0, white
    raise ValueError(f"Pixels must run from 0 to 255, as in training; these run from {lowest} to {highest}.")
