"""Whole processes of `salnet predict`, against a baseline checkout of salnet. Every run has an
empty cache and a new output directory. Rows: task, baseline, this checkout, ratio."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
from PIL import Image

from tests.benchmarks.timing import print_row, time_interleaved
from tests.scenes import PHOTO, ROOT

LARGE_IMAGE_COUNT = 8
COMMAND = "import sys; from salnet.cli import main; sys.exit(main(sys.argv[1:]))"
BLOCK_EXTRAS = "import sys; sys.modules.update(onnx=None, onnxruntime=None, onnxscript=None); "
WARM_PROCESS = f"""
import sys, time, salnet
images, output, extension = sys.argv[1:]
predictor = salnet.Predictor(device="cpu")
predictor("{PHOTO.as_posix()}").cutout()
start = time.perf_counter()
report = salnet.predict_files(predictor, images, output, format="cutout", extension=extension)
print((time.perf_counter() - start) / len(report.written))
"""


def run_program(checkout, scratch, program, *arguments):
    """The standard output of `program`, run in a new directory below `scratch`."""
    variables = {"PYTHONPATH": str(checkout), "SALNET_CACHE": "cache", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.check_output(command, cwd=mkdtemp(dir=scratch), env=os.environ | variables)


def write_large_images(directory):
    """12-megapixel JPEGs, with sensor noise so that they compress as photographs do."""
    directory.mkdir()
    rng, photos = np.random.default_rng(0), sorted(PHOTO.parent.glob("*.jpg"))
    for index in range(LARGE_IMAGE_COUNT):
        pixels = np.asarray(Image.open(photos[index % len(photos)]).resize((4000, 3000)))
        noisy = pixels + 3 * rng.standard_normal((3000, 4000, 1), np.float32)
        image = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
        image.save(directory / f"{index}.jpg", quality=92)
    return directory


def run(_, baseline):
    if baseline is None:
        print("pass --baseline CHECKOUT")
        return
    checkouts = baseline.resolve(), ROOT
    with TemporaryDirectory() as scratch:

        def compare_commands(label, program, *arguments, rounds=5):
            command = program, "predict", "-o", "results", *arguments
            contenders = [partial(run_program, path, scratch, *command) for path in checkouts]
            print_row(label, *time_interleaved(contenders, rounds))

        compare_commands("first run", COMMAND, PHOTO)
        compare_commands("first run, lc3net-lite", COMMAND, PHOTO, "--model", "lc3net-lite")
        compare_commands("first run, core dependencies only", BLOCK_EXTRAS + COMMAND, PHOTO)

        images = write_large_images(Path(scratch, "images"))
        for extension in ("png", "webp"):
            label = f"{LARGE_IMAGE_COUNT} JPEGs of 12 megapixels to cut-outs in {extension}"
            options = "--format", "cutout", "--extension", extension
            compare_commands(f"{label}, whole process", COMMAND, images, *options, rounds=1)
            seconds = [
                float(run_program(path, scratch, WARM_PROCESS, images, "results", extension))
                for path in checkouts
            ]
            print_row(f"{label}, each in a warm process", *seconds)
