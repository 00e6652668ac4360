"""Pretraining: a LightningModule, its batches and its recipe."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import Tensor, nn

from elmhead.backbones.base import Backbone, trimmed
from elmhead.data.progress import progress
from elmhead.head.distributed import gather
from elmhead.head.storage import replacing
from elmhead.training.cache import Stored
from elmhead.training.ranks import Ranks

CHECKPOINT_SECONDS = 15  # the least time between checkpoints, which are written at the ends of epochs
Record = Callable[[dict[str, float]], None]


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
    clip: float | None = None

    def __post_init__(self) -> None:
        if self.optimizer not in ("sgd", "adamw"):
            raise ValueError(f"backbone.recipe.optimizer must be sgd or adamw; got {self.optimizer!r}.")

    def steps(self, rows: int, processes: int) -> int:
        """Batches in an epoch: at least 16, where that leaves each process 8 rows a batch."""
        return max(1, min(max(math.ceil(rows / self.batch), min(16, rows // 8)), rows // (2 * processes)))


class Rows:
    """Encoded rows and their targets: on a GPU if they take under a quarter of it, else read from disk as needed."""

    def __init__(self, inputs: Stored, targets: np.ndarray, is_train: np.ndarray, device: torch.device) -> None:
        self.train, self.val = np.flatnonzero(is_train), np.flatnonzero(~is_train)
        self.inputs, self.targets, self.resident = inputs, torch.from_numpy(targets), None
        if device.type == "cuda" and 4 * inputs.array.nbytes < torch.cuda.get_device_properties(device).total_memory:
            self.resident, self.targets = torch.tensor(inputs.array, device=device), self.targets.to(device)

    def batches(self, parts: list[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        index = torch.from_numpy(np.concatenate(parts)).to(self.targets.device).split([len(part) for part in parts])
        for part, rows in zip(parts, index, strict=True):
            x = torch.from_numpy(self.inputs[part]) if self.resident is None else self.resident[rows]
            yield x, self.targets[rows]


def augment(pictures: Tensor, shift: float, flip: bool) -> Tensor:
    """Move each picture by up to `shift` of its side, repeating the edge, and mirror half: one gather for a batch."""
    count, _, height, width = pictures.shape

    def moved(size: int) -> Tensor:
        most = round(shift * size)
        steps = torch.randint(-most, most + 1, (count, 1), device=pictures.device)
        return (torch.arange(size, device=pictures.device) + steps).clamp_(0, size - 1)

    rows, columns = moved(height), moved(width)
    if flip:
        columns = torch.where(torch.rand(count, 1, device=pictures.device) < 0.5, width - 1 - columns, columns)
    source = (rows[:, :, None] * width + columns[:, None, :]).view(count, 1, -1).expand(-1, pictures.shape[1], -1)
    return pictures.flatten(2).gather(2, source).view(pictures.shape)


def as_logits(outputs: Tensor) -> Tensor:
    """Two classes may share one output, the log-odds of the second."""
    return F.pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs


class Pretrainer(pl.LightningModule):
    """Fits a backbone to class numbers, or to standardised float targets, with one cycle of the learning rate.

    Every epoch reseeds, so a resumed run equals an unbroken one. Processes share out each batch, so the recipe does not
    change with their number.
    """

    def __init__(
        self, backbone: Backbone, recipe: Recipe, rows: Rows, ranks: Ranks, seed: int, flip: bool, record: Record
    ) -> None:
        super().__init__()
        self.backbone, self.recipe, self.rows, self.ranks = backbone, recipe, rows, ranks
        self.seed, self.flip, self.record = seed, flip, record
        self.steps = recipe.steps(len(rows.train), ranks.count)
        self.history: list[dict[str, float]] = []
        self._losses: list[Tensor] = []

    def train_dataloader(self) -> "_Epochs":
        return _Epochs(self)

    def _scores(self, x: Tensor) -> Tensor:
        scores = self.backbone.scores(trimmed(x) if self.backbone.signature.vocabulary else x).float()
        return scores if self.rows.targets.is_floating_point() else as_logits(scores)

    def _loss(self, scores: Tensor, y: Tensor) -> Tensor:
        if y.is_floating_point():
            return F.mse_loss(scores, y.float().view_as(scores))
        return F.cross_entropy(scores, y, label_smoothing=self.recipe.smoothing)

    def training_step(self, batch: tuple[Tensor, Tensor], _: int) -> Tensor:
        x, y = batch
        if x.dtype is torch.uint8 and (self.recipe.shift or self.flip):
            x = augment(x, self.recipe.shift, self.flip)
        loss = self._loss(self._scores(x), y)
        self._losses.append(loss.detach())
        return loss

    def configure_optimizers(self) -> Any:
        recipe, trainable = self.recipe, [p for p in self.parameters() if p.requires_grad]
        groups = [
            {"params": [p for p in trainable if p.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [p for p in trainable if p.ndim <= 1], "weight_decay": 0.0},
        ]
        precision = self.trainer.precision  # in mixed precision, Lightning will not clip for a fused optimiser
        clips_mixed = "mixed" in precision and self.trainer.gradient_clip_val
        fused = self.device.type != "mps" and precision != "16-mixed" and not clips_mixed
        if recipe.optimizer == "sgd":
            optimizer: torch.optim.Optimizer = torch.optim.SGD(groups, recipe.lr, 0.9, nesterov=True, fused=fused)
        else:
            optimizer = torch.optim.AdamW(groups, recipe.lr, fused=fused)
        total = self.trainer.estimated_stepping_batches
        cycle = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (0.2 * total), (total - step) / (0.8 * total), 1)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cycle, "interval": "step"}}

    def on_train_epoch_end(self) -> None:
        loss, epochs = float(np.mean(gather(float(torch.stack(self._losses).mean())))), self.trainer.max_epochs or 1
        self._losses.clear()
        if not math.isfinite(loss):
            raise ValueError(f"Pretraining diverged in epoch {self.current_epoch + 1}. Lower backbone.recipe.lr.")
        if (epochs - 1 - self.current_epoch) % max(epochs // 30, 1) == 0:
            self.history.append({"epoch": self.current_epoch + 1, "train_loss": loss, **self._validate()})
            self.record(self.history[-1])

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        """By hand, since Lightning's validation loop pads the processes' shares with repeated rows."""
        own, totals = self.ranks.own(self.rows.val), torch.zeros(2, device=self.device)
        self.backbone.eval()
        with self.trainer.precision_plugin.forward_context():
            for x, y in self.rows.batches(np.array_split(own, math.ceil(len(own) / 256))) if len(own) else ():
                scores, y = self._scores(x.to(self.device)), y.to(self.device)
                totals[0] += self._loss(scores, y) * len(y)
                totals[1] += 0 if y.is_floating_point() else (scores.argmax(1) == y).sum()
        self.backbone.train()
        means = np.sum(gather(totals.tolist()), 0) / max(len(self.rows.val), 1)
        names = ("val_loss",) if self.rows.targets.is_floating_point() else ("val_loss", "val_accuracy")
        return dict(zip(names, means.tolist(), strict=False)) if len(self.rows.val) else {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint["history"]
        for entry in self.history:
            self.record(entry)


class _Epochs:
    def __init__(self, module: Pretrainer) -> None:
        self.module = module

    def __len__(self) -> int:
        return self.module.steps

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        module, ranks = self.module, self.module.ranks
        random = np.random.default_rng([module.seed, module.current_epoch])
        batches = np.array_split(random.permutation(module.rows.train), module.steps)
        torch.manual_seed(int(random.integers(2**31)) + ranks.rank)
        yield from module.rows.batches([batch[ranks.rank :: ranks.count] for batch in batches])


class _Watch(pl.callbacks.Checkpoint):
    """One progress bar for all epochs, and a checkpoint now and then, after the module has ended its epoch."""

    def __init__(self, checkpoint: Path) -> None:
        self.checkpoint, self.saved = checkpoint, time.monotonic()

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self.bar = progress("Pretraining", int(trainer.estimated_stepping_batches), " steps", trainer.global_step)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_epoch_start(self, trainer: pl.Trainer, module: Any) -> None:
        self.bar.set_postfix(module.history[-1] if module.history else {}, refresh=False)

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()

    def on_train_epoch_end(self, trainer: pl.Trainer, _: Any) -> None:
        if not gather(time.monotonic() - self.saved >= CHECKPOINT_SECONDS)[0]:
            return
        if trainer.is_global_zero:
            with replacing(self.checkpoint) as partial:
                trainer.save_checkpoint(partial, weights_only=False)
        else:
            trainer.save_checkpoint(self.checkpoint, weights_only=False)  # takes part, and writes nothing
        self.saved = time.monotonic()


def best_precision(backbone: Backbone, device: torch.device) -> str:
    if device.type == "cuda":
        if any(isinstance(m, nn.RNNBase) for m in backbone.modules()):
            return "32-true"  # autocast can run cuDNN's recurrent layers in float16, where their gradients underflow
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return "bf16-mixed" if native and any(isinstance(m, nn.Conv2d) for m in backbone.modules()) else "32-true"


def pretrain(module: Pretrainer, settings: dict[str, Any], checkpoint: Path) -> None:
    """Train with these Trainer settings, from `checkpoint` if an interrupted run left one."""
    module.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    settings = {"gradient_clip_val": module.recipe.clip, **settings, **quiet, "enable_checkpointing": True}
    try:
        trainer = pl.Trainer(**settings, callbacks=[_Watch(checkpoint)], use_distributed_sampler=False)
    except (TypeError, MisconfigurationException) as error:
        raise ValueError(f"trainer: {error}") from error
    try:
        trainer.fit(module, ckpt_path=checkpoint if all(gather(checkpoint.exists())) else None)
    except SystemExit as stop:  # Lightning leaves without a word on Ctrl-C, and with status 0 on SIGTERM
        if trainer.received_sigterm or isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    module.backbone.float().cpu().to(memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
