"""The OS-ELM head. It knows nothing of networks, data files or Lightning."""

from elmhead.head.oselm import OSELM

__all__ = ["OSELM"]
