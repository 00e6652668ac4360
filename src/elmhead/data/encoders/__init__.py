"""Encoders turn a batch of raw rows into an array. They are plain data, so a model file holds them as JSON.

A field's default is what format 1 did, since its files and pickles lack the newer fields. `fitting.py` sets them.
"""

from elmhead.data.encoders.base import Arrays, Encoder, Unreadable
from elmhead.data.encoders.images import Images
from elmhead.data.encoders.texts import PADDING, Tokens, Words, text_of

__all__ = ["BY_NAME", "PADDING", "Arrays", "Encoder", "Images", "Tokens", "Unreadable", "Words", "text_of"]

BY_NAME: dict[str, type[Encoder]] = {kind.__name__: kind for kind in (Arrays, Images, Words, Tokens)}
