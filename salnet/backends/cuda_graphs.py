"""Replaying a network's kernels as one CUDA graph, which saves launching each from Python."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

Network = Callable[..., Sequence[Tensor]]
_MAX_GRAPH_COUNT = 4  # each keeps its activations' memory; further shapes run without a graph
_CAPTURE_LOCK = threading.Lock()  # PyTorch captures one graph at a time in a process


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    static_inputs: list[Tensor]
    static_outputs: Sequence[Tensor]


class CudaGraphRunner:
    """`network` on a CUDA device, from and to CPU tensors. Shapes that recur get a graph."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.network, self.device = network, device
        self._seen_shapes: set[object] = set()
        self._graphs: dict[object, _CapturedGraph | None] = {}
        self._lock = threading.Lock()  # a graph has one set of inputs and outputs

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        key = tuple(tensor.shape for tensor in inputs)
        with self._lock, torch.cuda.device(self.device):
            if (
                key in self._seen_shapes
                and key not in self._graphs
                and len(self._graphs) < _MAX_GRAPH_COUNT
            ):
                self._graphs[key] = None
                with suppress(RuntimeError):  # some encoders synchronize, and cannot be captured
                    self._graphs[key] = self._capture_graph(self._copy_to_device(inputs))
            self._seen_shapes.add(key)
            if not (captured := self._graphs.get(key)):
                return [output.cpu() for output in self.network(*self._copy_to_device(inputs))]
            graph, static_inputs, outputs = captured
            for static_input, tensor in zip(static_inputs, inputs, strict=True):
                static_input.copy_(tensor)
            graph.replay()
            return [output.to("cpu", copy=True) for output in outputs]

    def _copy_to_device(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [tensor.to(self.device, copy=True) for tensor in inputs]

    def _capture_graph(self, inputs: list[Tensor]) -> _CapturedGraph:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.network(*inputs)  # libraries set up their handles for this thread and stream
        with (
            _CAPTURE_LOCK,
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            outputs = self.network(*inputs)
        return _CapturedGraph(graph, inputs, outputs)
