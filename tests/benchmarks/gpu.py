"""The Triton kernels against their PyTorch references, and `Predictor` against the bare eager
float32 forward pass. Rows: task, PyTorch, salnet, ratio."""

from functools import partial

import torch
import torch.nn.functional as F
from PIL import Image

import salnet
from salnet.kernels import ops, reference
from tests.benchmarks.timing import print_row, time_interleaved
from tests.scenes import PHOTO

rand = partial(torch.rand, device="cuda")


def run_synchronized(function, *inputs):
    function(*inputs)
    torch.cuda.synchronize()


def measure_gpu_seconds(function, *inputs, rounds=20):
    """The time for which one call keeps the GPU busy, which leaves out launching from Python."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(rounds):
            run_synchronized(function, *inputs)
    return sum(event.self_device_time_total for event in profile.key_averages()) / rounds / 1e6


def create_kernel_tasks(side):
    scenes = rand(16, 3, side, side), rand(16, 12, 3, side, side), rand(16, 1, side, side)
    logits, target = rand(32, side * side).requires_grad_(), rand(32, side * side)
    blobs = F.interpolate(rand(32, 1, 5, 5), side, mode="bicubic")[:, 0]
    maps = (((blobs - 0.7) * 60).sigmoid() * 255).byte(), blobs > 0.68, (rand(32, 2) * side).int()
    return {
        "slice distances": lambda module: module.slice_distances(*scenes),
        "BCE + IoU, forward and backward": lambda module: torch.autograd.grad(
            module.overlap_sums(logits, target).sum(), logits
        ),
        "histograms": lambda module: module.block_histograms(*maps),
    }


def time_predictor(name, image):
    model, predictor = salnet.from_pretrained(name).cuda(), salnet.Predictor(name)
    side = model.config.input_size

    def predict_one():
        return predictor(image).saliency

    def predict_eight():
        return [result.saliency for result in predictor.stream([image] * 8, batch_size=8)]

    for count, predict in ((1, predict_one), (8, predict_eight)):
        torch.cuda.reset_peak_memory_stats()
        baseline = torch.inference_mode()(
            partial(run_synchronized, model, rand(count, 3, side, side))
        )
        print_row(f"{name}, batch {count}", *time_interleaved([baseline, predict], 50))
        print(f"peak GPU memory of both: {torch.cuda.max_memory_allocated() >> 20} MB")


def run(_):
    if not torch.cuda.is_available():
        print("no GPU")
        return
    for name in ("lc3net", "lc3net-dinov2"):
        time_predictor(name, Image.open(PHOTO).resize((400, 300)))
    tasks = {
        f"{label}, {side}": [partial(task, module) for module in (reference, ops)]
        for side in (352, 1024)
        for label, task in create_kernel_tasks(side).items()
    }
    for label, pair in tasks.items():
        print_row(
            f"{label}, whole call",
            *time_interleaved([partial(run_synchronized, task) for task in pair], 50),
        )
    for label, pair in tasks.items():  # last, since the profiler slows later calls down
        print_row(f"{label}, GPU time", *map(measure_gpu_seconds, pair))
