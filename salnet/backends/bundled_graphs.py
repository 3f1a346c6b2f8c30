"""The graphs of the bundled models, which hold no weights, and are filled without torch.

For each model, graphs/ has an ONNX file whose tensors are external and named by state-dict key,
and a JSON file with the options, those keys, and the same network as a list of ATen operators.
`python -m salnet.backends.generate_graphs` writes them.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from salnet.backends.handle import ModelHandle, hash_weights_file
from salnet.checkpoints.directory import WEIGHTS, read_metadata
from salnet.errors import CheckpointError

GRAPH_DIRECTORY = Path(__file__).with_name("graphs")
_SCALE_SUFFIX = ":scale"  # as in salnet.checkpoints.compact, which imports torch


@dataclass(frozen=True)
class BundledGraph:
    checkpoint_directory: Path
    onnx_path: Path
    tensor_names: list[str]
    aten_nodes: list[Any] | None
    """None for a model with focal stacks, whose slice count varies."""

    def read_weights(self) -> dict[str, NDArray[np.float32]]:
        """The tensors that the graph uses, from the checkpoint and from its base."""
        directory = self.checkpoint_directory
        weights = _read_arrays(directory, {name: name for name in self.tensor_names})
        if base := read_metadata(directory).base:
            if hash_weights_file(base_directory := directory.with_name(base.source)) != base.sha256:
                raise CheckpointError(f"{directory}: its base, {base_directory}, has changed")
            base_keys = {
                name: base_prefix + name.removeprefix(prefix)
                for prefix, base_prefix in base.prefixes.items()
                for name in self.tensor_names
                if name.startswith(prefix) and name not in weights
            }
            weights |= _read_arrays(base_directory, base_keys)
        if missing := [name for name in self.tensor_names if name not in weights]:
            raise CheckpointError(f"{directory}: the tensor {missing[0]} is missing")
        return weights


def find_bundled_graph(model: ModelHandle) -> BundledGraph | None:
    """The graph of a bundled checkpoint at its own input size, if one is bundled."""
    path = GRAPH_DIRECTORY / f"{model.name}.json"
    if not (model.directory and model.is_bundled and path.is_file()):
        return None
    document = json.loads(path.read_bytes())
    if document["options"] != get_structural_options(model):
        return None
    onnx_path = path.with_suffix(".onnx")
    return BundledGraph(model.directory, onnx_path, document["tensors"], document["aten_nodes"])


def get_structural_options(model: ModelHandle) -> dict[str, Any]:
    """The model's options, without the tag that names its encoder's initial weights."""
    return model.config.options | {"encoder": model.config.options["encoder"].partition(".")[0]}


def _read_arrays(directory: Path, keys: dict[str, str]) -> dict[str, NDArray[np.float32]]:
    """For each name in `keys`, the dequantized tensor under its key, if the file has it."""
    with safe_open(directory / WEIGHTS, "numpy") as file:
        stored_keys = set(file.keys())
        keys = {name: key for name, key in keys.items() if key in stored_keys}
        # One allocation can take huge pages. Faulting in small ones costs more than the arithmetic.
        ends = np.cumsum([0, *(math.prod(file.get_slice(k).get_shape()) for k in keys.values())])
        outputs, arrays = np.split(np.empty(ends[-1], np.float32), ends[1:-1]), {}
        for (name, key), output in zip(keys.items(), outputs, strict=False):
            values, scale_key = file.get_tensor(key), key + _SCALE_SUFFIX
            scale = file.get_tensor(scale_key) if scale_key in stored_keys else 1
            arrays[name] = np.multiply(values, scale, out=output.reshape(values.shape))
    return arrays
