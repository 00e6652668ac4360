"""The random, fixed hidden layer: H = g(ZW' + b), where Z is the scaled input and g the activation.

M is the number of inputs, S the number of nodes, and D the number of rows in a chunk. With direct links, Z itself
stands in H ahead of the nodes. H's number of columns is the layer's width. The layer gives A = [1, H], whose first
column is for the intercept, or all zeros without one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from elmhead.devices import upload
from elmhead.head import nodes, tables
from elmhead.head.scale import Scale, sample_rows, variety
from elmhead.head.settings import Settings, require_memory
from elmhead.kernels.linear import Linear

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "sine": torch.sin,
    "rbf": torch.exp,
    "abs": torch.abs,
}
OWN_TENSORS = ("weight", "bias", "links", "knots", "caps")  # a layer's, besides those of its scale
CPU_BLOCK = 2048  # rows that go through the layer at once
GPU_BLOCK, GPU_BLOCK_VALUES = 2**15, 2**25  # a GPU is idle on fewer rows, unless they are wide
WIDE_GAIN = 4.0  # on automatic links. The ridge then holds the nodes back more than them, so idle nodes add no noise
EMBEDDING_GAIN = 5.0  # gives an embedding's links about a quarter of the variance of 4,096 nodes
FARTHEST = 1e8  # an unscaled value of this size would round every other row out of the float64 sums


@dataclass
class HiddenLayer:
    activation: str
    intercept: bool
    scale: Scale
    weight: Tensor  # (S, M) float32
    bias: Tensor  # (S,) float64
    links: Tensor  # the numbers of Z's columns that are passed straight on
    farthest: float | None = None  # in spreads: further values are not learned. None if the scale pulls them in
    link_gain: float = 1.0  # multiplies the linked columns
    variety: float = 1.0  # two independent rows are equal with a chance of one in this
    names: list[str] | None = None  # of the inputs, if they came as a table
    spare: int = 0  # the last inputs, which calibration passes over
    embedded: int = 0  # the first inputs, which are an embedding: in Z, every row of it has one length
    knots: Tensor | None = None  # of a table, whose nodes read Z evened out by these; see tables.py
    caps: Tensor | None = None  # (S,) float64: the most that each node gives; see steps.py
    _casts: dict[torch.dtype, tuple[Scale, Linear]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def calibrated(
        cls,
        settings: Settings,
        x: Tensor,
        t: Tensor | None = None,
        weight: np.ndarray | None = None,
        earlier: "HiddenLayer | None" = None,
    ) -> "HiddenLayer":
        """A layer for (rows, M) inputs like `x`, with targets `t`. It keeps the column names of an `earlier` layer."""
        inputs, device, rows = x.shape[1], x.device, sample_rows(len(x))
        used = inputs - settings.spare
        if used <= settings.table_columns:
            raise ValueError(
                f"x has {inputs} features, and needs more than its {settings.spare} spare ones and "
                f"{settings.table_columns} table_columns."
            )
        embedded = used - settings.table_columns if settings.layer == "embedding" else 0
        links = earlier.links if earlier else torch.arange(inputs * settings.has_links(used), device=device)
        require_memory(settings.hidden + len(links), inputs, device)
        sample = (x if len(rows) == len(x) else x.index_select(0, upload(rows, device)))[:, :used]
        if settings.scale:
            scale, farthest = Scale.of(sample, None if weight is None else weight[rows], embedded), None
        else:
            zeros = x.new_zeros(used, dtype=torch.float64)
            scale, farthest = Scale(zeros, zeros + 1), FARTHEST
        knots = caps = None
        if settings.layer == "table":
            z = scale(sample.double()).cpu()
            knots = tables.knots_of(z)
            drawn = tables.nodes_for(settings, tables.evened(z, knots), None if t is None else t.cpu()[rows])
            weights, biases, knots = (tensor.to(device) for tensor in (*drawn[:2], knots))
            caps = None if drawn[2] is None else drawn[2].to(device)
        elif embedded:
            weights, biases = nodes.for_embedding(settings, scale(sample.double())[:, :embedded])
        elif earlier and settings.init != "anchored":
            weights, biases = earlier.weight[:, :used], earlier.bias
        else:
            weights, biases = nodes.plain(settings, scale, sample)
        return cls(
            settings.node_activation,
            settings.intercept,
            scale.with_spare(settings.spare),
            torch.cat([weights, nodes.for_spare(settings, used, device)], 1),
            biases,
            links,
            farthest,
            link_gain=_link_gain(settings) if len(links) else 1.0,
            variety=variety(sample),
            names=earlier.names if earlier else None,
            spare=settings.spare,
            embedded=embedded,
            knots=knots,
            caps=caps,
        )

    @cached_property
    def inputs(self) -> int:
        return self.weight.shape[1]

    @cached_property
    def used(self) -> int:
        """The inputs that are not spare."""
        return self.inputs - self.spare

    @cached_property
    def width(self) -> int:
        return len(self.links) + len(self.weight)

    @cached_property
    def has_links(self) -> bool:
        return len(self.links) > 0

    @cached_property
    def is_narrow(self) -> bool:
        """On so few inputs the nodes are too alike for float32, and float64 costs little."""
        return self.used < 16

    @cached_property
    def device(self) -> torch.device:
        return self.weight.device

    @cached_property
    def block(self) -> int:
        """The most rows to put through the layer in one call."""
        if self.weight.is_cpu:
            return CPU_BLOCK
        return min(max(GPU_BLOCK_VALUES // max(self.width, self.inputs), CPU_BLOCK), GPU_BLOCK)

    def __call__(self, x: Tensor) -> Tensor:
        """(D, M) inputs to (D, 1 + width) rows of A, in the inputs' precision, or float64 if they are narrow."""
        if x.dtype is torch.float32 and float32_is_degraded(x):
            x = x.double()
        activation = self.activation
        if torch.compiler.is_compiling() or (x.requires_grad and torch.is_grad_enabled()):
            z = self.scale.to(x.dtype)(x)  # copies, as autograd cannot keep tensors that were made in inference mode
            z, u = self._shaped(z)
            a = F.linear(u, *self._operands(x.dtype))
        else:
            x = x.double() if self.is_narrow else x
            scale, linear = self._casts.get(x.dtype) or self._cast(x.dtype)
            z, u = self._shaped(scale(x))
            a, activation = linear(u), "" if linear.relu else activation
            if linear.relu and not self.has_links and self.caps is None:
                return a
        h = a[:, 1:]
        if activation == "rbf":
            h = h - z.square().sum(1, keepdim=True) / (2 * self.used)
        if self.caps is not None:
            h = h.clamp(max=self.caps.to(h.dtype, copy=True))
        links = (z if len(self.links) == self.inputs else z[:, self.links.clone()]) * self.link_gain
        return torch.cat([a[:, :1], links, ACTIVATIONS[activation](h) if activation else h], 1)

    def _shaped(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Z as the links read it, and as the nodes do."""
        if self.embedded:
            embedding = nodes.at_one_length(z[:, : self.embedded])
            z = embedding if self.embedded == self.inputs else torch.cat([embedding, z[:, self.embedded :]], 1)
        return z, z if self.knots is None else tables.evened(z, self.knots.to(z.dtype, copy=True))

    def _operands(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Weights and biases, with a first node that gives A's first column, which spares H a copy."""
        return F.pad(self.weight, (0, 0, 1, 0)).to(dtype), F.pad(self.bias, (1, 0), value=self.intercept).to(dtype)

    def _cast(self, dtype: torch.dtype) -> tuple[Scale, Linear]:
        linear = Linear(*self._operands(dtype), self.activation == "relu")
        return self._casts.setdefault(dtype, (self.scale.to(dtype), linear))

    @cached_property
    def made_up(self) -> Tensor:
        """(4, 1 + width) float64: ordinary rows of A that no head has learned."""
        z = upload(np.random.default_rng(0).standard_normal((4, self.used)), self.device)
        return self((self.scale.mean + F.pad(z, (0, self.spare)) / self.scale.gain).float()).double()

    @cached_property
    def safe_norm(self) -> float:
        """No inputs of a smaller norm hold a value that is too far."""
        if self.farthest is None:
            return math.inf
        return float((self.farthest / self.scale.gain - self.scale.mean.abs()).min())

    def refuse_far(self, x: Tensor) -> None:
        if self.farthest is None:
            return
        (low, high), mean = torch.aminmax(x, dim=0), self.scale.mean
        distance = torch.maximum(mean - low, high - mean) * self.scale.gain
        if distance.max() > self.farthest:
            column = int(distance.argmax())
            row = int((x[:, column] - mean[column]).abs().argmax())
            raise ValueError(
                f"x holds {float(x[row, column]):g} in row {row}, {self.column(column)}: over {self.farthest:g} times "
                "the spread that this head expects, which would ruin it. Correct the value, or fit a new head: one "
                "with default settings takes any value."
            )

    def column(self, number: int) -> str:
        """An input, as messages name it."""
        return f"column {self.names[number]!r}" if self.names else f"column {number}"

    def subset(self, columns: Tensor) -> "HiddenLayer":
        """The layer that gives only these (ascending) columns of H."""
        linked = columns < len(self.links)
        kept = columns[~linked] - len(self.links)
        caps, links = None if self.caps is None else self.caps[kept], self.links[columns[linked]]
        return replace(self, weight=self.weight[kept], bias=self.bias[kept], links=links, caps=caps)

    def tensors(self) -> dict[str, Tensor]:
        return self.scale.tensors() | self._own_tensors()

    def _own_tensors(self) -> dict[str, Any]:
        return {name: tensor for name in OWN_TENSORS if (tensor := getattr(self, name)) is not None}

    def to(self, device: torch.device) -> "HiddenLayer":
        """A copy on `device`."""
        moved = {name: tensor.to(device, copy=True) for name, tensor in self._own_tensors().items()}
        return replace(self, scale=self.scale.to(device), **moved)

    def same_as(self, other: "HiddenLayer") -> bool:
        ours, theirs = self.tensors(), other.tensors()
        if any(getattr(self, name) != getattr(other, name) for name in ("activation", "intercept", "link_gain")):
            return False
        return ours.keys() == theirs.keys() and all(
            torch.equal(tensor, theirs[name].to(self.device)) for name, tensor in ours.items()
        )


def float32_is_degraded(x: Tensor) -> bool:
    """Whether torch would multiply float32 in bfloat16 or TF32, which is too coarse for the contract."""
    if x.is_cuda:
        return torch.is_autocast_enabled("cuda") or torch.backends.cuda.matmul.fp32_precision == "tf32"
    return torch.is_autocast_enabled("cpu") or torch.backends.mkldnn.matmul.fp32_precision == "bf16"  # type: ignore


def _link_gain(settings: Settings) -> float:
    if settings.layer == "embedding":
        return EMBEDDING_GAIN * (WIDE_GAIN if settings.task == "regression" else 1)
    return WIDE_GAIN if settings.direct == "auto" else 1.0
