"""Files: safetensors with a JSON header and a format version, written whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

FORMAT = 2
OPENERS = {"head": "OSELM.load", "model": "elmhead.load"}


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write. It takes the place of `path`, in one step, only if the block succeeds."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.touch()
        if target.exists():
            shutil.copymode(target, partial)
        mode = partial.stat().st_mode
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.chmod(mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], kind: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    header = json.dumps({"format": FORMAT, "kind": kind, **facts})
    with replacing(path) as partial:
        try:
            save_file(
                {name: t.detach().cpu().contiguous() for name, t in tensors.items()}, partial, {"elmhead": header}
            )
        except SafetensorError as error:
            raise OSError(f"Could not write {path}: {error}") from None


@contextmanager
def reading(path: str | os.PathLike[str], kind: str) -> Iterator[tuple[dict[str, Tensor], dict[str, Any]]]:
    """Yield a file's tensors and facts. Parts that the block finds missing or misshapen are reported as damage."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with safe_open(path, "pt") as file:
            header = (file.metadata() or {}).get("elmhead")
            tensors = {name: file.get_tensor(name) for name in file.keys()} if header else {}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a safetensors file ({error}).") from None
    if header is None:
        raise ValueError(f"{path} is a safetensors file that elmhead did not write.")
    try:
        facts = json.loads(header)
        if facts["format"] > FORMAT:
            raise ValueError(
                f"{path} has format {facts['format']}, newer than this elmhead's {FORMAT}; upgrade elmhead."
            )
        if facts["kind"] != kind:
            raise ValueError(f"{path} holds a {facts['kind']}; open it with {OPENERS[facts['kind']]}.")
        yield tensors, facts
    except (KeyError, TypeError, IndexError, RuntimeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}.") from error


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
