"""The step that a CUDA graph would replay is the ordinary one. tests/test_gpu.py has the graph itself."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from reference import blobs

from elmhead.backbones import MLP, Signature
from elmhead.lightning import graphed
from elmhead.lightning.datamodule import Rows, RowsDataModule
from elmhead.lightning.pretrainer import Pretrainer
from elmhead.lightning.recipe import Recipe


def fitted(kind, optimizer, **settings):
    torch.manual_seed(0)
    (x, y), recipe = blobs(100), Recipe(2, 0, 16, optimizer, 0.05, 0.01)
    module = kind(MLP(Signature((8,), 3)), recipe, flip=False)
    data = RowsDataModule(Rows(torch.tensor(x), y, torch.device("cpu")), np.arange(100) < 90, recipe, 0, None)
    pl.Trainer(accelerator="cpu", max_epochs=2, barebones=True, **settings).fit(module, data)
    return module


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_the_whole_step_equals_lightnings(monkeypatch, optimizer):
    monkeypatch.setattr(graphed, "Replay", lambda step, _: lambda batch: step(*batch))
    whole, ordinary = fitted(graphed.GraphedPretrainer, optimizer), fitted(Pretrainer, optimizer)
    torch.testing.assert_close(whole.state_dict(), ordinary.state_dict(), atol=1e-5, rtol=0)
    assert whole.global_step == ordinary.global_step == 22 and len(whole._replays) == 2


def test_what_a_graph_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="no clipping"):
        fitted(graphed.GraphedPretrainer, "sgd", gradient_clip_val=1)
