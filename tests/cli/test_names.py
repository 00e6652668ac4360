import json
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from elmhead.cli import train as command
from elmhead.pipeline.config import Config
from elmhead.pipeline.overrides import SETTINGS, as_typed, command_line, is_sweep

PARSER = OverridesParser.create()
PIECES = [*"aé1 0._e-,:=\\'\"[](){}$#~*\t\n日", "${", "${x}", "true", "null", "nan", "1.50"]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


def received(argument, sweeping=False):
    """The value that each job gets."""
    rewritten = as_typed(argument, sweeping)
    assert as_typed(rewritten, sweeping) == rewritten
    override = PARSER.parse_override(rewritten)
    jobs = [override]
    if override.is_sweep_override():
        jobs = [PARSER.parse_override(f"a={value}") for value in override.sweep_string_iterator()]
    return [OmegaConf.to_object(OmegaConf.create({"seed": 3, "a": job.value()}))["a"] for job in jobs]


def is_hydras_own(name):
    return (
        name[0] == name[-1] in "'\""
        or "\\," in name
        or "\\ " in name
        or "${." in name
        or ("${" in name and ":" in name)
    )


@settings(max_examples=100)
@given(NAMES, st.sampled_from(["data.text", "+data.picture", "++data.path", "cache_dir", "backbone.name"]))
def test_any_name_arrives_as_typed(name, key):
    assume(not is_hydras_own(name) and name != "null" and not name.startswith("~"))
    assert received(f"{key}={name}") == [name]


@settings(max_examples=30)
@given(st.lists(NAMES, min_size=2, max_size=3))
def test_lists_and_sweeps_keep_their_names(names):
    names = [f"x{name.translate(dict.fromkeys(map(ord, ',[](){')))}x" for name in names]
    assume(not any(map(is_hydras_own, names)))
    listed = f"[{', '.join(names)}]"
    assert received(f"data.ignore={listed}") == [names]
    assert received(f"data.target={','.join(names)},{listed}", sweeping=True) == [*names, names]


@pytest.mark.parametrize(
    ("argument", "sweeping", "values"),
    [
        ("data.path=2024_01", False, ["2024_01"]),
        ("data.target=null", False, ["null"]),
        ("data.test_path=null", False, [None]),
        ("data.target=[kg] net [g]", False, ["[kg] net [g]"]),
        (
            "data.ignore=[größe,007,true,size (w, h),'a,b]',mass [kg]]",
            False,
            [["größe", "007", "true", "size (w, h)", "a,b]", "mass [kg]"]],
        ),
        ("data.ignore=[]", False, [[]]),
        ("data.path='a, b'", True, ["a, b"]),
        ("data.path=a\\,b,1.0", True, ["a,b", "1.0"]),
        ("data.separator=,", True, [","]),
        ("backbone.name=choice(a, 1.50)", True, ["a", "1.50"]),
        ("hydra.sweep.dir=~/a,b", True, [f"{Path.home()}/a,b"]),
        ("hydra.run.dir=é/${seed}", False, ["é/3"]),
        ("data.path=${oc.select:none,${seed}}_,b", True, ["3_", "b"]),
        ("+backbone.drop_path=0.10", False, [0.1]),
    ],
)
def test_hydras_own_spellings_still_work(argument, sweeping, values):
    assert received(argument, sweeping) == values


def test_every_setting_can_be_interpolated_and_every_kind_of_sweep_is_known():
    assert {field.name for field in fields(Config)} <= set(SETTINGS.split("|"))
    assert all(is_sweep(["seed=1", one]) for one in ("-m", "--multirun", "sweep=layer", "hydra.mode=MULTIRUN"))
    assert not is_sweep(["sweep=null", "data.path=-m"])


def test_a_runs_folder_reaches_further_processes_or_is_refused():
    added_by_lightning = ['hydra.run.dir="a "b"\\"', "hydra.job.name=train_ddp_process_1"]
    assert received(command_line(added_by_lightning)[0]) == ['a "b"\\']
    with pytest.raises(ValueError, match="only to name a setting"):
        command_line(["hydra.run.dir=${nothing}"])


def test_a_run_takes_its_names_as_typed(tmp_path, monkeypatch):
    rows = "".join(f"{n % 7},{'ab'[n % 2]},{n % 2},{n % 3}\n" for n in range(60))
    (tmp_path / "2024_01, ${a}.csv").write_text(f"größe,1.50,x,1.5\n{rows}", "utf-8")
    names = ["data.path=2024_01, ${a}.csv", "data.target=1.50", "data.ignore=[größe]", "hydra.run.dir=2024.10"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["elmhead-train", "data=table", "cache_dir=007", "~logger", *names])
    command.main()
    assert json.loads((tmp_path / "2024.10" / "metrics.json").read_text())["head/test_accuracy"] == 1
    assert (tmp_path / "007" / "entries").is_dir()
