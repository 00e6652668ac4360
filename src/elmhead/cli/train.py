"""`elmhead-train` and `python train.py`: the Hydra entry point."""

import shlex
import sys
from functools import cache
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import CompactHydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from elmhead.cli import MISTAKES, debugging, quieten, tune_process
from elmhead.formats import printable
from elmhead.pipeline import CONF
from elmhead.pipeline.composing import uses_one_device
from elmhead.pipeline.overrides import command_line
from elmhead.run_folder import ERROR, METRICS, UNFINISHED


def train(config: DictConfig) -> float | None:
    """One job. Returns the head's validation accuracy, or its RMSE, for Hydra's sweepers."""
    quieten()
    context = HydraConfig.get()
    folder, in_sweep = Path(context.runtime.output_dir), context.mode == RunMode.MULTIRUN
    note = folder / ERROR
    if (folder / METRICS).exists():  # an earlier run's, which must not pass for the result of these settings
        note.write_text(f"{UNFINISHED}\n", "utf-8")
    try:
        if in_sweep:
            _refuse_many_devices(config, context)
        from elmhead.kernels.memory import reuse_freed_blocks
        from elmhead.pipeline.run import Sweep, run

        reuse_freed_blocks()
        sweep = Sweep(str(folder.parent), _swept_layers(Path(context.sweep.dir))) if in_sweep else None
        metrics = run(config, folder, sweep)
    except (*MISTAKES, OmegaConfBaseException) as error:
        message = printable(str(error), keep="\n")
        if in_sweep or note.exists():
            note.write_text(f"{message}\n", "utf-8")
        if in_sweep:  # Hydra runs the other jobs, and reports only the first failure
            print(f"Job {folder.name} failed: {message.splitlines()[0]}", file=sys.stderr)
        if debugging():
            raise
        raise CompactHydraException(f"Error: {message}") from None
    note.unlink(missing_ok=True)
    if in_sweep:
        print()
    return metrics.get("head/val_accuracy", metrics.get("head/val_rmse"))


def _sweep_overrides(sweep_folder: Path) -> list[Any]:
    """A job is told only its own values, so the sweep's come from the file that Hydra writes for it."""
    path = sweep_folder / "multirun.yaml"
    if not path.exists():
        return []
    saved = yaml.safe_load(path.read_text("utf-8"))["hydra"]
    swept = saved["sweeper"].get("params") or {}
    lines = [f"{key}={value}" for key, value in swept.items()] + saved["overrides"]["task"]
    return list({one.key_or_group: one for one in OverridesParser.create().parse_overrides(lines)}.values())


@cache
def _swept_layers(sweep_folder: Path) -> list[Any]:
    layers = [one for one in _sweep_overrides(sweep_folder) if one.key_or_group == "elm.layer"]
    return [value for one in layers if one.is_discrete_sweep() for value in one.sweep_iterator()]


def _refuse_many_devices(config: DictConfig, context: Any) -> None:
    """Each further process would run the whole sweep again."""
    if not uses_one_device(config):
        raise ValueError(
            "A sweep cannot use several devices in one job. Pretrain on them first, without -m:\n"
            f"  elmhead-train {shlex.join(context.overrides.task)}\n"
            "Then run the sweep with trainer.devices=1 trainer.num_nodes=1; it takes that backbone from the cache."
        )


def main() -> None:
    quieten()
    tune_process()
    try:
        sys.argv[1:] = command_line(sys.argv[1:])
    except ValueError as error:
        sys.exit(f"Error: {error}")
    try:
        hydra.main(str(CONF), "config", version_base="1.3")(train)()
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes pretraining from its last checkpoint.")
