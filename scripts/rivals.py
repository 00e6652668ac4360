"""elmhead's defaults beside the script that users would write instead, on the same rows and the same backbone.

That script is logistic regression on features of length 1, with C chosen on validation rows, or gradient boosting for a
table. Tables of texts have the columns text and label; any other table's last column is its target.
"""

import argparse
import contextlib
import copy
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit, train_test_split
from sklearn.preprocessing import normalize

import elmhead
from bench.commands import run_timed
from markdown_table import mean_and_spread, table

USUAL = Path(__file__).parent / "usual"
NEW_CLASSES, NEW_EXAMPLES, SCRAMBLED, REFUSED = 10, 5, 0.05, 0.05


def train(rows, seed, *overrides, target="label"):
    with contextlib.redirect_stdout(sys.stderr):
        return elmhead.train(rows, target=target, overrides=[f"seed={seed}", "data.test_fraction=0", *overrides])


def logistic(x, y, seed, **settings):
    split = StratifiedShuffleSplit(1, test_size=0.2, random_state=seed)
    search = GridSearchCV(LogisticRegression(max_iter=300, **settings), {"C": [10, 30, 100]}, cv=split)
    return search.fit(normalize(x), y)


def cells(draws, form=".1f"):
    return [mean_and_spread(values, form) for values in zip(*draws, strict=True)]


class Texts:
    """Every model here has one backbone, so the test texts' features are computed once for each cut."""

    def __init__(self, arguments):
        self.rows, self.test = (pd.read_csv(path) for path in (arguments.train, arguments.test))
        self.overrides, self.seeds = arguments.overrides, range(arguments.draws)
        self.whole = train(self.rows, 0, *self.overrides)
        encoder = train(self.sample(2, 0), 0, *self.overrides, "elm.layer=features")
        self.x, self.x_test = (encoder.features(rows) for rows in (self.rows, self.test))
        self._by_cut = {"features": self.x_test}

    def test_features(self, model):
        if (cut := "+".join(model.cuts)) not in self._by_cut:
            self._by_cut[cut] = model.features(self.test)
        return self._by_cut[cut]

    def sample(self, examples, seed):
        return self.rows.groupby("label").sample(examples, random_state=seed) if examples else self.rows

    def right(self, rows, model, seed, **settings):
        """Which test rows elmhead gets right, and which the script does."""
        script = logistic(self.x[rows.index], rows.label, seed, **settings)
        answers = model.head.predict(self.test_features(model)), script.predict(normalize(self.x_test))
        return [found == self.test.label for found in answers]

    def accuracy(self, examples, seed):
        rows = self.sample(examples, seed)
        model = train(rows, seed, *self.overrides) if examples or seed else self.whole
        return [100 * right.mean() for right in self.right(rows, model, seed)]

    def new_classes(self, seed):
        """elmhead is updated with the new examples alone. The script is trained again on everything."""
        new = np.random.default_rng(seed).choice(self.rows.label.unique(), NEW_CLASSES, replace=False)
        old_rows, new_rows = self.rows[~self.rows.label.isin(new)], self.sample(NEW_EXAMPLES, seed)
        new_rows, is_new = new_rows[new_rows.label.isin(new)], self.test.label.isin(new)
        model = train(old_rows, seed, *self.overrides).update(new_rows)
        both = self.right(pd.concat([old_rows, new_rows]), model, seed, class_weight="balanced")
        return [100 * right[chosen].mean() for chosen in (is_new, ~is_new) for right in both]

    def audit(self, seed):
        """The share of the list's top, as long as the scrambled labels are many, that are those labels."""
        random, rows = np.random.default_rng(seed), self.rows.copy()
        chosen = random.choice(len(rows), round(SCRAMBLED * len(rows)), replace=False)
        classes, numbers = np.unique(rows.label, return_inverse=True)
        rows.loc[chosen, "label"] = classes[
            (numbers[chosen] + random.integers(1, len(classes), len(chosen))) % len(classes)
        ]
        top = [one["row"] for one in train(rows, seed, *self.overrides).audit(rows)[: len(chosen)]]
        return [100 * np.isin(top, chosen).mean()]

    def unknown(self, strange, examples, seed):
        model = train(self.sample(examples, seed), seed, *self.overrides) if examples or seed else self.whole
        return unknown_figures(model.head.familiarity(self.test_features(model)), model.familiarity(strange))


def unknown_figures(usual, strange):
    area = roc_auc_score([1] * len(usual) + [0] * len(strange), np.concatenate([usual, strange]))
    shares = np.mean(strange < np.quantile(usual, REFUSED)), np.mean(usual < REFUSED), np.mean(strange < REFUSED)
    return [100 * figure for figure in (area, *shares)]


UNKNOWN_HEADER = ["AUROC", "caught when 5% are refused", "refused by default", "caught by default"]


