"""Pictures of any kind and size, to arrays of one size."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from elmhead.data.ahead import cores
from elmhead.data.encoders.base import Encoder, channels_first
from elmhead.data.encoders.decoding import Upright, opaque, opened
from elmhead.data.encoders.deep_colour import DeepColour
from elmhead.data.encoders.depth import Range, extremes, is_deep, range_for, to_bytes

FILTERED_ZOOM = 3  # a large picture is first averaged in blocks, which is quick, down to this many times its final size


def picture_shape(array: np.ndarray) -> tuple[int, ...]:
    """(1 or 3 channels, height, width) of one picture held as an array."""
    channels, *size = channels_first(array.shape) if array.ndim == 3 else (1, *array.shape)
    return (1 if channels < 3 else 3, *size)


def placement(size: Any, target: tuple[int, ...], crop: float, crop_mode: str, array: Callable = np.array) -> Any:
    """Where a picture goes, by timm's rules: its size after resizing, and the corner of the `target` window in that.

    All are (height, width). A negative corner leaves a border. `size` is a float64 NumPy array or, in an exported
    graph, a tensor; `array` makes others of its kind.
    """
    window = array([float(side) for side in target])
    before_crop = array([float(math.floor(side / crop)) for side in target])
    if crop_mode == "squash":
        resized = before_crop
    elif crop_mode == "border":
        resized = (size / (size / before_crop).max()).round().clip(min=1)
    elif target[0] == target[1]:
        resized = before_crop * size / size.min() // 1
    else:
        resized = (size / (size / before_crop).min()).round()
    spare = resized - window
    return resized, (spare.clip(min=0) / 2).round() - (-spare).clip(min=0) // 2


@lru_cache(4096)
def _placed(size: tuple[int, int], target: tuple[int, ...], crop: float, crop_mode: str) -> list[list[int]]:
    return [pair.astype(int).tolist() for pair in placement(np.array(size, float), target, crop, crop_mode)]


def _resized(image: Image.Image, size: tuple[int, int], method: int, box: tuple[float, ...]) -> Image.Image:
    """The `box` of a picture at this (width, height). Across first: Pillow's own order changes with its version."""
    left, top, right, bottom = box
    if size == image.size and box == (0, 0, *size):
        return image
    reach = 3 * max((bottom - top) / size[1], 1) + 1  # of the widest filter
    first, last = max(int(top - reach), 0), min(math.ceil(bottom + reach), image.height)
    rows = image if last - first == image.height else image.crop((0, first, image.width, last))
    narrow = rows.resize((size[0], rows.height), method, (left, 0, right, rows.height))
    return narrow.resize(size, method, (0, top - first, size[0], bottom - first))


