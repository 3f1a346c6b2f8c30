"""The predictor: any image in, a full-size saliency map out."""

from __future__ import annotations  # so that inspect.signature works without torch

import io
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from salnet._internal.threads import get_cpu_count, map_in_order
from salnet.backends.auto import create_fastest_backend
from salnet.backends.handle import resolve_model
from salnet.backends.inputs import PreprocessedImage, collate_inputs, preprocess_image
from salnet.backends.registry import BACKENDS, Backend, BackendOptions, check_backend
from salnet.data import DecodedImage, DepthStack
from salnet.data.images import ImageSource
from salnet.data.stacks import StackSource
from salnet.errors import ConfigError, InputError, check_range
from salnet.inference.prediction import Prediction
from salnet.zoo.sources import DEFAULT_MODEL, Source

if TYPE_CHECKING:
    import torch

_MAX_BATCH_PIXELS = 30_000_000  # a batch ends early once its decoded images are this large


class Predictor:
    """Predicts saliency maps. It may be called from several threads, and it can be pickled.

    Args:
        model: a zoo name, a checkpoint directory, a Hub repository, or any `nn.Module` from images
            (B, 3, S, S) in [0, 1] to logits, which is copied and left unchanged. By default, the
            most accurate bundled model.
        input_size: S, the side of the square that images are resized to. By default, the model's
            own; a plain `nn.Module` has none.
        device: by default, the best one present. The ONNX backends run on the CPU.
        backend: "torch", "onnx", "onnx-int8" or a registered one. "auto" takes the fastest for
            `workload`, start-up included; on a CPU it always computes in float32.
        workload: the expected number of images.
        revision: a branch, tag or commit of a Hub repository.
        calibration: a directory of typical images, for "onnx-int8". Bundled models need none.
    """

    def __init__(
        self,
        model: Source | torch.nn.Module | None = None,
        *,
        input_size: int | None = None,
        device: str | torch.device | None = None,
        backend: str = "auto",
        workload: int = 1,
        revision: str | None = None,
        calibration: str | Path | None = None,
    ) -> None:
        check_range("workload", workload, 0, 10**15, integer=True)
        options = BackendOptions(device, workload, calibration)
        check_backend(backend, options)
        self.model = resolve_model(DEFAULT_MODEL if model is None else model, revision, input_size)
        self.config, self.record = self.model.config, self.model.record
        if backend == "auto":
            backend, options, self._runner = create_fastest_backend(self.model, options)
        else:
            self._runner = BACKENDS[backend].create_backend(self.model, options)
        self.backend, self._backend_spec, self._options = backend, BACKENDS[backend], options

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for predictors that give the same maps, up to rounding."""
        quantization = self._backend_spec.quantized and (self.backend, self._options.calibration)
        return self.config.name, self.config.options, self.model.weights_hash, quantization

    def __call__(self, picture: ImageSource, focal_stack: StackSource = None) -> Prediction:
        """Predict one image: a path, bytes, a PIL image, an array or a tensor."""
        return self._predict_batch([preprocess_image(picture, focal_stack, self.model)])[0]

    def stream(
        self,
        pictures: Iterable[ImageSource],
        *,
        batch_size: int | None = None,
        on_error: Callable[[InputError], object] | None = None,
    ) -> Iterator[Prediction]:
        """Predict many images, in order and in bounded memory, decoding ahead on threads.

        For a light-field model, each item is a tuple (image, focal stack). An unreadable item
        raises its error after the results before it; or, given `on_error`, is skipped.
        """
        if _is_single_image(pictures):
            raise InputError(
                "stream takes several images, such as a list of paths or an array (N, H, W, C); "
                "got one. Call the predictor itself, or pass a list of (H, W) grayscale frames"
            )
        if batch_size is not None:
            check_range("batch_size", batch_size, 1, 4096, integer=True)
        return self._generate_predictions(pictures, batch_size, on_error)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_runner"}

    @cached_property
    def _runner(self) -> Backend:
        """After unpickling. It is lazy because an error in unpickling hangs a process pool."""
        return self._backend_spec.create_backend(self.model, self._options)

    def _generate_predictions(
        self,
        items: Iterable[ImageSource],
        batch_size: int | None,
        on_error: Callable[[InputError], object] | None,
    ) -> Iterator[Prediction]:
        # An item in memory is read at once: a generator may reuse or close it after yielding it.
        items = (item if _is_immutable(item) else self._try_preprocess(item) for item in items)
        batch: list[PreprocessedImage] = []
        for item in map_in_order(self._try_preprocess, items, min(get_cpu_count(), 8)):
            if isinstance(item, PreprocessedImage):
                batch.append(item)
            elif on_error:
                on_error(item)
            else:
                yield from self._predict_batch(batch)
                raise item
            is_full = len(batch) >= (batch_size or self._runner.batch_size)
            if is_full or sum(image.pixel_count for image in batch) > _MAX_BATCH_PIXELS:
                yield from self._predict_batch(batch)
                batch = []
        yield from self._predict_batch(batch)

    def _try_preprocess(self, item: ImageSource) -> PreprocessedImage | InputError:
        if isinstance(item, PreprocessedImage | InputError):
            return item
        try:
            source, stack = item if isinstance(item, tuple) else (item, None)
            return preprocess_image(source, stack, self.model)
        except InputError as error:
            return error

    def _predict_batch(self, batch: list[PreprocessedImage]) -> list[Prediction]:
        if not batch:
            return []
        logits, *retrieval = self._runner(collate_inputs(batch))
        if np.isnan(logits).any():
            raise ConfigError(f"{self.config.name} returned NaN; its weights are not usable")
        # The sigmoid, with no overflow.
        maps = np.tanh(logits[:, 0].astype(np.float32, copy=False) / 2) / 2 + 0.5
        predictions = []
        for i, item in enumerate(batch):
            prediction = Prediction(item.image, maps[i], item.source, item.stack)
            if item.stack and retrieval:
                prediction.slice_index = int(retrieval[0][i])
                prediction.slice_distances = retrieval[1][i, : len(item.stack.valid)]
            predictions.append(prediction)
        return predictions


def _is_single_image(value: Any) -> bool:
    """Whether iterating over `value` would give characters, lines, rows or channels."""
    if hasattr(value, "ndim") and hasattr(value, "dtype"):
        if getattr(value.dtype, "kind", "f") in "OUST":  # an array of paths or of images
            return value.ndim == 0
        return value.ndim < 3 or (value.ndim == 3 and bool({1, 3, 4} & {*value.shape[::2]}))
    single_types = str | bytes | bytearray | memoryview | os.PathLike | Image.Image | DecodedImage
    return isinstance(value, single_types | io.RawIOBase | io.BufferedIOBase)


def _is_immutable(item: object) -> bool:
    if isinstance(item, tuple | list):
        return all(map(_is_immutable, item))
    if isinstance(item, DepthStack):
        return _is_immutable(item.image)
    return item is None or isinstance(item, str | bytes | os.PathLike)
