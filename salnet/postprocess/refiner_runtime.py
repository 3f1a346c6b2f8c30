"""Running the edge refiner on NumPy arrays, in PyTorch or ONNX Runtime."""

from __future__ import annotations

import sys
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from salnet._internal.threads import get_compute_thread_count
from salnet.backends.onnx_backend import create_session
from salnet.postprocess.refinement import Floats, RefinerFunction

if TYPE_CHECKING:
    from salnet.layers import EdgeRefiner

BUNDLED_GRAPH_PATH = Path(__file__).with_name("edge-refiner.onnx")


def get_refiner_function(refiner: EdgeRefiner | None = None) -> RefinerFunction:
    """`refiner`, or the bundled one. The runtimes are about equally fast, but not to import."""
    if refiner is None and "torch" not in sys.modules and find_spec("onnxruntime"):
        return run_onnx_refiner
    return partial(run_torch_refiner, refiner)


def run_onnx_refiner(images: Floats, saliency: Floats) -> Floats:
    return _get_bundled_session().run(None, {"images": images, "saliency": saliency})[0]


def run_torch_refiner(refiner: EdgeRefiner | None, images: Floats, saliency: Floats) -> Floats:
    import torch

    refiner = _get_bundled_refiner() if refiner is None else refiner
    weight = refiner.head.weight
    with torch.inference_mode(), torch.autocast(weight.device.type, enabled=False):
        logits = refiner(torch.from_numpy(images).to(weight), torch.from_numpy(saliency).to(weight))
    return logits.float().cpu().numpy()


@cache
def _get_bundled_session() -> Any:
    return create_session(BUNDLED_GRAPH_PATH, get_compute_thread_count())


@cache
def _get_bundled_refiner() -> EdgeRefiner:
    import torch

    from salnet.layers import EdgeRefiner

    return EdgeRefiner.from_pretrained().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
