"""`OSELMCallback`: freeze a network up to a layer, and stream that layer's features into a head."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from elmhead.backbones import Backbone
from elmhead.backbones.cut import MAX_WIDTH, BackboneCut, Cut
from elmhead.backbones.tracing import device_of, evaluating
from elmhead.distributed import from_first, place
from elmhead.head import OSELM
from elmhead.lightning import checkpoints
from elmhead.lightning.frozen import Seal, checksums, freeze, matches, seal, thaw, weights_of
from elmhead.lightning.loaders import as_input, feed_of, first_two
from elmhead.lightning.streaming import learn


class _Fit(NamedTuple):
    """What it takes to stream a fit's rows."""

    loader: Any
    datamodule: pl.LightningDataModule | None
    device: torch.device


class OSELMCallback(pl.Callback):
    """When a fit ends, teach `head` its training rows as the submodule `layer` sees them.

    Args:
        layer: the submodule's name, as in `named_modules()`, or several whose features are joined. They and all that
            runs before them are frozen.
        head: an `OSELM`; by default one is made from `settings`, such as `hidden=600`. One with rows goes on learning.
        chunk: rows in each update, D. The loader's batch size does not matter.
        max_chunks: stop after this many chunks.
        max_width: larger feature maps are pooled down to this many features.
        unpack: turns a batch into (inputs, targets); by default its first two items.
        mask: turns inputs into a (rows, steps) mask of the steps that are not padding, to average sequences over.
        weights: "last", or "best" to first load the best checkpoint of a `ModelCheckpoint` that has a `monitor`.
    """

    def __init__(
        self,
        layer: str | Sequence[str] = "",
        head: OSELM | None = None,
        chunk: int = 1000,
        max_chunks: int | None = None,
        max_width: int = MAX_WIDTH,
        unpack: Callable[[Any], tuple[Any, Any]] | None = None,
        mask: Callable[[Any], Tensor] | None = None,
        weights: str = "last",
        **settings: Any,
    ) -> None:
        for name, value in (("chunk", chunk), ("max_width", max_width), ("max_chunks", max_chunks)):
            if not (type(value) is int and value > 0) and (name, value) != ("max_chunks", None):
                raise ValueError(f"{name} must be a whole number, 1 or more; got {value!r}.")
        if weights not in ("last", "best"):
            raise ValueError(f'weights must be "last" or "best"; got {weights!r}.')
        if head is not None and settings:
            raise ValueError(f"Give either a head or its settings ({', '.join(settings)}), not both.")
        self.head = OSELM(**settings) if head is None else head
        self.layer, self.chunk, self.max_chunks, self.max_width = layer, chunk, max_chunks, max_width
        self.unpack, self.mask, self.weights = unpack or first_two, mask, weights
        self.module: nn.Module | None = None
        self._names = [layer] if isinstance(layer, str) else list(layer)
        self._number = id(self)  # tells its state from that of another callback; `setup` makes it repeatable
        self._initial = self.head.state_dict()
        self._frozen: list[str] = []  # the submodules that the head's features came through
        self._seal: Seal = {}  # their weights' checksums
        self._fit: _Fit | None = None
        self._fit_sums: Seal = {}  # a checksum of what the head had learned when that fit ended
        self._cut: Cut | None = None  # for predictions, made for the sealed weights

    # What users call

    def stream(self, module: nn.Module, loader: Any) -> OSELM:
        """Learn every row of `loader` once, and freeze `module` up to the layer. Needs no Trainer."""
        self._attach(module)
        self._require(self._follow_weights())
        self._learn(loader, afresh=False)
        return self.head

    def features(self, x: Any) -> Tensor:
        """The layer's output, as the head takes it. `x` is what the module's `forward` takes."""
        return self._features(x, self._follow_weights())

    def predict(self, x: Any) -> Any:
        """The head's predictions. `x` is what the module's `forward` takes."""
        self._require(self._follow_weights())
        return self.head.predict(self._features(x, is_sealed=True))

    # What the Trainer calls

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._attach(pl_module)  # a wrong name fails now, not after the training
        alike = [other for other in trainer.callbacks if getattr(other, "layer", None) == self.layer]  # type: ignore
        self._number = alike.index(self)
        if stage != "fit":
            return
        if any(word in str(getattr(trainer.strategy, "_start_method", "")) for word in ("spawn", "fork")):
            raise ValueError('The head would be lost with the spawned processes; use strategy="ddp".')
        if self.weights == "best" and not checkpoints.ranking(trainer):
            raise ValueError('weights="best" needs a ModelCheckpoint with a monitor among the callbacks.')
        thaw(pl_module)  # before the optimisers choose their parameters

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._has_own_rows():
            self._freeze()
            raise ValueError(
                "The head holds rows that no fit gave it, and training would make them useless. "
                "Fit without this callback to train only the later layers, or with a new one to train them all."
            )
        self._start_again()

    def on_fit_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Every `on_train_end` has run by now, so weight averaging and the like have settled the weights."""
        data = trainer.datamodule  # type: ignore[attr-defined]
        loader = data if hasattr(data, "head_feed") else trainer.train_dataloader
        self._fit = None if loader is None else _Fit(loader, data, trainer.strategy.root_device)
        if self._frozen or loader is None:  # nothing was trained, as on resuming a finished run
            self._freeze()
            return
        if self.weights == "best":
            checkpoints.load_best(trainer, pl_module)
        trainer.training = False  # so that batch hooks do not augment
        self._learn_fit()
        checkpoints.add_state(trainer, self, self._seal)

    @property
    def state_key(self) -> str:
        return self._generate_state_key(layer=self.layer, number=self._number)

    def state_dict(self) -> dict[str, Any]:
        if not self._frozen:
            return {}
        return {"head": self.head.state_dict(), "frozen": self._frozen, "seal": self._seal, "sums": self._fit_sums}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A head with rows of its own is kept, since `trainer.test()` loads a checkpoint without being asked to."""
        if self._has_own_rows():
            return
        self.head.load_state_dict(state_dict["head"])
        self._frozen, self._seal, self._fit_sums = state_dict["frozen"], state_dict["seal"], state_dict["sums"]
        self._cut = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cut": None, "_fit": None}

    # Keeping the head and the weights in step

    def _attach(self, module: nn.Module) -> None:
        names = [name for name, _ in module.named_modules()]
        if unknown := [name for name in self._names if name not in names]:
            raise ValueError(f"The module has no submodule {unknown[0]!r}. It has: {', '.join(names[1:])}.")
        network = module
        if type(module).forward in (pl.LightningModule.forward, nn.Module.forward):
            network = module.get_submodule(self._names[0].split(".")[0])
            if network is module or set(network.parameters()) != set(module.parameters()):
                raise ValueError(
                    "The module needs a `forward`, so that the callback can tell what runs before the layer."
                )
        if self.module not in (None, module):  # rows from another network's features are of no use
            self._start_again()
            self._fit = None
        self.module, self._network = module, network

    def _start_again(self) -> None:
        if self._frozen:
            self.head.load_state_dict(self._initial)
        self._frozen, self._seal, self._fit_sums, self._cut = [], {}, {}, None

    def _has_own_rows(self) -> bool:
        """Whether the head has learned or forgotten rows that repeating the last fit's stream would not bring back."""
        return bool(self._frozen and self.head.rows_seen) and self._sums() != self._fit_sums

    def _sums(self) -> Seal:
        return checksums({"cross": self.head.state_dict()["sums.cross"]})

    def _learn_fit(self) -> None:
        """Lightning leaves the module on the CPU after a fit, so it goes back to the fit's device meanwhile."""
        assert self._fit is not None
        module, home = self._module(), device_of(self._module())
        module.to(self._fit.device)
        self._learn(self._fit.loader, afresh=True)
        module.to(home)
        self._fit_sums = self._sums()

    def _learn(self, loader: Any, afresh: bool) -> None:
        """On an error, the head stays as it was."""
        module, before = self._module(), self.head.state_dict()
        if place()[1] > 1:  # the last step left each process its own BatchNorm statistics
            firsts = from_first([buffer.cpu() for buffer in module.buffers()])
            for buffer, first in zip(module.buffers(), firsts, strict=True):
                buffer.copy_(first)
        cut, device = self._new_cut(), device_of(module)
        if hasattr(loader, "head_feed"):
            feed = loader.head_feed(cut)
        else:
            feed = feed_of(loader, module, self._fit and self._fit.datamodule, cut, self.unpack)
        try:
            if afresh and self._frozen:
                self.head.load_state_dict(self._initial)
            if device.type != "cpu":  # a head from a checkpoint is on the CPU
                self.head.to(device)
            with evaluating(module):
                learn(self.head, feed, self.chunk, self.max_chunks, device)
        except BaseException:
            self.head.load_state_dict(before)
            raise
        ran = {*cut.layers, *(cut.trace.finished if cut.trace else ())}  # a process with no rows has no trace
        self._frozen, self._cut = [name for name, part in module.named_modules() if part in ran], None
        self._seal = seal(module, ran)
        self._freeze()

    def _freeze(self) -> None:
        freeze(map(self._module().get_submodule, self._frozen))

    def _follow_weights(self) -> bool:
        """Whether the head suits the module's weights. If they changed, a head of just a fit's rows relearns them."""
        if not self.head.rows_seen or matches(self._seal, weights_of(self._module())):
            return True
        can_relearn = self._fit is not None and place()[1] == 1 and not self._has_own_rows()
        if can_relearn:
            self._learn_fit()
        return can_relearn

    def _require(self, head_suits_weights: bool) -> None:
        if not head_suits_weights:
            raise ValueError(
                f"The weights up to {self.layer!r} have changed since the head learned its rows. Put them back, or "
                'stream the rows through a new OSELMCallback. To follow the best checkpoint, pass weights="best".'
            )

    def _module(self) -> nn.Module:
        if self.module is None:
            raise ValueError("The callback has no module yet; call trainer.fit or stream first.")
        return self.module

    def _new_cut(self) -> Cut:
        layers = [self._module().get_submodule(name) for name in self._names]
        if isinstance(self._network, Backbone):
            return BackboneCut(self._network, layers, self.max_width)
        return Cut(self._network, layers, self.max_width, self.mask)

    def _features(self, x: Any, is_sealed: bool) -> Tensor:
        is_sealed = is_sealed and bool(self._frozen and self.head.rows_seen)
        cut = (is_sealed and self._cut) or self._new_cut()
        self._cut = cut if is_sealed else None  # a cut copies weights, so it is kept only for known ones
        return cut(as_input(cut.network, x))
