"""Running a bundled model from its list of ATen operators, for a short job without ONNX Runtime.

Building the model imports timm, torchvision and TorchDynamo, which takes longer than importing
torch itself. A node is `[operator, args, kwargs]`. Among its arguments, `{"node": index}` is an
earlier result, `{"tensor": name}` a weight or the images, and `{"torch": name}` a constant.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from salnet.backends.bundled_graphs import BundledGraph
from salnet.backends.inputs import ModelInputs
from salnet.backends.registry import Backend

MAX_INTERPRETED_IMAGES = 24  # about how many amortize building the model, which runs faster


class AtenGraphBackend:
    """Interprets the graph, and changes to `create_full_backend()` if the job turns out long."""

    batch_size = 1

    def __init__(self, graph: BundledGraph, create_full_backend: Callable[[], Backend]) -> None:
        assert graph.aten_nodes is not None
        self._nodes, self._image_count = graph.aten_nodes, 0
        self._weights = {name: torch.from_numpy(x) for name, x in graph.read_weights().items()}
        self._get_full_backend = cache(create_full_backend)

    @torch.inference_mode()
    def __call__(self, inputs: ModelInputs) -> list[NDArray[Any]]:
        self._image_count += len(inputs.images)
        if self._image_count > MAX_INTERPRETED_IMAGES:
            return list(self._get_full_backend()(inputs))
        with torch.autocast("cpu", enabled=False):
            logits = [self._run_nodes(image[None]) for image in torch.from_numpy(inputs.images)]
        return [np.concatenate(logits)]

    def _run_nodes(self, images: torch.Tensor) -> NDArray[np.float32]:
        tensors = self._weights | {"images": images.contiguous()}
        results: dict[int, Any] = {}

        def decode_argument(argument: Any) -> Any:
            match argument:
                case list():
                    return list(map(decode_argument, argument))
                case {"node": index, "last_use": True}:
                    return results.pop(index)
                case {"node": index}:
                    return results[index]
                case {"tensor": name}:
                    return tensors[name]
                case {"torch": name}:
                    return getattr(torch, name)
            return argument

        for index, (name, args, kwargs) in enumerate(self._nodes):
            function = (
                operator.getitem if name == "getitem" else operator.attrgetter(name)(torch.ops)
            )
            results[index] = function(
                *decode_argument(args), **{key: decode_argument(x) for key, x in kwargs.items()}
            )
        return results[index].numpy()
