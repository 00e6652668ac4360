"""The OS-ELM head. It knows nothing of networks, data files or Lightning. To read it, start at `learner.py`."""

from elmhead.head.drift import StaleScaleWarning
from elmhead.head.oselm import OSELM
from elmhead.head.sizing import hidden_for

__all__ = ["OSELM", "StaleScaleWarning", "hidden_for"]
