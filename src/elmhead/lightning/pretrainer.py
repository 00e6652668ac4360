"""The LightningModule that pretrains a backbone."""

import math
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.callbacks import Timer
from torch import Tensor, nn

from elmhead.backbones.base import Backbone
from elmhead.distributed import from_first, gather
from elmhead.lightning.recipe import Recipe, cut_out, cycle, shifted


def as_logits(outputs: Tensor) -> Tensor:
    """Two classes may share one output, the log-odds of the second."""
    return F.pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs


def best_precision(backbone: Backbone, device: torch.device) -> str:
    if device.type == "cuda":
        if any(isinstance(m, nn.RNNBase) for m in backbone.modules()):
            return "32-true"  # autocast can run cuDNN's recurrent layers in float16, where their gradients underflow
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return "bf16-mixed" if native and any(isinstance(m, nn.Conv2d) for m in backbone.modules()) else "32-true"


def _for_loggers(entry: dict[str, float]) -> dict[str, float]:
    """An epoch's scores, under the names that loggers show."""
    return {f"pretraining/{name}": value for name, value in entry.items() if name != "epoch"}


def log_history(loggers: Any, history: list[dict[str, float]]) -> None:
    """Show epochs that an earlier run trained as that run showed them."""
    for logger in loggers:
        for entry in history:
            logger.log_metrics(_for_loggers(entry), int(entry["epoch"]))


class Pretrainer(pl.LightningModule):
    """Fits a backbone to class numbers, or to standardised float targets, with one cycle of the learning rate.

    Callbacks can monitor `train_loss`, `val_loss` and, for classes, `val_accuracy`. The host never waits for a step.
    """

    def __init__(self, backbone: Backbone, recipe: Recipe, flip: bool) -> None:
        super().__init__()
        self.backbone = backbone.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.recipe, self.flip = recipe, flip
        self.history: list[dict[str, float]] = []  # each epoch's scores
        self._steps: dict[str, list[tuple[Tensor, int]]] = {}  # for each score, every batch's mean and size
        self._validated: dict[str, float] = {}

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        loss = self._train_loss(*batch)
        self._note("train_loss", loss, batch)
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        x, y = batch
        scores = self.backbone.scores(x).float()
        self._note("val_loss", self._loss(scores, y), batch)
        if not y.is_floating_point():
            self._note("val_accuracy", (as_logits(scores).argmax(1) == y).float().mean(), batch)

    def on_validation_epoch_end(self) -> None:
        self._validated = {name: self._mean(name) for name in ("val_loss", "val_accuracy") if name in self._steps}
        self.log_dict(self._validated, logger=False, prog_bar=True)

    def on_train_epoch_end(self) -> None:
        if "train_loss" not in self._steps:  # resumed just after an epoch's last step
            return
        epoch, loss = self.current_epoch + 1, self._mean("train_loss")
        if not math.isfinite(loss):
            raise ValueError(f"Pretraining diverged in epoch {epoch}. Lower backbone.recipe.lr.")
        self.history.append({"epoch": epoch, "train_loss": loss, **self._validated})
        self._validated = {}
        self.log("train_loss", loss, logger=False, prog_bar=True)
        self.log_dict(_for_loggers(self.history[-1]) | {"step": float(epoch)})

    def on_train_start(self) -> None:
        self._validated = {}  # a sanity check's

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
        planned = self.trainer.estimated_stepping_batches
        timer = next((c for c in self.trainer.callbacks if isinstance(c, Timer) and c.time_remaining()), None)  # type: ignore[attr-defined]
        if planned == math.inf and not timer:
            raise ValueError("The learning rate's cycle needs an end: set trainer.max_epochs, max_steps or max_time.")
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: cycle(step, min(planned, _steps_in_time(timer, step)) if timer else planned)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint["history"]
        log_history(self.loggers, self.history)

    def _train_loss(self, x: Tensor, y: Tensor) -> Tensor:
        if x.dtype is torch.uint8 and (self.recipe.shift or self.flip):
            x = shifted(x, self.recipe.shift, self.flip)
        if x.dtype is torch.uint8 and self.recipe.cutout:
            x = cut_out(x, self.recipe.cutout)
        return self._loss(self.backbone.scores(x).float(), y)

    def _loss(self, scores: Tensor, y: Tensor) -> Tensor:
        if y.is_floating_point():
            return F.mse_loss(scores, y.float().view_as(scores))
        return F.cross_entropy(as_logits(scores), y, label_smoothing=self.recipe.smoothing)

    def _note(self, name: str, mean: Tensor, batch: tuple[Tensor, Tensor]) -> None:
        self._steps.setdefault(name, []).append((mean.detach(), len(batch[1])))

    def _mean(self, name: str) -> float:
        """Over the rows of all processes. `sync_dist` would round their mean number of rows down."""
        means, sizes = zip(*self._steps.pop(name), strict=True)
        total, rows = np.sum(gather([np.dot(torch.stack(means).tolist(), sizes), sum(sizes)]), 0)
        return float(total / rows)


def _steps_in_time(timer: Any, step: int) -> float:
    """How many steps `trainer.max_time` allows at the pace so far, by the first process's clock."""
    elapsed, remaining = from_first((timer.time_elapsed(), timer.time_remaining()))
    return (step + 1) * (1 + max(remaining, 0) / max(elapsed, 1e-6))
