"""A backbone's trained weights: from the cache, or from a fit that ends with the callback teaching the head."""

import os
import shutil
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from safetensors import SafetensorError
from torch import Tensor

from elmhead import storage
from elmhead.backbones.custom import source_of
from elmhead.backbones.cut import Cut
from elmhead.data.sources import digest_of_array
from elmhead.distributed import from_first, gather, place
from elmhead.lightning import checkpoints
from elmhead.lightning.callback import OSELMCallback
from elmhead.lightning.datamodule import Rows, RowsDataModule
from elmhead.lightning.graphed import GraphedPretrainer
from elmhead.lightning.pretrainer import Pretrainer, best_precision
from elmhead.lightning.streaming import Feed
from elmhead.pipeline.cache import Cache, fingerprint
from elmhead.pipeline.config import Config
from elmhead.pipeline.prepare import Prepared
from elmhead.pipeline.trainer import NO_EFFECT, Setup
from elmhead.progress import progress


class Pretraining(pl.Callback):
    """As a callback, it stores the weights before the head is taught, so that a failure there loses no training."""

    def __init__(self, prepared: Prepared, config: Config, setup: Setup, cache: Cache, device: torch.device) -> None:
        self.prepared, self.config, self.parts, self.cache, self.device = prepared, config, setup, cache, device
        dataset, recipe = prepared.dataset, config.network.recipe
        if recipe is None:
            raise ValueError("This backbone needs backbone.weights, or a backbone.recipe to be pretrained by.")
        self.recipe, (self.rows, self.targets) = recipe, prepared.pretraining_rows()
        self.is_train = np.isin(self.rows, dataset.train)
        self.settings = {"gradient_clip_val": recipe.clip, **setup.settings}
        if self.settings["max_epochs"] is None:
            self.settings["max_epochs"] = recipe.epochs_for(len(dataset.train))
        if self.settings["precision"] == "auto":
            self.settings["precision"] = best_precision(prepared.backbone, device)
        self.inputs_key = fingerprint(prepared.inputs_key, dataset.digest(self.rows), digest_of_array(self.rows))
        data = self.inputs_key, digest_of_array(self.targets), digest_of_array(self.is_train), config.data.flip
        trainer = {name: value for name, value in self.settings.items() if name not in NO_EFFECT}
        callbacks = setup.callback_nodes, source_of(setup.callbacks) if setup.callbacks else None
        self.key = fingerprint(prepared.network_key(), data, asdict(recipe), trainer, callbacks, config.seed)
        self.file = cache.path(self.key, "safetensors")

    def run(self, callback: OSELMCallback, head_feed: Callable[[Cut], Feed], folder: Path) -> bool:
        """Give the backbone trained weights. Returns whether that took a fit, in which `callback` taught its head."""
        prepared, is_first = self.prepared, place()[0] == 0
        prepared.file, prepared.trained = self.file, True
        with self.cache.holding(self.key) if is_first else nullcontext():
            found = from_first(self._stored() if is_first else None)
            if found:
                prepared.backbone.load_state_dict(found[0])
                prepared.history, prepared.seconds = found[1]["history"], found[1]["seconds"]
            else:
                self._fit(callback, head_feed, folder)
        return not found

    def _stored(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        with suppress(FileNotFoundError, ValueError, SafetensorError), storage.reading(self.file, "backbone") as found:
            self.cache.mark_used(self.file)
            return found
        return None

    def _fit(self, callback: OSELMCallback, head_feed: Callable[[Cut], Feed], folder: Path) -> None:
        if (rows := int(self.is_train.sum())) < 2 * place()[1]:
            raise ValueError(f"Pretraining needs 2 training rows for each process; there are {rows}.")
        self.started = time.perf_counter()
        self.home = Path(self.settings.get("default_root_dir") or self.cache.entries) / self.key
        if place()[0] == 0:
            self.cache.require_writable()
            _drop_damaged_checkpoints(self.home)
        trainer = self.parts.trainer(self.settings, self.home, [self, callback])
        kind = GraphedPretrainer if self.recipe.cuda_graph else Pretrainer
        module = kind(self.prepared.backbone, self.recipe, self.config.data.flip)
        data = RowsDataModule(self._rows(), self.is_train, self.recipe, self.config.seed, head_feed)
        newest = from_first(max(self.home.glob("*.ckpt"), key=os.path.getmtime, default=None))
        resumed = newest if newest and all(gather(newest.exists())) else None
        try:
            trainer.fit(module, datamodule=data, ckpt_path=resumed, weights_only=False)
        except MisconfigurationException as error:
            raise ValueError(f"trainer: {error}") from error
        except SystemExit as stop:  # Lightning leaves without a word on Ctrl-C, and with status 0 on SIGTERM
            if trainer.received_sigterm or isinstance(stop.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
        if trainer.is_global_zero and self.home.is_dir():  # what callbacks and profilers wrote is the user's
            shutil.copytree(self.home, folder, dirs_exist_ok=True)
            shutil.rmtree(self.home)

    def _rows(self) -> Rows:
        prepared, are_texts = self.prepared, self.prepared.dataset.kind == "texts"

        def encode(_: list[str]) -> Iterator[dict[str, Tensor]]:
            with progress("Reading", len(self.rows)) as bar:
                for batch in prepared.dataset.encoded(prepared.encoder, self.rows):
                    yield {"inputs": torch.from_numpy(batch)}
                    bar.update(len(batch))

        (inputs,), _ = self.cache.arrays(self.inputs_key, ["inputs"], len(self.rows), encode)
        return Rows(inputs if are_texts else inputs.to(self.device), self.targets, self.device, are_texts)

    def on_fit_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        prepared = self.prepared
        if checkpoints.ranking(trainer):
            checkpoints.load_best(trainer, pl_module)
        prepared.backbone.zero_grad()
        prepared.backbone.to(torch.float32, memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
        prepared.history, prepared.seconds = pl_module.history, time.perf_counter() - self.started
        if trainer.is_global_zero:
            weights = {name: tensor.clone() for name, tensor in prepared.backbone.state_dict().items()}
            storage.write(self.file, "backbone", weights, {"history": prepared.history, "seconds": prepared.seconds})
            for resumable in self.home.glob("*.ckpt"):
                resumable.unlink()


def _drop_damaged_checkpoints(home: Path) -> None:
    """They refer to each other, as the last does to the best. So if one is damaged, the fit starts afresh."""
    paths = [path for path in home.rglob("*.ckpt") if path.is_file()]
    if not all(map(_is_sound, paths)):
        for path in paths:
            path.unlink()


def _is_sound(checkpoint: Path) -> bool:
    """A checkpoint is a zip archive, whose checksums torch writes but does not check."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, OSError, ValueError, RuntimeError):
        return False
