"""What a model file holds, found without building its backbone."""

import os
from typing import Any

from elmhead import storage
from elmhead.head import OSELM
from elmhead.run_folder import model_file


def rows_of_classes(head: OSELM, columns: dict[str, Any]) -> dict[Any, int]:
    if head.task == "regression":
        return {}
    names = columns["labels"] if head.task == "multilabel" else head.classes_.tolist()
    return dict(zip(names, head.class_rows_.tolist(), strict=True))


def describe(path: str | os.PathLike[str]) -> dict[str, Any]:
    path = model_file(path)
    with storage.reading(path, "model") as (tensors, facts):
        head = OSELM(1)
        head.load_state_dict(storage.under("head.", tensors))
        (kind, _, options), run = facts["backbone"], facts.get("settings", {})
        is_updated = bool(len(tensors["history"])) if "history" in tensors else not facts.get("as_trained", True)
        return {
            "format": facts["format"],
            "bytes": path.stat().st_size,
            "task": head.task,
            "encoders": [encoder for encoder in (facts["encoder"], facts.get("extras")) if encoder],
            "columns": facts["columns"],
            "backbone": run.get("backbone") or options.get("architecture") or options.get("name") or kind,
            "cuts": facts["cuts"],
            "features": head.layer_.used,
            "nodes": head.settings.hidden,
            "rows": len(tensors["learned"]) + len(tensors.get("ledger", ())),
            "classes": rows_of_classes(head, facts["columns"]),
            "scores": facts.get("scores", {}),
            "updated": is_updated,
        }
