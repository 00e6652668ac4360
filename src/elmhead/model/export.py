"""A model's backbone and head as one ONNX graph, checked against onnxruntime before it is kept."""

import contextlib
import copy
import io
import json
import logging
import os
import warnings
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from elmhead import storage
from elmhead.backbones.cut import BackboneCut
from elmhead.model import Model

TOLERANCE = 1e-3  # of the scores' size; both sides compute features in float32


class Graph(nn.Module):
    """Encoded rows to float64 scores and, for classes, float32 probabilities."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        head, layer = model.head, model.head.layer_
        self.backbone = copy.deepcopy(model.layers.backbone).cpu().requires_grad_(False)
        self.cut = BackboneCut(self.backbone, [self.backbone.named_layers()[n] for n in model.cuts], model.max_width)
        self.layer = layer.to(torch.device("cpu"))
        self.weight = torch.cat([head.intercept_[None], head.coef_.T]).cpu()  # the layer's first column is all ones
        self.link = None if head.task == "regression" else head.link()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        scores = self.layer(torch.cat(self.cut.plain(x), 1)).double() @ self.weight
        return (scores,) if self.link is None else (scores, self.link(scores.float()))


def export(model: Model, path: str | os.PathLike[str]) -> float:
    """Write the graph, whose `input` is `model.encode(...)`. Returns its largest relative difference from torch."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise ValueError('Export needs the onnx extra: pip install ".[onnx]" in a clone of elmhead.') from None
    graph, rows = Graph(model).eval(), model.made_up_rows(7)
    outputs = ["scores"] if graph.link is None else ["scores", "probabilities"]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        program: Any = torch.onnx.export(
            graph,
            (rows[:3],),
            input_names=["input"],
            output_names=outputs,
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    facts = {"preprocessing": {type(model.encoder).__name__: asdict(model.encoder)}}  # type: ignore[call-overload]
    facts |= {} if graph.link is None else {"classes": model.classes_.tolist()}
    program.model.metadata_props.update({name: json.dumps(value) for name, value in facts.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this computer's paths
    expected = model.head(model.cut(rows)).numpy(force=True).reshape(len(rows), -1)
    with storage.replacing(path) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
        found = np.concatenate([session.run(["scores"], {"input": part.numpy()})[0] for part in rows.split([1, 6])])
        difference = float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-30))
        if not difference <= TOLERANCE:
            raise ValueError(f"onnxruntime's scores differ from the model's by {difference:.1e}; nothing was written.")
    return difference
