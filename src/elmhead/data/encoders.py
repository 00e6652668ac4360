"""Encoders turn a batch of raw rows into an array. They are plain data, so a model file holds them as JSON."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageOps

from elmhead.data.ahead import cores

PADDING = -1
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_]+(?:'[^\W_]+)?")  # Chinese and Japanese go by character
LINE_BREAK = re.compile(r"<br\s*/?>")


class Encoder:
    kind: ClassVar[str]  # of the sources it reads
    shape: tuple[int, ...]  # of one encoded row
    vocabulary = 0  # the number of token ids, for text

    def __call__(self, batch: Any) -> np.ndarray:
        raise NotImplementedError

    def reviewed(self, source: Any, learning: bool) -> "Encoder":
        """The encoder for these new rows, which are to be learned or only predicted. It refuses unusable ones."""
        return self

    def holds_lock(self, batch: Any) -> bool:
        """Whether rows like these are mostly Python's work, so that threads cannot share it."""
        return False


@dataclass
class Arrays(Encoder):
    kind = "arrays"
    given: tuple[int, ...]  # the shape of one row as users hold it
    dtype: str

    def __post_init__(self) -> None:
        self.given = tuple(self.given)
        self.shape = _channels_first(self.given) if len(self.given) == 3 else self.given

    def __call__(self, batch: Any) -> np.ndarray:
        rows = np.array(batch, np.dtype(self.dtype))
        if rows.shape[1:] not in (self.given, (math.prod(self.given),)):
            raise ValueError(f"Each row must have shape {self.given}; these have {rows.shape[1:]}.")
        rows = rows.reshape(-1, *self.given)
        return rows if self.shape == self.given else rows.transpose(0, 3, 1, 2)


def _channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[2], *shape[:2]) if shape[2] <= 4 < shape[0] else shape


def picture_shape(array: np.ndarray) -> tuple[int, ...]:
    """(1 or 3 channels, height, width) of one picture held as an array."""
    channels, *size = _channels_first(array.shape) if array.ndim == 3 else (1, *array.shape)
    return (min(channels, 3), *size)


@dataclass
class Images(Encoder):
    """Files, PIL images or arrays to uint8 (channels, height, width): upright, on white, resized and centre-cropped."""

    kind = "images"
    shape: tuple[int, ...]
    crop: float = 1.0  # the share of the shorter side that is kept
    interpolation: str = "bicubic"
    white: int = 255  # in pictures given as arrays

    def __post_init__(self) -> None:
        self.shape = tuple(self.shape)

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
        return self.shape[1] >= 64 or (isinstance(batch[0], Path) and batch[0].stat().st_size > 2**14)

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
        fractions = batch.dtype.kind == "f" and self.white == 255 and 0 < batch.max() <= 1
        if fractions or not 0 <= batch.min() <= batch.max() <= self.white:
            raise ValueError(f"Pixels must run from 0 to {self.white}; these run from {batch.min()} to {batch.max()}.")
        return np.rint(batch * (255 / self.white)).astype(np.uint8)

    def _picture(self, item: Any) -> np.ndarray:
        if isinstance(item, np.ndarray):
            pixels = item if item.dtype == np.uint8 and item.ndim == 3 and item.shape[2] <= 4 else None
            pixels = self._pixels(item[None])[0] if pixels is None else pixels
            return self._fitted(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
        if isinstance(item, Image.Image):
            return self._fitted(item)
        try:
            with Image.open(item) as image:
                image.draft(None, (4 * self.shape[2], 4 * self.shape[1]))  # a large JPEG decodes at a smaller scale
                return self._fitted(image)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = "it is empty" if not Path(item).stat().st_size else error
            raise ValueError(f"Cannot read the picture {item}: {cause}") from None

    def _fitted(self, image: Image.Image) -> np.ndarray:
        channels, height, width = self.shape
        if image.getexif().get(0x0112, 1) != 1:
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
            image = Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
        if image.mode == "F":
            raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        mode = "L" if channels == 1 else "RGB"
        image = image if image.mode == mode else image.convert(mode)
        if image.size != (width, height) or self.crop != 1:
            zoom = min(image.width / width, image.height / height) * min(self.crop, 1)
            left, top = max(image.width - zoom * width, 0) / 2, max(image.height - zoom * height, 0) / 2
            box = (left, top, image.width - left, image.height - top)
            image = image.resize((width, height), Image.Resampling[self.interpolation.upper()], box)
        return np.asarray(image)


def text_of(item: str | Path) -> str:
    if isinstance(item, str):
        return item
    try:
        return item.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{item} is not UTF-8 text; save it as UTF-8.") from None


def _words(item: str | Path) -> list[str]:
    return WORD.findall(LINE_BREAK.sub(" ", text_of(item).lower()))


def _padded(rows: list[list[int]], length: int) -> np.ndarray:
    ids = np.full((len(rows), length), PADDING, np.int32)
    for row, tokens in zip(ids, rows, strict=True):
        row[: len(tokens)] = tokens
    return ids


@dataclass
class Words(Encoder):
    """The last `length` known words of each text. Id 0 stands for a text with none."""

    kind = "texts"
    words: list[str]
    length: int

    def __post_init__(self) -> None:
        self.shape, self.vocabulary = (self.length,), len(self.words) + 1
        self._ids = {word: number for number, word in enumerate(self.words, 1)}

    @classmethod
    def fitted(cls, batches: Iterable[list[str | Path]], vocabulary: int, length: int) -> "Words":
        counts = Counter(word for batch in batches for item in batch for word in _words(item))
        return cls([word for word, _ in counts.most_common(vocabulary - 1)], length)

    def __call__(self, batch: Any) -> np.ndarray:
        rows = [list(filter(None, map(self._ids.get, _words(item))))[-self.length :] or [0] for item in batch]
        return _padded(rows, self.length)

    def holds_lock(self, batch: Any) -> bool:
        return True


@dataclass
class Tokens(Encoder):
    """A Hugging Face tokenizer, held as its JSON."""

    kind = "texts"
    tokenizer: str
    length: int

    def __post_init__(self) -> None:
        self.shape = (self.length,)

    @cached_property
    def _engine(self) -> Any:
        from tokenizers import Tokenizer

        engine = Tokenizer.from_str(self.tokenizer)
        engine.no_padding()
        engine.enable_truncation(self.length)
        return engine

    def __call__(self, batch: Any) -> np.ndarray:
        encoded = self._engine.encode_batch([text_of(item) for item in batch])
        return _padded([one.ids or [0] for one in encoded], self.length)


BY_NAME: dict[str, type[Encoder]] = {kind.__name__: kind for kind in (Arrays, Images, Words, Tokens)}
