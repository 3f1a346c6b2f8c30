"""`backend="auto"`: the backend that finishes a job soonest, start-up included.

On a CPU every candidate computes in float32, so that the choice changes a map only by rounding.
"""

from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

from salnet._internal.devices import resolves_to_cpu
from salnet.backends.bundled_graphs import find_bundled_graph
from salnet.backends.handle import ModelHandle
from salnet.backends.onnx_cache import is_cached
from salnet.backends.registry import BACKENDS, Backend, BackendOptions

_MIN_WORKLOAD_FOR_EXPORT = 500  # about how many images amortize an export
_MAX_MILLION_PARAMETERS_FOR_EXPORT = 100  # a larger one takes minutes, and gigabytes of cache


def create_fastest_backend(
    model: ModelHandle, options: BackendOptions
) -> tuple[str, BackendOptions, Backend]:
    """The backend's name, the options that it was created with, and the backend."""
    if resolves_to_cpu(options.device):
        options = replace(options, device="cpu", force_float32=True)
        if find_spec("onnxruntime") and _is_onnx_faster(model, options.workload):
            with suppress(Exception):  # not exportable, or the cache is not writable
                return "onnx", options, BACKENDS["onnx"].create_backend(model, options)
    return "torch", options, BACKENDS["torch"].create_backend(model, options)


def _is_onnx_faster(model: ModelHandle, workload: int) -> bool:
    if find_bundled_graph(model) or is_cached(model):
        return True
    is_small = (model.config.spec.million_parameters or 0) <= _MAX_MILLION_PARAMETERS_FOR_EXPORT
    return is_small and workload >= _MIN_WORKLOAD_FOR_EXPORT and model.runs_only_salnet_code
