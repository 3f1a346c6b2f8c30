"""Where the ONNX backends get their graphs: the package, the cache, or an export."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from salnet.backends.bundled_graphs import find_bundled_graph
from salnet.backends.handle import ModelHandle
from salnet.backends.onnx_backend import OnnxBackend, create_session, import_runtime
from salnet.backends.registry import BackendOptions
from salnet.data.directories import list_image_files
from salnet.errors import ConfigError
from salnet.zoo.sources import get_calibration_directory

_GRAPH_VERSION = 5  # increment when a change to the networks or the export outdates cached graphs
_MIN_WORKLOAD_FOR_FOLDING = 10  # folding copies the weights, and saves a few percent of each call


def create_float_backend(model: ModelHandle, options: BackendOptions) -> OnnxBackend:
    import_runtime()
    if graph := find_bundled_graph(model):
        structure = graph.onnx_path.read_bytes()
        fold = options.workload >= _MIN_WORKLOAD_FOR_FOLDING
        return OnnxBackend(
            lambda count: create_session(
                structure, count, graph.read_weights(), fold_constants=fold
            )
        )
    return _load_or_export(model, None)


def create_int8_backend(model: ModelHandle, options: BackendOptions) -> OnnxBackend:
    import_runtime()
    return _load_or_export(model, resolve_calibration(model, options.calibration))


def resolve_calibration(model: ModelHandle, calibration: str | Path | None) -> Path:
    """The directory of images to calibrate int8 on. Bundled models have a default."""
    return Path(calibration or get_calibration_directory(model.directory))


def get_cache_directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("SALNET_CACHE") or Path(base, "salnet"))


def is_cached(model: ModelHandle) -> bool:
    """Whether the float graph is in the cache."""
    return os.path.isfile(_get_cache_path(model, None)) and model.runs_only_salnet_code


def _load_or_export(model: ModelHandle, calibration: Path | None) -> OnnxBackend:
    if not model.runs_only_salnet_code:  # no cache key could reflect a change to the user's code
        directory = TemporaryDirectory()
        _export_with_progress(model, Path(directory.name, "model.onnx"), calibration)
        # The closure keeps the directory for as long as the backend exists.
        return OnnxBackend(lambda count: create_session(Path(directory.name, "model.onnx"), count))
    path = _get_cache_path(model, calibration)
    if backend := _try_load(path):
        return backend
    from filelock import FileLock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # the workers of a pool export only once
            if backend := _try_load(path):
                return backend
            _export_with_progress(model, path, calibration)
    except OSError as error:
        raise ConfigError(
            f"cannot write the ONNX graph to the cache in {path.parent}: "
            f"{error.strerror or error}; set SALNET_CACHE to a writable directory"
        ) from error
    return OnnxBackend.from_file(path)


def _try_load(path: Path) -> OnnxBackend | None:
    with suppress(Exception):  # absent or damaged; ONNX Runtime's errors have no common base
        return OnnxBackend.from_file(path)
    return None


def _export_with_progress(model: ModelHandle, path: Path, calibration: Path | None) -> None:
    from salnet._internal.progress import create_progress_bar
    from salnet.backends.onnx_export import export_graph

    with create_progress_bar(bar_format=f"exporting {model.name} to ONNX"):
        export_graph(model, path, calibration)


def _get_cache_path(model: ModelHandle, calibration: Path | None) -> Path:
    images = calibration and [
        hashlib.sha256(path.read_bytes()).hexdigest() for path in list_image_files(calibration)
    ]
    key = [_GRAPH_VERSION, model.config.options, model.input_size, model.weights_hash, images]
    key_hash = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
    return get_cache_directory() / f"{model.name}-{key_hash}.onnx"
