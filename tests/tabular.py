"""Reading a table as a run does, without a head."""

from pathlib import Path

import numpy as np

from elmhead.data.readers import TableFile
from elmhead.data.tables.table import Table

AUTO = ("images", "texts", "table", "arrays")


def read(source, target="y", takes=("table",), **settings):
    return TableFile("table", source, target=target, **settings).read(0, Path(), takes)


def load(source, target="y", **settings):
    """All rows encoded, the dataset and its encoder."""
    dataset = read(source, target, **settings)
    encoder = dataset.fit_encoder()
    return np.concatenate(list(dataset.encoded(encoder, np.arange(len(dataset.labels))))), dataset, encoder


def encoder_for(**columns):
    rows = len(next(iter(columns.values())))
    return load(columns | {"y": np.arange(rows) + 0.5}, val_fraction=0, test_fraction=0)[2]


def encode(encoder, source):
    return np.concatenate([encoder(batch) for batch in Table(source, expect=encoder.names).batches()])


def saved(folder, text, name="t.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name
