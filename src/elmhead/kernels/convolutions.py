"""A frozen convolution as a oneDNN kernel, in whichever of three forms is the least work.

Weights are packed once, where torch would pack them again for every batch. Maps go in and come out channels-last.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Kernel = Callable[[Tensor], Tensor]

TILE = 4  # Winograd's F(4 x 4, 3 x 3) makes a tile of outputs from 6 x 6 products, where a direct kernel takes 144
POINTS = (0, 1, -1, 0.5, -2)  # with infinity, the six points that it evaluates at; these keep float32 within 4e-6
PRODUCTS = (TILE + 2) ** 2


class Convolution(NamedTuple):
    """The arguments of `F.conv2d`."""

    weight: Tensor  # (outputs, channels, height, width)
    bias: Tensor | None
    stride: tuple[int, ...]
    padding: Any
    dilation: tuple[int, ...]
    groups: int


def kernel(conv: Convolution, shape: tuple[int, ...], relu: bool) -> Kernel:
    """`conv`, and a ReLU if asked, for batches of at most this (batch, channels, height, width)."""
    if conv.groups == 1 and math.prod(shape[2:]) < math.prod(conv.weight.shape[2:]):
        return _dense(conv, shape, relu)
    usual = direct(conv, shape, relu)
    if not _winograd_is_cheaper(conv, shape):
        return usual
    # Its weights are four times as large, and suit one batch size. A few pictures should not wait for them.
    winograd = cache(lambda: _winograd(conv, shape, relu))
    return lambda x: winograd()(x) if x.shape == shape else usual(x)


def plain(conv: Convolution, shape: tuple[int, ...], relu: bool) -> Kernel:
    """The same by torch's own operators, on any device."""
    return lambda x: F.conv2d(x, *conv).relu_() if relu else F.conv2d(x, *conv)


def direct(conv: Convolution, shape: tuple[int, ...], relu: bool) -> Kernel:
    return _packed(conv.weight, conv.bias, (conv.padding, conv.stride, conv.dilation, conv.groups), shape, relu)


def _packed(weight: Tensor, bias: Tensor | None, geometry: tuple, shape: tuple[int, ...], relu: bool) -> Kernel:
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, shape)
    return lambda x: torch.ops.mkldnn._convolution_pointwise(x, packed, bias, *geometry, *_fused(relu))


def _fused(relu: bool) -> tuple[str, list, str]:
    return "relu" if relu else "none", [], ""


def _dense(conv: Convolution, shape: tuple[int, ...], relu: bool) -> Kernel:
    """A map smaller than the kernel is mostly padding, so one matrix over all its pixels is less work."""
    batch, channels, *size = shape
    pixels = torch.eye(math.prod(size)).view(-1, 1, *size)
    taps = torch.eye(math.prod(conv.weight.shape[2:])).view(-1, 1, *conv.weight.shape[2:])
    reach = F.conv2d(pixels, taps, None, conv.stride, conv.padding, conv.dilation)  # (pixel, tap, height, width)
    matrix = torch.einsum("pthw,oct->hwopc", reach, conv.weight.flatten(2)).reshape(-1, len(pixels) * channels)
    packed = torch.ops.mkldnn._reorder_linear_weight(matrix, batch)
    out = (*reach.shape[2:], len(conv.weight))
    bias = None if conv.bias is None else conv.bias.expand(out).reshape(-1)

    def dense(x: Tensor) -> Tensor:
        rows = torch.ops.mkldnn._linear_pointwise(x.permute(0, 2, 3, 1).flatten(1), packed, bias, *_fused(relu))
        return rows.view(-1, *out).permute(0, 3, 1, 2)

    return dense


def _winograd_is_cheaper(conv: Convolution, shape: tuple[int, ...]) -> bool:
    """It wins on small maps of many channels, since each transform is one matrix over the whole map."""
    if (conv.weight.shape[2:], conv.padding, conv.stride, conv.dilation, conv.groups) != ((3, 3), *[(1, 1)] * 3, 1):
        return False
    (batch, channels, height, width), outputs = shape, len(conv.weight)
    tiles = batch * math.ceil(height / TILE) * math.ceil(width / TILE)
    products = (tiles + 12) * channels * outputs  # reading the weights takes as long as 12 tiles
    transforms = 2 * tiles * height * width * (channels + outputs)  # at half the rate
    return PRODUCTS * (products + transforms) < 0.6 * 9 * batch * height * width * channels * outputs


def _winograd(conv: Convolution, shape: tuple[int, ...], relu: bool) -> Kernel:
    """Transform each tile, mix the channels at each of its 36 points by a grouped 1 x 1 kernel, and transform back."""
    (batch, channels, height, width), outputs = shape, len(conv.weight)
    (into_rows, back_rows), (into_columns, back_columns) = _transforms(height), _transforms(width)
    into = torch.einsum("iah,jbw->ijabhw", into_rows, into_columns).reshape(-1, height * width).float()
    back = torch.einsum("hia,wjb->hwijab", back_rows, back_columns).reshape(height * width, -1).float()
    weight = torch.kron(_powers(3), _powers(3)).float() @ conv.weight.reshape(-1, 9).T  # (36, outputs x channels)
    tiles, pointwise = batch * len(into) // PRODUCTS, ((0, 0), (1, 1), (1, 1), PRODUCTS)
    mix = _packed(weight.view(-1, channels, 1, 1), None, pointwise, (1, PRODUCTS * channels, tiles, 1), False)
    bias = torch.zeros(outputs) if conv.bias is None else conv.bias

    def winograd(x: Tensor) -> Tensor:
        points = torch.bmm(into.expand(batch, -1, -1), x.permute(0, 2, 3, 1).flatten(1, 2))
        mixed = mix(points.view(1, tiles, 1, -1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).reshape(batch, -1, outputs)
        maps = torch.baddbmm(bias, back.expand(batch, -1, -1), mixed).view(batch, height, width, outputs)
        return (maps.relu_() if relu else maps).permute(0, 3, 1, 2)

    return winograd


def _powers(terms: int) -> Tensor:
    """(6, terms): evaluates a polynomial at the points."""
    at_infinity = [0] * (terms - 1) + [1]
    return torch.tensor([*([point**k for k in range(terms)] for point in POINTS), at_infinity], dtype=torch.float64)


def _transforms(side: int) -> tuple[Tensor, Tensor]:
    """Along one axis: (tiles, 6, side) from pixels to points, with the padding, and (side, tiles, 6) back."""
    tiles = math.ceil(side / TILE)
    padded = torch.eye(tiles * TILE + 2, dtype=torch.float64)[:, 1 : side + 1]
    into = _powers(TILE + 2).inverse().T @ padded.unfold(0, TILE + 2, TILE).mT
    return into, torch.eye(side, tiles * TILE, dtype=torch.float64).view(side, tiles, TILE) @ _powers(TILE).T
