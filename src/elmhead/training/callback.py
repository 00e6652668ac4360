"""`OSELMCallback`: freeze a network up to a layer, and stream that layer's features into a head."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor, nn

from elmhead.backbones.cut import MAX_WIDTH, capture, freeze, full_precision, pooled
from elmhead.backbones.layers import device_of, evaluating, trace
from elmhead.backbones.seal import Seal
from elmhead.head import OSELM
from elmhead.head.distributed import gather, place
from elmhead.head.hidden import SAMPLE_ROWS
from elmhead.head.inputs import to_host
from elmhead.training.loaders import Chunk, each_row_once, rechunked


class OSELMCallback(pl.Callback):
    """When training ends, teach `head` the training rows as the submodule `layer` sees them.

    Args:
        layer: the submodule's name, as in `named_modules()`. It and all that runs before it are frozen.
        head: an `OSELM`; by default one is made from `settings`, such as `hidden=600`. One with rows goes on learning.
        chunk: rows in each update, D. The loader's batch size does not matter.
        max_chunks: stop after this many chunks.
        max_width: larger feature maps are pooled down to this many features.
        unpack: turns a batch into (inputs, targets); by default its first two items.
    """

    def __init__(
        self,
        layer: str = "",
        head: OSELM | None = None,
        chunk: int = 1000,
        max_chunks: int | None = None,
        max_width: int = MAX_WIDTH,
        unpack: Callable[[Any], tuple[Any, Any]] | None = None,
        **settings: Any,
    ) -> None:
        for name, value in (("chunk", chunk), ("max_width", max_width), ("max_chunks", max_chunks)):
            if not (type(value) is int and value > 0) and (name, value) != ("max_chunks", None):
                raise ValueError(f"{name} must be a whole number, 1 or more; got {value!r}.")
        if head is not None and settings:
            raise ValueError(f"Give either a head or its settings ({', '.join(settings)}), not both.")
        self.head = OSELM(**settings) if head is None else head
        self.layer, self.chunk, self.max_chunks, self.max_width = layer, chunk, max_chunks, max_width
        self.unpack = unpack or _first_two
        self.module: nn.Module | None = None
        self._seal: Seal | None = None
        self._initial = self.head.state_dict()

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._attach(pl_module)  # a wrong name fails now, not after the training
        if stage == "fit" and any(
            word in str(getattr(trainer.strategy, "_start_method", "")) for word in ("spawn", "fork")
        ):
            raise ValueError('The head would be lost with the spawned processes; use strategy="ddp".')

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.stream(pl_module, trainer.train_dataloader)

    def stream(self, module: nn.Module, loader: Any) -> OSELM:
        """Freeze `module` up to the layer, and learn every row of `loader` once. Needs no Trainer."""
        self._attach(module)
        loader, labels = each_row_once(loader), None
        if self.head.settings.balanced and not self.head.rows_seen:
            own = [np.asarray(*to_host(self.unpack(batch)[1])) for batch in loader]
            labels = np.concatenate(list(chain.from_iterable(gather(own))))
        rank, count = place()
        if count > 1:  # the last step left each process its own BatchNorm statistics
            buffers = list(module.buffers())
            for buffer, value in zip(buffers, gather([b.cpu() for b in buffers] if rank == 0 else [])[0], strict=True):
                buffer.copy_(value)
        size = len(range(rank, self.chunk, count)) or 1
        chunks: Iterator[Chunk] = islice(rechunked(self._batches(loader), size), self.max_chunks)
        first: list[Chunk] = []
        rows = 0
        while not self.head.calibrated and rows < SAMPLE_ROWS / count and (chunk := next(chunks, None)):
            first.append(chunk)
            rows += len(chunk[0])
        sample = None
        if not self.head.calibrated:
            shares = list(chain.from_iterable(gather([torch.cat([x for x, _ in first]).cpu()] if first else [])))
            if not shares:
                raise ValueError("The loader gave no rows.")
            turns = torch.cat([torch.arange(len(share)) for share in shares]).argsort(stable=True)
            sample = torch.cat(shares)[turns[:SAMPLE_ROWS]].to(device_of(module))
        return self.learn(chain(first, chunks), sample, labels)

    def learn(
        self,
        chunks: Iterable[Chunk],
        sample: Tensor | None,
        labels: Any = None,
        watch: Callable[[int, OSELM], None] | None = None,
    ) -> OSELM:
        """Learn this process's chunks of features, then add the sums of all processes.

        Every process gives the same calibration `sample` and, for balanced weights, the `labels` of all rows.
        `watch` gets the number of chunks done and this process's head after each one.
        """
        head, alone = self.head, place()[1] == 1
        if sample is not None:
            head.calibrate(sample, labels)
        own = head if alone else head.spawn()
        for done, (x, y) in enumerate(chunks, 1):
            own.partial_fit(x, y)
            if watch:
                watch(done, own)
        if not alone:
            head.merge(own.all_reduced())
        return head.choose_ridge()

    def features(self, x: Any) -> Tensor:
        """The layer's output for a batch of inputs, as the head takes it."""
        if self.module is None:
            raise ValueError("The callback has no module yet; call trainer.fit or stream first.")
        device, cut = device_of(self.module), self.module.get_submodule(self.layer)
        with full_precision(device), evaluating(self.module):
            return capture([cut], self._forward(x), lambda output: pooled(output, self.max_width))[0]

    def predict(self, x: Any) -> Any:
        self._require_same_weights()
        return self.head.predict(self.features(x))

    def _require_same_weights(self) -> None:
        if self._seal and self.head.rows_seen and not self._seal.intact():
            raise ValueError(
                f"The weights up to {self.layer!r} have changed since the head learned its rows. "
                "Put them back, or stream the rows through a new OSELMCallback."
            )

    def _attach(self, module: nn.Module) -> None:
        names = [name for name, _ in module.named_modules()]
        if self.layer not in names:
            raise ValueError(f"The module has no submodule {self.layer!r}. It has: {', '.join(names[1:])}.")
        if self.module not in (None, module):  # rows from another network's features are of no use
            self.head.load_state_dict(self._initial)
            self._seal = None
        self._require_same_weights()
        self.module = self._entry = module
        if type(module).forward in (pl.LightningModule.forward, nn.Module.forward):
            self._entry = module.get_submodule(self.layer.split(".")[0])
            if self._entry is module or set(self._entry.parameters()) != set(module.parameters()):
                raise ValueError(
                    "The module needs a `forward`, so that the callback can tell what runs before the layer."
                )

    def _forward(self, x: Any) -> Callable[[], Any]:
        x = move_data_to_device(torch.tensor(x) if isinstance(x, np.ndarray) else x, device_of(self._entry))
        if isinstance(x, Tensor) and x.is_floating_point():
            x = x.to(next((p.dtype for p in self._entry.parameters()), x.dtype))
        return lambda: self._entry(x)

    def _batches(self, loader: Iterable[Any]) -> Iterator[Chunk]:
        assert self.module is not None
        for number, batch in enumerate(loader):
            x, y = self.unpack(batch)
            if not number:
                cut = self.module.get_submodule(self.layer)
                finished = trace(self.module, lambda: self.features(x)).finished  # noqa: B023
                for part in (*finished, cut):
                    freeze(part)
                if not (self._seal and self.head.rows_seen):  # otherwise `_attach` has just found it intact
                    self._seal = Seal(self.module, (*finished, cut))
            yield self.features(x), np.asarray(*to_host(y))


def _first_two(batch: Any) -> tuple[Any, Any]:
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise ValueError("A batch must be (inputs, targets); for another form, pass unpack=lambda batch: (x, y).")
    return batch[0], batch[1]
