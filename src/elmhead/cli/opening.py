"""The model that a command's arguments name."""

import pkgutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from elmhead.backbones.custom import instance
from elmhead.kernels.memory import reuse_freed_blocks
from elmhead.model import Model, load
from elmhead.run_folder import model_file


def opened(arguments: Namespace, path: Path | None = None) -> Model:
    reuse_freed_blocks()
    module = instance(_named(arguments.module)) if arguments.module else None
    model = load(path or arguments.model, module)
    model.decimal, model.target, model.skip_unreadable = arguments.decimal, arguments.target, arguments.skip_unreadable
    model.precision = arguments.precision or model.precision
    return model


def _named(target: str) -> object:
    """The class or function that a user names, such as `package.Class`; it may be in the working folder."""
    sys.path.append("")
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import {target}: {error}") from error


@contextmanager
def changed_in_place(arguments: Namespace) -> Iterator[Model]:
    """Yield the model, and save it if the block changes it. A second command waits, then starts from the result."""
    from filelock import FileLock

    path = model_file(arguments.model).resolve()
    with FileLock(path.with_name(f".{path.name}.lock")):
        model = opened(arguments)
        before = model.history, model.classes_.tolist()
        yield model
        if (model.history, model.classes_.tolist()) != before:
            model.save(path)
