"""Validation of a model's input tensors: shape, dtype and value range."""

import threading
from collections import deque
from typing import Any

import torch
from torch import Tensor

from salnet.errors import InputError
from salnet.layers.retriever import check_stacks

# Bicubic resizing of values in [0, 1] overshoots by at most 0.45.
_MIN_VALUE, _MAX_VALUE = -0.5, 1.5


def validate_images(images: Tensor) -> Tensor:
    """Raise an `InputError` unless `images` is (B, 3, H, W) in [0, 1]. Use the returned tensor."""
    if not isinstance(images, Tensor) or images.ndim != 4 or images.shape[1] != 3:
        raise InputError(
            f"images must be a tensor (B, 3, H, W), not {getattr(images, 'shape', type(images))}; "
            "salnet.Predictor takes files and single images"
        )
    if not images.is_floating_point():
        raise InputError(f"images must be floats in [0, 1], not {images.dtype}; divide by 255")
    return _guard_range(images, images, "images")


def validate_light_fields(
    images: Tensor, focal_stacks: Tensor | None, valid: Tensor | None
) -> Tensor:
    """As `validate_images`, and also for `focal_stacks` (B, N, 3, H, W) and `valid` (B, N)."""
    images = validate_images(images)
    if not isinstance(focal_stacks, Tensor) or not focal_stacks.is_floating_point():
        raise InputError("this model needs focal stacks: floats (B, N, 3, H, W) in [0, 1]")
    check_stacks(images, focal_stacks, valid)
    return _guard_range(images, focal_stacks, "focal_stacks", valid)


def _guard_range(images: Tensor, values: Tensor, name: str, valid: Tensor | None = None) -> Tensor:
    """`images`, plus NaN if `values` is out of range and the error cannot be raised at once."""
    if torch.compiler.is_exporting() or torch.jit.is_tracing() or not values.numel():
        return images  # an exported graph must run without salnet's operator
    values = values.detach()
    if valid is None:
        bounds = torch.stack([values.amin(), values.amax()])
    else:  # padding may hold anything
        extremes = torch.stack([values.amin((2, 3, 4)), values.amax((2, 3, 4))])
        extremes = extremes.where(valid.to(values.device, torch.bool), 0)
        bounds = torch.stack([extremes.amin(), extremes.amax()])
    return images + torch.ops.salnet.check_value_range(bounds, name)


class _PendingChecks(threading.local):
    def __init__(self) -> None:
        self.queue: deque[tuple[torch.cuda.Event, Tensor, str]] = deque()


_pending = _PendingChecks()


def _check_value_range(bounds: Tensor, name: str) -> Tensor:
    """A scalar: 0 if `bounds`, the minimum and maximum, are in range, and NaN if not.

    It is an operator so that torch.compile calls it without tracing it. A device-side assertion
    would be simpler, but it makes the CUDA context unusable.
    """
    if not bounds.is_cuda:
        _raise_if_out_of_range(bounds, name)
        return bounds.new_zeros(())
    if not torch.cuda.is_current_stream_capturing():
        _check_without_waiting(bounds, name)
    in_range = (bounds.clamp(_MIN_VALUE, _MAX_VALUE) == bounds).all()
    return bounds.new_zeros(()).where(in_range, torch.nan)


def _check_without_waiting(bounds: Tensor, name: str) -> None:
    """Raise now if the stream has no queued work, and otherwise in a later call."""
    stream, queue = torch.cuda.current_stream(bounds.device), _pending.queue
    is_idle = stream.query()
    host_bounds = bounds.to("cpu", non_blocking=True)
    event = stream.record_event()
    if is_idle:
        event.synchronize()  # only the copy of two values is queued
    try:
        while queue and queue[0][0].query():
            _raise_if_out_of_range(*queue.popleft()[1:])
    except InputError:
        queue.clear()  # report a run of invalid batches once
        raise
    if is_idle:
        _raise_if_out_of_range(host_bounds, name)
    else:
        queue.append((event, host_bounds, f"{name} of an earlier call, which returned NaN,"))


def _raise_if_out_of_range(bounds: Tensor, name: str) -> None:
    minimum, maximum = bounds.tolist()
    if not (minimum >= _MIN_VALUE and maximum <= _MAX_VALUE):
        raise InputError(
            f"{name} must be RGB values in [0, 1], but range from {minimum:.3g} to {maximum:.3g}; "
            "the model normalizes its own input, so remove any Normalize transform, and divide "
            "8-bit values by 255"
        )


def _check_batched_range(
    _: Any, in_dims: tuple[int, None], bounds: Tensor, name: str
) -> tuple[Tensor, None]:
    return torch.ops.salnet.check_value_range(
        torch.stack([bounds.amin(), bounds.amax()]), name
    ), None


_OPERATOR = "salnet::check_value_range"
torch.library.define(_OPERATOR, "(Tensor bounds, str name) -> Tensor")
torch.library.impl(_OPERATOR, "default", _check_value_range)
torch.library.register_fake(_OPERATOR, lambda bounds, name: bounds.new_empty(()))
torch.library.register_vmap(_OPERATOR, _check_batched_range)
