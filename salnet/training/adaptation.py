"""Changes to an encoder that last only while it trains: low-rank adapters and stochastic depth."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from timm.layers import DropPath
from torch import Tensor, nn

from salnet.errors import ConfigError

_TRUNK_PREFIX = "encoder.trunk."


class LoraLinear(nn.Module):
    """A frozen linear layer whose weight is `weight + lora_up.T @ lora_down` (Hu et al.)."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = base.weight, base.bias
        self.lora_down = nn.Parameter(torch.randn(rank, base.in_features) / base.in_features**0.5)
        self.lora_up = nn.Parameter(torch.zeros(rank, base.out_features))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias) + F.linear(x, self.lora_down) @ self.lora_up


def get_trunk(model: nn.Module, recipe_key: str) -> nn.Module:
    try:
        return model.get_submodule(_TRUNK_PREFIX.rstrip("."))
    except AttributeError:
        raise ConfigError(f"{recipe_key} needs a model with a timm encoder") from None


def add_adapters(model: nn.Module, rank: int) -> None:
    """Freeze the encoder's timm network, and give each of its linear layers an adapter."""
    trunk = get_trunk(model, "lora_rank").requires_grad_(False)
    layers = [(name, layer) for name, layer in trunk.named_modules() if type(layer) is nn.Linear]
    if not layers:
        raise ConfigError("lora_rank needs an encoder with linear layers, such as a transformer")
    for name, layer in layers:
        trunk.set_submodule(name, LoraLinear(layer, rank))


def select_trained_tensors(state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The adapters, and every tensor outside the frozen timm network."""
    return {
        name: tensor
        for name, tensor in state_dict.items()
        if ".lora_" in name or not name.startswith(_TRUNK_PREFIX)
    }


def add_stochastic_depth(model: nn.Module, max_probability: float) -> None:
    """Skip the encoder's residual branches with a probability that rises linearly with depth."""
    names = "drop_path", "drop_path1", "drop_path2"
    modules = get_trunk(model, "drop_path").modules()
    blocks = [block for block in modules if any(hasattr(block, name) for name in names)]
    if not blocks:
        raise ConfigError("drop_path needs an encoder with residual blocks")
    for index, block in enumerate(blocks, 1):
        for name in names:
            if hasattr(block, name):
                setattr(block, name, DropPath(max_probability * index / len(blocks)))
