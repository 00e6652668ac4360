"""One run: read the data, get a trained backbone, let the callback teach the head, and write the results."""

import gc
import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig
from torch import nn

from elmhead.backbones import Identity
from elmhead.backbones.cut import Cut
from elmhead.data.readers import Reader
from elmhead.distributed import gather, place, share
from elmhead.head import OSELM
from elmhead.lightning.callback import OSELMCallback
from elmhead.lightning.pretrainer import log_history
from elmhead.model import Model, files, has_been_updated, probe
from elmhead.model.ledger import Ledger
from elmhead.pipeline import finishing, metrics
from elmhead.pipeline.cache import Cache, fingerprint
from elmhead.pipeline.config import Elm, as_list, checked
from elmhead.pipeline.design import CUT_ROWS, PILOT_NODES, best_cut, settled
from elmhead.pipeline.features import Extracted, Features, extract
from elmhead.pipeline.lessons import Lesson, Plan
from elmhead.pipeline.prepare import Prepared, prepare
from elmhead.pipeline.pretraining import Pretraining
from elmhead.pipeline.trainer import Setup
from elmhead.reports import loggers
from elmhead.reports.summary import summary
from elmhead.run_folder import DETAILS, HELD_OUT, METRICS, MODEL
from elmhead.storage import Origin

TUNING_ROWS = 50  # fewer validation rows tend to hold no error, and would only add confidence
_shared: dict[str, Prepared] = {}  # lets the next job of a sweep skip reading and hashing the data


@dataclass
class Sweep:
    """What a job knows of the sweep that it is part of."""

    name: str
    layers: Sequence[Any]  # every value of elm.layer


def run(config: DictConfig, folder: Path, sweep: Sweep | None = None) -> dict[str, Any]:
    """Train, score, and write the run's files. Returns its metrics."""
    return Run(config, folder, sweep).complete().metrics


