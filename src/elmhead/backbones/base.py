"""What every backbone has: an input layer, a network, and names for the layers that can be cut."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from elmhead.backbones.tracing import Trace, device_of, trace
from elmhead.strays import bulk_of

PADDING = -1  # the token id after the end of a text
EXAMPLE_TOKENS = 8


@dataclass
class Signature:
    """The rows that a backbone takes, and the outputs that it is trained to give."""

    shape: tuple[int, ...]  # of one row: (features,), (steps, features), (channels, height, width) or (tokens,)
    outputs: int = 0
    vocabulary: int = 0  # above 0 when rows are token ids

    def __post_init__(self) -> None:
        self.shape = tuple(self.shape)


class Standardise(nn.Module):
    """Layer 1: centres and scales each channel of an image, or each feature of other rows, and gives float32."""

    mean: Tensor
    spread: Tensor
    edge: Tensor | None  # in spreads; while training, stray values are held to it, or they would swamp the gradients

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        statistics = (shape[0], 1, 1) if len(shape) == 3 else shape[-1:]
        self.register_buffer("mean", torch.zeros(statistics))
        self.register_buffer("spread", torch.ones(statistics))
        self.register_buffer("edge", None, persistent=False)

    def fit(self, sample: Tensor) -> None:
        sample = sample.reshape(-1, *self.shape).double()
        if len(self.shape) == 3:
            spread, mean = torch.std_mean(sample, (0, 2, 3), correction=0)
            spread = torch.where(spread > 1e-14 * mean.abs() + 1e-30, spread, 1)
        else:
            bulk = bulk_of(sample.flatten(0, -2))
            mean, spread = bulk.mean, torch.where(bulk.varies, bulk.variance.sqrt(), 1)
            self.edge = bulk.edge(spread).float()
        self.mean.copy_(mean.view_as(self.mean))
        self.spread.copy_(spread.view_as(self.spread))

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, *self.shape)
        if x.ndim == 4:
            x = x.contiguous(memory_format=torch.channels_last)
        z = ((x - self.mean) / self.spread).to(self.mean.dtype)  # float64 rows keep their precision until centred
        edge = getattr(self, "edge", None) if self.training else None  # older pickles have none
        return z if edge is None else z.clamp(-edge, edge)


class Backbone(nn.Module):
    """`net(input(x))`. Layers are named as in `net`, and numbered from 1 in the order they finish, the input first."""

    takes: ClassVar[tuple[str, ...]] = ("images", "arrays", "table")  # kinds of data
    needs_training = True
    direct_links: bool | str = False  # what `elm.direct=auto` gives the head on its features
    is_pretrained = False  # if so, `fetch` gets it by name, with its preprocessing
    has_one_logit = False  # for two classes
    usual_rows: ClassVar[Signature] = Signature((3, 32, 32), 10)  # the paper's data for it, for `elmhead layers`
    net: nn.Module

    def __init__(self, signature: Signature, shape: tuple[int, ...] | None = None, **options: Any) -> None:
        super().__init__()
        self.signature = signature
        self.options = options  # with the signature, enough to build this again with no network
        self.aliases: dict[str, str] = {}  # `features` and `logits`
        self.input: nn.Module = nn.Identity() if signature.vocabulary else Standardise(shape or signature.shape)

    def forward(self, x: Tensor) -> Any:
        return self.net(self.input(x))

    def scores(self, x: Tensor) -> Tensor:
        """The logits, or the regression outputs, that pretraining fits."""
        return self(x)

    def named_layers(self) -> dict[str, nn.Module]:
        """Every module that can be cut at."""
        return {"input": self.input} | {name or "output": module for name, module in self.net.named_modules()}

    def usual_cuts(self) -> list[str]:
        """The layers that `elm.layer=auto` chooses among."""
        return ["features"]

    def has_channels_last(self, shape: tuple[int, ...]) -> bool:
        """Whether a layer's maps, of this shape for one row, are (height, width, channels)."""
        return False

    def stages(self) -> list[str]:
        """The layers that get numbers: the network's children, with lists of layers opened up."""
        return ["input", *_stages(self.net, "")]

    @cached_property
    def trace(self) -> Trace:
        """How it runs, on made-up rows."""
        try:
            return trace(self, lambda: self(self.example().to(device_of(self))))
        except (RuntimeError, AttributeError) as error:
            raise ValueError(f"The backbone cannot take rows of shape {self.signature.shape}: {error}") from error

    def example(self, rows: int = 2) -> Tensor:
        """Made-up rows to trace the network with."""
        shape, generator = (rows, *self.signature.shape), torch.Generator().manual_seed(0)
        if self.signature.vocabulary:
            return torch.randint(self.signature.vocabulary, (rows, min(shape[1], EXAMPLE_TOKENS)), generator=generator)
        noise = torch.randn(shape, generator=generator)
        if isinstance(self.input, Standardise):
            return (noise.view(rows, *self.input.shape) * self.input.spread.cpu() + self.input.mean.cpu()).view(shape)
        return noise


def _stages(module: nn.Module, prefix: str) -> Iterator[str]:
    for name, child in module.named_children():
        holds_list = any(isinstance(part, nn.ModuleList) for part in child.children())
        if holds_list or type(child) in (nn.Sequential, nn.ModuleList):
            yield from _stages(child, f"{prefix}{name}.")
        else:
            yield prefix + name


def scaled(size: int, width: float) -> int:
    if isinstance(width, bool) or not isinstance(width, int | float) or not 0 < width < math.inf:
        raise ValueError(f"backbone.width must be a positive number; got {width!r}.")
    return max(1, round(size * width))


def image_shape(signature: Signature, name: str) -> tuple[int, ...]:
    if len(signature.shape) not in (2, 3):
        raise ValueError(f"{name} takes images, and these rows have shape {signature.shape}. Try backbone=none or mlp.")
    return (1, *signature.shape)[-3:]


def trimmed(tokens: Tensor) -> Tensor:
    """Drop the columns that hold only padding."""
    return tokens[:, : max(int((tokens != PADDING).sum(1).max()), 1)]


def mean_over_steps(values: Tensor, real: Tensor) -> Tensor:
    """(rows, steps, features) to (rows, features), over the steps where `real` (rows, steps) holds."""
    return torch.where(real[:, :, None], values, 0).sum(1) / real.sum(1, keepdim=True).clamp(min=1)
