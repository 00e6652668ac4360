"""Small made-up tables and reviews."""

import numpy as np
import pandas as pd

ALL_ROWS = ("data.val_fraction=0", "data.test_fraction=0")
WORDS = {"happy": ["good", "fine", "great"], "sad": ["bad", "poor", "awful"], "loud": ["bang", "crash", "boom"]}


def frame(labels, rows=60, seed=0):
    random, code = np.random.default_rng(seed), np.arange(rows) % len(labels)
    where = np.array([sum(label.encode()) % 19 for label in labels])[code]
    columns = {"x": where + random.normal(0, 0.1, rows), "kind": random.choice(["a", "b"], rows)}
    return pd.DataFrame(columns | {"label": np.array(labels)[code]})


def saved(table, path):
    table.to_csv(path, index=False)
    return path


def reviews(labels, rows=60):
    random = np.random.default_rng(0)
    y = np.resize(labels, rows)
    return [" ".join(["the", "film", *random.choice(WORDS[label], 1 + i % 6)]) for i, label in enumerate(y)], y
