"""Frozen features, pretraining and the callback, each beside the plain PyTorch that it replaces."""

import math
import tempfile
from pathlib import Path

import numpy as np

from bench.head import Work, rows_of
from bench.isolate import best_time, isolated
from markdown_table import table


def feature_rates(width, layer, device, rows=None):
    import torch

    from elmhead.backbones import VGG16, Signature
    from elmhead.backbones.cut import MAX_WIDTH, BackboneCut, pooled
    from elmhead.kernels.precision import full_precision

    backbone = VGG16(Signature((3, 32, 32), 10), width).to(device)
    rows = rows or (16_384 if device == "cuda" else round(512 / width))
    x = torch.randint(256, (rows, 3, 32, 32), dtype=torch.uint8, device=device)
    for _ in range(20):
        backbone(x[:8]).detach()  # real BatchNorm statistics
    cut = BackboneCut(backbone.eval(), [backbone.net[layer - 2]])  # layer 1 is the input

    def plain(size):
        with full_precision(torch.device(device)):
            return torch.cat([pooled(backbone.net[: layer - 1](batch.float()), MAX_WIDTH) for batch in x.split(size)])

    error = float((cut(x[:64]) - plain(256)[:64]).abs().max() / plain(256)[:64].abs().max())
    sizes = (256, 1024, 4096) if device == "cuda" else (16, 32, 64, 128)
    theirs = min(best_time(lambda size=size: plain(size)) for size in sizes)
    return len(x) / best_time(lambda: cut(x), 6), len(x) / theirs, error


def features(device):
    rows = []
    for width, layer in ((1.0, 55), (1.0, 65), (1.0, 29), (1.0, 9), (0.25, 55)):
        ours, plain, error = isolated(feature_rates, width, layer, device)
        rows.append([width, layer, f"{ours:,.0f}", f"{plain:,.0f}", f"{ours / plain:.2f}x", f"{error:.0e}"])
    table("Frozen VGG16, pictures a second", ["width", "i", "elmhead", "plain", "ratio", "difference"], rows)


def generated_pictures(rows):
    random = np.random.default_rng(0)
    return random.integers(256, size=(rows, 32, 32, 3), dtype=np.uint8), np.arange(rows) % 10


def pipeline_rate(rows, epochs, width, batch, device, *overrides):
    from elmhead.cli import tune_process

    tune_process()  # as train.py does
    from runs import train

    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "a.npz", **dict(zip(("x_train", "y_train"), generated_pictures(rows), strict=True)))
        data = ["data=arrays", f"data.path={folder}/a.npz", "data.flip=true", "data.test_fraction=0"]
        network = ["backbone=vgg16", f"backbone.width={width}", f"backbone.recipe.batch={batch}"]
        trainer = [f"trainer.max_epochs={epochs}", f"trainer.accelerator={device}", f"cache_dir={folder}"]
        metrics = train(*data, *network, *trainer, *overrides).metrics
    return epochs * metrics["head/rows"] / metrics["backbone/train_seconds"]


def bare_rate(rows, epochs, width, batch, device):
    """The same network, precision, layout and optimiser, with no augmentation, validation or checkpoints."""
    import torch

    from elmhead.backbones import VGG16, Signature
    from elmhead.lightning.pretrainer import best_precision

    backbone = VGG16(Signature((3, 32, 32), 10), width).to(device, memory_format=torch.channels_last)
    x, y = (torch.from_numpy(array).to(device) for array in generated_pictures(rows))
    x, optimizer = (
        x.permute(0, 3, 1, 2) / 255,
        torch.optim.SGD(backbone.parameters(), 0.01, 0.9, nesterov=True, fused=True),
    )
    mixed = best_precision(backbone, torch.device(device)) == "bf16-mixed"

    def fit():
        for _ in range(epochs):
            for part in torch.randperm(rows, device=device).tensor_split(math.ceil(rows / batch)):
                with torch.autocast(device, torch.bfloat16, enabled=mixed):
                    loss = torch.nn.functional.cross_entropy(backbone.net(x[part]), y[part])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

    return epochs * rows / best_time(fit, 1)


def pretraining(device):
    rows, *sizes = (50_000, 15, 1.0, 512) if device == "cuda" else (20_000, 4, 0.25, 128)
    bare = isolated(bare_rate, rows * 9 // 10, *sizes, device)
    for setting in [(), ("backbone.recipe.cuda_graph=true",)][: 2 if device == "cuda" else 1]:
        ours = isolated(pipeline_rate, rows, *sizes, device, *setting)
        cells = [" ".join(setting) or "defaults", f"{ours:,.0f}", f"{bare:,.0f}", f"{ours / bare:.2f}x"]
        table("Pretraining VGG16, pictures a second", ["settings", "train.py", "bare loop", "ratio"], [cells])


def callback_times(chunk, device):
    import torch

    from elmhead import OSELM, OSELMCallback

    x, y = (torch.from_numpy(array[:50_000]).to(device) for array in rows_of(Work(50_000, chunk)))
    batches, module = list(zip(x.split(1000), y.split(1000), strict=True)), torch.nn.Sequential(torch.nn.Identity())
    module.register_buffer("placed", torch.zeros(1, device=device))

    def bare():
        head = OSELM(ridge=1.0)
        for start in range(0, len(x), chunk):
            head.partial_fit(x[start : start + chunk], y[start : start + chunk])
        head(x[:1])

    def callback():
        OSELMCallback("0", chunk=chunk, ridge=1.0).stream(module, batches)

    turns = [(best_time(callback, 1), best_time(bare, 1)) for _ in range(10 if chunk > 1 else 3)]
    return np.min(turns, 0).tolist()


def callback(device):
    found = {chunk: isolated(callback_times, chunk, device) for chunk in (1000, 1)}
    rows = [[chunk, f"{ours:.3f}", f"{bare:.3f}", f"{ours / bare:.2f}x"] for chunk, (ours, bare) in found.items()]
    table("The callback on 50,000 rows, seconds", ["D", "callback", "bare head", "ratio"], rows)
