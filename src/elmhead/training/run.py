"""One run, from a Hydra config to a folder of results."""

import gc
import json
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from omegaconf import DictConfig, OmegaConf

from elmhead import ledger
from elmhead.backbones import HuggingFace, Timm
from elmhead.backbones.custom import locate
from elmhead.data.dataset import Dataset
from elmhead.data.readers import Request
from elmhead.head import OSELM
from elmhead.head.distributed import gather
from elmhead.model import Model, has_been_updated
from elmhead.run_folder import DETAILS, METRICS, MODEL
from elmhead.training import prepare
from elmhead.training.board import Board
from elmhead.training.cache import Cache, key_of
from elmhead.training.callback import OSELMCallback
from elmhead.training.features import Features, extract
from elmhead.training.prepare import Prepared
from elmhead.training.pretrain import Recipe, Record, as_logits
from elmhead.training.ranks import Ranks
from elmhead.training.summary import summary
from elmhead.training.teach import Plan, Trial, read_rows, score, teach

RANK_NODES = 2000  # above this, the eigenvalues behind the rank cost more than the fit
TUNING_ROWS = 50  # fewer validation rows tend to hold no error, and would only add confidence
_shared: dict[str, Prepared] = {}  # lets the next job of a sweep skip reading and hashing the data


@dataclass
class Sweep:
    """What a job knows of the sweep that it is part of."""

    name: str
    layers: Sequence[Any]  # every value of elm.layer


