"""Networks that come with their weights and preprocessing: timm's for pictures, Hugging Face's for texts."""

from elmhead.backbones.pretrained.base import Pretrained
from elmhead.backbones.pretrained.pictures import Timm
from elmhead.backbones.pretrained.texts import HuggingFace

__all__ = ["HuggingFace", "Pretrained", "Timm"]
