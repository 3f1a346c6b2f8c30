"""Encoders: networks that turn an image into a feature pyramid. One file for each kind."""

from salnet.models.encoders.base import Encoder, create_encoder, register_encoder
from salnet.models.encoders.hierarchical import HierarchicalEncoder
from salnet.models.encoders.vit import ViTEncoder

__all__ = ["Encoder", "HierarchicalEncoder", "ViTEncoder", "create_encoder", "register_encoder"]
