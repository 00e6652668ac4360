"""Joining a model's parts into a graph, and writing it once onnxruntime has given the model's scores."""

import contextlib
import copy
import io
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from elmhead import storage
from elmhead.backbones.cut import BackboneCut
from elmhead.data.dataset import encoded
from elmhead.data.encoders import Images, Tokens, Words
from elmhead.model import Model
from elmhead.model.export.entrance import Entrance
from elmhead.model.export.pictures import Pictures
from elmhead.model.export.texts import TokenIds, WordIds

ONE_FILE_BYTES = 1_900_000_000  # of weights; an ONNX file ends at 2 GB, and the graph and metadata need room too


class Graph(nn.Module):
    """The entrance's arguments, and any `columns`, to float64 scores and, for classes, float32 probabilities."""

    def __init__(self, model: Model, entrance: Entrance) -> None:
        super().__init__()
        head = model.head
        self.entrance = entrance
        self.backbone = copy.deepcopy(model.layers.backbone).cpu().requires_grad_(False)
        self.cut = BackboneCut(self.backbone, [self.backbone.named_layers()[n] for n in model.cuts], model.max_width)
        self.extras_scale = copy.deepcopy(model.extras_scale)
        self.layer = head.layer_.to(torch.device("cpu"))
        self.weight = torch.cat([head.intercept_[None], head.coef_.T]).cpu()  # the layer's first column is all ones
        self.link = None if head.task == "regression" else head.link()

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        if self.extras_scale is None:
            features = self.cut.plain(self.entrance(*inputs))
        else:
            features = [*self.cut.plain(self.entrance(*inputs[:-1])), self.extras_scale(inputs[-1])]
        scores = self.layer(torch.cat(features, 1)).double() @ self.weight
        return (scores,) if self.link is None else (scores, self.link(scores.float()))

    def made_up_columns(self, count: int) -> Tensor:
        scale: Any = self.extras_scale
        noise = torch.randn(count, len(scale.mean), generator=torch.Generator().manual_seed(0))
        return (scale.mean + noise * scale.spread).double()


def export(model: Model, path: str | os.PathLike[str]) -> float:
    """Write the graph that docs/export.md describes. Returns how far its scores are from the model's."""
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError:
        raise ValueError('Export needs the onnx extra: pip install ".[onnx]" in a clone of elmhead.') from None
    *preferred, last = _entrances(model)
    for entrance in preferred:
        with contextlib.suppress(ValueError):
            return _write(model, Graph(model, entrance).eval(), Path(path))
    return _write(model, Graph(model, last).eval(), Path(path))


def columns_of(model: Model, table: Any) -> np.ndarray:
    """A graph's input `columns`: the numbers and categories that a `table` has beside its texts or pictures."""
    if model.extras is None:
        raise ValueError("This model reads no columns beside its input.")
    source: Any = model.open(table)
    model.encoding.reviewed(source, learning=False)
    return np.concatenate(list(encoded(source.table, model.extras)))


def _entrances(model: Model) -> list[Entrance]:
    """Those to try, in order."""
    encoder, rows = model.encoder, model.made_up_rows(7)
    if isinstance(encoder, Tokens):
        vocabulary = model.layers.backbone.signature.vocabulary
        return [TokenIds(rows, encoder, vocabulary, full_length) for full_length in (False, True)]
    if isinstance(encoder, Words):
        return [WordIds(rows, encoder)]
    return [Pictures(rows, encoder) if isinstance(encoder, Images) else Entrance(rows)]


def _write(model: Model, graph: Graph, path: Path) -> float:
    from onnxscript import ir

    program = _translated(graph)
    program.metadata_props.update({name: json.dumps(value) for name, value in _facts(model, graph.entrance).items()})
    is_large = sum(value.const_value.nbytes for value in program.graph.initializers.values()) > ONE_FILE_BYTES
    weights_file = f"{path.name}.data" if is_large else None
    with storage.replacing(path) as partial, tempfile.TemporaryDirectory(prefix=".", dir=partial.parent) as folder:
        ir.save(program, draft := Path(folder, path.name), "protobuf", external_data=weights_file)
        difference = _checked(model, graph, draft)
        if weights_file:
            draft.with_name(weights_file).replace(partial.with_name(weights_file))
        draft.replace(partial)
    return difference


def _translated(graph: Graph) -> Any:
    """The graph as an ONNX model in memory."""
    arguments = graph.entrance.arguments()
    if graph.extras_scale is not None:
        arguments["columns"] = graph.made_up_columns(3), {0: "batch"}
    examples, free_sizes = map(list, zip(*arguments.values(), strict=True))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        try:
            program: Any = torch.onnx.export(
                graph,
                (examples,),
                input_names=list(arguments),
                output_names=["scores"] if graph.link is None else ["scores", "probabilities"],
                dynamic_shapes=(free_sizes,),
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ValueError(f"torch cannot write this network as ONNX: {cause}") from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this computer's paths
    if prelude := graph.entrance.prelude():
        _put_before(program.model.graph, prelude)
    return program.model


def _put_before(graph: Any, text: str) -> None:
    """Feed the graph's first inputs from the outputs of the graph in `text`, whose inputs take their place."""
    import onnx
    from onnxscript import ir

    prelude = ir.serde.deserialize_graph(onnx.parser.parse_graph(text))
    inputs, outputs, nodes = list(prelude.inputs), list(prelude.outputs), list(prelude)
    for value in (value for node in prelude.all_nodes() for value in node.outputs):
        value.name = f"prelude.{value.name}"
    prelude.inputs.clear()
    prelude.outputs.clear()
    prelude.remove(nodes)
    graph.insert_before(graph[0], nodes)
    fed, others = graph.inputs[: len(outputs)], graph.inputs[len(outputs) :]
    ir.convenience.replace_all_uses_with(fed, outputs)
    graph.inputs.clear()
    graph.inputs.extend([*inputs, *others])


def _facts(model: Model, entrance: Entrance) -> dict[str, Any]:
    encoder: Any = model.encoder
    facts: dict[str, Any] = {"preprocessing": {type(encoder).__name__: entrance.described(asdict(encoder))}}
    extras: Any = model.extras
    if extras:
        facts["columns"] = {type(extras).__name__: asdict(extras)}
    return facts | ({} if model.head.task == "regression" else {"classes": model.classes_.tolist()})


def _checked(model: Model, graph: Graph, path: Path) -> float:
    """The largest relative difference between the scores of the file at `path` and the model's, in float32."""
    import onnxruntime

    options, largest = onnxruntime.SessionOptions(), 0.0
    options.log_severity_level = 4  # errors are raised anyway
    with _as_refusal():
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for feed, rows, tolerance in graph.entrance.trials():
        features = graph.cut(rows)
        if graph.extras_scale is not None:
            columns = graph.made_up_columns(len(rows))
            feed, features = feed | {"columns": columns.numpy()}, torch.cat([features, graph.extras_scale(columns)], 1)
        expected = model.head(features.to(model.device)).numpy(force=True).reshape(len(rows), -1)
        with _as_refusal():
            (found,) = session.run(["scores"], feed)
        difference = float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-30))
        if not difference <= tolerance:
            raise ValueError(f"onnxruntime's scores differ from the model's by {difference:.1e}; nothing was written.")
        largest = max(largest, difference)
    return largest


@contextlib.contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no narrower class
        raise ValueError(f"onnxruntime cannot run this network; nothing was written: {error}") from error
