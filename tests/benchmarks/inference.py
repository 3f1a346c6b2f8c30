"""`Predictor` on the CPU, from a PIL image to its full-size map, against the bare eager float32
forward pass of the same network. Times are per image. It also redraws docs/speed.png."""

import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

import torch
from matplotlib.figure import Figure
from PIL import Image

import salnet
from salnet.backends.generate_graphs import list_self_contained_models
from tests.benchmarks.timing import time_interleaved, time_process
from tests.scenes import PHOTO, ROOT

SLICE_COUNT = 12
MARKERS = {"torch": "o", "onnx": "s", "onnx-int8": "^"}
PEAK_MEMORY_PROGRAM = f"""
import sys, salnet
from PIL import Image
from tests.benchmarks.timing import read_memory_megabytes, reset_peak_memory
predictor = salnet.Predictor(sys.argv[1], device="cpu", backend=sys.argv[2])
small = Image.open(sys.argv[3]).resize((400, 300))
slices = [small.rotate(i) for i in range({SLICE_COUNT})]
stack = slices if predictor.model.takes_focal_stack else None
for size, count in (((400, 300), 1), ((4000, 3000), 1), ((400, 300), 8)):
    items = [(small.resize(size), stack)] * count
    reset_peak_memory()
    [result.saliency.shape for result in predictor.stream(items, batch_size=count)]
    print(read_memory_megabytes("VmHWM"))
"""


def predict(predictor, items):
    return [result.saliency for result in predictor.stream(items, batch_size=len(items))]


def time_model(name):
    """Seconds per image of each path: one small image, one large, and eight small."""
    model = salnet.from_pretrained(name)
    small, large = (Image.open(PHOTO).resize(size) for size in ((400, 300), (4000, 3000)))
    takes_stack = "focal_stacks" in model.config.spec.inputs
    stack = [small.rotate(i) for i in range(SLICE_COUNT)] if takes_stack else None
    backends = list(MARKERS)[: 3 if model.config.spec.supports_int8 else 2]
    predictors = [salnet.Predictor(name, device="cpu", backend=backend) for backend in backends]
    columns = []
    for image, count, rounds in ((small, 1, 11), (large, 1, 3), (small, 8, 1)):
        images = torch.rand(count, 3, *[model.config.input_size] * 2)
        inputs = (images, images[:, None].repeat(1, SLICE_COUNT, 1, 1, 1)) if stack else (images,)
        contenders = [torch.inference_mode()(partial(model, *inputs))]
        contenders += [partial(predict, p, [(image, stack)] * count) for p in predictors]
        columns.append([seconds / count for seconds in time_interleaved(contenders, rounds, 0.05)])
    return dict(zip(["baseline", *backends], zip(*columns, strict=True), strict=True))


def plot_times(times):
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for i, name in enumerate(name for name in times if name != "sri-net"):
        score = salnet.from_pretrained(name).record["scores"][0]["metrics"]["s_measure"]
        points = {path: row[0] * 1e3 for path, row in times[name].items()}
        axes.plot(points.values(), [score] * len(points), color=f"C{i}", linewidth=0.7)
        axes.annotate(name, (min(points.values()), score), (0, 8), textcoords="offset points")
        for path, milliseconds in points.items():
            style = {"marker": MARKERS.get(path, "x"), "color": f"C{i}"}
            axes.scatter(milliseconds, score, **style, label=None if i else path)
    axes.set(xlabel="milliseconds per image", ylabel="S-measure on DUTS-TE", xlim=0)
    axes.margins(y=0.15)
    axes.legend(loc="upper left")
    figure.savefig(ROOT / "docs/speed.png", dpi=110)


def run(_):
    print("| model | path | batch 1 | 12 megapixels | batch 8 | peak MB in each |")
    times = {}
    for name in list_self_contained_models():
        times[name] = time_model(name)
        for path, row in times[name].items():
            cells, peaks = [f"{seconds * 1e3:.0f} ms" for seconds in row], []
            if path != "baseline":
                ratios = [b / own for b, own in zip(times[name]["baseline"], row, strict=True)]
                cells = [f"{cell}, {r:.1f}×" for cell, r in zip(cells, ratios, strict=True)]
                command = [sys.executable, "-c", PEAK_MEMORY_PROGRAM, name, path, PHOTO]
                peaks = subprocess.check_output(command, text=True).split()
            print(f"| `{name}` | {path} |", " | ".join(cells), "|", " / ".join(peaks), "|")
    full, lite = times["lc3net"], times["lc3net-lite"]["onnx"][0]
    print(f"lc3net-lite in onnx, against lc3net's baseline: {full['baseline'][0] / lite:.1f}×")
    print(f"lc3net in onnx-int8, against onnx: {full['onnx'][0] / full['onnx-int8'][0]:.1f}×")
    plot_times(times)

    print(f"import salnet: {time_process('-c', 'import salnet'):.2f} s")
    with TemporaryDirectory() as directory:
        for backend in MARKERS:
            cost = time_process(
                "-m", "salnet", "predict", PHOTO, "-o", directory, "--backend", backend
            )
            print(f"first map from a cold process, {backend}: {cost:.2f} s")
