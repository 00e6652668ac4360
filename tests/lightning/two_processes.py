"""Run by test_callback.py: a user's Trainer on two processes, with 11 rows and then with 1."""

import atexit
import os
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset


@atexit.register  # before elmhead is imported, so that it runs last
def record_what_is_left():
    threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    left = ["group"] * torch.distributed.is_initialized() + [name for name in threads if "gloo_runloop" in name]
    Path(f"left{os.environ['LOCAL_RANK']}.txt").write_text(" ".join(left))


from elmhead import OSELM, OSELMCallback  # noqa: E402


class Net(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6))
        self.top = torch.nn.Linear(6, 3)

    def forward(self, x):
        return self.top(self.body(x))

    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


torch.manual_seed(0)
x, y = torch.randn(11, 4), torch.tensor([0, 1] * 5 + [2])
net, callback, lonely = Net(), OSELMCallback("body", hidden=8, chunk=4), OSELMCallback("body", hidden=8)
trainer = pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, callbacks=[callback], logger=False)
trainer.fit(net, DataLoader(TensorDataset(x, y), 3, shuffle=True))
lonely.stream(net, DataLoader(TensorDataset(x[:1], y[:1])))
regressor, share = OSELM(8, task="regression").calibrate(x), slice(trainer.global_rank, None, 2)
regressor = regressor.partial_fit(x[share], 100 + x[share, 0]).all_reduced()
heads = {"head": callback.head, "lonely": lonely.head, "regressor": regressor}
torch.save(heads | {"x": x, "features": callback.features(x), "y": y}, f"rank{trainer.global_rank}.pt")
