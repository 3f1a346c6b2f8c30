"""The trainer's step against a plain float32 eager step. Each model has a process of its own,
since `salnet train` changes how a process allocates memory."""

import copy
import subprocess
import sys
from functools import partial

import torch

import salnet
from salnet._internal.devices import resolve_device
from salnet.training import Recipe, keep_freed_memory
from salnet.training.engine import TrainingEngine
from salnet.training.objective import SaliencyObjective
from tests.benchmarks.timing import time_interleaved


def take_plain_step(model, optimizer, images, target):
    optimizer.zero_grad()
    loss = salnet.losses.LC3NetLoss()(model.forward_all(images), target)
    loss.backward()
    optimizer.step()
    return loss.item()


def time_model(name):
    device, recipe = resolve_device(None), Recipe(name)
    batch_size, size = (4, 224) if device.type == "cpu" else (32, 320)
    images = torch.rand(batch_size, 3, size, size, device=device)
    model = salnet.build(name).to(device)
    objective = SaliencyObjective(copy.deepcopy(model), recipe)
    engine = TrainingEngine(objective, recipe, device, compile_step=device.type == "cuda")
    batch = images[:, :1].contiguous(), (images.contiguous(memory_format=torch.channels_last),)

    def take_step():
        return engine.step([batch], 1, 0).item()

    optimizer = torch.optim.AdamW(model.parameters())
    plain_step = partial(take_plain_step, model, optimizer, images, images[:, :1])
    plain, actual = time_interleaved([plain_step, take_step], 5)
    keep_freed_memory()
    cells = [
        f"{t * 1e3:,.0f} ms, {plain / t:.1f}×" for t in (actual, *time_interleaved([take_step], 5))
    ]
    print(f"| `{name}` | {plain * 1e3:,.0f} ms |", " | ".join(cells), "|")


def run(_):
    print("| model | plain | train() | salnet train |", flush=True)
    for name in ("lc3net", "lc3net-dinov2", "lc3net-lite"):
        subprocess.run([sys.executable, "-m", __name__, name], check=True)


if __name__ == "__main__":
    time_model(sys.argv[1])
