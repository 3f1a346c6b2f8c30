"""Regenerates the bundled edge refiner's ONNX graph, after a change to its code or weights.

python -m salnet.postprocess.generate_graph
"""

import torch

from salnet._internal.atomic import write_atomically
from salnet.backends.onnx_export import suppress_exporter_warnings
from salnet.layers import EdgeRefiner
from salnet.postprocess.refinement import REFINER_STRIDE
from salnet.postprocess.refiner_runtime import BUNDLED_GRAPH_PATH


def export_refiner_graph(refiner: EdgeRefiner) -> bytes:
    """The graph for one image whose sides are multiples of `REFINER_STRIDE`."""
    example = tuple(torch.rand(1, channels, 64, 96) for channels in (3, 1))
    sides = (REFINER_STRIDE * dim for dim in torch.export.dims("rows", "columns", min=1))
    with suppress_exporter_warnings():
        program = torch.onnx.export(
            refiner,
            example,
            input_names=["images", "saliency"],
            output_names=["logits"],
            dynamic_shapes=[dict(enumerate(sides, 2))] * 2,
            opset_version=20,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for item in (proto.graph, *proto.graph.node):
        del item.metadata_props[:]  # they name paths of the exporting machine
    del proto.graph.value_info[:]
    return proto.SerializeToString()


if __name__ == "__main__":
    write_atomically(BUNDLED_GRAPH_PATH, export_refiner_graph(EdgeRefiner.from_pretrained()))
