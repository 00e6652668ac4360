"""Whether later rows show that a head's first rows misled its scale, as a counter or an hour of the day does."""

import math

import torch
from torch import Tensor

from elmhead.devices import upload
from elmhead.head.hidden import HiddenLayer
from elmhead.head.rows import evenly

REVIEWED_ROWS = 512
SHIFT = 0.3  # spreads: a column's mean or mean size may move this far before it is calibrated again
WOKEN = 0.02  # and a constant column may vary in this share of the rows


class StaleScaleWarning(UserWarning):
    """The inputs have moved far from those that a head was calibrated on, and it cannot calibrate again."""


def review_after(rows: int, inputs: int) -> int:
    """When the next review is: eight come as the rows double, or two for wide inputs, where they cost more."""
    step = max((1 << rows.bit_length() - 1) // (8 if inputs <= 128 else 2), 1)
    return (rows // step + 1) * step


def has_drifted(layer: HiddenLayer, x: Tensor) -> bool:
    """Whether the rows `x` differ from the calibration rows in any column, by more than chance."""
    scale = layer.scale
    if scale.usual is None:
        return False
    sample = x if len(x) <= REVIEWED_ROWS else x.index_select(0, upload(evenly(len(x), REVIEWED_ROWS), x.device))
    found = scale.profile(sample)
    usual_size, moving = scale.usual[1], found[2]
    allowed = max(SHIFT, 4 / math.sqrt(len(x))) * usual_size.clamp(min=1)  # chance stays within 4 standard errors
    has_shifted = ((found - scale.usual)[:2].abs() > allowed).any(0)
    has_woken = (usual_size == 0) & (moving > WOKEN)
    return bool((has_shifted | has_woken)[: layer.used].any())


def complaint(layer: HiddenLayer, profile: Tensor, rows: int) -> str | None:
    """The warning for a scale that is far from suiting `rows` rows, whose profiles add up to `profile`."""
    if rows < 32:
        return None
    _, size, moving = profile[:, : layer.used] / rows
    usual_size = torch.ones_like(size) if layer.scale.usual is None else layer.scale.usual[1, : layer.used]
    has_grown = size > usual_size + 1
    is_flattened = (usual_size == 0) & (moving > 0.1) & (size < 0.1 * moving)
    is_stale = has_grown | is_flattened
    is_stale[: layer.embedded] = False  # an embedding's rows get one length, wherever they lie
    if 256 * int(is_stale.sum()) < layer.used:  # one of a wide network's features does not matter
        return None
    return (
        f"The values of {layer.column(int(torch.where(is_stale, size, -1).argmax()))} have moved far from those that "
        "this head was calibrated on, and it cannot calibrate again. It goes on learning, less well. To mend that, "
        "train anew on rows that span the whole range."
    )
