"""`elmhead info`: what a model file holds."""

from argparse import Namespace
from typing import Any

from elmhead.data.opening import build_encoder
from elmhead.formats import aligned, formatted
from elmhead.model.info import describe
from elmhead.reports.summary import listed

TASKS = {"classification": "one class a row", "multilabel": "any number of labels a row", "regression": "numbers"}
INPUTS = {"images": "pictures", "texts": "texts", "arrays": "arrays", "table": "columns"}


def info(arguments: Namespace) -> None:
    found = describe(arguments.model)
    facts = [
        ("file", f"{found['bytes'] / 1e6:,.1f} MB, format {found['format']}"),
        ("takes", ", and ".join(_input(build_encoder(*encoder), found["columns"]) for encoder in found["encoders"])),
        (
            "predicts",
            TASKS[found["task"]] + (f" ({found['columns']['target']})" if "target" in found["columns"] else ""),
        ),
        ("backbone", f"{found['backbone']}, cut at {' and '.join(found['cuts'])}: {found['features']:,} features"),
        ("head", f"{found['nodes']:,} nodes; it holds {found['rows']:,} rows"),
        ("scores", _scores(found["scores"], "rmse" if found["task"] == "regression" else "accuracy")),
    ]
    if found["updated"]:
        facts.append(("updated", "yes, so its run's scores predate an update; `elmhead evaluate` gives new ones"))
    else:
        facts.append(("updated", "no"))
    print(listed(facts))
    if found["classes"]:
        print("\n" + class_table(found["classes"]))


def _input(encoder: Any, columns: dict[str, Any]) -> str:
    kind = INPUTS[encoder.kind]
    if encoder.kind == "table":
        return f"the {kind} {', '.join(encoder.names)}"
    column = columns.get("text") or columns.get("picture")
    return f"{kind} (the column {column})" if column else kind


def _scores(scores: dict[str, Any], measure: str) -> str:
    splits = {"validation": scores.get(f"head/val_{measure}"), "test": scores.get(f"head/test_{measure}")}
    known = [f"{split} {measure} {formatted(measure, value)}" for split, value in splits.items() if value is not None]
    return ", ".join(known) or "none in this file"


def class_table(rows: dict[Any, int]) -> str:
    return aligned([("class", "rows"), *((str(label), f"{count:,}") for label, count in rows.items())], "<>")
