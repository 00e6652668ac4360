"""`elmhead-train` and `python train.py`: the Hydra entry point."""

import re
import shlex
import sys
from functools import cache
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import CompactHydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from elmhead.cli import CONF, MISTAKES, debugging, quieten, tune_process
from elmhead.run_folder import ERROR, METRICS, UNFINISHED

NAMES = ("data.path", "data.test_path", "data.target", "data.text", "backbone.weights", "cache_dir", "hydra.run.dir")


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
        from elmhead.pipeline.run import Sweep, run

        sweep = Sweep(str(folder.parent), _swept_layers(Path(context.sweep.dir))) if in_sweep else None
        metrics = run(config, folder, sweep)
    except (*MISTAKES, OmegaConfBaseException) as error:
        if in_sweep or note.exists():
            note.write_text(f"{error}\n", "utf-8")
        if in_sweep:  # Hydra runs the other jobs, and reports only the first failure
            print(f"Job {folder.name} failed: {str(error).splitlines()[0]}", file=sys.stderr)
        if debugging():
            raise
        raise CompactHydraException(f"Error: {error}") from None
    note.unlink(missing_ok=True)
    if in_sweep:
        print()
    return metrics.get("head/val_accuracy", metrics.get("head/val_rmse"))


def _sweep_overrides(sweep_folder: Path) -> list[Any]:
    """A job is told only its own values, so the sweep's come from the file that Hydra writes for it."""
    path = sweep_folder / "multirun.yaml"
    if not path.exists():
        return []
    saved = OmegaConf.load(path).hydra
    lines = [f"{key}={value}" for key, value in (saved.sweeper.get("params") or {}).items()] + list(
        saved.overrides.task
    )
    return list({one.key_or_group: one for one in OverridesParser.create().parse_overrides(lines)}.values())


@cache
def _swept_layers(sweep_folder: Path) -> list[Any]:
    layers = [one for one in _sweep_overrides(sweep_folder) if one.key_or_group == "elm.layer"]
    return [value for one in layers if one.is_discrete_sweep() for value in one.sweep_iterator()]


def _refuse_many_devices(config: DictConfig, context: Any) -> None:
    """Lightning starts each further process by running the command again, which would run the whole sweep again."""
    devices = config.trainer.devices
    if config.trainer.num_nodes > 1 or not (devices == 1 or (OmegaConf.is_list(devices) and len(devices) == 1)):
        raise ValueError(
            "A sweep cannot use several devices in one job. Pretrain on them first, without -m:\n"
            f"  elmhead-train {shlex.join(context.overrides.task)}\n"
            "Then run the sweep with trainer.devices=1 trainer.num_nodes=1; it takes that backbone from the cache."
        )


def quoted(argument: str) -> str:
    """Hydra's grammar refuses accents and brackets outside quotes, which file and column names often have."""
    key, _, value = argument.partition("=")
    if key in NAMES and re.search(r"[^ -~]|[()\[\]=&#!;'^<>]", value) and not value.startswith(("'", '"')):
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return argument


def main() -> None:
    quieten()
    tune_process()
    sys.argv[1:] = map(quoted, sys.argv[1:])
    try:
        hydra.main(str(CONF), "config", version_base="1.3")(train)()
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes pretraining from its last checkpoint.")
