"""Fit the constants of the head's probabilities on generated problems, and check them on real ones.

The constants minimise the test rows' log-loss, and the distance of each class's mean probability from its rate. CSV
files, whose last column is the class, are only checked. It starts from the present constants, and takes a few minutes.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

from elmhead import OSELM
from elmhead.head.confidence import CONSTANTS, Constants, Link
from markdown_table import table


class Case(NamedTuple):
    name: str
    estimate: object
    inputs: int
    scores: torch.Tensor  # of test rows
    truth: torch.Tensor  # their class numbers
    weight: torch.Tensor  # their shares, which add up to 1


def class_rates(random, classes):
    rates = 1 / np.arange(1, classes + 1) ** random.choice([0, 0, 1])
    if classes <= 10 and random.random() < 0.5:
        rates[-1] = rates[:-1].sum() * 10 ** random.uniform(-3, -1)
    return rates / rates.sum()


def clusters(random, rows, inputs, rates):
    """Like a network's features: a few clouds a class, stretched along some directions, with long tails."""
    classes, clouds = len(rates), random.choice([1, 1, 3])
    y, rank = random.choice(classes, rows, p=rates), min(inputs, max(classes, 8))
    centres = random.normal(size=(classes, clouds, rank)) * random.uniform(1, 3.5 + np.log(classes)) / np.sqrt(2 * rank)
    if random.random() < 0.3:  # the last class lies inside the first
        centres[-1] = centres[0] + (centres[-1] - centres[0]) * random.uniform(0, 0.5)
    noise = random.normal(size=(rows, inputs)) * np.exp(random.normal(0, random.uniform(0, 0.3), (rows, 1)))
    noise[:, :rank] += centres[y, random.integers(clouds, size=rows)]
    stretch = np.arange(1, inputs + 1) ** -random.uniform(0, 1)
    return noise * stretch @ np.linalg.qr(random.normal(size=(inputs, inputs)))[0], y


def regions(random, rows, inputs, rates):
    """Like a table: the classes' chances are a random smooth function of a few of the columns."""
    x, used = random.normal(size=(rows, inputs)), min(inputs, random.integers(2, 7))
    logits = np.tanh(x[:, :used] @ random.normal(size=(used, 12)) * random.uniform(0.3, 1.2) + random.normal(size=12))
    logits = logits @ random.normal(size=(12, len(rates)))
    logits *= 10 ** random.uniform(-0.5, 1.3) / logits.std(0)
    chances = torch.tensor(logits).softmax(1).numpy()
    for _ in range(30):  # until the classes have their rates
        chances *= rates / chances.mean(0)
        chances /= chances.sum(1, keepdims=True)
    return x, (chances.cumsum(1)[:, :-1] < random.random((rows, 1))).sum(1)


def case_of(name, x, y, rows, hidden=600, **settings):
    """A head's scores for the rows after the first `rows`. Common classes are thinned out, and weigh more for it."""
    head = OSELM(hidden, **settings).fit(x[:rows], y[:rows])
    x, y = x[rows:], y[rows:]
    groups = [np.flatnonzero(y == label) for label in head.classes_]
    most = max(3000 // len(groups), 20)
    taken = np.concatenate([group[:most] for group in groups])
    weight = np.concatenate([np.full(len(group[:most]), max(len(group) / most, 1)) for group in groups])
    truth = torch.tensor(head.classes_.searchsorted(y[taken]))
    estimate = head._fitted().estimate()
    return Case(name, estimate, x.shape[1], head(x[taken]), truth, torch.tensor(weight / weight.sum()))


def generated(seed):
    random = np.random.default_rng(seed)
    kind = (clusters, regions)[seed % 2]
    classes = random.choice([2, 2, 3, 5, 10, 30, 60, 150] if kind is clusters else [2, 2, 2, 3, 5, 10])
    inputs = random.choice([4, 16, 64, 256] if kind is clusters else [2, 4, 8, 16, 40])
    rates = class_rates(random, classes)
    rows = int(min(10 ** random.uniform(0.4, 2.7) / rates.min(), 20_000))
    x, y = kind(random, rows + 15_000, max(inputs, classes // 2), rates)
    return case_of(kind.__name__, x, y, rows, random.choice([100, 600]), direct=random.random() < 0.3)


def measures(case, constants):
    """The log-loss over that of the class rates alone; each class's log of mean probability over rate; and ECE."""
    log_p = Link.of(case.estimate, case.inputs, False, 1.0, constants).logits(case.scores).log_softmax(1)
    rates = torch.zeros(log_p.shape[1]).double().index_add(0, case.truth, case.weight).clamp(min=1e-9)
    loss = (case.weight * log_p.gather(1, case.truth[:, None])[:, 0]).sum() / (rates * rates.log()).sum()
    off = (case.weight @ log_p.exp() / torch.tensor(case.estimate.means)).log()
    top, predicted = log_p.detach().max(1)
    gaps = case.weight * (top.exp() - (predicted == case.truth).double())
    return loss, off, float(torch.bincount((top.exp() * 10).long().clamp(max=9), gaps).abs().sum())


def fitted(cases, steps):
    values = torch.tensor(CONSTANTS, dtype=torch.float64, requires_grad=True)
    search = torch.optim.LBFGS([values], max_iter=steps, line_search_fn="strong_wolfe")

    def cost():
        search.zero_grad()
        found = [measures(case, Constants(*values)) for case in cases]
        total = sum((loss + 0.05).log() + 0.2 * off.square().mean() for loss, off, _ in found) / len(cases)
        total.backward()
        return total

    search.step(cost)
    return Constants(*(round(value, 2) for value in values.tolist()))


def real(paths):
    sets = {load.__name__[5:]: load(return_X_y=True) for load in (load_digits, load_wine, load_breast_cancer)}
    for path in paths:
        frame = pd.read_csv(path)
        sets[path.stem] = pd.get_dummies(frame.iloc[:, :-1]).to_numpy(float), pd.factorize(frame.iloc[:, -1])[0]
    for name, (x, y) in sets.items():
        order = np.random.default_rng(0).permutation(len(y))
        yield name, [case_of(name, x[order], y[order], len(y) // 2)]


def report(groups, constants):
    for name, cases in groups:
        _, offs, errors = zip(*(measures(case, constants) for case in cases), strict=True)
        rare = np.exp([float(off[case.estimate.means.argmin()]) for case, off in zip(cases, offs, strict=True)])
        ratios = " to ".join(dict.fromkeys(f"{ratio:.2f}" for ratio in np.quantile(rare, [0.1, 0.9])))
        yield name, f"{np.mean(errors):.3f}", f"{max(errors):.3f}", ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--problems", type=int, default=240, help="to fit on; half as many others are checked")
    parser.add_argument("--steps", type=int, default=60)
    arguments = parser.parse_args()
    count = arguments.problems
    constants = fitted([generated(seed) for seed in range(count)], arguments.steps)
    print(constants)
    others = [generated(seed) for seed in range(count, count + count // 2)]
    rare = [case for case in others if case.estimate.means.min() < 0.01 and len(case.estimate.means) <= 10]
    groups = [("generated", others), *[("those with a rare class", rare)] * bool(rare), *real(arguments.files)]
    header = ["problems", "mean ECE", "worst ECE", "rarest class's mean probability over its rate, 10% to 90%"]
    table("Problems that were not fitted on", header, list(report(groups, constants)))
