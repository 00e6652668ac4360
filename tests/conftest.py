import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir
from hypothesis import settings
from PIL import Image

from elmhead.cli import commands
from elmhead.pipeline import CONF

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
ROOT = Path(__file__).parent.parent


@pytest.fixture
def train(tmp_path):
    """Runs the real configs in this process, and returns the metrics with the run's `folder` and `model` file."""
    from elmhead.pipeline.run import run

    def train(*overrides, sweep=None):
        with initialize_config_dir(str(CONF), version_base="1.3"):
            fixed = [f"cache_dir={tmp_path / 'cache'}", "trainer.accelerator=cpu"]
            config = compose("config", [*fixed, *map(str, overrides)])
        folder = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        folder.mkdir()
        return run(config, folder, sweep) | {"folder": folder, "model": folder / "model.safetensors"}

    return train


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`elmhead.train` on the CPU with a small head, and a cache of its own."""
    from elmhead import train

    fixed = [f"cache_dir={tmp_path_factory.mktemp('cache')}", "trainer.accelerator=cpu", "elm.hidden=60"]
    return lambda inputs, labels=None, *overrides, target=None: train(inputs, labels, target, [*fixed, *overrides])


@pytest.fixture
def cuda_matmul():
    """CUDA's product settings, put back afterwards; monkeypatch cannot undo them."""
    before = torch.backends.cuda.matmul.fp32_precision
    yield torch.backends.cuda.matmul
    torch.backends.cuda.matmul.fp32_precision = before


@pytest.fixture
def elmhead(capsys):
    """Runs the `elmhead` command in this process, and returns its status, output and errors."""

    def elmhead(*arguments):
        capsys.readouterr()
        status = commands.main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return elmhead


@pytest.fixture
def shell(tmp_path):
    """Runs a command in an empty folder, with this environment's programs first on the path."""

    def shell(*command, check=True):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "ELMHEAD_CACHE": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(
            list(map(str, command)), cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    return shell


@pytest.fixture
def pictures(tmp_path):
    """Writes class folders of noisy pictures, each class in its own colour."""
    colours = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200), "grey": (120, 120, 120)}

    def pictures(name, classes=("red", "green"), count=12, seed=0):
        random = np.random.default_rng(seed)
        for label in classes:
            (tmp_path / name / label).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                pixels = random.normal(colours[label], 20, (16 + number, 20, 3)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(tmp_path / name / label / f"{number}.png")
        return tmp_path / name

    return pictures
