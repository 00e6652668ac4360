"""The files that a training run leaves. Imports nothing heavy, so that a mistyped path is refused at once."""

import os
from pathlib import Path

MODEL, METRICS, DETAILS, ERROR = "model.safetensors", "metrics.json", "run.json", "error.txt"
HELD_OUT = "held_out.csv"
UNFINISHED = "it has not finished"


def model_file(path: str | os.PathLike[str]) -> Path:
    """`path` itself, or the model in it if it is a run's folder."""
    return Path(path) / MODEL if Path(path).is_dir() else Path(path)
