"""The head's true state: float64 sums over the rows seen. Everything else is derived from them.

A = [1, H] has W columns, and the targets T have C. Each row of both is multiplied by the root of its weight.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from elmhead.devices import upload
from elmhead.distributed import gather
from elmhead.head.copies import Copies
from elmhead.head.hidden import HiddenLayer
from elmhead.head.inputs import to_host
from elmhead.head.rows import Chunk
from elmhead.head.settings import Settings
from elmhead.head.solvers import Problem, cholesky_in_place
from elmhead.kernels.products import add_gram, product_rounding

PROFILED_ROWS = 64
MARGIN = 5  # times the padding is the least ridge: nearer to it, the fit looks better than it is


class Field(NamedTuple):
    axes: str  # a letter an axis: w for A's columns, c for outputs, 3 and m for a profile's. A plain number has none
    power: int  # when every row's weight is multiplied by f, it is multiplied by f ** power


# Adding, subtracting, fading, rearranging, moving, saving and loading all go by this table.
FIELDS = {
    "gram": Field("ww", 1),
    "cross": Field("wc", 1),
    "totals": Field("c", 1),
    "squares": Field("c", 1),
    "support": Field("c", 0),
    "rounding": Field("w", 2),
    "residue": Field("w", 2),
    "profile": Field("3m", 0),
    "mass": Field("", 1),
    "padding": Field("", 1),
    "rows": Field("", 0),
    "evidence": Field("", 0),
    "near": Field("", 0),
    "profiled": Field("", 0),
}


@dataclass
class Sums:
    gram: Tensor  # A'A; only the lower triangle is valid. Without an intercept, A's column 0 is all zeros
    cross: Tensor  # A'T
    totals: Tensor  # of each target
    squares: Tensor  # of each target
    support: Tensor  # the rows in which each target is not 0
    rounding: Tensor  # the variance of the error that float32 has left in each of gram's diagonal entries
    residue: Tensor  # the variance of what forgotten float32 rows have left in each column's sums
    profile: Tensor  # of the inputs, added up over `profiled` rows; see `Scale.profile`
    mass: float  # the rows' total weight
    padding: float  # that gram's diagonal lacks, because rows were forgotten with slightly other values
    rows: int
    evidence: float  # the rows, less what `forgetting` has faded
    near: float  # rows that are near copies of others, apart from those that the head still keeps
    profiled: int
    offset: Tensor  # (C,) is taken from the targets, so that a large mean costs no precision
    copies: Copies

    @classmethod
    def empty(cls, layer: HiddenLayer, outputs: int) -> "Sums":
        sizes, zeros = {"w": layer.width + 1, "c": outputs, "3": 3, "m": layer.inputs}, layer.bias.new_zeros
        values: dict[str, Any] = {
            name: zeros([sizes[axis] for axis in field.axes]) if field.axes else 0 for name, field in FIELDS.items()
        }
        return cls(**values, offset=zeros(outputs), copies=Copies.empty(layer))

    def add(self, chunk: Chunk, a: Tensor, intercept: bool, forgetting: float) -> None:
        """Add a block of rows that the layer has turned into `a`. The products are taken in `a`'s precision."""
        rows, weight = chunk.rows, chunk.weight
        if forgetting < 1:
            youth = forgetting ** np.arange(rows - 1.0, -1, -1)
            weight = chunk.weights() * youth
            self.fade(forgetting**rows)
            self.evidence += float(youth.sum())
        else:
            self.evidence += rows
        self.mass += rows if weight is None else float(weight.sum())
        self.rows += rows

        targets = chunk.targets(len(self.offset))
        self.support += targets.count_nonzero(0)
        t = targets - self.offset
        if weight is None:
            totals = t.sum(0)
        else:
            root = upload(np.sqrt(weight)[:, None], a.device)
            a, t = a * root, t * root
            totals = (t * root).sum(0)
        self.totals += totals
        self.squares += t.square().sum(0)
        self.cross[1:] += (t.to(a.dtype).T @ a).T[1:]
        if intercept:  # from the float64 totals, since no ridge could hide an error here
            self.cross[0] += totals

        before = self.gram.diagonal().clone()
        add_gram(self.gram, a)
        if a.dtype is torch.float32:
            self.rounding += (self.gram.diagonal() - before).mul_(product_rounding(rows, a.device)).square_()

    def take_profile(self, layer: HiddenLayer, x: Tensor) -> None:
        """Let some of the inputs `x` stand for all the rows since the last time."""
        self.profile.add_(layer.scale.profile(x[:: -(len(x) // -PROFILED_ROWS)]), alpha=self.rows - self.profiled)
        self.profiled = self.rows

    def multiply(self, factor: float) -> None:
        """Multiply every row's weight."""
        for name, field in FIELDS.items():
            if field.power:
                value = getattr(self, name)
                value *= factor**field.power
                setattr(self, name, value)

    def fade(self, factor: float) -> None:
        self.multiply(factor)
        self.evidence *= factor

    def absorb(self, other: "Sums", sign: int = 1) -> None:
        """Add, or subtract, sums with the same outputs and offset. Rounding errors add either way."""
        for name, field in FIELDS.items():
            ours, theirs, factor = (
                getattr(self, name),
                getattr(other, name),
                1 if name in ("rounding", "residue") else sign,
            )
            if field.axes:
                ours.add_(theirs.to(ours.device), alpha=factor)
            else:
                setattr(self, name, ours + factor * theirs)
        self.copies = self.copies.joined(other.copies) if sign > 0 else self.copies.without(other.copies)

    def require_holds(self, gone: "Sums", task: str) -> None:
        """Refuse to subtract more rows than there are, or rows that would leave only rounding errors."""
        support, lost, squares, squares_lost = to_host(
            self.support, gone.support, self.squares_about_zero(), gone.squares_about_zero()
        )
        if gone.rows > self.rows or (task != "regression" and (lost > support).any()):
            raise ValueError("That is more rows, of a class or in all, than this head has learned.")
        if ((squares - squares_lost < 1e-14 * squares) & (support > lost) & (task == "regression")).any():
            raise ValueError("These rows' targets are so large that they rounded the others away; fit afresh.")

    def can_spare(self, gone: "Sums", intercept: bool, padding: float = 0.0) -> bool:
        """Whether a Gram matrix is left without `gone`, but for float32's rounding, given this much more `padding`."""
        slack = float(1e-5 * gone.gram.trace() + 1e-12 * self.gram.trace() + self.rounding.sqrt().sum())
        slack += float((self.residue * self.gram.diagonal().abs()).sqrt().sum())
        left = self.gram - gone.gram
        left[0, 0] += slack
        return cholesky_in_place(left, self.padding + padding + slack, intercept)

    def padding_to_spare(self, gone: "Sums", intercept: bool) -> float:
        """The further padding needed if `gone` are rows that were added with slightly other values."""
        padding, row_size = 0.0, float(gone.gram.trace()) / gone.rows
        while not self.can_spare(gone, intercept, padding):
            padding = max(2 * padding, 0.003 * row_size, 1e-12)
        return padding

    def is_inexact(self) -> bool:
        return bool((self.rounding + self.residue).any())

    def clear_empty_outputs(self) -> None:
        """After a subtraction, an output that is 0 in every row has only rounding errors left."""
        keep = (self.support > 0) | (self.offset != 0)
        for tensor in (self.cross, self.totals, self.squares):
            tensor *= keep

    def squares_about_zero(self) -> Tensor:
        """(C,) each target's sum of squares without the offset."""
        return (self.squares + self.offset * (2 * self.totals + self.offset * self.mass)).clamp(min=0)

    def add_other_processes(self) -> None:
        """Every process of the torch.distributed group calls this, on sums with the same outputs and offset."""
        device = torch.device("cuda" if dist.get_backend() == "nccl" else "cpu")
        for name, field in FIELDS.items():
            value = getattr(self, name)
            if field.axes:
                dist.all_reduce(total := value.to(device))
                value.copy_(total)
            else:
                setattr(self, name, sum(gather(value)))
        self.copies, *others = gather(self.copies)
        for copies in others:
            self.copies = self.copies.joined(copies)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device) -> "Sums":
        """A copy on `device`."""
        moved: dict[str, Any] = {name: tensor.to(device, copy=True) for name, tensor in self.tensors().items()}
        return replace(self, **moved)

    def selected(self, columns: Tensor) -> "Sums":
        """The sums of only these columns of A."""
        changed: dict[str, Any] = {}
        for name, field in FIELDS.items():
            for dim in (dim for dim, letter in enumerate(field.axes) if letter == "w"):
                changed[name] = changed.get(name, getattr(self, name)).index_select(dim, columns)
        return replace(self, **changed)

    def regrouped(self, places: np.ndarray, outputs: int) -> "Sums":
        """Output j is added to output `places[j]` of `outputs` new ones, or dropped where that is -1."""
        index = upload(places % (outputs + 1), self.offset.device)
        changed: dict[str, Any] = {}
        for name in ("offset", *(name for name, field in FIELDS.items() if field.axes.endswith("c"))):
            tensor = getattr(self, name)
            added = tensor.new_zeros(*tensor.shape[:-1], outputs + 1).index_add_(-1, index, tensor)
            changed[name] = added[..., :outputs].contiguous()
        return replace(self, **changed)

    def remove_mean(self, output: int) -> None:
        """Take out a class's mean. Of its rows, only the scatter about that mean stays, which belongs to no class."""
        mass, rows = float(self.totals[output]), round(float(self.support[output]))
        if mass > 0:
            self.gram.addr_(self.cross[:, output], self.cross[:, output] / mass, alpha=-1)
        left = 1 - rows / max(self.rows, 1)
        self.profile *= round(self.profiled * left) / max(self.profiled, 1)
        self.profiled, self.near = round(self.profiled * left), self.near * left
        self.mass, self.rows = self.mass - mass, self.rows - rows

    def centre(self) -> Tensor:
        """(C,) the targets' means, as an offset that tells of no single row. One that is as good already stays."""
        step = self.totals / self.mass
        is_off = step.abs() > 1e-9 * (self.squares / self.mass).clamp(min=0).sqrt() + 1e-15 * self.offset.abs()
        return (self.offset + step * is_off) * (self.support > 0)

    def shift(self, offset: Tensor) -> None:
        """Measure the targets from another origin."""
        step = self.offset - offset
        self.cross.addr_(self.gram[:, 0], step)
        self.squares += step * (2 * self.totals + step * self.mass)
        self.totals += step * self.mass
        self.offset = offset.clone()

    def problem(self, settings: Settings, distinct_share: float) -> Problem:
        """The least-squares problem of these rows, of which `distinct_share` are not near copies of others.

        Balance gives every class's mean the same weight, and leaves the scatter about those means as it is.
        """
        totals, squares, support = to_host(self.totals, self.squares, self.support)
        cross, lift, squares = self.cross, None, np.maximum(squares, 0)
        if settings.balanced:
            masses = np.maximum(totals, 1e-100 * self.mass)  # forgetting can fade a class to nothing
            boost = np.minimum(self.mass / (np.count_nonzero(support) * masses), 1e12)
            target = raised_target(masses, masses.max()) if settings.raises_small_classes else 1
            gain = boost * target
            cross, squares, totals = cross * upload(gain, cross.device), squares * gain * target, totals * gain
            lift = upload((boost - 1) / (masses * gain**2), cross.device)
        evidence = max(min(self.evidence, self.copies.distinct()) * distinct_share, 1)
        sums = self.gram, cross, totals.copy(), squares, self.mass
        return Problem(*sums, evidence, settings.intercept, lift, least_ridge=MARGIN * self.padding)


def raised_target(masses: Any, largest: Any) -> Any:
    """The target, in place of 1, for classes of these total weights beside the `largest`. Arrays or tensors.

    The mean of a few rows is off, so their class's new rows score too low. This makes up for most of that.
    """
    return (masses + 3) / (masses + 1) * (largest + 1) / (largest + 3)
