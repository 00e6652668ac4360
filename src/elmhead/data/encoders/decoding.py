"""Opening picture files, turning them upright and making them opaque, within a bounded amount of memory."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from PIL import ExifTags, Image

from elmhead.data.encoders.base import Unreadable

MAX_PIXELS = 250_000_000  # Pillow holds a decoded pixel in 4 bytes
ALONE_FROM = 30_000_000  # pictures of more pixels are decoded one at a time
STRIP_PIXELS = 2**22

TURNS = {  # what puts a picture upright, for each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
ON_ITS_SIDE, TOP_IS_LAST = (5, 6, 7, 8), (3, 4, 7, 8)


class _Readers:
    """What the threads that read pictures share."""

    def __init__(self) -> None:
        self.count, self.counting, self.large_picture = 0, threading.Lock(), threading.Lock()
        self.usual_limit = Image.MAX_IMAGE_PIXELS

    @contextmanager
    def our_limit(self) -> Iterator[None]:
        """Pillow has one pixel limit for the process, too low for a phone's camera. The last reader puts it back."""
        with self.counting:
            if not self.count:
                self.usual_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self.count += 1
        try:
            yield
        finally:
            with self.counting:
                self.count -= 1
                if not self.count:
                    Image.MAX_IMAGE_PIXELS = self.usual_limit


_readers = _Readers()
if hasattr(os, "register_at_fork"):  # a child must not wait for a lock that one of its parent's threads held
    os.register_at_fork(after_in_child=_readers.__init__)  # type: ignore[misc]


@contextmanager
def opened(item: Any) -> Iterator[Image.Image]:
    """A file or a PIL image, not yet decoded. Any failure inside the block names the file."""
    in_memory = isinstance(item, Image.Image)
    try:
        with _readers.our_limit(), nullcontext(item) if in_memory else Image.open(item) as image:
            pixels = image.width * image.height
            if pixels > MAX_PIXELS:
                raise Image.DecompressionBombError
            with _readers.large_picture if pixels > ALONE_FROM else nullcontext():
                yield image
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers raise errors of many kinds on a damaged file
        path, cause = getattr(item, "filename", "") if in_memory else item, str(error) or repr(error)
        if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
            cause = f"it has over {MAX_PIXELS:,} pixels, which is the limit; scale it down"
        if not path:
            raise ValueError(f"Cannot read a picture: {cause}") from None
        with suppress(OSError):
            cause = cause if os.path.getsize(path) else "it is empty"  # noqa: PTH202
        raise Unreadable(path, f"Cannot read the picture {path}: {cause}") from None


class Upright:
    """A decoded picture as it should be seen. It is turned a strip at a time, so a large one is never copied whole."""

    def __init__(self, image: Image.Image) -> None:
        image.load()  # a TIFF turns itself now
        self.image, self.orientation = image, 1
        with suppress(Exception):  # damaged EXIF does not spoil the pixels
            self.orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
        self.width, self.height = image.size[::-1] if self.orientation in ON_ITS_SIDE else image.size

    def strips(self, block: int = 1) -> Iterator[Image.Image]:
        """From top to bottom, each but the last a multiple of `block` rows high. Most pictures are one strip."""
        rows = block * max(STRIP_PIXELS // (self.width * block), 1)
        return (self._strip(top, min(top + rows, self.height)) for top in range(0, self.height, rows))

    def _strip(self, top: int, bottom: int) -> Image.Image:
        image = self.image
        if bottom - top < self.height:
            start, end = (self.height - bottom, self.height - top) if self.orientation in TOP_IS_LAST else (top, bottom)
            is_sideways = self.orientation in ON_ITS_SIDE
            image = image.crop((start, 0, end, self.width) if is_sideways else (0, start, self.width, end))
        return self._turned(image)

    def averaged(self, block_x: int, block_y: int) -> Image.Image | None:
        """One pixel for each block, made before turning, which is quicker. None if that would move a partial block."""
        if self.orientation in TURNS and (self.width % block_x or self.height % block_y):
            return None
        block = (block_y, block_x) if self.orientation in ON_ITS_SIDE else (block_x, block_y)
        return self._turned(self.image if block == (1, 1) else self.image.reduce(block))

    def _turned(self, image: Image.Image) -> Image.Image:
        return image.transpose(TURNS[self.orientation]) if self.orientation in TURNS else image


def opaque(image: Image.Image, mode: str) -> Image.Image:
    """An 8-bit picture in this `mode`, on white if it is transparent."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
