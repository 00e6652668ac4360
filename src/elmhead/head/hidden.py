"""The random, fixed hidden layer: H = g(ZW' + b), where Z is the scaled input and g the activation.

M is the number of inputs, S the number of nodes, and D the number of rows in a chunk. With direct links, Z itself
stands in H ahead of the nodes. H's number of columns is the layer's width. The layer gives A = [1, H], whose first
column is for the intercept, or all zeros without one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from elmhead.devices import upload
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
}
CPU_BLOCK = 2048  # rows that go through the layer at once
GPU_BLOCK, GPU_BLOCK_VALUES = 2**15, 2**25  # a GPU is idle on fewer rows, unless they are wide
WIDE_GAIN = 4.0  # on automatic links. The ridge then holds the nodes back more than them, so idle nodes add no noise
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
    _casts: dict[torch.dtype, tuple[Scale, Linear]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def calibrated(
        cls, settings: Settings, x: Tensor, weight: np.ndarray | None = None, earlier: "HiddenLayer | None" = None
    ) -> "HiddenLayer":
        """A layer for (rows, M) inputs like `x`. It keeps the nodes and column names of an `earlier` layer."""
        inputs, device, rows = x.shape[1], x.device, sample_rows(len(x))
        if (used := inputs - settings.spare) < 1:
            raise ValueError(f"x has {inputs} features, and needs more than its {settings.spare} spare ones.")
        links = earlier.links if earlier else torch.arange(inputs * settings.has_links(used), device=device)
        require_memory(settings.hidden + len(links), inputs, device)
        sample = (x if len(rows) == len(x) else x.index_select(0, upload(rows, device)))[:, :used]
        if settings.scale:
            scale, farthest = Scale.of(sample, None if weight is None else weight[rows]), None
        else:
            zeros = x.new_zeros(used, dtype=torch.float64)
            scale, farthest = Scale(zeros, zeros + 1), FARTHEST
        if earlier and settings.init != "anchored":
            nodes = earlier.weight, earlier.bias
        else:
            weights, biases = _draw_nodes(settings, scale, sample)
            nodes = torch.cat([weights, _spare_weights(settings, used, device)], 1), biases
        return cls(
            settings.activation,
            settings.intercept,
            scale.with_spare(settings.spare),
            *nodes,
            links,
            farthest,
            link_gain=WIDE_GAIN if settings.direct == "auto" and len(links) else 1.0,
            variety=variety(sample),
            names=earlier.names if earlier else None,
            spare=settings.spare,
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
            a = F.linear(z, *self._operands(x.dtype))
        else:
            x = x.double() if self.is_narrow else x
            scale, linear = self._casts.get(x.dtype) or self._cast(x.dtype)
            z = scale(x)
            a, activation = linear(z), "" if linear.relu else activation
            if linear.relu and not self.has_links:
                return a
        nodes = a[:, 1:]
        if activation == "rbf":
            nodes = nodes - z.square().sum(1, keepdim=True) / (2 * self.used)
        links = (z if len(self.links) == self.inputs else z[:, self.links.clone()]) * self.link_gain
        return torch.cat([a[:, :1], links, ACTIVATIONS[activation](nodes) if activation else nodes], 1)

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
        nodes = columns[~linked] - len(self.links)
        return replace(self, weight=self.weight[nodes], bias=self.bias[nodes], links=self.links[columns[linked]])

    def tensors(self) -> dict[str, Tensor]:
        return self.scale.tensors() | {"weight": self.weight, "bias": self.bias, "links": self.links}

    def to(self, device: torch.device) -> "HiddenLayer":
        """A copy on `device`."""
        weight, bias, links = (tensor.to(device, copy=True) for tensor in (self.weight, self.bias, self.links))
        return replace(self, scale=self.scale.to(device), weight=weight, bias=bias, links=links)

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


def _spare_weights(settings: Settings, used: int, device: torch.device) -> Tensor:
    """(S, spare), as large as the other inputs' weights."""
    weights = np.random.default_rng([settings.seed, 3]).standard_normal((settings.hidden, settings.spare), np.float32)
    return upload(weights, device) / (used if settings.activation == "rbf" else math.sqrt(used))


def _draw_nodes(settings: Settings, scale: Scale, sample: Tensor) -> tuple[Tensor, Tensor]:
    """Weights (S, M) and biases (S,). NumPy draws them, so a seed gives the same nodes on every device.

    Each has its own random stream, so fewer nodes are a prefix of more.
    """
    weights, biases, picks = (np.random.default_rng([settings.seed, stream]) for stream in range(3))
    (rows, inputs), device = sample.shape, sample.device
    shape = (settings.hidden, inputs)
    if settings.init == "uniform":
        nodes = upload(2 * weights.random(shape, np.float32) - 1, device)
    else:
        nodes = upload(weights.standard_normal(shape, np.float32), device)
    anchors = None
    if settings.init == "anchored":
        anchors = scale(sample[upload(np.resize(picks.permutation(rows), settings.hidden), device)].double())
    if settings.activation == "rbf":  # -|z - c|^2 / 2M = z.c / M - |c|^2 / 2M - |z|^2 / 2M
        centres = nodes.double() if anchors is None else anchors
        return (centres / inputs).float(), -centres.square().sum(1) / (2 * inputs)
    if settings.scale:
        nodes /= math.sqrt(inputs)
    if anchors is None:
        return nodes, upload(biases.uniform(-1, 1, settings.hidden), device)
    at_anchor = (nodes * anchors).sum(1)
    facing_centre = torch.where(at_anchor[:, None] > 0, -nodes, nodes)  # so no node at the data's edge is dead
    return facing_centre, at_anchor.abs()
