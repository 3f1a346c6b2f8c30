"""Edge error on real mattes and on composites, speed against PyMatting, and memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from pymatting import estimate_foreground_ml

import salnet
from salnet.data import find_samples
from tests.benchmarks.startup import COMMAND, run_program
from tests.benchmarks.timing import print_row, time_interleaved, time_process
from tests.composites import (
    compute_edge_error,
    compute_errors,
    cut_out_bilinearly,
    generate_disc_alpha,
    simulate_prediction,
)
from tests.scenes import PHOTO, ROOT

MEMORY_SCRIPT = """
import sys, time, salnet
from tests.benchmarks.timing import read_memory_megabytes, reset_peak_memory
predictor = salnet.Predictor(device="cpu", backend="torch")
predictor(sys.argv[1]).cutout()
reset_peak_memory()
loaded, start = read_memory_megabytes("VmRSS"), time.perf_counter()
size = predictor(sys.argv[2]).cutout().size
seconds, peak = time.perf_counter() - start, read_memory_megabytes("VmHWM") - loaded
print(f"| {size} from JPEG | {seconds:.2f} s | {peak} MB beyond the model |", file=sys.stderr)
"""
CUTOUT_OPTIONS = "--format", "cutout", "--device", "cpu", "--backend", "torch"


def run(data, baseline):
    if data and baseline:
        report_matte_errors(data / "mattes", baseline.resolve())
    report_composite_errors()
    report_time_and_memory()


def report_matte_errors(directory, baseline):
    samples = find_samples(directory, "test")
    images = [sample.image.resolve() for sample in samples]
    for name in ("lc3net-dinov2", "lc3net-lite"):
        predictor, errors = salnet.Predictor(name, device="cpu", backend="torch"), []
        with TemporaryDirectory() as output:
            arguments = "predict", *images, "-o", output, "--model", name, *CUTOUT_OPTIONS
            run_program(baseline, output, COMMAND, *arguments)
            for sample in samples:
                result = predictor(sample.image)
                alpha = np.asarray(Image.open(sample.mask).convert("L")) / 255
                earlier = Image.open(Path(output, f"{sample.name}.png"))
                cutouts = cut_out_bilinearly(result), earlier, result.cutout()
                errors.append([compute_edge_error(cutout, alpha) for cutout in cutouts])
        bilinear, before, refined = np.transpose(errors)
        print(
            f"| {name} | bilinear {bilinear.mean():.3f} | baseline {before.mean():.3f} "
            f"| cutout() {refined.mean():.3f} | ratio {refined.mean() / before.mean():.3f} "
            f"| lower on {(refined < before).sum()} of {len(samples)} |"
        )


def report_composite_errors():
    size = 2000
    photos = [Image.open(p).resize((size, size)) for p in sorted(ROOT.glob("examples/*.jpg"))]
    photos = [np.asarray(photo, np.float32) for photo in photos]
    for softness in (2, 8):
        alpha, totals = generate_disc_alpha(size, softness, lobes=0.1), np.zeros((2, 3))
        for i, foreground in enumerate(photos):
            result = simulate_prediction(alpha, foreground, photos[i - 1])
            totals += [
                compute_errors(x, alpha, foreground)
                for x in (result.cutout(), cut_out_bilinearly(result))
            ]
        print(f"{softness}-pixel edge: alpha, composite and fringe errors", totals[0] / totals[1])


def report_time_and_memory():
    photo = Image.open(PHOTO).resize((4000, 3000))
    for name in ("lc3net-dinov2", "lc3net-lite"):
        predictor = salnet.Predictor(name, device="cpu", backend="torch")
        inputs = np.asarray(photo) / 255, predictor(photo).saliency.astype(float)
        contenders = (
            lambda x=inputs: estimate_foreground_ml(*x),
            lambda p=predictor: p(photo).cutout(),
        )
        print_row(f"12 megapixels, {name}", *time_interleaved(contenders, 2))
    with TemporaryDirectory() as directory:
        for sides in ((4000, 3000), (8000, 6000), (11548, 8660)):
            photo.resize(sides).save(path := Path(directory, "large.jpg"))
            time_process("-c", MEMORY_SCRIPT, PHOTO, path)
