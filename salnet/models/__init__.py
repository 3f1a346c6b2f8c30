"""The base class and the architectures. `salnet.build` constructs them by name."""

from salnet.models.base import SaliencyModel
from salnet.models.lc3net import LC3Net
from salnet.models.srinet import SRINet

__all__ = ["LC3Net", "SRINet", "SaliencyModel"]
