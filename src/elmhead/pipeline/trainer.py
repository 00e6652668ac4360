"""From the `trainer`, `logger` and `callbacks` settings to Lightning's objects."""

import inspect
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric import Fabric
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from elmhead.distributed import from_first
from elmhead.lightning.callback import OSELMCallback
from elmhead.pipeline.config import Config, built
from elmhead.progress import progress
from elmhead.storage import replacing

CHECKPOINT_SECONDS = 15  # the least time between checkpoints, which are written at the ends of epochs
# These say where a backbone trains and what is shown meanwhile. All other settings may change its weights.
NO_EFFECT = ("accelerator", "devices", "num_nodes", "strategy", "logger", "log_every_n_steps", "enable_progress_bar")


class Setup:
    """Builds the loggers and callbacks at once, so that a mistake shows before any work."""

    def __init__(self, config: Config, folder: Path) -> None:
        self.settings = dict(config.trainer)
        if unknown := self.settings.keys() - inspect.signature(pl.Trainer).parameters.keys():
            raise ValueError(f"trainer.{min(unknown)} is not an argument of Lightning's Trainer.")
        own_logger, own_callbacks = self.settings.pop("logger", True), self.settings.pop("callbacks", None)
        loggers = _targets(config.logger, "logger") if own_logger is True else _targets(own_logger, "trainer.logger")
        in_folder = [node | {"save_dir": str(folder)} if node.get("save_dir", "") is None else node for node in loggers]
        self.loggers = [_instance(node, Logger, "logger") for node in in_folder]
        self.callback_nodes = [*_targets(config.callbacks, "callbacks"), *_targets(own_callbacks, "trainer.callbacks")]
        self.callbacks = [_instance(node, pl.Callback, "callbacks") for node in self.callback_nodes]
        if any(isinstance(callback, OSELMCallback) for callback in self.callbacks):
            raise ValueError("callbacks: a run adds its own OSELMCallback, which the elm.* settings describe.")

    def launch(self) -> torch.device:
        """Start the other processes, if any. Each runs the whole command again and arrives here too."""
        try:
            fabric = Fabric(**{name: self.settings[name] for name in ("accelerator", "devices", "num_nodes")})
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"trainer: {error}") from error
        fabric.launch()
        return fabric.device

    def trainer(self, settings: dict[str, Any], home: Path, last: list[pl.Callback]) -> pl.Trainer:
        """Its files go to `home`. No run of other settings may share that: under SLURM, it resumes what is there."""
        callbacks = [*self.callbacks, *last]
        for callback in callbacks:
            if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
                callback.dirpath = str(home / "checkpoints")
        if settings.get("enable_progress_bar", True) and not any(isinstance(c, ProgressBar) for c in callbacks):
            callbacks.append(_Bar())
        if settings.get("enable_checkpointing", True):
            callbacks.append(_Resumable(home / "resume.ckpt"))
        defaults = {"enable_model_summary": False, "num_sanity_val_steps": 0, "enable_autolog_hparams": False}
        fixed = {"logger": self.loggers, "callbacks": callbacks, "default_root_dir": home}
        try:
            return pl.Trainer(**defaults | built(settings, "trainer") | fixed | {"use_distributed_sampler": False})
        except (TypeError, MisconfigurationException) as error:
            raise ValueError(f"trainer: {error}") from error


def _targets(node: Any, where: str) -> Iterator[dict[str, Any]]:
    """The settings of each object in `node`: one with a `_target_`, or a list or mapping of such."""
    if isinstance(node, dict) and "_target_" in node:
        yield node
    elif isinstance(node, dict | list):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _targets(part, where)
    elif node not in (None, False):
        raise ValueError(f"{where} takes settings with a _target_, such as {{_target_: package.Class}}; got {node!r}.")


def _instance(node: dict[str, Any], kind: type, where: str) -> Any:
    if not isinstance(made := built(node, where), kind):
        raise ValueError(f"{where}: {node['_target_']} is not a {kind.__name__} of the package pytorch_lightning.")
    return made


class _Bar(ProgressBar):
    """One bar for all epochs, in the style of the run's others."""

    def disable(self) -> None:
        pass  # `progress` is silent in all processes but the first

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self.bar = progress("Pretraining", trainer.estimated_stepping_batches, " steps", trainer.global_step)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self.bar.set_postfix({"epoch": trainer.current_epoch, **trainer.progress_bar_metrics}, refresh=False)

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()


class _Resumable(Checkpoint):
    """A checkpoint now and then. `ModelCheckpoint` times its own in mid-epoch, from where resuming is not exact."""

    def __init__(self, path: Path) -> None:
        self.path, self.saved = path, time.monotonic()

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        if not from_first(time.monotonic() - self.saved >= CHECKPOINT_SECONDS) or trainer.should_stop:
            return
        if trainer.is_global_zero:
            with replacing(self.path) as partial:
                trainer.save_checkpoint(partial, weights_only=False)
        else:
            trainer.save_checkpoint(self.path, weights_only=False)  # takes part, and writes nothing
        self.saved = time.monotonic()
