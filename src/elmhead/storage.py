"""Files: safetensors with a JSON header, a format version and a checksum, written whole or not at all."""

import json
import os
import re
import shutil
import sys
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

FORMAT = 2
OPENERS = {"head": "OSELM.load", "model": "elmhead.load"}


@dataclass
class Origin:
    """The files that an object was read from or written to, with the checksum that each had then."""

    checksums: dict[str, int] = field(default_factory=dict)

    def require_unchanged(self, target: Path) -> None:
        if str(target) not in self.checksums:
            return
        try:
            tensors, facts = _contents(target)
        except (FileNotFoundError, ValueError):  # nothing is left to lose
            return
        if (facts.get("checksum") or _checksum(tensors, facts)) != self.checksums[str(target)]:
            raise ValueError(
                f"{target} has changed since it was loaded, and saving would lose that change. "
                "Load it again and repeat your update, or save under another name."
            )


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


@contextmanager
def _turn_in(folder: Path) -> Iterator[None]:
    """Processes and threads take turns to write in a folder. No lock file stays behind."""
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(folder / ".elmhead.lock"):
            yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(handle, fcntl.LOCK_UN)  # closing would not do it, if a process was forked meanwhile
        os.close(handle)


def write(
    path: str | os.PathLike[str],
    kind: str,
    tensors: dict[str, Tensor],
    facts: dict[str, Any],
    origin: Origin | None = None,
) -> None:
    """`facts` is anything that JSON can hold. With an `origin`, a file that someone else has changed is kept."""
    target, origin = Path(path).resolve(), origin or Origin()
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    facts = {"format": FORMAT, "kind": kind, **facts}
    checksum = _checksum(tensors, facts)
    with _turn_in(target.parent):
        origin.require_unchanged(target)
        _remove_leftovers(target)
        try:
            # safetensors makes a temporary file of its own. In this folder, one that a kill leaves can be found.
            with replacing(path) as partial, TemporaryDirectory(".partial", f".{target.name}.", target.parent) as home:
                save_file(tensors, Path(home, "file"), {"elmhead": json.dumps(facts | {"checksum": checksum})})
                Path(home, "file").replace(partial)
        except SafetensorError as error:
            raise OSError(f"Could not write {path}: {error}") from None
        origin.checksums[str(target)] = checksum


def _remove_leftovers(target: Path) -> None:
    """Of writes that were killed."""
    for leftover in target.parent.iterdir():
        if re.fullmatch(rf"\.{re.escape(target.name)}\.\w+\.partial", leftover.name):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


def _checksum(tensors: dict[str, Tensor], facts: dict[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps(facts).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        flat = tensor.as_strided([tensor.numel()], [1])  # a reshape leaves any stride on one value, or none
        checksum = zlib.crc32(flat.view(torch.uint8).numpy().data, checksum)
    return checksum


def _contents(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with safe_open(path, "pt") as file:
            header = (file.metadata() or {}).get("elmhead")
            if header is None:
                raise ValueError(f"{path} is a safetensors file that elmhead did not write.")
            return {name: file.get_tensor(name) for name in file.keys()}, json.loads(header)  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a safetensors file ({error}).") from None


@contextmanager
def reading(
    path: str | os.PathLike[str], kind: str, origin: Origin | None = None
) -> Iterator[tuple[dict[str, Tensor], dict[str, Any]]]:
    """Yield a file's tensors and facts. Parts that the block finds missing or misshapen are reported as damage."""
    try:
        tensors, facts = _contents(path)
        if facts["format"] > FORMAT:
            raise ValueError(
                f"{path} has format {facts['format']}, newer than this elmhead's {FORMAT}; upgrade elmhead."
            )
        if facts["kind"] != kind:
            raise ValueError(f"{path} holds a {facts['kind']}; open it with {OPENERS[facts['kind']]}.")
        promised, checksum = facts.pop("checksum", None), _checksum(tensors, facts)
        if promised not in (None, checksum):  # format 1 has none
            raise ValueError(f"{path} is damaged: it no longer matches its checksum. Restore it from a copy.")
        yield tensors, facts
    except (KeyError, TypeError, IndexError, RuntimeError, json.JSONDecodeError) as error:
        if isinstance(error, RuntimeError) and re.search("out of memory|allocate memory", str(error)):
            raise MemoryError(f"There is not enough memory to open {path}: {error}") from error
        raise ValueError(f"{path} is damaged: {error!r}.") from error
    if origin:
        origin.checksums[str(Path(path).resolve())] = checksum


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
