"""What the libraries say while we work. Known noise is hidden, and any other warning becomes one short line."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from elmhead.formats import printable, shortened

# How the messages begin that say nothing to our users.
NOISE = (
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # between Lightning and torch
    r"The '\w+' does not have many workers",  # our batches are made on the device
    r"GPU available but not used",  # only when the settings ask for the CPU
    r"The number of training batches \(\d+\) is smaller than the logging interval",  # we log by epoch
    r"It is recommended to use `self.log\('(pretraining/\w+|val_loss|val_accuracy|train_loss|step)'",  # we add them up
    r"Experiment logs directory .* exists and is not empty",  # Hydra has put its files there
    r"Glyph \d+ .* missing from",  # a label in a script that Matplotlib's font lacks
    r"(?s)(?!.*(MISSING|MISMATCH))\S+ LOAD REPORT",  # transformers lists a checkpoint's tensors that go unused
)
# The loggers whose news of ordinary progress is hidden, and whose warnings are shortened. Others are left alone.
LIBRARIES = re.compile(r"(pytorch_lightning|lightning|torch|timm|transformers|huggingface_hub|matplotlib|onnx|PIL)")
LINE_LENGTH = 400


@contextmanager
def hushed() -> Iterator[None]:
    """Afterwards, warnings and logging are as they were, even if libraries that change them were imported meanwhile."""
    with _short_warnings(), _short_logs():
        yield


def _line(message: object) -> str:
    words = " ".join(str(message).split()).removeprefix("Warning: ")  # it may come through twice
    return f"Warning: {shortened(printable(words), LINE_LENGTH)}"


def _is_noise(message: object) -> bool:
    return any(re.match(pattern, str(message).strip()) for pattern in NOISE)


@contextmanager
def _short_warnings() -> Iterator[None]:
    show_before, format_before, shown = warnings.showwarning, warnings.formatwarning, set[str]()

    def show(message: Warning | str, *details: Any, **options: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            # Set at the last moment, because importing Lightning replaces it.
            warnings.formatwarning = lambda message, *_, **__: f"{_line(message)}\n"  # type: ignore[assignment]
            show_before(message, *details, **options)

    with warnings.catch_warnings():
        for pattern in NOISE:
            warnings.filterwarnings("ignore", pattern)
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield
        finally:
            warnings.formatwarning = format_before


@contextmanager
def _short_logs() -> Iterator[None]:
    """Libraries set their own levels and handlers when they are imported, so records are changed as they are made."""
    make_before = logging.getLogRecordFactory()
    loggers = [
        one for one in (logging.root, *logging.root.manager.loggerDict.values()) if isinstance(one, logging.Logger)
    ]
    states = [(logger.level, list(logger.handlers), logger.propagate) for logger in loggers]

    def make(*details: Any, **options: Any) -> logging.LogRecord:
        record = make_before(*details, **options)
        if LIBRARIES.match(record.name or "") and record.levelno <= logging.WARNING:
            if record.levelno < logging.WARNING or _is_noise(record.msg):
                record.levelno = logging.NOTSET - 1  # under every handler's level
            else:
                record.msg, record.args, record.exc_info = _line(_message(record)), (), None
        return record

    logging.setLogRecordFactory(make)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make_before)
        for logger, (level, handlers, propagate) in zip(loggers, states, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
            if logger.level != level:
                logger.setLevel(level)


def _message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except (TypeError, ValueError):  # arguments that do not fit the message are no reason to stop a run
        return str(record.msg)
