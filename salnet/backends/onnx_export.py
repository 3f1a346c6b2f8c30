"""Exporting a model as one ONNX file, checked against PyTorch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from salnet._internal.atomic import atomic_write_path
from salnet.backends.folding import InferenceModel
from salnet.backends.handle import ModelHandle
from salnet.backends.inputs import generate_example_inputs
from salnet.backends.int8 import quantize_graph, read_calibration_inputs
from salnet.backends.onnx_backend import OnnxBackend, import_runtime
from salnet.errors import CheckpointError, ConfigError

_TOLERANCE = 1e-3
_MAX_GRAPH_BYTES = 2**31 - 2**24  # the limit of a protobuf message, less room for the nodes


def export_graph(model: ModelHandle, path: Path, calibration: Path | None = None) -> None:
    """Write the graph atomically: in int8 if there are `calibration` images, else in float32."""
    import_runtime("onnxscript")
    calibration_inputs = read_calibration_inputs(calibration, model) if calibration else []
    network = InferenceModel(model)
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > _MAX_GRAPH_BYTES:
        raise ConfigError(f"{model.name} has over 2 GB of weights, which one ONNX file cannot hold")
    with atomic_write_path(path, durable=True) as partial_path, suppress_exporter_warnings():
        partial_path.write_bytes(trace_graph(network, model).SerializeToString())
        _check_graph(partial_path, network, model)
        if calibration_inputs:
            quantize_graph(partial_path, calibration_inputs)


def trace_graph(network: InferenceModel, model: ModelHandle, *, optimize: bool = True) -> Any:
    """The `onnx.ModelProto` of `network`, with a free batch size and slice count."""
    example = generate_example_inputs(model.input_size, model.takes_focal_stack, 2, 3).to_dict()
    dynamic = torch.export.Dim.DYNAMIC
    axes = [{0: "batch"}, {0: dynamic, 1: "slices"}, {0: dynamic, 1: dynamic}]
    try:
        program = torch.onnx.export(
            network,
            tuple(map(torch.from_numpy, example.values())),
            input_names=list(example),
            output_names=network.output_names,
            dynamic_shapes=axes[: len(example)],
            opset_version=20,
            dynamo=True,
            optimize=optimize,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ConfigError(f"PyTorch cannot export {model.name} to ONNX: {cause}") from error
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with paths of the exporting machine
    return graph


@contextmanager
def suppress_exporter_warnings() -> Iterator[None]:
    """The exporter and the quantizer warn of their own internals, which users cannot act on."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


def _check_graph(path: Path, network: InferenceModel, model: ModelHandle) -> None:
    # The batch size and slice count differ from those that the graph was traced with.
    inputs = generate_example_inputs(model.input_size, model.takes_focal_stack)
    expected = network(*map(torch.from_numpy, inputs.to_dict().values()))[0]
    error = (torch.from_numpy(OnnxBackend.from_file(path)(inputs)[0]) - expected).abs().max()
    if not error <= _TOLERANCE * (1 + expected.abs().max()):
        raise CheckpointError(f"the ONNX graph's logits differ from PyTorch's by {error:.2g}")
