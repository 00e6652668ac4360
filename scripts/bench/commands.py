"""Whole commands as users type them, on generated files of two sizes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from markdown_table import table


class Timed(NamedTuple):
    seconds: float
    mebibytes: float  # at the peak
    output: str


def run_timed(folder, program, *arguments):
    command, start = [Path(sys.executable).with_name(program), *arguments], time.perf_counter()
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=subprocess.PIPE) as process,
    ):
        errors, (_, status, usage) = process.stderr.read(), os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(errors.decode())
        output.seek(0)
        return Timed(seconds, usage.ru_maxrss / 1024, output.read().decode())


def timed(folder, *command):
    found = run_timed(folder, *command)
    return f"{found.seconds:.1f} s, {found.mebibytes:,.0f} MiB"


def write_table(path, rows, random):
    with path.open("w") as file:
        file.write(",".join([*"abcdefghij", "kind", "label"]) + "\n")
        for _ in range(rows // 1000):
            x = random.normal(size=(1000, 10))
            np.savetxt(file, np.column_stack([x, x[:, 1] > 1, x[:, 0] > 0]), "%.4f," * 10 + "k%d,c%d")


def write_files(path, count, random, suffix):
    for number in range(count):
        file = path / f"class{number % 4}" / f"{number}.{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        if suffix == "txt":
            file.write_text(" ".join(f"w{word}" for word in random.zipf(1.3, 230)))
        else:
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(file)


KINDS = {
    "table rows": ((100_000, 1_000_000), "in.csv", ["data=table", "data.target=label"]),
    "pictures": ((3000, 30_000), "in", ["data=folder", "backbone=lrf", "backbone.grid=3"]),
    "texts": ((2000, 20_000), "in", ["data=folder", "backbone=rnn", "trainer.max_epochs=1"]),
}


def commands(device):
    random, rows = np.random.default_rng(0), []
    for kind, (sizes, name, settings) in KINDS.items():
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / name
                if kind == "table rows":
                    write_table(path, size, random)
                else:
                    write_files(path, size, random, "txt" if kind == "texts" else "png")
                train = timed(
                    folder, "elmhead-train", *settings, f"data.path={name}", "cache_dir=c", "hydra.run.dir=run"
                )
                shutil.copytree(Path(folder, "run"), Path(folder, "copy"))
                after = [timed(folder, "elmhead", action, "run", name) for action in ("predict", "evaluate", "audit")]
                after.append(timed(folder, "elmhead", "update", "copy", name, "--again"))
                after.append(timed(folder, "elmhead", "merge", "run", "run", "copy", "--out", "merged"))
                rows.append([f"{size:,} {kind}", train, *after])
    header = ["input", "elmhead-train", "predict", "evaluate", "audit", "update", "merge"]
    table("Commands by the size of their input", header, rows)
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder) / "in", 40, random, "png")
        first = ("data=folder", "data.path=in", "backbone=vgg16", "trainer.max_epochs=1")
        timed(folder, "elmhead-train", *first, "cache_dir=c", "hydra.run.dir=run")
        fixed = {
            "importing torch": ("python", "-c", "import torch"),
            "elmhead --help": ("elmhead", "--help"),
            "elmhead-train --help": ("elmhead-train", "--help"),
            "predict, one picture, full-width VGG16": ("elmhead", "predict", "run", "in/class0/0.png"),
            "update, one picture: load and save": ("elmhead", "update", "run", "in/class0/0.png", "--label=new"),
            "export": ("elmhead", "export", "run", "run.onnx"),
            "report": ("elmhead", "report", "run"),
        }
        table("Fixed costs", ["command", "time"], [[name, timed(folder, *command)] for name, command in fixed.items()])
