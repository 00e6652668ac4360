"""A run's results, for any of Lightning's loggers. TensorBoard also gets a picture, and a record for HParams."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pytorch_lightning.loggers import Logger, TensorBoardLogger

from elmhead.data.dataset import Dataset
from elmhead.formats import printable

HPARAMS = ("backbone", "S", "D", "i", "ridge")  # TensorBoard hides any after the fifth


@contextmanager
def recording(loggers: list[Logger], settings: dict[str, Any]) -> Iterator[None]:
    for logger in loggers:
        logger.log_hyperparams(_as_text(settings))
    status = "failed"
    try:
        yield
        status = "success"
    finally:
        for logger in loggers:
            logger.finalize(status)


def log_results(
    logger: Logger,
    dataset: Dataset,
    settings: dict[str, Any],
    metrics: dict[str, Any],
    curve: list[dict[str, float]],
    in_tasks: bool,
    predicted: dict[str, np.ndarray],
) -> None:
    measure = dataset.measure
    for number, point in enumerate(curve, 1):
        scores = {f"{split}_{measure}": point[split] for split in dataset.held_out if split in point}
        logger.log_metrics({f"by_rows_seen/{name}": value for name, value in scores.items()}, int(point["rows"]))
        if in_tasks:
            logger.log_metrics({f"by_task/{name}": value for name, value in scores.items()}, number)
    final = {name: value for name, value in metrics.items() if name.startswith("head/") or name.endswith(measure)}
    logger.log_metrics({name: value for name, value in final.items() if value is not None}, 0)
    if isinstance(logger, TensorBoardLogger):
        _log_hparams(logger.experiment, _as_text(settings), measure)
        _log_confusion(logger.experiment, dataset, predicted)


def _as_text(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: printable(value) if isinstance(value, str) else value for key, value in settings.items()}


def _log_hparams(writer: Any, settings: dict[str, Any], measure: str) -> None:
    """TensorBoard takes a sweep's columns from any one run, so each names the same ones, with a value or without."""
    from torch.utils.tensorboard.summary import hparams

    shown = [f"head/val_{measure}", f"head/test_{measure}", f"backbone/test_{measure}", "head/fit_seconds"]
    for summary in hparams({key: settings[key] for key in HPARAMS}, dict.fromkeys(shown, 0)):
        writer.file_writer.add_summary(summary)


def _log_confusion(writer: Any, dataset: Dataset, predicted: dict[str, np.ndarray]) -> None:
    split = "test" if len(dataset.test) else "val"
    if dataset.task == "classification" and len(rows := dataset.held_out[split]):
        from elmhead.reports.confusion import confusion  # other runs are spared Matplotlib's import

        if (picture := confusion(dataset.labels[rows], predicted[split], split)) is not None:
            writer.add_image("head/confusion", picture, dataformats="HWC")
