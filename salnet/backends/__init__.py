"""Backends run a model on batches of arrays. Importing this package does not import torch."""

from salnet.backends.handle import ModelHandle
from salnet.backends.inputs import ModelInputs
from salnet.backends.registry import Backend, BackendOptions, register_backend

__all__ = ["Backend", "BackendOptions", "ModelHandle", "ModelInputs", "register_backend"]
