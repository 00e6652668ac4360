"""Resizing and cropping inside a graph, as the encoder does them with Pillow."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from elmhead.data.encoders import Images
from elmhead.data.encoders.images import FILTERED_ZOOM, placement
from elmhead.model.export.entrance import Entrance, Trial

GREY = (19595 / 2**16, 38470 / 2**16, 7471 / 2**16)  # Pillow's shares of red, green and blue
RESIZED_TOLERANCE = 0.05  # a few pixels round the other way than in Pillow

# `input` is (batch, height, width, 3), or has the very shape that `model.encode` gives. Any other fails to expand.
PRELUDE = """prelude ({kind}[batch, height, width, channels] input) => ({kind}[?, ?, ?, 3] pixels, bool is_encoded) {{
    encoded_shape = Constant <value_ints = [{encoded_shape}]> ()
    shape = Shape <start = 1> (input)
    same = Equal (shape, encoded_shape)
    counts = Cast <to = 7> (same)
    least = ReduceMin <keepdims = 0> (counts)
    is_encoded = Cast <to = 9> (least)
    channels_last = If (is_encoded) <
        then_branch = turn () => ({kind}[?, ?, ?, ?] turned) {{ turned = Transpose <perm = [0, 2, 3, 1]> (input) }},
        else_branch = keep () => ({kind}[?, ?, ?, ?] kept) {{ kept = Identity (input) }}
    >
    three_channels = Constant <value_ints = [1, 1, 1, 3]> ()
    [input_must_be_batch_height_width_RGB] pixels = Expand (channels_last, three_channels)
}}"""


def _bicubic(x: Tensor) -> Tensor:
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)


def _lanczos(x: Tensor) -> Tensor:
    angle = torch.pi * x.clamp(min=1e-6)
    return 3 * angle.sin() * (angle / 3).sin() / (angle * angle) * (x < 3)


# The weight of a pixel at a distance x
FILTERS: dict[str, Callable[[Tensor], Tensor]] = {
    "bicubic": _bicubic,
    "bilinear": lambda x: (1 - x).clamp(min=0),
    "lanczos": _lanczos,
}


class Pictures(Entrance):
    """A model of deep pictures takes their own values as float32, so that bytes made by clipping them are refused."""

    def __init__(self, rows: Tensor, encoder: Images) -> None:
        super().__init__(rows)
        self.encoder = encoder
        self.deep_range = None if encoder.deep_range == (0, 255) else encoder.deep_range

    def forward(self, *inputs: Tensor) -> Tensor:
        """(batch, height, width, 3) `pixels` to uint8 of the encoder's shape."""
        (pixels, is_encoded), channels = inputs, self.encoder.shape[0]
        x = pixels.float()
        if self.deep_range:
            low, high = self.deep_range
            x = _bytes((torch.where(x.isnan(), low, x) - low) * (255 / (high - low)))
        if channels == 1:
            x = _bytes(x @ torch.tensor(GREY)[:, None])
        x = x.permute(0, 3, 1, 2)
        down, across = (torch.ones(side).cumsum(0).double() - 1 for side in x.shape[2:])  # each pixel's number
        size = torch.stack([down[-1], across[-1]]) + 1
        resized, corner = self._placement(size)
        resized, corner = torch.where(is_encoded, size, resized), torch.where(is_encoded, 0, corner)
        to_rows, rows_inside = self._weights(down, resized[0], corner[0], self.encoder.shape[1])
        to_columns, columns_inside = self._weights(across, resized[1], corner[1], self.encoder.shape[2])
        x = _bytes(to_rows @ _bytes(x @ to_columns.T))
        border = torch.tensor(self.encoder.border[:channels]).float()[:, None, None]
        return torch.where(rows_inside[:, None] & columns_inside, x, border).to(torch.uint8)

    def _placement(self, size: Tensor) -> tuple[Tensor, Tensor]:
        encoder, array = self.encoder, partial(torch.tensor, dtype=torch.float64)
        if encoder.crop_mode:
            return placement(size, encoder.shape[1:], encoder.crop, encoder.crop_mode, array)
        window = array(encoder.shape[1:])  # format 1 did not round
        resized = size / ((size / window).min() * min(encoder.crop, 1))
        return resized, (resized - window) / 2

    def _weights(self, numbers: Tensor, resized: Tensor, corner: Tensor, side: int) -> tuple[Tensor, Tensor]:
        """Along one axis: the (side, pixels) matrix that resizes and crops, and which results are not border."""
        count = numbers[-1] + 1
        zoom = count / resized
        block = (zoom / FILTERED_ZOOM).floor().clamp(min=1) if self.encoder.crop_mode else torch.ones_like(zoom)
        starts = (numbers / block).floor() * block  # of the block that each pixel is first averaged in
        places = corner + torch.arange(side) + 0.5
        distances = (starts + block / 2 - places[:, None] * zoom).abs() / zoom.clamp(min=1)
        weights = FILTERS.get(self.encoder.interpolation, _bicubic)(distances.float())
        weights = weights / torch.minimum(block, count - starts).float()
        return weights / weights.sum(1, keepdim=True).clamp(min=1e-9), (places > 0) & (places < resized)

    def arguments(self) -> dict[str, tuple[Tensor, dict[int, str] | None]]:
        pixels = torch.from_numpy(self._made_up(3, 37, 53))
        return {"pixels": (pixels, {0: "batch", 1: "height", 2: "width"}), "is_encoded": (torch.tensor(False), None)}

    def prelude(self) -> str:
        shape = (0, 0, 0) if self.deep_range else self.encoder.shape  # encoded rows are never float32
        return PRELUDE.format(kind="float" if self.deep_range else "uint8", encoded_shape=", ".join(map(str, shape)))

    def trials(self) -> list[Trial]:
        _, height, width = self.encoder.shape
        trials = [] if self.deep_range else super().trials()
        for pixels in (self._made_up(1, height + 9, 2 * width + 5), self._made_up(2, 2 * height + 5, width + 9)):
            rows = self.encoder(pixels if self.deep_range else [Image.fromarray(picture) for picture in pixels])
            trials.append(Trial({"input": pixels}, np.ascontiguousarray(rows), RESIZED_TOLERANCE))
        return trials

    def _made_up(self, count: int, height: int, width: int) -> np.ndarray:
        tones = np.random.default_rng(0).integers(256, size=(count, height, width, 3), dtype=np.uint8)
        return np.interp(tones, (0, 255), self.deep_range).astype(np.float32) if self.deep_range else tones


def _bytes(x: Tensor) -> Tensor:
    return (x + 0.5).floor().clamp(0, 255)