def texts(arguments):
    job = Texts(arguments)
    found = [[f"{n or 'all'}", *cells(job.accuracy(n, seed) for seed in job.seeds)] for n in (5, 10, None)]
    table("Accuracy, %", ["examples a class", "elmhead", "the script"], found)
    header = ["new, elmhead", "new, the script", "old, elmhead", "old, the script"]
    table("Recall after new classes, %", header, [cells(map(job.new_classes, job.seeds))])
    table("Audit", ["scrambled labels at the top, %"], [cells([job.audit(0)])])
    if arguments.strange:
        strange = pd.read_csv(arguments.strange)
        found = [[f"{n or 'all'}", *cells([job.unknown(strange, n, 0)])] for n in (10, None)]
        table("Unknown texts, %", ["examples a class", *UNKNOWN_HEADER], found)


def tables(arguments):
    def one_split(rows, seed):
        rows, test = train_test_split(rows, test_size=0.25, random_state=seed)
        model = train(rows, seed, *arguments.overrides, target=(target := rows.columns[-1]))
        is_number = model.head.task == "regression"
        boosting = (HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier)(random_state=seed)
        answers = model.predict(test), boosting.fit(rows.iloc[:, :-1], rows[target]).predict(test.iloc[:, :-1])
        if is_number:
            return [np.sqrt(np.mean((found - test[target]) ** 2)) for found in answers]
        return [100 * np.mean(found == test[target]) for found in answers]

    found = []
    for path in arguments.files:
        rows = pd.read_csv(path, skipinitialspace=True)
        rows = rows.astype(
            dict.fromkeys(rows.columns[:-1].difference(rows.select_dtypes("number").columns), "category")
        )
        draws = [one_split(rows, seed) for seed in range(arguments.draws)]
        found.append([path.stem, *cells(draws, ",.0f" if draws[0][0] > 1000 else ".2f")])
    table("Accuracy in %, or RMSE", ["table", "elmhead", "boosting"], found)


def strange_pictures(arguments):
    model = elmhead.load(arguments.model)
    found = unknown_figures(model.familiarity(arguments.usual), model.familiarity(arguments.strange))
    table("Unknown pictures, %", UNKNOWN_HEADER, [cells([found])])


def speed(arguments):
    """Whole processes, from the files to a scored model, with nothing cached but the downloaded weights."""
    path, name = arguments.path.resolve(), arguments.name
    if path.is_dir():
        script, data = "pictures.py", ["data=folder", "backbone=timm", "data.size=224"]
    else:
        script, data = "texts.py", ["data=table", "data.target=label", "backbone=hf"]
    with tempfile.TemporaryDirectory() as folder:
        settings = [*data, f"data.path={path}", f"backbone.name={name}", "cache_dir=cache", "hydra.run.dir=run"]
        ours = run_timed(folder, "elmhead-train", *settings, *arguments.overrides)
        accuracy = json.loads(Path(folder, "run", "metrics.json").read_text())["head/test_accuracy"]
        theirs = run_timed(folder, "python", USUAL / script, path, name)
    times = f"{ours.seconds:.1f}", f"{theirs.seconds:.1f}", f"{theirs.seconds / ours.seconds:.2f}x"
    header = ["elmhead, s", "the script, s", "lead", "elmhead, %", "the script, %"]
    table(name, header, [[*times, f"{100 * accuracy:.1f}", f"{100 * float(theirs.output):.1f}"]])


def precision(arguments):
    """A model trained in half precision, run both ways, beside one trained in float32."""
    fast, exact = (
        train(arguments.train, 0, *arguments.overrides, f"precision={way}", target=arguments.target)
        for way in ("auto", "float32")
    )
    crossed = copy.deepcopy(fast)
    crossed.precision = "float32"
    scores = [f"{100 * model.evaluate(arguments.test)['accuracy']:.2f}" for model in (fast, exact)]
    agreement = np.mean(fast.predict(arguments.test) == crossed.predict(arguments.test))
    table("Half precision, %", ["accuracy", "in float32", "agreement"], [[*scores, f"{100 * agreement:.2f}"]])


def parser():
    top = argparse.ArgumentParser(description=__doc__)
    sections = top.add_subparsers(required=True)

    def section(action, *paths):
        added = sections.add_parser(action.__name__)
        added.set_defaults(action=action)
        added.add_argument("--draws", type=int, default=3)
        added.add_argument("--overrides", nargs="*", default=[])
        for name in paths:
            added.add_argument(name, type=Path)
        return added

    section(texts, "train", "test").add_argument("--strange", type=Path, help="texts that belong to no class")
    section(tables).add_argument("files", type=Path, nargs="+")
    section(strange_pictures, "model", "usual", "strange")
    section(speed, "path").add_argument("name", help="of a timm model for class folders, or of a sentence encoder")
    section(precision, "train", "test").add_argument("--target")
    return top


if __name__ == "__main__":
    arguments = parser().parse_args()
    arguments.action(arguments)
