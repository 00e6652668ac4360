"""The real pipeline, called from a script with the overrides of `train.py`. It leaves no run's folder."""

import tempfile
from pathlib import Path

from elmhead.cli import quieten
from elmhead.pipeline.composing import composed
from elmhead.pipeline.run import Run, Sweep

SWEEP = Sweep("script", ())  # consecutive runs on the same data and backbone share them, as a sweep's jobs do
FOLDER = tempfile.TemporaryDirectory()


def prepare(*overrides):
    """A run that has read its data."""
    quieten()
    return Run(composed(["~logger", *overrides])[0], Path(FOLDER.name), SWEEP)


def train(*overrides):
    """A run that has taught its heads, with its `metrics` and its `extracted.features`."""
    job = prepare(*overrides)
    job.teach()
    return job
