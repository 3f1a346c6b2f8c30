"""A copy of a model that computes the same maps with less work, at one input size."""

import copy
import inspect
from contextlib import suppress
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from salnet.backends.handle import ModelHandle
from salnet.backends.inputs import generate_example_inputs
from salnet.errors import ConfigError
from salnet.layers.conv import ConvBlock

_PROBE_SIZE = 64


class InferenceModel(nn.Module):
    """A float32 copy of a model on the CPU, in eval mode, that returns a tuple of `output_names`.

    Attributes:
        is_optimized: its batch norms are folded into their convolutions, and it runs in
            channels-last. This is tried if `optimize`, and kept if the logits stay the same.
    """

    def __init__(self, model: ModelHandle, *, optimize: bool = True) -> None:
        super().__init__()
        self.model: Any = _copy_module_tree(model.load())
        self.retrieves_slice = model.takes_focal_stack and hasattr(self.model, "forward_retrieval")
        self.output_names = ["logits", *["slice_index", "distances"] * self.retrieves_slice]
        parameters = inspect.signature(self.model.forward).parameters
        self.stack_arguments = [
            name
            for name in ("focal_stacks", "valid")
            if model.takes_focal_stack and name in parameters
        ]
        self.is_optimized = False
        if optimize:
            self._optimize(model)
            encoder = getattr(self.model, "encoder", None)
            if specialize_for_size := getattr(encoder, "specialize_for_size", None):
                specialize_for_size(model.input_size)
        self.eval()

    def forward(
        self, images: Tensor, focal_stacks: Tensor | None = None, valid: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        if not self.is_optimized:
            images = images.contiguous()
        if self.retrieves_slice:
            return self.model.forward_retrieval(images, focal_stacks, valid)
        arguments = {"focal_stacks": focal_stacks, "valid": valid}
        logits = self.model(images, **{name: arguments[name] for name in self.stack_arguments})
        if isinstance(logits, Tensor) and logits.ndim == 3:
            logits = logits[:, None]
        if not isinstance(logits, Tensor) or logits.ndim != 4 or logits.shape[1] != 1:
            actual = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ConfigError(
                f"{type(self.model).__name__}.forward must return one tensor of logits, "
                f"(B, 1, H, W) or (B, H, W), not {actual}"
            )
        return (logits,)

    def _optimize(self, model: ModelHandle) -> None:
        # A user's network may take only its own input size.
        size = _PROBE_SIZE if model.config.spec.bundled else model.input_size
        example = generate_example_inputs(size, model.takes_focal_stack)
        images, *others = map(torch.from_numpy, example.to_dict().values())
        expected = self(images, *others)[0]
        # Folding pairs modules by their order of definition, which `forward` need not follow, and
        # `Tensor.view` fails in channels-last.
        with suppress(Exception):
            _fold_batch_norms(self.model)
            self.is_optimized = True
            actual = self(images.contiguous(memory_format=torch.channels_last), *others)[0]
            if torch.allclose(actual, expected, rtol=1e-3, atol=1e-3):
                return
        self.model, self.is_optimized = _copy_module_tree(model.load()), False


def fuse_activations(network: InferenceModel) -> None:
    """Make each folded `ConvBlock` one cuDNN kernel, where PyTorch launches three. CUDA only."""
    if not (torch.backends.cudnn.enabled and torch.version.cuda):  # ROCm has no cuDNN
        return
    for name, block in list(network.named_modules()):
        if type(block) is ConvBlock and block.relu and isinstance(block.bn, nn.Identity):
            network.set_submodule(name, _FusedConvRelu(block.conv))


class _FusedConvRelu(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        geometry: Any = conv.stride, conv.padding, conv.dilation, conv.groups
        return torch.cudnn_convolution_relu(x.to(conv.weight), conv.weight, conv.bias, *geometry)


def _copy_module_tree(module: nn.Module) -> nn.Module:
    """New modules and parameters on the same storage. Folding and `to` never write in place."""
    parameters = {id(p): nn.Parameter(p.data, requires_grad=False) for p in module.parameters()}
    return copy.deepcopy(module, parameters)


def _fold_batch_norms(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if (
                type(conv) is nn.Conv2d
                and isinstance(norm, nn.BatchNorm2d)
                and norm.num_features == conv.out_channels
                and norm.running_mean is not None
                and norm.running_var is not None
            ):
                statistics = norm.running_mean, norm.running_var, norm.eps
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, conv.bias, *statistics, norm.weight, norm.bias
                )
                setattr(parent, name, getattr(norm, "act", nn.Identity()))  # timm's have one
