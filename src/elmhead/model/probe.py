"""A model's proof of itself: the features of made-up rows, which its backbone must give whenever it is rebuilt."""

import torch
from torch import Tensor

from elmhead.backbones import Custom
from elmhead.backbones.tracing import evaluating
from elmhead.kernels.precision import full_precision
from elmhead.model.extractor import Extractor

Probe = dict[str, Tensor]  # "rows" and their "features"; empty for a module whose features are random

TOLERANCE = 0.002
USERS_TOLERANCE = 0.02  # leaves room for a user's module that computes in bfloat16, on another machine
TOKENS = 16  # a short text and one picture keep loading quick


def take(extractor: Extractor) -> Probe:
    is_users, kind = isinstance(extractor.layers.backbone, Custom), extractor.encoder.kind
    rows = extractor.made_up_rows(1 if kind == "images" and not is_users else 2)
    rows = rows[:, :TOKENS].contiguous() if kind == "texts" else rows
    probe = {"rows": rows, "features": _features(extractor, rows)}
    is_random = is_users and _difference(extractor, probe) > USERS_TOLERANCE / 100
    return {} if is_random else probe


def check(extractor: Extractor, probe: Probe, file: object) -> None:
    backbone = extractor.layers.backbone
    if not probe or _difference(extractor, probe) <= (USERS_TOLERANCE if isinstance(backbone, Custom) else TOLERANCE):
        return
    if isinstance(backbone, Custom):
        raise ValueError(
            f"This {type(backbone.net).__qualname__} gives other features than the module that {file} was trained on. "
            "Its code, or the arguments that it was built with, must be the same as then."
        )
    raise ValueError(
        f"The backbone of {file}, as it is built here, gives other features than it gave in training. "
        "Install the versions of torch, timm and transformers that it was trained with."
    )


def _features(extractor: Extractor, rows: Tensor) -> Tensor:
    cut, device = extractor.cut, extractor.device
    with torch.no_grad(), evaluating(cut.network), full_precision(device):
        return torch.cat(cut.plain(rows.to(device)), 1).cpu().double().nan_to_num(0, 0, 0)


def _difference(extractor: Extractor, probe: Probe) -> float:
    """Relative to the size of the probe's features."""
    found, expected = _features(extractor, probe["rows"]), probe["features"]
    if found.shape != expected.shape:
        return torch.inf
    return float((found - expected).norm() / expected.norm().clamp(min=1e-30))
