"""A whole model as one ONNX graph, checked against onnxruntime before it is kept."""

from elmhead.model.export.writing import columns_of, export

__all__ = ["columns_of", "export"]
