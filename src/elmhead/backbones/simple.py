"""Small backbones: none at all, the paper's Iris network, and random local receptive fields."""

import math
from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn

from elmhead.backbones.base import Backbone, Signature, image_shape, scaled


class Identity(Backbone):
    """The standardised inputs themselves."""

    needs_training = False
    direct_links = "auto"

    def __init__(self, signature: Signature) -> None:
        super().__init__(signature)
        self.net = nn.Sequential(OrderedDict(flatten=nn.Flatten()))
        self.aliases = {"features": "flatten"}


class MLP(Backbone):
    """Input, linear, ReLU (3), logits (4), ReLU."""

    usual_rows = Signature((4,), 3)
    net: nn.Sequential

    def __init__(self, signature: Signature, width: float = 1.0) -> None:
        super().__init__(signature, width=width)
        units = scaled(16, width)
        first, second = nn.Linear(math.prod(signature.shape), units), nn.Linear(units, signature.outputs)
        self.net = nn.Sequential(OrderedDict(linear1=first, relu1=nn.ReLU(), linear2=second, relu2=nn.ReLU()))
        self.aliases = {"features": "relu1", "logits": "linear2"}

    def forward(self, x: Tensor) -> Tensor:
        return self.net(self.input(x).flatten(1))

    def scores(self, x: Tensor) -> Tensor:
        return self.net[:-1](self.input(x).flatten(1))  # a ReLU on logits can kill a class for good


class RootPool(nn.Module):
    """The root of the mean square over overlapping windows, on a grid of at most `grid` by `grid`."""

    def __init__(self, size: int, grid: int) -> None:
        super().__init__()
        self.stride = math.ceil(size / grid)

    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x.square(), 2 * self.stride - 1, self.stride, self.stride - 1).sqrt()


class LRF(Backbone):
    """ELM-LRF: random orthogonal filters and square-root pooling. Nothing is trained."""

    takes = ("images", "arrays")
    needs_training = False

    def __init__(self, signature: Signature, width: float = 1.0, field: int = 4, grid: int = 8) -> None:
        shape = image_shape(signature, "lrf")
        super().__init__(signature, shape, width=width, field=field, grid=grid)
        if not 1 <= field <= min(shape[1:]):
            raise ValueError(f"backbone.field must be from 1 to {min(shape[1:])}; got {field}.")
        filters = nn.Conv2d(shape[0], scaled(48, width), field, bias=False)
        nn.init.orthogonal_(filters.weight).requires_grad_(False)
        pool = RootPool(max(shape[1:]) - field + 1, grid)
        self.net = nn.Sequential(OrderedDict(filters=filters, pool=pool, flatten=nn.Flatten()))
        self.aliases = {"features": "flatten"}
