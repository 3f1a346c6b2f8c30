"""The table of backends, and the interface that each implements."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from salnet.backends.handle import ModelHandle
from salnet.backends.inputs import ModelInputs
from salnet.errors import ConfigError, check_choice

if TYPE_CHECKING:
    import torch


class Backend(Protocol):
    """Runs one model. It may be called from several threads at once."""

    @property
    def batch_size(self) -> int:
        """The preferred size of the next batch."""

    def __call__(self, inputs: ModelInputs) -> Sequence[NDArray[Any]]:
        """Logits (B, 1, H, W). With focal stacks, optionally index (B,) and distances (B, N)."""


@dataclass(frozen=True)
class BackendOptions:
    """The arguments of `Predictor` that concern its backend."""

    device: str | torch.device | None = None
    workload: int = 1
    """The expected number of images."""
    calibration: str | Path | None = None
    force_float32: bool = False
    """The device is the CPU: compute in float32, even where bfloat16 is faster."""


BackendFactory = Callable[[ModelHandle, BackendOptions], Backend]


@dataclass(frozen=True)
class BackendSpec:
    factory: BackendFactory | str
    """A string is "module:name", which is imported on first use."""
    cpu_only: bool = False
    quantized: bool = False

    def create_backend(self, model: ModelHandle, options: BackendOptions) -> Backend:
        if isinstance(self.factory, str):
            return pkgutil.resolve_name(self.factory)(model, options)
        return _ValidatedBackend(self.factory(model, options))


class _ValidatedBackend:
    """A registered backend. Outputs of another shape would be indexed into a wrong map."""

    def __init__(self, backend: Backend) -> None:
        if not callable(backend) or not hasattr(backend, "batch_size"):
            raise ConfigError(f"a backend must be a callable with a batch_size, not {backend!r}")
        self._backend = backend

    @property
    def batch_size(self) -> int:
        return self._backend.batch_size

    def __call__(self, inputs: ModelInputs) -> Sequence[NDArray[Any]]:
        outputs, image_count = self._backend(inputs), len(inputs.images)
        if not isinstance(outputs, Sequence) or not outputs:
            actual = f"{type(outputs).__name__}, which is no such list"
        elif not isinstance(logits := outputs[0], np.ndarray):
            actual = f"logits of type {type(logits).__name__}"
        elif logits.ndim != 4 or logits.shape[:2] != (image_count, 1):
            actual = f"logits of shape {logits.shape}"
        else:
            return outputs
        raise ConfigError(
            "a backend must return a list that starts with a NumPy array of logits "
            f"({image_count}, 1, H, W); {type(self._backend).__name__} returned {actual}"
        )


BACKENDS = {
    "torch": BackendSpec("salnet.backends.torch_backend:create_torch_backend"),
    "onnx": BackendSpec("salnet.backends.onnx_cache:create_float_backend", cpu_only=True),
    "onnx-int8": BackendSpec(
        "salnet.backends.onnx_cache:create_int8_backend", cpu_only=True, quantized=True
    ),
}


def register_backend[Factory: BackendFactory](
    name: str, *, cpu_only: bool = False, quantized: bool = False
) -> Callable[[Factory], Factory]:
    """Decorate a class or function `(model, options) -> Backend`, for `Predictor(backend=name)`.

    Args:
        cpu_only: reject every `device` but the CPU.
        quantized: accept `calibration`, and do not take its results for those of float backends.
    """

    def register(factory: Factory) -> Factory:
        if name == "auto" or (name in BACKENDS and isinstance(BACKENDS[name].factory, str)):
            raise ConfigError(f"backend {name!r} is built in; register yours under another name")
        BACKENDS[name] = BackendSpec(factory, cpu_only, quantized)
        return factory

    return register


def check_backend(name: str, options: BackendOptions) -> None:
    """Raise a `ConfigError` unless `name` is "auto" or a backend, and accepts `options`."""
    check_choice("backend", name, ["auto", *BACKENDS])
    spec = BACKENDS.get(name)
    if options.calibration is not None and not (spec and spec.quantized):
        raise ConfigError('calibration is only for a quantized backend, such as "onnx-int8"')
    if spec and spec.cpu_only and str(options.device) not in ("None", "auto", "cpu"):
        raise ConfigError(f"backend {name!r} runs on the CPU, not on {options.device}")
