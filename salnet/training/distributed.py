"""This process's part in a run under `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def get_process_count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{get_process_count()} × {torch.cuda.get_device_name(device)}"
    return f"{get_process_count()} × {device.type}, {torch.get_num_threads()} thread(s)"


def wait_for_processes() -> None:
    if dist.is_initialized():
        dist.barrier()


@contextmanager
def join_process_group(device: torch.device) -> Iterator[torch.device]:
    """Join the group that `torchrun` describes, if any, and yield this process's device."""
    if "LOCAL_RANK" not in os.environ or dist.is_initialized():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()
