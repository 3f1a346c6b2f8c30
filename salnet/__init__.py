"""Salient object detection with LC³Net and SRI-Net.

    import salnet

    salnet.Predictor()("photo.jpg").cutout().save("cutout.png")

The public names are listed in `__init__.pyi`. They load on first use, so that importing salnet
is fast and does not import torch.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
