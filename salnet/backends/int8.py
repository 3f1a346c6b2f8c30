"""Quantizing a float ONNX graph to int8."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np

from salnet.backends.handle import ModelHandle
from salnet.backends.inputs import ModelInputs, collate_inputs, preprocess_image
from salnet.backends.onnx_backend import OnnxBackend, import_runtime
from salnet.data.directories import list_image_files
from salnet.errors import ConfigError, InputError

_MAX_CALIBRATION_IMAGES = 24
# The fraction of the float maps' area that may change. An error of 0.1 has cost 0.006 of S.
_MAX_QUANTIZATION_ERROR = 0.03
# In a ResNet-50 these are the stem and first block: 2% of the work, and over half of the error.
_FLOAT_CONVOLUTION_COUNT = 5


def read_calibration_inputs(directory: Path, model: ModelHandle) -> list[ModelInputs]:
    """Up to 24 images, evenly spaced in `directory`. Each serves as its own focal stack."""
    if not (paths := list_image_files(directory)):
        raise InputError(f"{directory}: holds no images")
    return [
        collate_inputs([preprocess_image(path, [path] if model.takes_focal_stack else None, model)])
        for path in paths[:: -(-len(paths) // _MAX_CALIBRATION_IMAGES)]
    ]


def quantize_graph(path: Path, calibration_inputs: list[ModelInputs]) -> None:
    """Replace the graph at `path`, or raise a `ConfigError` if its maps would change too much."""
    with TemporaryDirectory() as directory:
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        shutil.copy(path, float_path)  # the quantizer writes beside its input
        _run_quantizer(float_path, int8_path, calibration_inputs)
        float_maps, int8_maps = (
            np.tanh([backend(inputs)[0] / 2 for inputs in calibration_inputs]) + 1
            for backend in map(OnnxBackend.from_file, (float_path, int8_path))
        )
        error = np.abs(float_maps - int8_maps).sum() / float_maps.sum()
        if error > _MAX_QUANTIZATION_ERROR:
            raise ConfigError(
                f"int8 is not offered for this model: it changes {error:.1%} of the maps' area, "
                f"and the limit is {_MAX_QUANTIZATION_ERROR:.0%}; use the float graph"
            )
        shutil.copy(int8_path, path)


def _run_quantizer(float_path: Path, int8_path: Path, batches: list[ModelInputs]) -> None:
    """Convolutions get calibrated ranges. A transformer's vary too much, so they are dynamic."""
    tools = import_runtime("onnxruntime.quantization")
    nodes = import_runtime("onnx").load(float_path).graph.node
    norm_indices = [i for i, node in enumerate(nodes) if node.op_type == "LayerNormalization"]
    transformer_nodes = [node.name for node in nodes[: max(norm_indices, default=0)]]
    feeds = ({k: np.ascontiguousarray(v) for k, v in x.to_dict().items()} for x in batches)
    # 7-bit weights: without VNNI, 8-bit products saturate.
    options = {"per_channel": True, "reduce_range": True, "weight_type": tools.QuantType.QInt8}
    tools.quantize_static(
        float_path,
        int8_path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        op_types_to_quantize=["Conv", "Add", "Relu", "Concat", "Resize"],
        nodes_to_exclude=[*transformer_nodes, *_find_stem_nodes(nodes)],
        activation_type=tools.QuantType.QUInt8,
        extra_options={"CalibMovingAverage": True, "CalibMaxIntermediateOutputs": None},
        **options,
    )
    if transformer_nodes:
        tools.quantize_dynamic(int8_path, int8_path, op_types_to_quantize=["MatMul"], **options)


def _find_stem_nodes(nodes: Iterable[Any]) -> Iterator[str]:
    """The names of each encoder's first convolutions, and of the nodes that follow each."""
    convolution_counts, in_stem = Counter[str](), False
    for node in nodes:
        if node.op_type == "Conv":
            encoder, in_trunk, _ = node.input[1].partition(".trunk.")
            convolution_counts[encoder] += 1
            in_stem = bool(in_trunk) and convolution_counts[encoder] <= _FLOAT_CONVOLUTION_COUNT
        if in_stem:
            yield node.name
