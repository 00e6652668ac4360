"""A sweep's results as a ranked table, a CSV file and plots. Only validation scores rank or choose anything."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from matplotlib import ticker
from matplotlib.figure import Figure

from elmhead.formats import aligned, csv_writer, formatted, printable
from elmhead.run_folder import DETAILS, ERROR, METRICS, UNFINISHED

AXES = {"elm.hidden": "S", "elm.chunk": "D", "elm.layer": "i", "backbone": "backbone"}


@dataclass
class Job:
    name: str
    settings: dict[str, Any]
    metrics: dict[str, Any]
    curve: list[dict[str, float]]
    overrides: list[str]  # those that differ within the sweep, other than the AXES

    @property
    def measure(self) -> str:
        return "accuracy" if "head/val_accuracy" in self.metrics else "rmse"

    def score(self, split: str, part: str = "head") -> tuple[Any, Any]:
        key = f"{part}/{split}_{self.measure}"
        return self.metrics[key], self.metrics.get(f"{key}_std")


def read_jobs(folder: Path) -> tuple[list[Job], dict[str, str]]:
    """The finished jobs, best first, and what became of the others."""
    jobs, failed = [], {}
    for path in sorted(folder.rglob("overrides.yaml")):
        home = path.parent.parent
        name, error = str(home.relative_to(folder)), home / ERROR
        if (home / METRICS).exists() and not error.exists():
            details, metrics = (json.loads((home / file).read_text()) for file in (DETAILS, METRICS))
            jobs.append(Job(name, details["settings"], metrics, details["curve"], yaml.safe_load(path.read_bytes())))
        else:
            failed[name] = error.read_text("utf-8").partition("\n")[0] if error.exists() else UNFINISHED
    if not jobs:
        raise ValueError(f"{folder} holds no finished run." if folder.is_dir() else f"There is no folder {folder}.")
    if len({job.measure for job in jobs}) > 1 or any(job.score("val")[0] is None for job in jobs):
        raise ValueError(f"The runs in {folder} cannot be ranked: each needs a validation score of the same kind.")
    common = set.intersection(*(set(job.overrides) for job in jobs))
    for job in jobs:
        job.overrides = [o for o in job.overrides if o not in common and o.partition("=")[0] not in AXES]
    sign = -1 if jobs[0].measure == "accuracy" else 1
    return sorted(jobs, key=lambda job: (sign * job.score("val")[0], job.metrics["head/parameters"])), failed


def report(folder: Path) -> str:
    """Write report.csv and report.png into `folder`, and return the table."""
    jobs, failed = read_jobs(folder)
    keys = sorted({key for job in jobs for key in job.metrics})
    with (folder / "report.csv").open("w", encoding="utf-8", newline="") as file:
        write = csv_writer(file)
        write(["rank", "job", *jobs[0].settings, "other", *keys])
        for rank, job in enumerate(jobs, 1):
            write([rank, job.name, *job.settings.values(), " ".join(job.overrides), *map(job.metrics.get, keys)])
    plot(jobs).savefig(folder / "report.png", dpi=130)
    measure = jobs[0].measure
    rows = [["rank", "backbone", "i", "S", "D", f"validation {measure}", f"test {measure}", "seconds", "job", ""]]
    for rank, job in enumerate(jobs, 1):
        scores = [formatted(measure, *job.score(split)) for split in ("val", "test")]
        named = [str(job.settings[key]) for key in ("backbone", "i", "S", "D")]
        rows.append(
            [str(rank), *named, *scores, f"{job.metrics['head/fit_seconds']:.2f}", job.name, " ".join(job.overrides)]
        )
    failures = [printable(f"no result from {name}: {cause}") for name, cause in failed.items()]
    wrote = printable(f"Wrote {folder / 'report.csv'} and {folder / 'report.png'}.")
    return "\n".join([aligned(rows, "><>>>>>><<"), *failures, "", wrote])


def plot(jobs: list[Job]) -> Figure:
    """One line for each cut. Along a line, all that the axis does not vary is as in that cut's best job."""
    measure, several = jobs[0].measure, len({job.settings["backbone"] for job in jobs}) > 1
    unit = 100 if measure == "accuracy" else 1
    series: dict[str, list[Job]] = {}
    for job in jobs:
        series.setdefault(f"{job.settings['backbone']}, " * several + f"i = {job.settings['i']}", []).append(job)
    varied = [axis for axis in "SD" if len({job.settings[axis] for job in jobs}) > 1]
    figure = Figure(figsize=(4.2 * len(varied) + 6, 4), layout="constrained")
    panels = figure.subplots(1, len(varied) + 1, squeeze=False)[0]
    titles = {"S": "hidden nodes S", "D": "chunk size D", "rows": "rows seen"}
    for axis, panel in zip([*varied, "rows"], panels, strict=True):
        for number, label in enumerate(sorted(series, key=lambda text: (len(text), text))):
            x, y, spread = np.nan_to_num(np.array(sorted(_points(series[label], axis)), float).T)
            style = {"color": f"C{number}", "marker": "os^Dv<>"[number % 7], "markersize": 7, "fillstyle": "none"}
            panel.plot(x, unit * y, label=printable(label).replace("$", r"\$"), **style)
            panel.fill_between(x, unit * (y - spread), unit * (y + spread), color=style["color"], alpha=0.15, lw=0)
        alone = {job.score("val", "backbone")[0] for job in jobs}
        if len(alone) == 1 and None not in alone:
            panel.axhline(unit * alone.pop(), color="0.4", linestyle="--", linewidth=1, label="backbone alone")
        if measure == "accuracy":  # at least a point of range, so that noise looks like noise
            low, high = panel.dataLim.intervaly
            margin = max((1 - (high - low)) / 2, (high - low) / 20)
            panel.set_ylim(low - margin, min(high + margin, 100.05))
        panel.set(xscale="log", xlabel=titles[axis])
        ticks = sorted({job.settings[axis] for job in jobs}) if axis != "rows" else []
        fixed = 0 < len(ticks) <= 8
        panel.xaxis.set_major_locator(ticker.FixedLocator(ticks) if fixed else ticker.LogLocator(subs=(1, 3)))
        panel.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
        panel.xaxis.set_minor_locator(ticker.NullLocator())
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("validation accuracy, %" if measure == "accuracy" else "validation RMSE")
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside right center", frameon=False)
    if (trials := max(job.metrics["head/trials"] for job in jobs)) > 1:
        figure.suptitle(f"Mean and standard deviation over {trials} hidden layers", fontsize=10)
    return figure


def _points(jobs: list[Job], axis: str) -> list[tuple[Any, ...]]:
    best = jobs[0]
    if axis == "rows":
        longest = max((job for job in jobs if _alike(job, best, "D")), key=lambda job: len(job.curve))
        return [(point["rows"], point["val"], point["val_std"]) for point in longest.curve if "val" in point]
    return list(
        {
            job.settings[axis]: (job.settings[axis], *job.score("val")) for job in jobs if _alike(job, best, axis)
        }.values()
    )


def _alike(job: Job, other: Job, but: str) -> bool:
    return job.overrides == other.overrides and all(job.settings[k] == other.settings[k] for k in "SD" if k != but)
