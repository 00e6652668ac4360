"""From a user's training loader to features of each of its rows, once."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import move_data_to_device
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.utils import data

from elmhead.backbones import Backbone
from elmhead.backbones.cut import Cut
from elmhead.backbones.tracing import device_of
from elmhead.distributed import gather, share
from elmhead.lightning.streaming import Feed


def feed_of(
    loader: Any, module: nn.Module, datamodule: Any, cut: Cut, unpack: Callable[[Any], tuple[Any, Any]]
) -> Feed:
    """The batches pass through the hooks that they would in training, so the head sees what the network saw."""
    loader, device = each_row_once(loader), device_of(module)
    datamodule = datamodule or getattr(getattr(module, "_trainer", None), "datamodule", None)

    def hook(name: str) -> Any:
        return getattr(datamodule if is_overridden(name, datamodule) else module, name)

    def batches() -> Iterator[tuple[Any, Any]]:
        for batch in loader:
            if isinstance(module, pl.LightningModule):
                batch = hook("on_before_batch_transfer")(batch, 0)
                batch = hook("transfer_batch_to_device")(batch, device, 0)
                batch = hook("on_after_batch_transfer")(batch, 0)
            x, y = unpack(batch)
            yield x, y if isinstance(y, Tensor) else np.asarray(y)

    return Feed((cut(as_input(cut.network, x)), y) for x, y in batches())


def first_two(batch: Any) -> tuple[Any, Any]:
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise ValueError("A batch must be (inputs, targets); for another form, pass unpack=lambda batch: (x, y).")
    return batch[0], batch[1]


def as_input(network: nn.Module, x: Any) -> Any:
    """`x` on the network's device, in the precision of its weights. Our own backbones see to both themselves."""
    x = torch.tensor(x) if isinstance(x, np.ndarray) else x
    if isinstance(network, Backbone):
        return x
    x = move_data_to_device(x, device_of(network))
    if isinstance(x, Tensor) and x.is_floating_point():
        return x.to(next((parameter.dtype for parameter in network.parameters()), x.dtype))
    return x


def each_row_once(loader: Any) -> Any:
    """A loader of this process's share of the rows, shuffled, with none dropped or repeated to fill a batch."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return loader
    sampler: Any = loader.sampler  # without a batch sampler, its items are batches already
    if (batches := loader.batch_sampler) is not None:
        sampler = batches.sampler if type(batches) is data.BatchSampler else list(chain.from_iterable(batches))
    rows = _drawn_from(getattr(getattr(sampler, "dataset", None), "_sampler", sampler))  # inside Lightning's wrapper
    rows = share(np.random.default_rng(0).permutation(np.unique(np.concatenate(gather(rows))))).tolist()
    size = loader.batch_size or (None if loader.batch_sampler is None else len(next(iter(loader.batch_sampler))))
    shared = {name: getattr(loader, name) for name in ("num_workers", "collate_fn", "pin_memory", "worker_init_fn")}
    return data.DataLoader(loader.dataset, size, sampler=rows, **shared)


def _drawn_from(sampler: Any) -> list[int]:
    """The rows that `sampler` can give, in this epoch or another."""
    if isinstance(sampler, data.WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    if isinstance(sampler, data.RandomSampler):
        return list(range(len(sampler.data_source)))
    if isinstance(sampler, data.DistributedSampler):
        return list(range(len(sampler.dataset)))  # type: ignore[arg-type]
    return list(sampler)