@dataclass
class Images(Encoder):
    """Files, PIL images or arrays to uint8 (channels, height, width): upright, on white, resized and cropped."""

    kind = "images"
    shape: tuple[int, ...]
    crop: float = 1.0  # the share of the resized picture's side that is kept
    interpolation: str = "bicubic"
    white: int = 255  # in pictures given as arrays
    crop_mode: str | None = None  # center, squash or border; None in format 1
    border: tuple[int, ...] = (0, 0, 0)  # the colour around a picture that does not fill the shape
    deep_range: Range | None = None  # of the training pictures whose pixels are not bytes

    def __post_init__(self) -> None:
        self.shape, self.border = tuple(self.shape), tuple(self.border)
        self.deep_range = (self.deep_range[0], self.deep_range[1]) if self.deep_range else None

    def __call__(self, batch: Any) -> np.ndarray:
        channels, height, width = self.shape
        if isinstance(batch, np.ndarray):
            batch = self._pixels(batch)
            if batch.shape[1:] == (height, width, channels) and self.crop == 1:
                return batch.transpose(0, 3, 1, 2)
        if self._are_large(batch):  # Pillow lets other threads run while it decodes and resizes
            with ThreadPoolExecutor(min(cores(), 32)) as pool:
                pictures = list(pool.map(self._picture, batch))
        else:
            pictures = [self._picture(item) for item in batch]
        return np.stack(pictures).reshape(-1, height, width, channels).transpose(0, 3, 1, 2)

    def holds_lock(self, batch: Any) -> bool:
        return isinstance(batch[0], Path) and not self._are_large(batch)

    def _are_large(self, batch: Any) -> bool:
        with suppress(OSError):  # reading the file will name it
            return self.shape[1] >= 64 or (isinstance(batch[0], Path) and batch[0].stat().st_size > 2**14)
        return False

    def _pixels(self, batch: np.ndarray) -> np.ndarray:
        """Any layout of pictures to uint8 (rows, height, width, channels)."""
        if batch.ndim == 2 and batch.shape[1] == math.prod(self.shape) and self.shape[0] == 1:
            batch = batch.reshape(-1, *self.shape[1:])
        if batch.ndim == 3:
            batch = batch[..., None]
        if batch.ndim == 4 and batch.shape[1] <= 4 < batch.shape[3]:
            batch = batch.transpose(0, 2, 3, 1)
        if batch.ndim != 4 or batch.shape[3] > 4 or batch.shape[2] <= 4 < self.shape[2]:
            raise ValueError(f"Pictures must be (rows, height, width[, channels]); got shape {batch.shape}.")
        if batch.dtype == np.uint8 and self.white == 255:
            return batch
        if self.crop_mode and self.white == 255:
            if not is_deep(batch):
                return batch * np.uint8(255)  # True is white
            return np.stack([to_bytes(picture, range_for(picture, self.deep_range)) for picture in batch])
        fractions = batch.dtype.kind == "f" and self.white == 255 and 0 < batch.max() <= 1
        if fractions or not 0 <= batch.min() <= batch.max() <= self.white:
            raise ValueError(f"Pixels must run from 0 to {self.white}; these run from {batch.min()} to {batch.max()}.")
        return np.rint(batch * (255 / self.white)).astype(np.uint8)

    def _picture(self, item: Any) -> np.ndarray:
        if isinstance(item, np.ndarray):
            is_plain = item.dtype == np.uint8 and item.ndim == 3 and item.shape[2] <= 4
            pixels = item if is_plain else self._pixels(item[None])[0]
            item = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        with opened(item) as image:
            if self.crop_mode:
                if colour := DeepColour.of(image):
                    image = colour.in_bytes(range_for(colour.values, self.deep_range))
                return np.asarray(self._fitted(Upright(image), self.crop_mode))
            if image is not item:
                image.draft(None, (4 * self.shape[2], 4 * self.shape[1]))  # a large JPEG decodes at a smaller scale
            return np.asarray(self._fitted_as_format_1(Upright(image)))

    def _fitted(self, picture: Upright, crop_mode: str) -> Image.Image:
        """JPEGs are decoded in full: a smaller scale would give other pixels than the same picture in memory."""
        channels, height, width = self.shape
        size = picture.height, picture.width
        if not all(size):
            raise ValueError("it has no pixels")
        (new_height, new_width), (top, left) = _placed(size, (height, width), self.crop, crop_mode)
        zoom_x, zoom_y = picture.width / new_width, picture.height / new_height
        block_x, block_y = (max(int(zoom / FILTERED_ZOOM), 1) for zoom in (zoom_x, zoom_y))
        limits = None
        if is_deep(picture.image):
            limits = range_for(np.concatenate([extremes(np.asarray(s)) for s in picture.strips()]), self.deep_range)
        image = self._averaged(picture, block_x, block_y, limits)

        # Only the part of the resized picture that lies in the window is computed.
        x0, y0, x1, y1 = max(left, 0), max(top, 0), min(left + width, new_width), min(top + height, new_height)
        step_x, step_y = zoom_x / block_x, zoom_y / block_y
        box = x0 * step_x, y0 * step_y, min(x1 * step_x, image.width), min(y1 * step_y, image.height)
        image = _resized(image, (x1 - x0, y1 - y0), Image.Resampling[self.interpolation.upper()], box)
        if image.size == (width, height):
            return image
        framed = Image.new(image.mode, (width, height), self.border[:channels])
        framed.paste(image, (x0 - left, y0 - top))
        return framed

    def _fitted_as_format_1(self, picture: Upright) -> Image.Image:
        _, height, width = self.shape
        if picture.image.mode == "F":
            raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
        image = self._averaged(picture, 1, 1, (0, 65535) if is_deep(picture.image) else None)
        zoom = min(image.width / width, image.height / height) * min(self.crop, 1)
        left, top = max(image.width - zoom * width, 0) / 2, max(image.height - zoom * height, 0) / 2
        box = (left, top, image.width - left, image.height - top)
        return image.resize((width, height), Image.Resampling[self.interpolation.upper()], box)

    def _averaged(self, picture: Upright, block_x: int, block_y: int, limits: Range | None) -> Image.Image:
        """The picture in opaque bytes, with one pixel for each block. `limits` is the range of a deep one."""
        mode = "L" if self.shape[0] == 1 else "RGB"
        is_plain = picture.image.mode == mode and not picture.image.has_transparency_data
        if is_plain and (at_once := picture.averaged(block_x, block_y)):
            return at_once
        size, top, whole = (math.ceil(picture.width / block_x), math.ceil(picture.height / block_y)), 0, None
        for strip in picture.strips(block_y):
            strip = opaque(Image.fromarray(to_bytes(np.asarray(strip), limits)) if limits else strip, mode)
            strip = strip if block_x == block_y == 1 else strip.reduce((block_x, block_y))
            if strip.size == size:
                return strip
            whole = whole or Image.new(mode, size)
            whole.paste(strip, (0, top))
            top += strip.height
        assert whole is not None
        return whole
