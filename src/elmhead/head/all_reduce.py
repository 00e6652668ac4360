"""Exact training on several processes: each learns its own rows, and torch.distributed adds the sums."""

from functools import reduce

import torch
import torch.distributed as dist

from elmhead.distributed import gather, place
from elmhead.head.learner import Learner
from elmhead.head.targets import Targets


def add_across_processes(learner: Learner) -> None:
    """Leave every process's learner with the sums of all. They must share a hidden layer."""
    sums = learner.sums
    sums.flush()
    signature = [float(tensor.cpu().double().numpy().sum()) for tensor in learner.layer.tensors().values()]
    everyone = gather((learner.targets, sums.offset if sums.rows else None, signature))
    if len(everyone) == 1:
        return
    if any(theirs != signature for _, _, theirs in everyone):
        raise ValueError("The processes have different hidden layers; calibrate each on the same rows.")
    if learner.settings.forgetting < 1:
        raise ValueError("Forgetting depends on the order of the rows, so it needs a single process.")
    learner.retarget(reduce(Targets.joined, (targets for targets, _, _ in everyone)))
    if learner.targets.task == "regression":
        sums.shift(next((offset for _, offset, _ in everyone if offset is not None), sums.offset))
    device = torch.device("cuda" if dist.get_backend() == "nccl" else "cpu")
    for tensor in (sums.gram, sums.cross):
        total = tensor.to(device)
        dist.all_reduce(total)
        tensor.copy_(total)
    names = ("totals", "squares", "support", "rows", "turnover", "mass", "evidence")
    for name, values in zip(names, zip(*gather([getattr(sums, name) for name in names]), strict=True), strict=True):
        setattr(sums, name, sum(values))
    for rank, counts in enumerate(gather(sums.copies.counts())):
        if rank != place()[0]:
            sums.copies.include(counts)
    sums.version += 1
    learner.readout.reset()
