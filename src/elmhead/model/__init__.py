"""A trained model: its preprocessing, backbone and head, its file, and judging, correcting and exporting it."""

from elmhead.model.files import has_been_updated
from elmhead.model.model import Model, load

__all__ = ["Model", "has_been_updated", "load"]
