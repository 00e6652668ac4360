"""The random, fixed hidden layer H = g(ZW' + b), where Z is the input centred and scaled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from elmhead.head import scaling
from elmhead.head.settings import Settings
from elmhead.kernels.linear import Linear

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "gelu": F.gelu,
    "sine": torch.sin_,
    "rbf": torch.exp_,
}
SAMPLE_ROWS = 4096  # calibration looks at no more rows than this
FARTHEST = 1e8  # a row this many spreads away would round every other row out of the float64 sums
TENSORS = ("mean", "gain", "weight", "bias", "links")


@dataclass
class HiddenLayer:
    activation: str
    mean: Tensor  # (M,) float64
    gain: Tensor  # (M,) float64: Z = (x - mean) * gain
    weight: Tensor  # (S, M) float32
    bias: Tensor  # (S,) float64
    links: Tensor  # the columns of Z that are passed straight on, ahead of the nodes
    safe_norm: float = 0.0  # no input of a smaller norm has a value that is too far
    variety: float = 1.0  # two independent rows are equal with a chance of one in this
    names: list[str] | None = None  # of the inputs, if they came as a table
    _cast: dict[torch.dtype, tuple[Tensor, Tensor, Linear]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def calibrated(
        cls, settings: Settings, x: Tensor, weight: np.ndarray | None = None, earlier: "HiddenLayer | None" = None
    ) -> "HiddenLayer":
        """Draw the nodes for inputs like `x`. Works on the CPU, so that a seed gives one layer on every device.

        An `earlier` layer of the same settings spares drawing the same nodes again.
        """
        rows = np.random.default_rng(0).permutation(len(x))[:SAMPLE_ROWS]
        sample = x[torch.from_numpy(rows).to(x.device)].numpy(force=True)
        inputs = sample.shape[1]
        mean, spread = np.zeros(inputs), np.ones(inputs)
        if settings.scale:
            mean, spread = scaling.centre_and_spread(sample, None if weight is None else weight[rows])
        anchors = (sample - mean) / spread if settings.init == "anchored" else None
        nodes = (
            (earlier.weight, earlier.bias) if earlier and anchors is None else _draw_nodes(settings, inputs, anchors)
        )
        links = np.arange(inputs if settings.direct else 0)
        tensors = (torch.as_tensor(a, device=x.device) for a in (mean, 1 / spread, *nodes, links))
        parts: dict[str, Any] = dict(zip(TENSORS, tensors, strict=True))
        safe_norm = float((FARTHEST * spread - np.abs(mean)).min())
        return cls(
            settings.activation,
            **parts,
            safe_norm=safe_norm,
            variety=scaling.variety(sample),
        )

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    @property
    def width(self) -> int:
        return len(self.links) + len(self.weight)

    def __call__(self, x: Tensor) -> Tensor:
        """(D, M) inputs to (D, width) activations, in the inputs' precision."""
        if x.dtype is torch.float32 and _float32_is_degraded(x):
            x = x.double()
        activation = self.activation
        if torch.compiler.is_compiling() or (x.requires_grad and torch.is_grad_enabled()):
            # Autograd cannot keep tensors that were made in inference mode.
            mean, gain, weight, bias = (t.to(x.dtype, copy=True) for t in self._operands())
            z = (x - mean).mul_(gain)
            h = F.linear(z, weight, bias)
        else:
            mean, gain, linear = self._cast.get(x.dtype) or self._cast_to(x.dtype)
            z = (x - mean).mul_(gain)
            h, activation = linear(z), "" if linear.relu else activation
        if activation == "rbf":
            h = h - z.square().sum(1, keepdim=True) * (_rbf_sharpness(self.inputs) / 2)
        h = ACTIVATIONS[activation](h) if activation else h
        return torch.cat([z[:, self.links.clone()], h], 1) if self.links.numel() else h

    def _operands(self) -> tuple[Tensor, ...]:
        return self.mean, self.gain, self.weight, self.bias

    def _cast_to(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Linear]:
        mean, gain, weight, bias = (t.to(dtype) for t in self._operands())
        return self._cast.setdefault(dtype, (mean, gain, Linear(weight, bias, self.activation == "relu")))

    def refuse_far(self, x: Tensor) -> None:
        low, high = torch.aminmax(x, dim=0)
        distance = torch.maximum(self.mean - low, high - self.mean) * self.gain
        if distance.max() > FARTHEST:
            column = int(distance.argmax())
            row = int((x[:, column] - self.mean[column]).abs().argmax())
            raise ValueError(
                f"x holds {float(x[row, column]):g} in row {row}, column {column}: over {FARTHEST:g} times the spread "
                "this head was calibrated on. Correct the value, or calibrate a new head on rows that include it."
            )

    def subset(self, columns: Tensor) -> "HiddenLayer":
        """The layer that gives only these (ascending) columns of H."""
        linked = columns < len(self.links)
        nodes = columns[~linked] - len(self.links)
        return replace(self, weight=self.weight[nodes], bias=self.bias[nodes], links=self.links[columns[linked]])

    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in TENSORS}

    def to(self, device: torch.device) -> "HiddenLayer":
        return replace(self, **{name: t.to(device) for name, t in self.tensors().items()})  # type: ignore[arg-type]

    def same_as(self, other: "HiddenLayer") -> bool:
        pairs = zip(self.tensors().values(), other.tensors().values(), strict=True)
        return self.activation == other.activation and all(torch.equal(a, b.to(a.device)) for a, b in pairs)


def _float32_is_degraded(x: Tensor) -> bool:
    """Whether torch would multiply float32 in bfloat16 or TF32, which is too coarse for the contract."""
    if x.is_cuda:
        return torch.is_autocast_enabled("cuda") or torch.backends.cuda.matmul.fp32_precision == "tf32"
    return torch.is_autocast_enabled("cpu") or torch.backends.mkldnn.matmul.fp32_precision == "bf16"  # type: ignore


def _rbf_sharpness(inputs: int) -> float:
    return 1 / inputs


def _draw_nodes(settings: Settings, inputs: int, anchors: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Weights (S, M) and biases (S,). Each has its own random stream, so fewer nodes are a prefix of more."""
    weights, biases, picks = (np.random.default_rng([settings.seed, stream]) for stream in range(3))
    shape = (settings.hidden, inputs)
    if settings.init == "uniform":
        nodes = 2 * weights.random(shape, np.float32) - 1
    else:
        nodes = weights.standard_normal(shape, np.float32)
    if anchors is not None:
        anchors = anchors[np.resize(picks.permutation(len(anchors)), settings.hidden)]
    if settings.activation == "rbf":  # -s |z - c|^2 / 2 = s z.c - s |c|^2 / 2 - s |z|^2 / 2
        centres, sharpness = nodes if anchors is None else anchors, _rbf_sharpness(inputs)
        return (centres * sharpness).astype(np.float32), -sharpness / 2 * np.square(centres, dtype=float).sum(1)
    if settings.scale:
        nodes /= math.sqrt(inputs)
    if anchors is None:
        return nodes, biases.uniform(-1, 1, settings.hidden)
    at_anchor = np.einsum("ij,ij->i", nodes, anchors)
    nodes[at_anchor > 0] *= -1  # facing the centre, no node at the data's edge is dead
    return nodes, np.abs(at_anchor)
