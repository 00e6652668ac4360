"""Colour files of 16 bits a channel. Pillow keeps only each value's upper byte, which turns 12-bit pictures black."""

import io
import re
import sys
from typing import Any

import numpy as np
from PIL import Image

from elmhead.data.encoders.depth import Range, to_bytes

DEEP_LAYOUT = re.compile(r"(RGB[AX]?|R);16[BLN]")  # as Pillow names them; the last letter is the order of the bytes
OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class DeepColour:
    """The file is decoded twice: as it is for the upper bytes, and with the bytes swapped for the lower."""

    def __init__(self, file: bytes) -> None:
        self.upper, lower = Image.open(io.BytesIO(file)), Image.open(io.BytesIO(file))
        lower.tile = [_swapped(tile) for tile in lower.tile]
        self.values = np.asarray(self.upper)[..., :3].astype(np.uint16) << 8  # (height, width, 3)
        self.values |= np.asarray(lower)[..., :3]

    @classmethod
    def of(cls, image: Any) -> "DeepColour | None":
        """For a file that is open but not yet decoded, which it stays. None for any other picture."""
        tiles = getattr(image, "tile", None)
        if not tiles or not DEEP_LAYOUT.fullmatch(_layout(tiles[0])):
            return None
        image.fp.seek(0)
        return cls(image.fp.read())

    def in_bytes(self, limits: Range) -> Image.Image:
        """With the file's transparency and EXIF tags."""
        image = Image.fromarray(to_bytes(np.arange(2**16), limits)[self.values])
        if self.upper.mode == "RGBA":
            image.putalpha(self.upper.getchannel("A"))
        image.info["exif"] = self.upper.info.get("exif", b"")
        return image


def _layout(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _swapped(tile: Any) -> Any:
    layout = _layout(tile)[:-1] + OTHER_ORDER[_layout(tile)[-1]]
    return tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
