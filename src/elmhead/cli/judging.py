"""The commands that judge a model or its labels: evaluate and audit."""

import json
import sys
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from elmhead.cli.opening import opened
from elmhead.cli.output import record_writer
from elmhead.data.encoders import text_of
from elmhead.model import Model
from elmhead.model.judging import judge, suspects
from elmhead.model.labelled import Labelled
from elmhead.model.measures import measures
from elmhead.reports.evaluation import as_text
from elmhead.storage import replacing

SHOWN_CELLS = 12


def evaluate(arguments: Namespace) -> None:
    if arguments.html and arguments.html.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The page's name must end in .html; got {arguments.html}.")
    model = opened(arguments)
    data = Labelled.of(model, arguments.inputs, None)
    judged, rows = judge(model, data)
    found = measures(judged)
    print(json.dumps(found, indent=2) if arguments.format == "json" else as_text(found))
    if arguments.html:
        from elmhead.reports.page import page

        title = f"{arguments.model} on {arguments.inputs}"
        text = page(title, judged, partial(_inputs, model, data.source, rows))
        with replacing(arguments.html) as file:
            file.write_text(text, "utf-8", "backslashreplace")
        print(f"Wrote {arguments.html}.", file=sys.stderr)


def _inputs(model: Model, source: Any, judged_rows: np.ndarray, chosen: np.ndarray) -> list[tuple[str, Any]]:
    """The name of each chosen row, and what the page shows of it. A picture is shown as the backbone saw it."""
    rows, kind = judged_rows[chosen], model.encoder.kind
    if not len(rows):
        return []
    shown: list[Any] = [{}] * len(rows)
    if kind == "images":
        pixels = np.concatenate([batch.inputs for batch in model.encoding.batches(source, rows)])
        shown = [Image.fromarray(one[0] if len(one) == 1 else one.transpose(1, 2, 0)) for one in pixels]
    elif kind == "texts":
        shown = [text_of(item) for batch in source.batches(1024, rows) for item in batch]
    elif kind == "table":
        names, shown = model.encoder.names[:SHOWN_CELLS], []  # type: ignore[attr-defined]
        for batch in source.batches(1024, rows):
            cells = zip(*(batch.text(name).to_pylist() for name in names), strict=True)
            shown += [dict(zip(names, row, strict=True)) for row in cells]
    return list(zip(source.shown(rows) if kind == "images" else source.named(rows), shown, strict=True))


def audit(arguments: Namespace) -> None:
    if arguments.top is not None and arguments.top < 1:
        raise ValueError(f"--top must be 1 or more; got {arguments.top}.")
    model = opened(arguments)
    data = Labelled.of(model, arguments.inputs, None)
    judged, rows = judge(model, data)
    doubted = int(judged.wrong.sum())
    found = suspects(judged, rows, data, arguments.top or doubted)
    listed = np.sort(np.array([one["row"] for one in found], int))
    name_of = dict(zip(listed.tolist(), data.source.named(listed), strict=True))
    is_cell = hasattr(data.source, "table") and model.encoder.kind != "table"  # a number alone would not tell much
    write = record_writer(["input", "label", "suggested", "suspicion", *["cell"] * is_cell], arguments.format)
    for one in found:
        doubt = round(one["suspicion"], 4)
        write([name_of[one["row"]], one["label"], one["suggested"], doubt, *[one["input"]] * is_cell])
    print(f"The model disagrees with {doubted:,} of {len(judged):,} labels.", file=sys.stderr)
