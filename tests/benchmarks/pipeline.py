"""salnet's parts in another pipeline, against the least code that does the same work.
Rows: task, that code's time, salnet's time, ratio."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2.functional import pil_to_tensor

import salnet
from tests.benchmarks.timing import print_row, time_interleaved, time_process
from tests.composites import generate_disc_alpha
from tests.scenes import PHOTO, save_image

SIZES = (400, 300), (4000, 3000)


@salnet.register_model("benchmark-net", input_size=320)
class BenchmarkNet(salnet.SaliencyModel):
    def __init__(self):
        super().__init__()
        blocks = [salnet.layers.ConvBlock(count, 32) for count in (3, 32, 32)]
        self.layers = torch.nn.Sequential(*blocks, torch.nn.Conv2d(32, 1, 1))

    def forward(self, images):
        return self.layers(images)


def time_dataset(size):
    with TemporaryDirectory() as root:
        mask = Image.fromarray(generate_disc_alpha(400) > 0.5).resize(size).convert("L")
        paths = [
            save_image(Image.open(PHOTO).resize(size), Path(root, "images/a.jpg")),
            save_image(mask, Path(root, "masks/a.png")),
        ]
        dataset = salnet.data.SaliencyDataset(root)
        contenders = lambda: [pil_to_tensor(Image.open(p)) / 255 for p in paths], lambda: dataset[0]
        print_row("SaliencyDataset, {}×{}".format(*size), *time_interleaved(contenders, 5))


def time_metrics(side, count):
    alpha = generate_disc_alpha(side, side / 50).astype(np.float32)
    maps = torch.from_numpy(alpha).expand(count, 1, -1, -1).contiguous()
    masks = maps.roll(side // 20, 3) > 0.5

    def score_batch(metric):
        metric.reset()
        metric.update(maps, masks)
        metric.compute()

    metrics = salnet.metrics.Evaluator(), salnet.metrics.SaliencyMetrics()
    seconds = time_interleaved([partial(score_batch, metric) for metric in metrics], 5)
    print_row(f"SaliencyMetrics against Evaluator, {count} of {side}×{side}", *seconds)


def time_predictor(label, model, input_size):
    predictor = salnet.Predictor(model, input_size=input_size, device="cpu")
    forward = torch.inference_mode()(partial(model, torch.rand(1, 3, input_size, input_size)))
    for size in SIZES:
        image = Image.open(PHOTO).resize(size)
        seconds = time_interleaved([forward, lambda x=image: predictor(x).saliency], 3)
        print_row("{} against its forward pass, {}×{}".format(label, *size), *seconds)


def run(_):
    for size in SIZES:
        time_dataset(size)
    time_metrics(64, 256)
    time_metrics(1024, 4)
    time_predictor("a registered model", BenchmarkNet().eval(), 320)
    time_predictor("lc3net-lite at 768", salnet.from_pretrained("lc3net-lite"), 768)
    with TemporaryDirectory() as output:
        options = "--model", "lc3net-lite", "--input-size", 768
        seconds = time_process("-m", "salnet", "predict", PHOTO, "-o", output, *options)
    print(f"salnet predict with lc3net-lite at 768, whole process: {seconds:.1f} s")
