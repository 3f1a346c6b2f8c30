"""Running an ONNX graph in ONNX Runtime, on the CPU."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from salnet._internal.threads import get_compute_thread_count, map_in_order
from salnet.backends.inputs import ModelInputs
from salnet.errors import import_extra

_MAX_WORKER_COUNT = 8  # each holds the activations of one image
_MIN_IMAGES_FOR_WORKERS = 16  # about how many amortize the second session


def import_runtime(module: str = "onnxruntime") -> ModuleType:
    """Import a module of the `onnx` extra, with ONNX Runtime's telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the library loads
    import_extra("onnxruntime", "onnx").disable_telemetry_events()
    return import_extra(module, "onnx")


class OnnxBackend:
    """Runs each image alone: it stays in a core's cache, and has int8 ranges of its own.

    A single image is split across the cores. In a batch, each core takes a whole image, so that
    none waits for another between layers; that takes a second session, with fewer threads.

    Args:
        create_session: returns an `InferenceSession` with the given number of threads.
    """

    def __init__(self, create_session: Callable[[int], Any]) -> None:
        self._create_session, self._image_count = create_session, 0
        self._thread_count = get_compute_thread_count()
        self._worker_count = min(self._thread_count, _MAX_WORKER_COUNT)
        self._session = create_session(self._thread_count)
        self._input_names = [graph_input.name for graph_input in self._session.get_inputs()]

    @classmethod
    def from_file(cls, path: Path) -> Self:
        return cls(partial(create_session, path))

    @property
    def batch_size(self) -> int:
        use_workers = self._worker_count > 1 and self._image_count >= _MIN_IMAGES_FOR_WORKERS
        return 2 * self._worker_count if use_workers else 1

    def __call__(self, inputs: ModelInputs) -> list[NDArray[Any]]:
        arrays = inputs.to_dict()
        feeds = [
            {name: np.ascontiguousarray(arrays[name][i, None]) for name in self._input_names}
            for i in range(len(inputs.images))
        ]
        self._image_count += len(feeds)
        if len(feeds) >= self._worker_count > 1:
            run_feed = partial(self._worker_session.run, None)
            results = map_in_order(run_feed, feeds, self._worker_count)
        else:
            results = map(partial(self._session.run, None), feeds)
        return [np.concatenate(outputs) for outputs in zip(*results, strict=True)]

    @cached_property
    def _worker_session(self) -> Any:
        try:
            # Each worker computes too, besides the session's own threads.
            return self._create_session(self._thread_count - self._worker_count + 1)
        except Exception:  # the graph's file is gone; ONNX Runtime's errors have no common base
            return self._session


def create_session(
    graph: Path | bytes,
    thread_count: int,
    weights: Mapping[str, NDArray[Any]] | None = None,
    *,
    fold_constants: bool = True,
) -> Any:
    """An `InferenceSession` for batches of one. `weights` fill the graph's external tensors."""
    runtime = import_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_free_dimension_override_by_name("batch", 1)
    # Spinning between calls would starve the threads that decode and encode images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if weights:
        values = [runtime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        options.add_external_initializers(list(weights), values)
    disabled = [] if fold_constants else ["ConstantFolding"]
    return runtime.InferenceSession(
        graph, options, ["CPUExecutionProvider"], disabled_optimizers=disabled
    )
