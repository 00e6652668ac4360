"""The official archives of CIFAR and IMDb: downloaded or placed by hand, and checked either way."""

import contextlib
import hashlib
import http.client
import io
import os
import re
import shutil
import tarfile
import urllib.request
from pathlib import Path

import numpy as np
from filelock import FileLock

from elmhead.data.sources import Items
from elmhead.progress import progress

IMDB = ("http://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz", "7c2ac02c03563afcf9b574c7e56c153a")
REVIEW = re.compile(r"aclImdb/((?:train|test)/(?:neg|pos)/\d+_\d+\.txt)")


def archive(url: str, md5: str, folder: Path) -> Path:
    path = folder / url.rpartition("/")[2]
    candidate = path if path.exists() else _download(url, path)
    with candidate.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if found != md5:
        raise ValueError(f"{candidate} has md5 {found}, not {md5}. Delete it, and run again or get it from {url}.")
    return candidate.replace(path)


def _download(url: str, path: Path) -> Path:
    partial = path.with_name(f"{path.name}.partial")
    try:
        with (
            urllib.request.urlopen(url, timeout=30) as response,
            partial.open("wb") as file,
            progress(f"Downloading {path.name}", int(response.headers["Content-Length"] or 0), "B") as bar,
        ):
            while block := response.read(2**16):
                bar.update(file.write(block))
    except (OSError, http.client.HTTPException) as error:
        partial.unlink(missing_ok=True)
        raise OSError(f"Could not download {url} ({error}). Get that file and put it at {path.resolve()}.") from None
    return partial


def _turn(folder: Path, name: str) -> contextlib.AbstractContextManager[object]:
    """Jobs take turns to download and unpack. In a read-only folder, none can."""
    return FileLock(folder / f".{name}.lock") if os.access(folder, os.W_OK) else contextlib.nullcontext()


def cifar(name: str, folder: Path) -> dict[str, tuple[Items, np.ndarray]]:
    from torchvision.datasets import CIFAR10, CIFAR100

    kind, parts = {"cifar10": CIFAR10, "cifar100": CIFAR100}[name], {}
    folder.mkdir(parents=True, exist_ok=True)
    with _turn(folder, name), contextlib.redirect_stdout(io.StringIO()):
        if not (folder / kind.base_folder).is_dir():
            archive(kind.url, kind.tgz_md5, folder)
        for split in ("train", "test"):
            found = kind(folder, train=split == "train", download=True)  # unpacks, and checks the inner files
            parts[split] = Items("images", found.data), np.array(found.classes)[found.targets]
    return parts


def imdb(folder: Path) -> Path:
    """The folder of labelled reviews, unpacked on first use."""
    reviews, partial = folder / "aclImdb", folder / "aclImdb.partial"
    folder.mkdir(parents=True, exist_ok=True)
    with _turn(folder, "imdb"):
        if not reviews.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
            with tarfile.open(archive(*IMDB, folder), "r|gz") as tar, progress("Unpacking", 50_000, " files") as bar:
                for member in tar:
                    if (match := REVIEW.fullmatch(member.name)) and (file := tar.extractfile(member)):
                        (partial / match[1]).parent.mkdir(parents=True, exist_ok=True)
                        (partial / match[1]).write_bytes(file.read())
                        bar.update()
            partial.rename(reviews)
    return reviews
