"""Arrays and tensors as NumPy arrays, without importing torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from salnet.errors import InputError


def is_tensor(value: object) -> bool:
    return hasattr(value, "detach")


def to_numpy(value: Any) -> NDArray[Any]:
    """An array, a PIL image, or a tensor on any device and in any precision."""
    if not is_tensor(value):
        return np.asarray(value)
    value = value.detach().cpu()
    if value.is_floating_point() and value.element_size() < 4:
        value = value.float()  # NumPy has no bfloat16
    return value.numpy()


def check_unit_range(values: NDArray[Any], name: str) -> None:
    low, high = values.min(), values.max()
    # The tolerance admits the rounding error of resizing. NaN fails both comparisons.
    if not (low >= -1e-6 and high <= 1 + 1e-6):
        raise InputError(
            f"{name}: float values must lie in [0, 1], but span {low:.4g} to {high:.4g}; "
            "pass uint8 values from 0 to 255, or floats from 0 to 1 (not logits, not normalized)"
        )


def to_uint8(values: NDArray[Any], name: str) -> NDArray[np.uint8]:
    """Pixels of any unambiguous type, scaled to eight bits."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.bool_:
        return values * np.uint8(255)
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return ((values.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if values.dtype.kind != "f":
        raise InputError(
            f"{name}: the range of {values.dtype} pixels is ambiguous; "
            "pass uint8, uint16, or floats from 0 to 1"
        )
    check_unit_range(values, name)
    return (values * np.float32(255) + np.float32(0.5)).astype(np.uint8)