class Run:
    """The steps of a run. `scripts/` uses them one by one to put baselines on the same rows and features."""

    def __init__(self, config: DictConfig, sweep: Sweep | None = None) -> None:
        self.config = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
        self.elm, self.seed, self.sweep = self.config["elm"], self.config["seed"], sweep
        for name, value, least in (("seed", self.seed, 0), ("elm.trials", self.elm["trials"], 1)):
            if type(value) is not int or value < least:
                raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")
        self.callback(0, "classification")  # refuses bad settings before any work
        trainer = self.config["trainer"]
        if trainer["accelerator"] == "auto":
            trainer["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
        self.cache = Cache(Path(str(self.config["cache_dir"])).expanduser(), self.config["cache_limit_gb"])
        self.ranks = Ranks.launch(trainer["accelerator"], trainer["devices"], trainer["num_nodes"])
        if self.ranks.count > 1 and self.elm["forgetting"] < 1:
            raise ValueError("elm.forgetting depends on the order of the rows, so it needs trainer.devices=1.")

    def callback(self, trial: int, task: str) -> OSELMCallback:
        settings = {name: value for name, value in self.elm.items() if name not in ("layer", "trials", "tasks")}
        if settings["direct"] == "auto":  # pretrained features are made to be read linearly
            settings["direct"] = locate(self.config["backbone"]["_target_"]) in (Timm, HuggingFace)
        return OSELMCallback(task=task, seed=self.seed + trial, **settings)

    def prepare(self, record: Record = lambda _: None) -> tuple[Prepared, bool]:
        """The data and a frozen backbone, and whether its weights came from the cache."""
        config = self.config
        key = key_of(self.sweep and self.sweep.name, {name: value for name, value in config.items() if name != "elm"})
        prepared, cached = _shared.get(key), True
        if prepared is None:
            if _shared:
                _shared.clear()
                gc.collect()  # a Trainer's cycles would keep every earlier backbone of the sweep
            arguments = dict(config["backbone"])
            target, recipe, weights = (arguments.pop(name, None) for name in ("_target_", "recipe", "weights"))
            request = Request(**config["data"])
            prepared, cached = prepare.build(locate(target), arguments, request, self.cache, self.seed), False
            self.cuts(prepared)
            Plan.of(prepared.dataset, self.callback(0, prepared.dataset.task), self.elm["tasks"], self.seed)
            if weights:
                prepare.load_weights(prepared, Path(weights).expanduser())
            elif prepared.backbone.needs_training:
                how = Recipe(**recipe), config["trainer"], request.flip, self.seed
                cached = prepare.train(prepared, *how, self.cache, self.ranks, record)
            if self.sweep:
                _shared[key] = prepared
        for entry in prepared.history if cached else ():
            record(entry)
        return prepared, cached and bool(prepared.history)

    def cuts(self, prepared: Prepared) -> list[str]:
        if not (layers := _as_list(self.elm["layer"])):
            raise ValueError("elm.layer names no layer.")
        return [prepared.layers.find(layer) for layer in layers]

    def _other_cuts(self, prepared: Prepared) -> list[str]:
        others = [layer for value in (self.sweep.layers if self.sweep else ()) for layer in _as_list(value)]
        return [prepared.layers.find(layer) for layer in others if prepared.layers.has(layer)]

    def features(self, prepared: Prepared, cuts: list[str] | None = None) -> Features:
        rows, cuts = np.arange(len(prepared.dataset.labels)), cuts or self.cuts(prepared)
        also, keep = self._other_cuts(prepared), self.config["cache_features"]
        return extract(prepared, rows, cuts, self.elm["max_width"], self.cache, self.ranks, also, keep)

    def _logits(self, prepared: Prepared) -> Features:
        """Those that are stored as features anyway, or else just the held-out rows'."""
        name, dataset = prepared.layers.find("logits"), prepared.dataset
        if self.config["cache_features"] and name in self.cuts(prepared) + self._other_cuts(prepared):
            return self.features(prepared, [name])
        return extract(prepared, np.union1d(dataset.val, dataset.test), [name], 2**30, self.cache, self.ranks)

    def trials(self, dataset: Dataset, features: Features) -> tuple[Plan, list[Trial]]:
        """Teach each hidden layer, and predict the held-out rows. Only the first trial's head is kept."""
        trials = []
        for number in range(self.elm["trials"]):
            callback = self.callback(number, dataset.task)
            plan = Plan.of(dataset, callback, self.elm["tasks"], self.seed)
            trials.append(trial := teach(callback, plan, dataset, features, self.ranks))
            trial.head = trials[0].head
        return plan, trials

    def backbone_scores(self, prepared: Prepared) -> dict[str, float | None]:
        dataset, found = prepared.dataset, dict.fromkeys(("val", "test"))
        splits = {name: rows for name, rows in (("val", dataset.val), ("test", dataset.test)) if len(rows)}
        if not (prepared.trained and splits):
            return found
        logits = self._logits(prepared)
        for split, rows in splits.items():
            outputs = read_rows(lambda x: x, logits, rows, self.ranks)
            if dataset.task == "classification":
                predicted = dataset.classes[as_logits(torch.from_numpy(outputs)).argmax(1).numpy()]
            else:
                mean, spread = prepared.target_scale()
                predicted = outputs * spread + mean
            found[split] = score(dataset.labels[rows], predicted, dataset.task)
        return found

    def model(self, prepared: Prepared, features: Features, plan: Plan, head: OSELM) -> Model:
        dataset = prepared.dataset
        if dataset.task == "classification" and len(dataset.val) >= TUNING_ROWS:
            sample = torch.from_numpy(read_rows(lambda x: x, features, dataset.val, self.ranks))
            head.tune_probabilities(sample, dataset.labels[dataset.val])
        own = self.ranks.own(plan.order)
        entries = ledger.with_labels(features.hashes[features.rows.searchsorted(own)], dataset.labels[own])
        learned, cuts = np.sort(np.concatenate(gather(entries))), self.cuts(prepared)
        parts = prepared.encoder, prepared.layers, cuts, self.elm["max_width"], head, learned, dataset.columns
        return Model(*parts, as_trained=True).take_probe()


def run(config: DictConfig, folder: Path, sweep: Sweep | None = None) -> dict[str, Any]:
    """Train, score, and write the run's files. Returns its metrics."""
    _refuse_to_lose_updates(folder)
    job = Run(config, sweep)
    with closing(Board(folder)) if job.ranks.rank == 0 else nullcontext() as board:
        prepared, backbone_cached = job.prepare(board.pretraining if board else lambda _: None)
        dataset, start = prepared.dataset, time.perf_counter()
        features = job.features(prepared)
        metrics: dict[str, Any] = {"features/seconds": time.perf_counter() - start}
        plan, trials = job.trials(dataset, features)
        head, measure = trials[0].head, "accuracy" if dataset.task == "classification" else "rmse"
        model = job.model(prepared, features, plan, head)
        metrics |= {f"backbone/{split}_{measure}": value for split, value in job.backbone_scores(prepared).items()}
        metrics |= {
            "backbone/parameters": sum(p.numel() for p in prepared.backbone.parameters() if p.requires_grad),
            "backbone/train_seconds": prepared.seconds,
            "backbone/cached": backbone_cached,
            "features/cached": all(gather(features.cached)),
            "features/width": head.layer_.inputs,
            **_head_metrics(dataset, trials, measure),
        }
        curve = _mean_curve(trials)
        if plan.in_tasks and "test" in curve[0]:
            metrics["head/mean_test_accuracy_over_tasks"] = float(np.mean([point["test"] for point in curve]))
        if board:
            settings = _settings(job, prepared, model.cuts)
            _refuse_to_lose_updates(folder)  # again, as the training may have taken hours
            model.save(folder / MODEL)
            details = {"settings": settings, "curve": curve, "backbone_weights": prepared.file and str(prepared.file)}
            (folder / DETAILS).write_text(json.dumps(details, indent=2) + "\n")
            (folder / METRICS).write_text(json.dumps(dict(sorted(metrics.items())), indent=2) + "\n")
            board.curve(curve, measure, plan.in_tasks)
            split, rows = ("test", dataset.test) if len(dataset.test) else ("val", dataset.val)
            if measure == "accuracy" and len(rows):
                board.confusion(dataset.labels[rows], trials[0].predicted[split], split)
            board.finish(settings, metrics, measure)
            print(summary(prepared, settings, metrics, measure, folder), flush=True)
    gather(None)  # no process leaves while another still needs it
    return metrics


def _refuse_to_lose_updates(folder: Path) -> None:
    model, metrics = folder / MODEL, folder / METRICS
    if not model.exists():
        return
    if has_been_updated(model, json.loads(metrics.read_text())["head/rows"] if metrics.exists() else 0):
        raise ValueError(f"{model} has been updated since its run. Move it, or choose another hydra.run.dir.")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _head_metrics(dataset: Dataset, trials: list[Trial], measure: str) -> dict[str, Any]:
    head, metrics = trials[0].head, dict[str, Any]()
    for split, rows in (("val", dataset.val), ("test", dataset.test)):
        scores: Any = [score(dataset.labels[rows], trial.predicted[split], dataset.task) for trial in trials]
        metrics[f"head/{split}_{measure}"] = float(np.mean(scores)) if len(rows) else None
        metrics[f"head/{split}_{measure}_std"] = float(np.std(scores, ddof=1)) if len(rows) and scores[1:] else None
    found = head.diagnostics(exact=head.layer_.width <= RANK_NODES)
    return metrics | {
        "head/rows": head.rows_seen,
        "head/parameters": head.coef_.numel() + head.settings.intercept * len(head.classes_),
        "head/fit_seconds": float(np.mean([trial.seconds for trial in trials])),
        "head/ridge": head.ridge_,
        "head/rank": found.get("rank"),
        "head/degrees_of_freedom": found["degrees_of_freedom"],
        "head/trials": len(trials),
    }


def _mean_curve(trials: list[Trial]) -> list[dict[str, float]]:
    curve = []
    for points in zip(*(trial.curve for trial in trials), strict=True):
        curve.append({"rows": points[0]["rows"]})
        for split in points[0].keys() - {"rows"}:
            values = [point[split] for point in points]
            curve[-1] |= {split: float(np.mean(values)), f"{split}_std": float(np.std(values, ddof=len(values) > 1))}
    return curve


def _settings(job: Run, prepared: Prepared, cuts: list[str]) -> dict[str, Any]:
    """What tells the jobs of a sweep apart, with one type for each key."""
    options, kind = prepared.backbone.options, type(prepared.backbone).__name__.lower().replace("identity", "none")
    return {
        "backbone": str(prepared.arguments.get("name") or options.get("name") or kind),
        "data": job.config["data"]["name"],
        "S": job.elm["hidden"],
        "D": job.elm["chunk"],
        "i": "+".join(map(prepared.layers.label, cuts)),
        "layer": "+".join(cuts),
        "activation": job.elm["activation"],
        "ridge": str(job.elm["ridge"]),
        "seed": job.seed,
    }
