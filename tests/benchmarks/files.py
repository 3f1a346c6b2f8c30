"""`salnet predict` on the thousand images of DUTS-TE, start-up included, against the throughput
of the network alone. It uses the fastest path, where reading and writing weigh the most."""

from functools import partial
from tempfile import TemporaryDirectory

import salnet
from salnet.backends.inputs import collate_inputs, preprocess_image
from salnet.evaluation import score_maps
from tests.benchmarks.timing import time_interleaved, time_process
from tests.scenes import PHOTO

BATCH_SIZE = 16


def run(data):
    images, masks = (data / f"DUTS-TE/DUTS-TE-{kind}" for kind in ("Image", "Mask"))
    predictor = salnet.Predictor("lc3net", backend="onnx-int8")
    inputs = collate_inputs([preprocess_image(PHOTO, None, predictor.model)] * BATCH_SIZE)
    [batch_seconds] = time_interleaved([partial(predictor._runner, inputs)], 5)
    with TemporaryDirectory() as directory:
        options = "--model", "lc3net", "--backend", "onnx-int8"
        seconds = time_process("-m", "salnet", "predict", images, "-o", directory, *options)
        scores = score_maps(directory, masks, weighted_f=False).scores()
    fraction = batch_seconds / BATCH_SIZE * scores["count"] / seconds
    print(f"{scores['count']} files in {seconds:.0f} s: {fraction:.0%} of the network's throughput")
    print(f"their S is {scores['s_measure']:.4f}")
