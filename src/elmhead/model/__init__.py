"""A trained model: its preprocessing, backbone and head, its file, and its export."""

from elmhead.model.model import Model, has_been_updated, load

__all__ = ["Model", "has_been_updated", "load"]
