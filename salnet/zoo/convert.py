"""The SRI-Net authors' released checkpoint, as a salnet model."""

import re
from pathlib import Path

import torch

from salnet.errors import CheckpointError
from salnet.models import SaliencyModel
from salnet.models.construction import load_model_from_state_dict
from salnet.registry import Config

# The authors' prefix, and the salnet one. Each rule sees the result of those before it.
_RENAMES = [
    (r"^module\.", ""),
    (r"^resnet\.", "encoder.trunk."),
    (r"^resnet_depth\.", "focal_encoder.trunk."),
    (r"\.layer([34])_1\.", r".layer\1."),
    (r"^DI1_([01])\.", r"coarse.context.\1."),
    (r"^DI1_4\.", "coarse.context.2."),
    (r"\.branch(\d)\.", r".branches.\1."),
    (r"\.conv_cat\.", ".merge."),
    (r"\.conv_res\.", ".shortcut."),
    (r"^CA1_(\d)\.fc1\.", r"coarse.fuse.\1.squeeze."),
    (r"^CA1_(\d)\.fc2\.", r"coarse.fuse.\1.excite."),
    (r"^conv3x3_1_(\d)\.", r"coarse.fuse.\1.merge.conv."),
    (r"^ba1_(\d)\.", r"coarse.fuse.\1.merge.bn."),
    (r"^conv3x3_1\.", "coarse.head.0."),
    (r"^conv_out_1\.", "coarse.head.1."),
    (r"^DI2_(\d)\.", r"squeeze.\1."),
    (r"^conv_ca(\d)\.", r"merge.\1.conv."),
    (r"^ba_ca(\d)\.", r"merge.\1.bn."),
    (r"^ref\.conv\.", "refine."),
    (r"^conv_sal_re\.", "head."),
    (r"^conv_sal(\d)\.", r"side_heads.\1."),
]
_IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def convert_sri_net(path: str | Path) -> SaliencyModel:
    """Read the authors' .pth file with `weights_only=True`, so that it can run no code."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        cause = getattr(error, "strerror", None) or "damaged, or holds more than plain tensors"
        raise CheckpointError(f"{path}: {cause}") from error
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise CheckpointError(f"{path}: not a state dict of the authors' SRI-Net")
    tensors = {_rename_key(str(name)): tensor for name, tensor in state.items()}
    for encoder in ("encoder", "focal_encoder"):
        for name, values in _IMAGENET_STATISTICS.items():
            tensors[f"{encoder}.{name}"] = torch.tensor(values).view(3, 1, 1)
    model = load_model_from_state_dict(Config.create("sri-net", {}), tensors, str(path))
    model.record = {"training": [{"converted_from": Path(path).name}]}
    return model


def _rename_key(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
