"""The checkpoints that a Trainer's `ModelCheckpoint` callbacks have written."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from elmhead.distributed import from_first, gather
from elmhead.lightning.frozen import Seal, matches


def ranking(trainer: pl.Trainer) -> Any:
    """The first `ModelCheckpoint` that ranks checkpoints by a metric, or None."""
    return next((callback for callback in trainer.checkpoint_callbacks if getattr(callback, "monitor", None)), None)


def load_best(trainer: pl.Trainer, module: pl.LightningModule) -> None:
    """Give every process the best checkpoint's weights. A run that wrote none keeps its last."""
    path = ranking(trainer).best_model_path
    found = trainer.strategy.load_checkpoint(path, weights_only=False) if path and trainer.is_global_zero else {}
    if weights := from_first(found.get("state_dict")):
        module.load_state_dict(weights, strict=module.strict_loading)


def add_state(trainer: pl.Trainer, callback: pl.Callback, sealed: Seal) -> None:
    """Write `callback`'s state into the best and last checkpoints, where they hold the `sealed` weights."""
    names = ("best_model_path", "last_model_path")
    paths = {getattr(writer, name, "") for writer in trainer.checkpoint_callbacks for name in names}
    for path in paths if trainer.is_global_zero else ():
        if not Path(path).is_file() or Path(path).is_symlink():
            continue
        checkpoint = trainer.strategy.load_checkpoint(path, weights_only=False)
        if "callbacks" in checkpoint and matches(sealed, checkpoint["state_dict"]):
            checkpoint["callbacks"][callback.state_key] = callback.state_dict()
            trainer.strategy.save_checkpoint(checkpoint, path)
    gather(None)  # the other processes may read those files next
