"""Checkpoints as data: a config, tensors and a record, in a directory or on the Hub.

Nothing here builds a model, and torch is imported only when tensors are touched.
"""

from salnet.checkpoints.directory import Checkpoint, read_config, read_tensors, save
from salnet.checkpoints.hub import push

__all__ = ["Checkpoint", "push", "read_config", "read_tensors", "save"]
