"""Regenerates graphs/, after a change to a bundled model's code or options.

    python -m salnet.backends.generate_graphs [NAME ...]

The graphs do not depend on the values of the weights.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from torch import fx

from salnet.backends.bundled_graphs import GRAPH_DIRECTORY, get_structural_options
from salnet.backends.folding import InferenceModel
from salnet.backends.handle import ModelHandle, resolve_model
from salnet.backends.onnx_backend import import_runtime
from salnet.backends.onnx_export import suppress_exporter_warnings, trace_graph
from salnet.checkpoints.directory import read_metadata
from salnet.zoo.sources import BUNDLED_WEIGHTS_DIRECTORY

_PREFIX = "model."  # of the keys of an InferenceModel


def list_self_contained_models() -> list[str]:
    """The bundled models whose weights need no download."""
    bases = {
        path.parent.name: read_metadata(path.parent).base
        for path in BUNDLED_WEIGHTS_DIRECTORY.glob("*/*.json")
    }
    return sorted(name for name, base in bases.items() if not (base and base.revision))


def write_graphs(model: ModelHandle, directory: Path) -> None:
    network = InferenceModel(model, optimize=False)  # folding would mix weights into new tensors
    with suppress_exporter_warnings():
        graph, tensor_names = _trace_onnx_structure(network, model)
        document = {
            "options": get_structural_options(model),
            "tensors": tensor_names,
            "aten_nodes": None if model.takes_focal_stack else _trace_aten_nodes(network, model),
        }
    directory.mkdir(exist_ok=True)
    (directory / f"{model.name}.onnx").write_bytes(graph.SerializeToString())
    (directory / f"{model.name}.json").write_text(json.dumps(document, separators=(",", ":")))


def _trace_onnx_structure(network: InferenceModel, model: ModelHandle) -> tuple[Any, list[str]]:
    onnx, keys = import_runtime("onnx"), network.state_dict().keys()
    proto = trace_graph(network, model, optimize=False)
    # While the graph is optimized, the weights are inputs, so that no rule reads their values.
    input_count = len(proto.graph.input)
    for tensor in [tensor for tensor in proto.graph.initializer if tensor.name in keys]:
        value = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        proto.graph.input.append(value)
        proto.graph.initializer.remove(tensor)
    proto = import_runtime("onnxscript.optimizer").optimize(proto)
    graph = proto.graph
    used_names = {name for node in graph.node for name in node.input}
    weights = [value for value in graph.input[input_count:] if value.name in used_names]
    names = {value.name: value.name.removeprefix(_PREFIX) for value in weights}
    for value in weights:
        graph.initializer.add(
            name=names[value.name],
            data_type=value.type.tensor_type.elem_type,
            dims=[dimension.dim_value for dimension in value.type.tensor_type.shape.dim],
            data_location=onnx.TensorProto.EXTERNAL,
        ).external_data.add(key="location", value="model.safetensors")
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        del node.metadata_props[:]
    del graph.input[input_count:], graph.value_info[:], graph.metadata_props[:]
    return proto, list(names.values())


def _trace_aten_nodes(network: InferenceModel, model: ModelHandle) -> list[Any]:
    images = torch.rand(1, 3, model.input_size, model.input_size)
    program = torch.export.export(network, (images,))
    signature = program.graph_signature
    keys = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    nodes = [
        node
        for node in program.graph.nodes
        if node.op == "call_function" and not str(node.target).startswith("aten._assert")
    ]
    assert program.graph.output_node().args[0] == (nodes[-1],)
    indices = {node: index for index, node in enumerate(nodes)}
    last_references = {}

    def encode_argument(argument: Any) -> Any:
        match argument:
            case list() | tuple():
                return list(map(encode_argument, argument))
            case fx.Node(op="placeholder"):
                return {"tensor": keys.get(argument.name, argument.name).removeprefix(_PREFIX)}
            case fx.Node():
                last_references[argument] = reference = {"node": indices[argument]}
                return reference
            case torch.dtype() | torch.memory_format() | torch.layout():
                return {"torch": str(argument).removeprefix("torch.")}
        return argument

    encoded = [
        [
            str(node.target) if hasattr(node.target, "namespace") else node.target.__name__,
            encode_argument(node.args),
            {key: encode_argument(value) for key, value in node.kwargs.items()},
        ]
        for node in nodes
    ]
    for reference in last_references.values():
        reference["last_use"] = True
    return encoded


if __name__ == "__main__":
    for model_name in sys.argv[1:] or list_self_contained_models():
        write_graphs(resolve_model(model_name), GRAPH_DIRECTORY)
        print(f"wrote the graphs of {model_name}")