class Run:
    """Making one checks the config and reads the data. `scripts/` puts baselines on its rows and features."""

    extracted: Extracted  # these four are there after `teach`
    head: OSELM
    lessons: list[Lesson]
    metrics: dict[str, Any]
    learned: np.ndarray  # the rows that the model holds, after `finish`

    def __init__(
        self, config: DictConfig, folder: Path, sweep: Sweep | None = None, reader: Reader | None = None
    ) -> None:
        """A `reader` brings data that no setting can name, such as a DataFrame."""
        _refuse_to_lose_updates(folder)
        self.config, self.folder, self.sweep, self.reader = checked(config), folder, sweep, reader
        self.elm, self.setup = self.config.elm, Setup(self.config, folder)
        self.cache = Cache(Path(self.config.cache_dir).expanduser(), self.config.cache_limit_gb)
        self.device = self.setup.launch()
        if place()[1] > 1 and self.elm.forgetting < 1:
            raise ValueError("elm.forgetting depends on the order of the rows, so it needs trainer.devices=1.")
        self._key = fingerprint(sweep and sweep.name, repr(asdict(self.config) | {"elm": None, "logger": None}))
        if _shared and self._key not in _shared:
            _shared.clear()
            gc.collect()  # a Trainer's cycles would keep every earlier backbone of the sweep
        self.prepared = _shared.get(self._key) or prepare(self.config, self.cache.downloads, reader)
        self.dataset = self.prepared.dataset
        is_open = self.elm.layer == "auto"
        named = self.prepared.backbone.usual_cuts() if is_open else as_list(self.elm.layer)
        self.cuts = [self.prepared.layers.find(layer) for layer in named]
        self.elm = settled(self.elm, self.prepared, self.cuts, self.device)
        has_curve = self.config.elm.hidden != "auto" or self.elm.nodes == "plain"  # it would treble a large head's time
        self.plan = Plan.of(self.dataset, self.elm, self.config.seed, has_curve)
        if is_open and len(self.cuts) > 1:
            self._keep_best_cut()

    def _keep_best_cut(self) -> None:
        """One pass of the backbone gives the features of every candidate, and small heads on training rows decide."""
        modules = [self.prepared.layers.modules[name] for name in self.cuts]
        features = self._features(Cut(self.prepared.backbone.to(self.device), modules, self.elm.max_width))
        parts, extras = features.parts[: len(self.cuts)], features.parts[len(self.cuts) :]
        candidates = [replace(features, parts=[part, *extras]) for part in parts]
        rows = np.sort(self.plan.order[: min(self.plan.task_ends[0], CUT_ROWS)])
        pilot = replace(self.elm, hidden=PILOT_NODES, forgetting=1.0, solver="auto")
        samples = [candidate.whole(rows) for candidate in candidates]
        best = gather(best_cut(samples, self.dataset.labels[rows], lambda: self.new_head(0, pilot)))[0]
        self.cuts, self.extracted.features = [self.cuts[best]], candidates[best]

    def complete(self, writes: bool = True) -> Model:
        """Train, score and print a summary. The run's files are kept if it `writes`."""
        with loggers.recording(self.setup.loggers, self.settings):
            self.teach()
            model = self.finish()
            if place()[0] == 0:
                if writes:
                    self.write(model)
                self.log()
                print(self.summary(self.folder if writes else None), flush=True)
        gather(None)  # no process leaves while another still needs it
        return model

    def new_head(self, trial: int, elm: Elm | None = None) -> OSELM:
        spare, extras = self.prepared.spare, self.prepared.extras
        columns = extras.shape[0] - spare if extras and self.elm.nodes == "embedding" else 0
        return (elm or self.elm).head(self.dataset.task, self.config.seed + trial, spare=spare, table_columns=columns)

    def teach(self) -> None:
        """Teach a head for each trial, pretraining the backbone first if it needs that. The first head is kept."""
        prepared, elm, was_fitted, self.lessons = self.prepared, self.elm, False, []
        holder = nn.ModuleDict({"backbone": prepared.backbone})  # it names the layers as the LightningModule does
        path_of = {module: path for path, module in holder.named_modules()}
        paths = [path_of[prepared.layers.modules[name]] for name in self.cuts]
        for trial in range(elm.trials):
            callback = OSELMCallback(paths, self.new_head(trial), elm.chunk, elm.max_chunks, elm.max_width)
            lesson = Lesson(self.plan, self.dataset, self._features)
            if prepared.needs_training:
                pretraining = Pretraining(prepared, self.config, self.setup, self.cache, self.device)
                was_fitted = pretraining.run(callback, lesson.head_feed, self.folder)
            if not callback.head.rows_seen:
                callback.stream(holder.to(self.device), lesson)
            lesson.finish(callback.head)
            self.lessons.append(lesson)
            self.head = self.head if trial else callback.head
        if not was_fitted:
            log_history(self.setup.loggers, prepared.history)
        if self.sweep:
            _shared[self._key] = prepared
        self.metrics = {
            "backbone/cached": bool(prepared.history) and not was_fitted,
            "features/cached": all(gather(self.extracted.cached)),
            "features/seconds": self._feature_seconds,
            **metrics.of_backbone(prepared, self.extracted.logits),
            **metrics.of_head(self.dataset, self.head, self.lessons),
        }

    def _features(self, cut: Cut) -> Features:
        """The features of this process's share of each split, made or fetched once."""
        if not hasattr(self, "extracted"):
            start, layers = time.perf_counter(), self.prepared.layers
            rows = np.sort(np.concatenate([share(part) for part in (self.plan.order, *self.dataset.held_out.values())]))
            swept = [layer for value in (self.sweep.layers if self.sweep else ()) for layer in as_list(value)]
            also = [layers.find(layer) for layer in swept if layers.has(layer)]
            self.extracted = extract(self.prepared, cut, rows, self.cache, also, self.config.cache_features)
            self._feature_seconds = time.perf_counter() - start
        return self.extracted.features

    def finish(self) -> Model:
        """The model to keep. Every process calls this, after `teach`."""
        prepared, dataset, features = self.prepared, self.dataset, self.extracted.features
        if dataset.task != "regression" and len(dataset.val) >= TUNING_ROWS:
            self.head.tune_probabilities(features.whole(dataset.val), dataset.labels[dataset.val])
        if prepared.trained and len(dataset.val) >= TUNING_ROWS:  # the backbone has made the training rows more alike
            self.head.tune_familiarity(features.whole(dataset.val))
        if dataset.kind == "table" and isinstance(prepared.backbone, Identity) and len(self.cuts) == 1:
            self.head.layer_.names = prepared.encoder.input_names()  # type: ignore[attr-defined]  # for its messages
        noted = finishing.noted_labels(dataset)
        model = Model(
            encoder=prepared.encoder,
            layers=prepared.layers,
            cuts=self.cuts,
            max_width=self.elm.max_width,
            columns=dataset.columns,
            extras=prepared.extras,
            extras_scale=prepared.extras_scale,
            device=self.device,
            precision=prepared.precision,
            head=self.head,
            ledger=Ledger.empty_for(noted),
            settings=self.settings,
            metrics=self.metrics,
        )
        keys, self.learned = self.extracted.keys.read(np.arange(len(noted))), self.plan.learned
        if self.elm.learn_held_out and len(self.learned) == len(dataset.train) and len(dataset.set_aside):
            finishing.learn_set_aside(self.head, dataset, features)
            self.learned = np.concatenate([self.learned, dataset.set_aside])
        finishing.record_rows(model, noted, keys, self.learned, (self.reader or self.config.data).path)
        self.metrics["model/rows"], model.probe = len(self.learned), probe.take(model)
        return model

    def write(self, model: Model) -> None:
        prepared, curve = self.prepared, metrics.mean_curve(self.lessons)
        _refuse_to_lose_updates(self.folder, model.origin)  # again, as the training may have taken hours
        files.write(model, self.folder / MODEL, as_trained=True)
        finishing.write_held_out(self.folder / HELD_OUT, self.dataset, self.learned)
        details = {"settings": self.settings, "curve": curve, "backbone_weights": prepared.file and str(prepared.file)}
        if hasattr(table := prepared.extras or prepared.encoder, "understood"):
            details["columns"] = dict(table.understood())
        (self.folder / DETAILS).write_text(json.dumps(details, indent=2) + "\n")
        (self.folder / METRICS).write_text(json.dumps(dict(sorted(self.metrics.items())), indent=2) + "\n")

    def log(self) -> None:
        curve = metrics.mean_curve(self.lessons)
        results = self.settings, self.metrics, curve, self.plan.in_tasks, self.lessons[0].predicted
        for logger in self.setup.loggers:
            loggers.log_results(logger, self.dataset, *results)

    def summary(self, folder: Path | None) -> str:
        dataset, split = self.dataset, "test" if len(self.dataset.test) else "val"
        truth, predicted = dataset.labels[dataset.held_out[split]], self.lessons[0].predicted[split]
        recalls = metrics.recalls(truth, predicted) if dataset.task == "classification" else {}
        table = self.prepared.extras or self.prepared.encoder
        return summary(dataset, table, self.settings, self.metrics, recalls, folder)

    @property
    def settings(self) -> dict[str, Any]:
        """What tells the jobs of a sweep apart, with one type for each key."""
        backbone = self.prepared.backbone
        kind = type(backbone).__name__.lower().replace("identity", "none")
        return {
            "backbone": str(self.prepared.arguments.get("name") or backbone.options.get("name") or kind),
            "data": self.config.data.name,
            "S": self.elm.hidden,
            "D": self.elm.chunk,
            "i": "+".join(map(self.prepared.layers.label, self.cuts)),
            "layer": "+".join(self.cuts),
            "activation": self.elm.activation,
            "ridge": str(self.elm.ridge),
            "seed": self.config.seed,
        }


def _refuse_to_lose_updates(folder: Path, origin: Origin | None = None) -> None:
    """`origin` notes the file as it is now, so that an update between this and the writing is not lost either."""
    model, figures = folder / MODEL, folder / METRICS
    if not model.exists():
        return
    if has_been_updated(model, json.loads(figures.read_text())["head/rows"] if figures.exists() else 0, origin):
        raise ValueError(f"{model} has been updated since its run. Move it, or choose another hydra.run.dir.")
