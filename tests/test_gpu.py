"""What only a GPU can show."""

import json
import warnings

import numpy as np
import pytest
import torch
from reference import assert_batch, blobs, stream
from safetensors.torch import load_file
from sklearn.datasets import load_digits

from elmhead import OSELM, load
from elmhead.lightning.pretrainer import Pretrainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
X, Y = blobs(3000, 64)


@pytest.mark.parametrize("solver", ["auto", "gram", "recursive"])
@pytest.mark.parametrize("chunk", [1, 32, 1000])
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_the_contract(solver, chunk, precision, cuda_matmul):
    cuda_matmul.fp32_precision = precision
    x, y = torch.tensor(X, device="cuda").float(), torch.tensor(Y, device="cuda")
    head = stream(OSELM(200, solver=solver), x, y, chunk, read=True)
    assert head.coef_.is_cuda and head.coef_.dtype == torch.float64 and head.predict(x).is_cuda
    assert_batch(head, X.astype(np.float32), Y, tolerance=1e-4)


def test_one_synchronisation_a_chunk():
    x, y = torch.tensor(X, device="cuda"), torch.tensor(Y, device="cuda")
    head = OSELM(200).calibrate(x).partial_fit(x, y).partial_fit(x[:1], y[:1])
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            stream(head, x, y, 100)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 30


def test_a_head_moves_between_devices():
    head = OSELM(50).partial_fit(X[:100], Y[:100]).cuda().partial_fit(X[100:900], Y[100:900])
    assert head.forget(X[:10], Y[:10]).prune(30).coef_.is_cuda
    assert_batch(head.cpu().partial_fit(X[900:], Y[900:]), X[10:], Y[10:])


@pytest.mark.parametrize(("backbone", "least"), [("vgg16", 0.97), ("rnn", 0.9), ("mlp", 0.9)])
def test_a_model_trained_on_the_gpu_predicts_alike_on_the_cpu(train, backbone, least):
    run = train("trainer.accelerator=cuda", f"backbone={backbone}")
    assert run["head/test_accuracy"] >= least
    on_cpu, on_gpu = (load(run["model"], device=device).predict_proba(load_digits().data) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_cpu, on_gpu, atol=1e-3)


def test_a_step_of_pretraining_never_waits(train, monkeypatch):
    def begin(module, _, number):
        torch.cuda.set_sync_debug_mode("error" if 2 <= number < 10 else "default")

    monkeypatch.setattr(Pretrainer, "on_train_batch_start", begin)
    try:
        assert train("trainer.accelerator=cuda", "trainer.max_epochs=1")["head/rows"] == 1294
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_cuda_graph_trains_the_same_weights(train, optimizer):
    settings = ("trainer.accelerator=cuda", "backbone=mlp", "trainer.precision=32-true", "trainer.max_epochs=3")
    settings += (f"backbone.recipe.optimizer={optimizer}",)
    runs = [train(*settings, f"+backbone.recipe.cuda_graph={graph}") for graph in ("true", "false")]
    files = [json.loads((run["folder"] / "run.json").read_text())["backbone_weights"] for run in runs]
    torch.testing.assert_close(*map(load_file, files), atol=1e-3, rtol=0)
