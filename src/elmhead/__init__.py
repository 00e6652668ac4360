"""An OS-ELM head for any frozen network. Names load on first use, so `OSELM` imports torch and nothing heavier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elmhead.head import OSELM
    from elmhead.lightning.callback import OSELMCallback
    from elmhead.model import Model, load
    from elmhead.pipeline.in_python import train

__all__ = ["OSELM", "Model", "OSELMCallback", "load", "train"]
_HOMES = {
    "OSELM": "head",
    "Model": "model",
    "load": "model",
    "train": "pipeline.in_python",
    "OSELMCallback": "lightning.callback",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'elmhead' has no attribute {name!r}")
    return getattr(import_module(f"elmhead.{_HOMES[name]}"), name)
