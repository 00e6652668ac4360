"""Real streams from river, row by row: each row is predicted and then learned, with default settings."""

import time

import numpy as np

from bench.isolate import isolated
from markdown_table import table

STREAMS = ("Phishing", "ImageSegments", "Bananas", "TrumpApproval")  # the last is a regression


def elmhead(is_regression):
    from elmhead import OSELM

    head = OSELM(task="regression" if is_regression else "classification")

    def predict_and_learn(row, target):
        x = np.array([list(row.values())], float)
        predicted = head.predict(x)[0] if head.rows_seen else None
        head.partial_fit(x, np.array([target]))
        return predicted

    return predict_and_learn


def forest(kind):
    def make(is_regression):
        from river import forest

        model = getattr(forest, kind + ("Regressor" if is_regression else "Classifier"))(seed=0)

        def predict_and_learn(row, target):
            predicted = model.predict_one(row)
            model.learn_one(row, target)
            return predicted

        return predict_and_learn

    return make


LEARNERS = {"elmhead": elmhead, "river's adaptive forest": forest("ARF"), "river's Mondrian forest": forest("AMF")}


def follow(learner, stream):
    """Accuracy in % or the mean absolute error, from the second row on, and the best of three times a row in ms."""
    from river import datasets

    rows, is_regression, times = list(getattr(datasets, stream)()), stream == STREAMS[-1], []
    for _ in range(3):
        step, start = LEARNERS[learner](is_regression), time.perf_counter()
        predicted = np.array([step(*row) for row in rows][1:])
        times.append((time.perf_counter() - start) / len(rows))
    truth = np.array([target for _, target in rows[1:]])
    score = f"{np.abs(predicted - truth).mean():.3f}" if is_regression else f"{100 * np.mean(predicted == truth):.1f}"
    return f"{score}, {1000 * min(times):.2f}"


def compare(device):
    rows = [[learner, *(isolated(follow, learner, stream) for stream in STREAMS)] for learner in LEARNERS]
    table("Accuracy in % (for the last, mean absolute error), and ms a row", ["", *STREAMS], rows)
