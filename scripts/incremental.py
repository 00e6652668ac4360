"""`experiment=incremental` beside its baselines, on the same features and tasks. Takes the overrides of train.py."""

import sys

import numpy as np
import torch
import torch.nn.functional as F

from elmhead.head.scale import SAMPLE_ROWS
from elmhead.pipeline.metrics import mean_curve
from markdown_table import mean_and_spread, table
from runs import train


def class_means(x, y, tasks, classes):
    sums = torch.zeros(classes, x.shape[1])
    for rows in tasks:
        sums.index_add_(0, y[rows], F.normalize(x[rows]))
        yield lambda x: x @ F.normalize(sums).T


def linear_layer(x, y, tasks, classes, rate, masked):
    """Ten epochs a task. `masked` keeps the loss to the task's own classes, which spares the old ones' weights."""
    torch.manual_seed(0)
    layer = torch.nn.Linear(x.shape[1], classes)
    optimizer, allowed = torch.optim.SGD(layer.parameters(), rate, 0.9), torch.zeros(classes, dtype=torch.bool)
    for rows in tasks:
        allowed = torch.isin(torch.arange(classes), y[rows]) | (allowed & (not masked))
        for _ in range(10):
            for batch in rows[torch.randperm(len(rows))].split(128):
                optimizer.zero_grad()
                F.cross_entropy(layer(x[batch]).masked_fill(~allowed, -torch.inf), y[batch]).backward()
                optimizer.step()
        yield lambda x: layer(x).detach()


def accuracies(learner, x, y, tasks, rows):
    """After each task, on those of `rows` whose class has been seen."""
    seen, found = torch.zeros(int(y.max()) + 1, dtype=torch.bool), []
    for task, scores in zip(tasks, learner, strict=True):
        seen[y[task]] = True
        asked = rows[seen[y[rows]]]
        found.append(float((scores(x[asked]).masked_fill(~seen, -torch.inf).argmax(1) == y[asked]).double().mean()))
    return found


def baselines(x, y, tasks, val, test):
    """Test accuracies after each task, on features standardised by the first task, as the head's are."""
    spread, mean = torch.std_mean(x[tasks[0]], 0)
    x, classes = (x - mean).div_(spread.clamp(min=spread.median() / 10)), int(y.max()) + 1
    curves = {"nearest class mean (cosine)": accuracies(class_means(x, y, tasks, classes), x, y, tasks, test)}
    for name, masked in (("linear layer by SGD", False), ("the same, with old classes masked from the loss", True)):

        def curve(rate, rows, masked=masked):
            return accuracies(linear_layer(x, y, tasks, classes, rate, masked), x, y, tasks, rows)

        curves[name] = curve(max((1e-4, 1e-3, 1e-2), key=lambda rate: curve(rate, val)[-1]), test)
    return curves


def main(overrides):
    job = train(*overrides)
    dataset, metrics = job.dataset, job.metrics
    x = job.extracted.features[np.arange(len(dataset.labels))].cpu()
    y = torch.from_numpy(dataset.classes.searchsorted(dataset.labels))
    order, val, test = map(torch.from_numpy, (job.plan.learned, dataset.val, dataset.test))
    tasks = order.tensor_split(job.plan.task_ends[:-1])
    curves = {"elmhead, task after task": [point["test"] for point in mean_curve(job.lessons)]}
    curves |= baselines(x, y, tasks, val, test)
    rows = [[name, f"{100 * found[-1]:.2f}", f"{100 * np.mean(found):.2f}"] for name, found in curves.items()]
    rows[0][1] += f" ± {100 * spread:.2f}" if (spread := metrics["head/test_accuracy_std"]) else ""
    at_once = []
    for trial in range(job.elm.trials):
        head = job.new_head(trial).calibrate(x[tasks[0][:SAMPLE_ROWS]])
        everything = torch.cat(tasks).sort().values
        head.fit(x[everything], y[everything])
        at_once.append(100 * float((head.predict(x[test]) == y[test]).double().mean()))
    rows.append(["the same hidden layers, all rows at once", mean_and_spread(at_once), "-"])
    table("Class-incremental learning", ["method", "final test accuracy, %", "mean over tasks"], rows)
    print(f"\nThe head took {metrics['head/fit_seconds']:.0f} s a trial, with ridge {metrics['head/ridge']:.3g}.")


if __name__ == "__main__":
    main(["experiment=incremental", *sys.argv[1:]])
