"""Against PySODMetrics. Rows: task, its time, salnet's time, ratio."""

import os

import numpy as np
from PIL import Image

from salnet.metrics import Evaluator
from tests.benchmarks.timing import print_row, time_interleaved, time_process
from tests.metrics.reference import ReferenceEvaluator

PLAIN_LOOP = """
import sys, pathlib, cv2
from tests.metrics.reference import ReferenceEvaluator
evaluator = ReferenceEvaluator(binary=False)
for mask in sorted(pathlib.Path(sys.argv[2]).iterdir()):
    evaluator.update(cv2.imread(f"{sys.argv[1]}/{mask.name}", 0), cv2.imread(str(mask), 0))
print(evaluator.compute())
"""


def compare_evaluators(label, pairs, weighted_f, batched=False):
    """Times per map. PySODMetrics takes no batches."""

    def score_pairs(evaluator, inputs):
        for pair in inputs:
            evaluator.update(*pair)
        evaluator.compute()

    inputs = [tuple(map(np.stack, zip(*pairs, strict=True)))] if batched else pairs
    functions = (
        lambda: score_pairs(ReferenceEvaluator(weighted_f, binary=False), pairs),
        lambda: score_pairs(Evaluator(weighted_f), inputs),
    )
    metrics = "with weighted F" if weighted_f else "MAE + S + F + E"
    print_row(
        f"{metrics}, {label}", *(seconds / len(pairs) for seconds in time_interleaved(functions, 2))
    )


def measure_process_times(*arguments):
    """Wall-clock seconds, and CPU seconds summed over the process and its workers."""
    before, seconds, after = os.times(), time_process(*arguments), os.times()
    return seconds, sum(after[2:4]) - sum(before[2:4])


def run(data):
    maps, masks = (data / "published-maps/PASCAL-S" / name for name in ("F3Net", "masks"))
    images = [
        [Image.open(directory / path.name).convert("L") for directory in (maps, masks)]
        for path in sorted(masks.iterdir())
    ]

    def resize_pairs(size, count):
        return [[np.asarray(x.resize(size, Image.BILINEAR)) for x in p] for p in images[:count]]

    for weighted_f in (False, True):
        compare_evaluators("PASCAL-S", [tuple(map(np.asarray, p)) for p in images[::5]], weighted_f)
        compare_evaluators("a batch of 64×64", resize_pairs((64, 64), 300), weighted_f, True)
        compare_evaluators("64×64, one call each", resize_pairs((64, 64), 300), weighted_f)
        compare_evaluators("4000×3000", resize_pairs((4000, 3000), 2), weighted_f)
    baseline = measure_process_times("-c", PLAIN_LOOP, maps, masks)
    actual = measure_process_times("-m", "salnet", "evaluate", maps, masks)
    print_row("whole process, 850 maps", baseline[0], actual[0])
    print_row("the same, in CPU time", baseline[1], actual[1])
