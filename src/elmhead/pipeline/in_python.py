"""`elmhead.train`: a run of the pipeline from Python, which leaves the caller's process as it was."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from elmhead.data.tables import is_table
from elmhead.noise import hushed
from elmhead.pipeline.composing import composed, uses_one_device
from elmhead.pipeline.overrides import as_typed

if TYPE_CHECKING:
    from elmhead.model import Model


def train(inputs: Any, labels: Any = None, target: Any = None, overrides: Sequence[str] = ()) -> "Model":
    """Train a model, print its scores and return it. `model.metrics` holds the scores, and `model.save` keeps it.

    Args:
        inputs: class folders, a table (a file, a DataFrame, a dict of columns or a list of dicts) or an .npz; or, with
            `labels`, texts, paths, PIL images or arrays.
        labels: a class, a number or a list of labels for each input, if the inputs do not carry their own.
        target: the column of a table that is to be predicted, or a list of them.
        overrides: settings as `elmhead-train` takes them, such as `["elm.hidden=2000", "backbone=quick"]`. With
            `hydra.run.dir=FOLDER`, the run also leaves its usual files there.
    """
    overrides = overrides.split() if isinstance(overrides, str) else list(overrides)
    inputs, data = _understood(inputs, labels)
    if target is not None and (labels is not None or data != "table"):
        raise ValueError("`target` names a column of a table, and takes the place of `labels`.")
    if any(override.partition("=")[0] in ("data", "data.path") for override in overrides):
        raise ValueError("The inputs take the place of data= and data.path=; leave those out of the overrides.")
    with hushed(), _process_kept(), TemporaryDirectory() as scratch:
        from elmhead.pipeline.config import checked
        from elmhead.pipeline.run import Run

        config, folder = composed([f"data={data}", *(as_typed(override, False) for override in overrides)])
        if not uses_one_device(config):
            raise ValueError("Several devices would each run your program again. Use elmhead-train for them.")
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        elif not any(override.lstrip("+~").startswith("logger") for override in overrides):
            config.logger = {}
        reader = checked(config).data.reader()
        given = {"inputs" if data == "python" else "path": inputs, "labels": labels}
        reader = replace(reader, target=reader.target if target is None else target, **given)
        return Run(config, folder or Path(scratch), reader=reader).complete(writes=folder is not None)


def _understood(inputs: Any, labels: Any) -> tuple[Any, str]:
    """The inputs, with a path as a Path, and the `data=` choice that reads them."""
    if not isinstance(inputs, str | os.PathLike):
        return inputs, "table" if is_table(inputs) else "python"
    path = Path(inputs).expanduser()
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a long text)
        raise FileNotFoundError(f"There is no file or folder {os.fspath(inputs):.200}.")
    if not path.is_dir() and path.suffix.lower() not in (".npz", ".npy"):
        return path, "table"
    if labels is not None or path.suffix.lower() == ".npy":
        return path, "python"
    return path, "folder" if path.is_dir() else "arrays"


@contextmanager
def _process_kept() -> Iterator[None]:
    """A run seeds torch, and looks for users' classes in the working folder."""
    import torch

    search_path = list(sys.path)
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            yield
    finally:
        sys.path[:] = search_path
