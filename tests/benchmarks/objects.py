"""The time of objects, crops, several formats and animations, by API and by command line."""

from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

import salnet
from tests.benchmarks.timing import time_interleaved, time_process
from tests.scenes import PHOTO

MODEL = "lc3net-lite"
CALLS = {
    "confidence": lambda result: result.confidence,
    "objects()": lambda result: result.objects(),
    "largest()": lambda result: result.largest(),
    "crop(aspect_ratio=1)": lambda result: result.crop(aspect_ratio=1, padding=0.1),
    "cutout()": lambda result: result.cutout(),
    "cutout(invert=True)": lambda result: result.cutout(invert=True),
    "notebook display": lambda result: result._repr_png_(),
}
OPTIONS = "map", "json", "mask --largest", "picture --aspect-ratio 1", "cutout", "cutout,mask,json"


def print_times(label, seconds):
    print(f"| {label} | {' | '.join(f'{value * 1e3:,.1f} ms' for value in seconds)} |", flush=True)


def time_command(path, options):
    output = "-o", path.with_name("out"), "--overwrite", "--format", *options.split()
    return time_process("-m", "salnet", "predict", path, "--model", MODEL, *output)


def run(_):
    predictor, photo = salnet.Predictor(MODEL, device="cpu"), Image.open(PHOTO)
    with TemporaryDirectory() as directory:
        paths = Path(directory, "small.jpg"), Path(directory, "large.jpg")
        photo.save(paths[0])
        photo.resize((4000, 3000)).save(paths[1])
        print("| | 512×512 | 4000×3000 |")
        results = [predictor(path) for path in paths]
        print_times("prediction", time_interleaved([lambda p=p: predictor(p) for p in paths], 3))
        for label, call in CALLS.items():
            contenders = [
                lambda r=r, call=call: call(salnet.Prediction(r.picture, r.network_map))
                for r in results
            ]
            print_times(label, time_interleaved(contenders, 3))
        for options in OPTIONS:
            print_times(f"--format {options}", [time_command(path, options) for path in paths])

        first, *others = (photo.crop((i, i, i + 480, i + 360)) for i in range(20))
        first.save(clip := Path(directory, "clip.gif"), append_images=others, duration=40)
        for extension in ("png", "webp", "gif"):
            seconds = time_command(clip, f"cutout --extension {extension}")
            print_times(f"20 frames of 480×360 to {extension}", [seconds])
