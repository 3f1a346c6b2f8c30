"""Running a model in PyTorch: folded, channels-last, and in half precision where that is faster."""

import sys
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from salnet._internal.devices import has_fast_bfloat16, resolve_device
from salnet._internal.precision import mixed_precision
from salnet.backends.aten_graph import MAX_INTERPRETED_IMAGES, AtenGraphBackend
from salnet.backends.bundled_graphs import find_bundled_graph
from salnet.backends.cuda_graphs import CudaGraphRunner
from salnet.backends.folding import InferenceModel, fuse_activations
from salnet.backends.handle import ModelHandle
from salnet.backends.inputs import ModelInputs
from salnet.backends.registry import Backend, BackendOptions


def create_torch_backend(model: ModelHandle, options: BackendOptions) -> Backend:
    is_short_job = options.force_float32 and options.workload <= MAX_INTERPRETED_IMAGES
    graph = find_bundled_graph(model) if is_short_job and "timm" not in sys.modules else None
    if graph and graph.aten_nodes:
        return AtenGraphBackend(graph, partial(TorchBackend, model, options))
    return TorchBackend(model, options)


class TorchBackend:
    def __init__(self, model: ModelHandle, options: BackendOptions) -> None:
        self.device = resolve_device(options.device)
        network = InferenceModel(model).to(self.device)
        for parameter in network.parameters():
            if network.is_optimized and parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        # On a CPU, one image at a time stays in the cache.
        self.batch_size = 1 if self.device.type == "cpu" else 16
        self.autocast_dtype: torch.dtype | None = None
        if self.device.type == "cuda":
            self.autocast_dtype = torch.float16
            fuse_activations(network)
        elif not options.force_float32 and has_fast_bfloat16(self.device):
            self.autocast_dtype = torch.bfloat16
        for module in network.modules():
            if self.autocast_dtype and isinstance(module, nn.Conv2d | nn.Linear):
                module.to(self.autocast_dtype)  # autocast would convert these on every call
        # Not a method: a reference cycle would keep a GPU's memory after the last use.
        self.forward = partial(_run_network, network, self.autocast_dtype)
        is_cuda = self.device.type == "cuda"
        self._graph_runner = CudaGraphRunner(self.forward, self.device) if is_cuda else None

    @torch.inference_mode()
    def __call__(self, inputs: ModelInputs) -> list[NDArray[Any]]:
        tensors = [torch.from_numpy(array) for array in inputs.to_dict().values()]
        if self._graph_runner:
            return [output.numpy() for output in self._graph_runner(*tensors)]
        return [y.cpu().numpy() for y in self.forward(*(x.to(self.device) for x in tensors))]


def _run_network(
    network: InferenceModel, autocast_dtype: torch.dtype | None, *inputs: Tensor
) -> list[Tensor]:
    """The backend's outputs, from and to tensors on the device."""
    with mixed_precision(inputs[0].device, autocast_dtype):
        logits, *others = network(*inputs)
    return [logits.float(), *others]
