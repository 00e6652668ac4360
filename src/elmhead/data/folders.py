"""Folders of pictures or text files, with one subfolder for each class."""

import os
import re
import unicodedata
from pathlib import Path

import numpy as np

from elmhead.data.sources import Items

PICTURES = """
    apng avif avifs blp bmp bw cur dcx dds dib fit fits flc fli ftc ftu gbr gif icb icns ico im j2c j2k jfif jif jp2 jpc
    jpe jpeg jpf jpg jpx mpo msp pbm pcd pcx pfm pgm png pnm ppm psd pxr qoi ras rgb rgba sgi tga tif tiff vda vst webp
    xbm xpm
"""
NEED_PLUGINS = "heic heif jxl"  # Pillow alone cannot read these; such a file is named, and not silently left out
SUFFIXES = {"images": {*PICTURES.split(), *NEED_PLUGINS.split()}, "texts": {"txt", "md", "text"}}
ADVICE = "Put each class's files in a subfolder named after it; `elmhead update` also takes --label."
SPLIT = re.compile(r"(train|val|test)(ing|id|idation)?[ _-]?(set|data|images)?", re.IGNORECASE)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        visible = [entry for entry in found if not entry.name.startswith((".", "__MACOSX", "@eaDir"))]
    return sorted(visible, key=lambda entry: entry.name)


def _is(entry: os.DirEntry[str], kind: str) -> bool:
    return entry.name.rpartition(".")[2].lower() in SUFFIXES[kind] and "." in entry.name and not entry.is_dir()


def subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}.")
    return [folder / entry.name for entry in _entries(folder) if entry.is_dir()]


def files_in(folder: Path, kind: str, inside: tuple[Path, ...] = ()) -> list[Path]:
    """The visible files of one kind, at any depth, in a fixed order. `inside` holds the folders that led here."""
    files: list[Path] = []
    if (real := folder.resolve()) in inside:  # a link that leads back up
        return files
    for entry in _entries(folder):
        if entry.is_dir():
            files += files_in(folder / entry.name, kind, (*inside, real))
        elif _is(entry, kind):
            files.append(folder / entry.name)
    return files


def splits_of(folder: Path) -> dict[str, Path]:
    """The train, val and test folders, or just `folder` as train where it has no such subfolders."""
    found = {match[1].lower(): path for path in subfolders(folder) if (match := SPLIT.fullmatch(path.name))}
    # "train" may be a class, beside "plane" and "ship".
    return found if "train" in found and subfolders(found["train"]) else {"train": folder}


def read_classes(folder: Path, kind: str | None = None, only: tuple[str, ...] = ()) -> tuple[Items, np.ndarray]:
    """The files under each subfolder, labelled with its name. Pictures win over texts unless `kind` is given."""
    classes = [path for path in subfolders(folder) if not only or path.name in only]
    if not classes:
        raise ValueError(f"{folder} has no subfolders. {ADVICE}")
    if loose := [entry.name for entry in _entries(folder) if _is(entry, "images") and kind != "texts"]:
        raise ValueError(f"{folder / loose[0]} is in no class folder. {ADVICE}")
    for tried in [kind] if kind else SUFFIXES:
        files = [files_in(path, tried, (folder.resolve(),)) for path in classes]
        if any(files):
            break
    for path, found in zip(classes, files, strict=True):
        if not found:
            wanted = " or ".join([tried] if any(files) or kind else SUFFIXES)
            raise ValueError(f"The class folder {path} holds no {wanted}.")
    names = [class_name(path) for path in classes]
    return Items(tried, [file for found in files for file in found]), np.repeat(names, [len(f) for f in files])


def class_name(folder: Path) -> str:
    """The folder's name as text, with any byte that is not UTF-8 written like \\xe9."""
    name = folder.name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", name)  # macOS decomposes accents
