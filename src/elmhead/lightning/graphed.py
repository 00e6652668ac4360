"""`backbone.recipe.cuda_graph=true`: record a whole training step once, then replay it with a single launch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from elmhead.lightning.pretrainer import Pretrainer

WARM_UP = 3  # ordinary steps first, in which cuDNN picks its kernels and the optimiser makes its state


class Replay:
    """Calls `step` on batches of one shape. A graph reads fixed addresses, so each batch is copied there."""

    def __init__(self, step: Callable[..., Tensor], batch: tuple[Tensor, ...]) -> None:
        self._step, self._inputs, self._calls = step, [part.clone() for part in batch], 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, batch: tuple[Tensor, ...]) -> Tensor:
        for fixed, part in zip(self._inputs, batch, strict=True):
            fixed.copy_(part)
        self._calls += 1
        if self._calls <= WARM_UP:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._loss = self._step(*self._inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return self._loss.clone()
        if self._calls == WARM_UP + 1:
            with torch.cuda.graph(self._graph, stream=self._stream):  # records, and runs nothing
                self._loss = self._step(*self._inputs)
        self._graph.replay()
        return self._loss.clone()


class GraphedPretrainer(Pretrainer):
    """`training_step` holds the backward pass and the optimiser's step too, so Lightning's own are left empty."""

    def on_fit_start(self) -> None:
        trainer = self.trainer
        is_plain = not trainer.gradient_clip_val and trainer.accumulate_grad_batches == trainer.world_size == 1
        if not is_plain or trainer.precision not in ("32-true", "bf16-mixed") or self.backbone.signature.vocabulary:
            raise ValueError(
                "backbone.recipe.cuda_graph needs one GPU, 32-true or bf16-mixed precision, and rows of one size, "
                "with no clipping or accumulation of gradients."
            )
        self._replays: dict[torch.Size, Replay] = {}
        self._rate = torch.zeros((), device=self.device)  # a plain number would be fixed in the graph

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        if batch[0].shape not in self._replays:
            self._replays[batch[0].shape] = Replay(self._whole_step, batch)
        self._rate.fill_(self.trainer.optimizers[0].param_groups[0]["lr"])
        loss = self._replays[batch[0].shape](batch)
        self._note("train_loss", loss, batch)
        return loss

    def _whole_step(self, x: Tensor, y: Tensor) -> Tensor:
        optimizer, kind = self.trainer.optimizers[0], self.device.type
        optimizer.zero_grad()
        with torch.autocast(kind, torch.bfloat16, self.trainer.precision == "bf16-mixed", cache_enabled=False):
            loss = self._train_loss(x, y)
        groups = optimizer.param_groups
        optimizer.param_groups = [group | {"lr": self._rate, "capturable": kind == "cuda"} for group in groups]
        try:
            with torch.autocast(kind, enabled=False):
                loss.backward()
                optimizer.step()
        finally:
            optimizer.param_groups = groups
        return loss.detach()

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        optimizer_closure()

    def optimizer_zero_grad(self, *_: Any) -> None:
        pass

    def backward(self, *_: Any, **__: Any) -> None:
        pass
