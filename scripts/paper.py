"""The experiments and baselines of "FnnmOS-ELM: A Flexible Neural Network Mixed Online Sequential Elm".

    python scripts/paper.py iris|imdb|cifar10|cifar100|variants [--seeds N] [overrides of train.py]

`variants` tries ways for a CIFAR-10 head to beat its backbone, and shows validation scores only.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from elmhead import OSELM
from elmhead.data.encoders import text_of
from markdown_table import mean_and_spread, table
from runs import prepare, train

CUTS = {"iris": [(3, 5), (4, 5)], "imdb": [(4, 10)], "cifar10": [(55, 600), (65, 9)], "cifar100": [(55, 850), (65, 70)]}
TRIALS = 5
VARIANTS = (
    "elm.layer=55",
    "elm.direct=true",
    "elm.hidden=2500",
    "elm.layer=[55,57,61,65]",
    "elm.layer=[29,41,55] elm.hidden=2500",
    "elm.layer=[29,41,55] elm.hidden=600 elm.direct=true",
    "elm.layer=[29,41,55] elm.hidden=2500 elm.direct=true",
)


class Results(defaultdict):
    """For each method, (test accuracy, trainable parameters, seconds) of every repeat."""

    def head(self, name, job):
        metrics = job.metrics
        self[name].append((metrics["head/test_accuracy"], metrics["head/parameters"], metrics["head/fit_seconds"]))
        self.spreads[name] = metrics["head/test_accuracy_std"]

    def backbone(self, name, job):
        self[name].append([job.metrics[f"backbone/{key}"] for key in ("test_accuracy", "parameters", "train_seconds")])

    def classic(self, name, model, x_train, y_train, x_test, y_test):
        start = time.perf_counter()
        model.fit(x_train, y_train)
        seconds = time.perf_counter() - start
        self[name].append((model.score(x_test, y_test), 0, seconds))

    def __init__(self):
        super().__init__(list)
        self.spreads = {}

    def rows(self):
        for name, repeats in self.items():
            accuracy, parameters, seconds = np.array(repeats).T
            spread = f" ± {100 * self.spreads[name]:.2f}" if len(repeats) == 1 and self.spreads.get(name) else ""
            size = f"{parameters[0]:,.0f}" if parameters[0] else "-"
            yield name, mean_and_spread(100 * accuracy) + spread, size, f"{np.median(seconds):.3g}"


def iris(results, overrides):
    dataset = prepare("data=iris", *overrides).dataset
    x, y = dataset.sources[0].items, dataset.labels
    models = {
        "SVM": SVC(),
        "logistic regression": LogisticRegression(max_iter=1000),
        "decision tree": DecisionTreeClassifier(random_state=0),
        "k-NN": KNeighborsClassifier(),
    }
    for name, model in models.items():
        results.classic(name, model, x[dataset.train], y[dataset.train], x[dataset.test], y[dataset.test])


def imdb(results, overrides):
    for name in ("rnn", "lstm"):
        job = train("data=imdb", f"backbone={name}", *overrides)
        results.backbone(f"{name}, states averaged", job)
        results.head(f"{name}, states averaged, default head", job)
    dataset = prepare("data=imdb", "backbone=lstm", *overrides).dataset
    texts, y = np.array([text_of(file) for source in dataset.sources for file in source.items], object), dataset.labels
    words = TfidfVectorizer()
    parts = (
        words.fit_transform(texts[dataset.train]),
        y[dataset.train],
        words.transform(texts[dataset.test]),
        y[dataset.test],
    )
    models = {
        "logistic regression": LogisticRegression(),
        "naive Bayes": MultinomialNB(),
        "SGD": SGDClassifier(random_state=0),
    }
    for name, model in models.items():
        results.classic(f"TF-IDF, {name}", model, *parts)


def cifar(results, overrides, name):
    job = train(f"experiment={name}", *overrides)
    dataset, features = job.dataset, job.extracted.features
    y = torch.from_numpy(dataset.classes.searchsorted(dataset.labels))
    for trial in range(TRIALS):
        start, layer = time.perf_counter(), job.new_head(trial).calibrate(features[dataset.train[:1]])
        beta = (
            torch.linalg.pinv(layer.activations(features[dataset.train])).cpu()
            @ torch.eye(y.max() + 1).double()[y[dataset.train]]
        )
        seconds, scores = time.perf_counter() - start, layer.activations(features[dataset.test]).cpu() @ beta
        results["batch CNN-ELM by pseudo-inverse"].append(
            (float((scores.argmax(1) == y[dataset.test]).double().mean()), beta.numel(), seconds)
        )
    rest = [override for override in overrides if not override.startswith(("backbone", "trainer"))]
    pixels = train(f"data={name}", "backbone=none", f"elm.hidden={CUTS[name][0][1]}", f"elm.trials={TRIALS}", *rest)
    results.head("OS-ELM on raw pixels", pixels)
    results.head("ELM-LRF", train(f"data={name}", "backbone=lrf", "elm.hidden=0", "elm.direct=true", *rest))


def reproduce(name, seeds, overrides, baselines=True):
    results, trials = Results(), f"elm.trials={TRIALS if seeds == 1 else 1}"
    for seed in range(seeds):
        own = [*overrides, f"seed={seed}"]
        for number, (layer, hidden) in enumerate(CUTS[name]):
            job = train(f"experiment={name}", f"elm.layer={layer}", f"elm.hidden={hidden}", trials, *own)
            if not number:
                results.backbone("backbone alone", job)
            results.head(f"paper's recipe, i={layer}, S={hidden}", job)
        same_backbone = ["backbone.pool=last"] * (name == "imdb")
        results.head("our defaults, all rows", train(f"data={name}", *same_backbone, trials, *own))
        if baselines:
            {"iris": iris, "imdb": imdb}.get(name, lambda *arguments: cifar(*arguments, name))(results, own)
    table(f"{name}, seeds: {seeds}", ["method", "test accuracy, %", "trainable parameters", "seconds"], results.rows())


def mirrored(overrides):
    """Validation accuracies of default heads that also learn each training picture's mirror image."""
    job = train(*overrides)
    dataset, features, rows, cut = job.dataset, job.extracted.features, np.sort(job.dataset.train), job.finish().cut
    flipped = torch.cat([cut(torch.tensor(batch).flip(3)) for batch in dataset.encoded(job.prepared.encoder, rows)])
    x, y = torch.cat([features[rows], flipped]), np.tile(dataset.labels[rows], 2)
    heads = (OSELM(seed=trial).fit(x, y) for trial in range(TRIALS))
    return [100 * np.mean(head.predict(features[dataset.val]) == dataset.labels[dataset.val]) for head in heads]


def variants(overrides):
    overrides, rows = ["data=cifar10", *overrides], []
    for change in VARIANTS:
        metrics = train(*overrides, *change.split(), "elm.trials=3", "elm.chunk=50000").metrics
        rows.append(
            [f"`{change}`", f"{100 * metrics['head/val_accuracy']:.2f} ± {100 * metrics['head/val_accuracy_std']:.2f}"]
        )
    rows = [["backbone alone", f"{100 * metrics['backbone/val_accuracy']:.2f}"], *rows]
    table(
        "Variants",
        ["head", "validation accuracy, %"],
        [*rows, ["mirrored copies", mean_and_spread(mirrored(overrides))]],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=[*CUTS, "variants"])
    parser.add_argument("--seeds", type=int, default=1, help="with 1, the spread is over five hidden layers")
    parser.add_argument("--no-baselines", action="store_true", help="just the backbone and its heads")
    arguments, overrides = parser.parse_known_args()
    if arguments.what == "variants":
        variants(overrides)
    else:
        reproduce(arguments.what, arguments.seeds, overrides, not arguments.no_baselines)
