"""Users' rows as tensors, checked before anything is learned from them."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elmhead.devices import upload
from elmhead.head.hidden import HiddenLayer
from elmhead.head.rows import Chunk
from elmhead.head.targets import Targets

LARGEST = 1e30  # beyond this, float32 products overflow


def checked(x: Tensor, y: Any, weight: Any, known: Targets, layer: HiddenLayer | None) -> tuple[Targets, Chunk]:
    """Check a chunk, and its distance from `layer`'s calibration. On a GPU that takes one wait for the host, as a rule.

    Returns the targets once it is learned, and its rows of non-zero weight.
    """
    x, rows = x.detach() if x.requires_grad else x, x.shape[0]
    norm, limit = torch.linalg.vector_norm(x), min(layer.safe_norm, LARGEST) if layer else LARGEST
    if weight is None and not x.is_cpu and isinstance(y, Tensor) and y.device == x.device:
        t, is_fit = known.on_device(y, rows) or (None, None)
        if t is not None and is_fit is not None and bool(is_fit & (norm <= limit)):
            return known, Chunk(x, t)
    norm, y, weight = to_host(norm, y, weight)
    if not float(norm) <= limit and rows:
        refuse_unusable(x)
        if layer:
            layer.refuse_far(x)
    targets, y = known.checked(y, rows)
    weight = as_weights(weight, rows)
    if weight is not None and not weight.all():
        counted = np.flatnonzero(weight)
        x, y, weight = x[counted], y[counted], weight[counted]
        targets = known.checked(y, len(y))[0] if y.ndim == 1 else targets
    return targets, Chunk(x, upload(targets.columns(y), x.device), weight)


def as_features(x: Any, layer: HiddenLayer | None) -> Tensor:
    """`x` as `layer` takes it: (rows, features) of float32 or float64, without a copy where it already is one."""
    if not isinstance(x, Tensor):
        x = _from_array(_in_order(x, layer.names) if layer and layer.names else x)
    width = layer.inputs if layer else None
    if x.ndim < 2:
        raise ValueError(
            f"x must be (rows, features); got shape {tuple(x.shape)}. "
            "Use x.reshape(1, -1) for one row, or x.reshape(-1, 1) for one feature."
        )
    if x.ndim > 2:
        x = x.flatten(1)
    if x.shape[1] == 0 or (width is not None and x.shape[1] != width):
        raise ValueError(f"x has {x.shape[1]} features, and this head takes {width or 'at least 1'}.")
    if x.is_mps:  # no float64 there
        x = x.cpu()
    if x.dtype is torch.float32 or x.dtype is torch.float64:
        return x
    if x.is_complex():
        raise ValueError("x holds complex numbers.")
    return x.float() if x.element_size() <= 2 else x.double()


def column_names(x: Any) -> list[str] | None:
    """A DataFrame's, if they are text and distinct."""
    names = list(getattr(x, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) and len(set(names)) == len(names) else None


def _in_order(x: Any, names: list[str]) -> Any:
    given = column_names(x)
    if given is None or given == names:
        return x
    if missing := set(names) - set(given):
        if len(missing) + sum(a == b for a, b in zip(names, given, strict=False)) == len(names):
            return x  # only renamed
        raise ValueError(f"x has no column {min(missing)!r}, and its other columns have moved.")
    return x[names] if len(given) == len(names) else x


def _from_array(x: Any) -> Tensor:
    if hasattr(x, "toarray"):
        raise ValueError("x is sparse; pass it a chunk at a time, as x[rows].toarray().")
    try:
        array = np.asarray(x)
        if array.dtype.kind not in "biufc" or not array.dtype.isnative:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"x must be a rectangular array of numbers: {error}") from None
    if min(array.strides, default=0) < 0:
        array = array.copy()
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore"):  # torch warns of read-only arrays; we never write to them
        return torch.from_numpy(array)


def to_host(*values: Any) -> list[Any]:
    """Turn the tensors among `values` into arrays, with one transfer for all that are on an accelerator."""
    if remote := [value for value in values if isinstance(value, Tensor) and not value.is_cpu]:
        fetched = dict(zip(map(id, remote), fetch_together(remote), strict=True))
        values = tuple(fetched.get(id(value), value) for value in values)
    return [_as_numpy(value) if isinstance(value, Tensor) else value for value in values]


def _as_numpy(tensor: Tensor) -> np.ndarray:
    if tensor.requires_grad or tensor.dtype is torch.bfloat16:
        tensor = tensor.detach().double()
    return tensor.numpy()


def fetch_together(tensors: list[Tensor]) -> list[Tensor]:
    dense = (t.detach().clone(memory_format=torch.contiguous_format) for t in tensors)  # even one value has a stride
    raw = [t.view(-1).view(torch.uint8).to(tensors[0].device) for t in dense]
    parts = torch.cat(raw).cpu().split([len(r) for r in raw])
    return [part.clone().view(t.dtype).view(t.shape) for part, t in zip(parts, tensors, strict=True)]


def refuse_unusable(x: Tensor) -> None:
    """Name the first value of `x` that is NaN, infinite or too large to compute with."""
    for start in range(0, len(x), 4096):
        bad = ~(x[start : start + 4096].abs() <= LARGEST)
        if bad.any():
            row, column = bad.nonzero()[0].tolist()
            value = float(x[start + row, column])
            raise ValueError(
                f"x holds {'NaN' if value != value else value} in row {start + row}, column {column}; "
                f"inputs must be finite and under {LARGEST:g} in size."
            )


def as_weights(weight: Any, rows: int) -> np.ndarray | None:
    if weight is None:
        return None
    weight = np.asarray(weight, dtype=np.float64)
    if weight.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, and x has {rows} rows.")
    bad = np.flatnonzero(~((weight >= 0) & (weight <= LARGEST)))
    if len(bad):
        raise ValueError(f"sample_weight is {weight[bad[0]]} in row {bad[0]}; weights must be finite and not negative.")
    return weight
