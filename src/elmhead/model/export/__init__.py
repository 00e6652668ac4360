"""A whole model as one ONNX graph, checked against onnxruntime before it is kept."""

from elmhead.model.export.writing import export

__all__ = ["export"]
