"""Each script under scripts/ runs, on the least data that reaches its code."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm

SCRIPTS = Path(__file__).parents[2] / "scripts"
TINY_VGG = ["backbone.width=0.05", "trainer.max_epochs=1", "trainer.accelerator=cpu"]


@pytest.fixture
def script(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setenv("ELMHEAD_CACHE", str(tmp_path / "cache"))
    return importlib.import_module


@pytest.fixture
def cifar(pictures, tmp_path):
    """Stands in for an unpacked CIFAR."""
    for seed, split in enumerate(("train", "test")):
        pictures(f"cifar/{split}", ("red", "green", "blue", "grey"), 20, seed)
    return f"data.path={tmp_path / 'cifar'}"


def table_of(capsys):
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    return {name: cells for name, *cells in rows}


def test_the_papers_iris(script, capsys):
    script("paper").reproduce("iris", 1, ["trainer.max_epochs=10"])
    found = table_of(capsys)
    assert float(found["SVM"][0]) > 90 and found["backbone alone"][1] == "131"


def test_the_papers_imdb(script, capsys, tmp_path):
    for number in range(80):
        split, (label, word) = ("train", "test")[number // 40], (("pos", "fine"), ("neg", "poor"))[number % 2]
        (folder := tmp_path / "imdb" / split / label).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(f"film {number} was {word}")
    script("paper").reproduce("imdb", 1, [f"data.path={tmp_path / 'imdb'}", "trainer.max_epochs=1"])
    assert table_of(capsys)["TF-IDF, naive Bayes"][0] == "100.00"


def test_the_papers_cifar_and_its_variants(script, cifar, capsys, monkeypatch):
    paper = script("paper")
    monkeypatch.setattr(paper, "TRIALS", 2)
    monkeypatch.setattr(paper, "VARIANTS", paper.VARIANTS[:2])
    paper.reproduce("cifar10", 1, [cifar, *TINY_VGG, "elm.max_width=100", "data.size=8"])
    assert {"batch CNN-ELM by pseudo-inverse", "ELM-LRF"} <= table_of(capsys).keys()
    paper.variants([cifar, *TINY_VGG, "data.size=8"])
    assert "mirrored copies" in table_of(capsys)


def test_class_incremental_learning(script, cifar, capsys, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **more))
    small = ["backbone.name=test_resnet", "data.size=32", "elm.layer=layer1", "elm.max_width=64", "elm.hidden=20"]
    script("incremental").main(["experiment=incremental", cifar, *small, "elm.tasks=2", "elm.ridge=1"])
    found = table_of(capsys)
    assert found["elmhead, task after task"][0] == found["the same hidden layers, all rows at once"][0]


def test_accuracy_without_the_peers(script, capsys, monkeypatch, tmp_path):
    accuracy, x = script("accuracy"), np.random.default_rng(0).normal(size=(80, 2))
    monkeypatch.setattr(accuracy, "peers", lambda _: {})
    monkeypatch.setattr(accuracy, "load_digits", lambda **_: (x, x[:, 0] > 0))
    np.savetxt(tmp_path / "line.csv", np.column_stack([x, x[:, 0]]), delimiter=",", header="a,b,y", comments="")
    accuracy.main([tmp_path / "line.csv"])
    classes, line = (float(cell.split()[0]) for cell in table_of(capsys)["elmhead"])
    assert classes > 80 and line < 0.3


def test_fitting_the_probabilities_lowers_their_loss(script):
    probabilities = script("probabilities")
    cases = [probabilities.generated(seed) for seed in (1, 3)]
    before, after = (
        sum(probabilities.measures(case, constants)[0] for case in cases)
        for constants in (probabilities.CONSTANTS, probabilities.fitted(cases, 3))
    )
    assert after < before


def test_the_critique(script, monkeypatch, tmp_path):
    critique = script("critique")
    monkeypatch.setattr(critique, "DRAWS", 1)
    critique.main(tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["sinc"] < 0.05
    assert len(list(tmp_path.glob("figure*.png"))) == 4


def test_the_rivals_on_a_table(script, capsys, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2))
    np.savetxt(tmp_path / "line.csv", np.column_stack([x, x[:, 0]]), delimiter=",", header="a,b,y", comments="")
    arguments = script("rivals").parser().parse_args(["tables", str(tmp_path / "line.csv"), "--draws=1"])
    arguments.action(arguments)
    ours, boosting = (float(cell.split()[0]) for cell in table_of(capsys)["line"])
    assert ours < boosting < 0.5


def test_the_benchmarks_parts(script, shell):
    head, networks = script("bench.head"), script("bench.networks")
    work = head.Work(1200, 100, True, 20, 3, 8)
    assert head.contend("elmhead", work, "float64", "cpu") > 0 and head.last_error("elmhead", work, "cpu") < 1e-4
    assert networks.feature_rates(0.05, 55, "cpu", rows=64)[2] < 1e-4
    assert networks.bare_rate(64, 1, 0.05, 16, "cpu") > 0 and networks.pipeline_rate(64, 1, 0.05, 16, "cpu") > 0
    assert "pretraining" in shell(sys.executable, SCRIPTS / "benchmark.py", "--help").stdout


def test_the_gpu_script_goes_on_after_a_failing_part_within_ten_minutes(tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\n")
    (tmp_path / "timeout").write_text('#!/bin/sh\necho "$2" >> "$0.log"\n[ "$5" != cifar100 ]\n')
    for name in ("python", "timeout"):
        (tmp_path / name).chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([SCRIPTS / "gpu.sh"], env=env, capture_output=True, text=True)
    limits = [int(line) for line in (tmp_path / "timeout.log").read_text().split()]
    assert done.returncode == 1 and done.stderr.count("Failed") == 1 and "cuda_graph=true" in done.stdout
    assert sum(limits) < 600
