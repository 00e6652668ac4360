"""How a backbone is pretrained: the settings, the learning rate's cycle, and the changes made to pictures."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

GREY = 127


@dataclass
class Recipe:
    """The `backbone.recipe.*` settings, which docs/configuration.md describes."""

    epochs: int
    min_steps: int
    batch: int
    optimizer: str
    lr: float
    weight_decay: float
    smoothing: float = 0.0
    shift: float = 0.0
    cutout: float = 0.0
    clip: float | None = None
    cuda_graph: bool = False

    def __post_init__(self) -> None:
        if self.optimizer not in ("sgd", "adamw"):
            raise ValueError(f"backbone.recipe.optimizer must be sgd or adamw; got {self.optimizer!r}.")
        for name, value in vars(self).items():
            least, most = int(name == "batch"), 1 if name in ("smoothing", "shift", "cutout") else math.inf
            if isinstance(value, int | float) and not least <= value <= most:
                raise ValueError(f"backbone.recipe.{name} must be from {least} to {most}; got {value}.")

    def steps(self, rows: int, processes: int) -> int:
        """Batches in an epoch: at least 16, where that leaves each process 8 rows a batch."""
        return max(1, min(max(math.ceil(rows / self.batch), min(16, rows // 8)), rows // (2 * processes)))

    def epochs_for(self, rows: int) -> int:
        return max(self.epochs, math.ceil(self.min_steps / self.steps(rows, 1)))


def cycle(step: int, total: float) -> float:
    """The share of the full learning rate: it rises for a fifth of the steps, then falls to 0."""
    return max(min((step + 1) / (0.2 * total), (total - step) / (0.8 * total), 1), 0)


def shifted(pictures: Tensor, shift: float, flip: bool) -> Tensor:
    """Move each picture by up to `shift` of its side, repeating the edge, and mirror half: one gather for a batch."""
    count, channels, height, width = pictures.shape

    def moved(size: int) -> Tensor:
        most = round(shift * size)
        steps = torch.randint(-most, most + 1, (count, 1), device=pictures.device)
        return (torch.arange(size, device=pictures.device) + steps).clamp_(0, size - 1)

    rows, columns = moved(height), moved(width)
    if flip:
        columns = torch.where(torch.rand(count, 1, device=pictures.device) < 0.5, width - 1 - columns, columns)
    source = (rows[:, :, None] * width + columns[:, None, :]).view(count, 1, -1).expand(-1, channels, -1)
    return pictures.flatten(2).gather(2, source).view(pictures.shape)


def cut_out(pictures: Tensor, share: float) -> Tensor:
    """Grey out one box of each uint8 picture, with `share` of its sides. The box may hang over an edge."""
    count, _, height, width = pictures.shape

    def covered(size: int) -> Tensor:
        side = round(share * size)
        first = torch.randint(-(side // 2), size - side // 2, (count, 1), device=pictures.device)
        past_first = torch.arange(size, device=pictures.device) - first
        return (past_first >= 0) & (past_first < side)

    return pictures.masked_fill(covered(height)[:, None, :, None] & covered(width)[:, None, None, :], GREY)
