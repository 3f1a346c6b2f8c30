"""Selecting a device, and the precision that is fastest on it. torch is imported on first use."""

from __future__ import annotations

import ctypes
import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from salnet.errors import ConfigError

if TYPE_CHECKING:
    import torch


def resolve_device(device: str | torch.device | None) -> torch.device:
    """The named device, or the best one present. An absent device is an error."""
    import torch

    best = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if device is None or device == "auto":
        return best
    try:
        device = torch.device(device)
    except RuntimeError:
        raise ConfigError(f"unknown device {device!r}; use cpu, cuda, cuda:N or mps") from None
    if device.type != "cpu" and (
        device.type != best.type or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise ConfigError(f"device {device} was requested, but PyTorch finds no such device")
    return device


def resolves_to_cpu(device: str | torch.device | None) -> bool:
    """Whether `resolve_device` returns the CPU. Where there is no GPU, torch is not imported."""
    if str(device) == "cpu":
        return True
    if device in (None, "auto") and "torch" not in sys.modules and not _may_have_accelerator():
        return True
    return resolve_device(device).type == "cpu"


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _may_have_accelerator() -> bool:
    """False if the installed torch is built for no GPU, or for CUDA and finds no driver."""
    spec = find_spec("torch")
    if sys.platform == "darwin" or spec is None or spec.origin is None:
        return True
    build = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    if build.get("hip") or build.get("xpu"):
        return True
    if not build.get("cuda") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
