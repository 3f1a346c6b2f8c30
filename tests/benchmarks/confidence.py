"""Fits `Prediction.confidence` on held-out DUTS-TR, and prints its AUC on DUTS-TE and its cost.

    python -m tests.benchmarks.confidence --data DIR [--write] [--model NAME]

DIR holds DUTS-TR and DUTS-TE. The maps are cached in the temporary directory, by weights hash.
"""

import json
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.stats import bootstrap
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import salnet
from salnet.data.datasets import find_samples, read_sample
from salnet.postprocess import confidence
from salnet.training.sampling import hold_out
from tests.benchmarks.hard_views import generate_views
from tests.benchmarks.timing import time_interleaved
from tests.scenes import PHOTO

MIN_IOU = 0.7


def predict_maps(predictor, name, pairs):
    """The network's maps for (image, mask) `pairs`, and whether each has an IoU of `MIN_IOU`."""
    path = Path(tempfile.gettempdir(), f"salnet-{name}-{predictor.model.weights_hash[:16]}.npz")
    if not path.exists():
        maps, ious = [], []
        for image, mask in pairs:
            result = predictor(image)
            actual = result.saliency > 0.5
            expected = np.asarray(mask.convert("L").resize(image.size)) > 127
            maps.append(result.network_map)
            ious.append((actual & expected).sum() / max(1, (actual | expected).sum()))
        np.savez(path, maps=maps, iou=ious)
    with np.load(path) as cached:
        return cached["maps"], cached["iou"] >= MIN_IOU


def fit_coefficients(maps, is_correct):
    expected_ious = np.array([confidence.compute_expected_iou(values) for values in maps])
    features = [[confidence.compute_log_odds(iou)] for iou in expected_ious if iou]
    model = LogisticRegression().fit(features, is_correct[expected_ious > 0])
    return {
        "slope": round(model.coef_.item(), 3),
        "intercept": round(model.intercept_.item(), 3),
    }


def print_accuracy(maps, is_correct):
    scores = np.array([confidence.estimate_confidence(values) for values in maps])
    low, high = bootstrap(
        (is_correct, scores), roc_auc_score, paired=True, n_resamples=500, method="basic", rng=0
    ).confidence_interval
    print(f"{len(scores)} images, {(~is_correct).sum()} with IoU < {MIN_IOU}")
    print(f"AUC {roc_auc_score(is_correct, scores):.3f} (95% interval {low:.3f} to {high:.3f})")
    print("| confidence below | of all images | of the failures | failure rate of the rest |")
    for threshold in (0.5, 0.8, 0.9):
        is_low = scores < threshold
        fractions = is_low.mean(), is_low[~is_correct].mean(), 1 - is_correct[~is_low].mean()
        print(f"| {threshold} | {' | '.join(f'{value:.0%}' for value in fractions)} |")


def run(data, model="lc3net-lite", write=False):
    predictor = salnet.Predictor(model, device="cpu", backend="onnx")
    held_out = hold_out(find_samples(data / "DUTS-TR", "train"), 0.02)[1]
    coefficients = fit_coefficients(*predict_maps(predictor, "held-out", generate_views(held_out)))
    if write:
        confidence.COEFFICIENTS_PATH.write_text(json.dumps(coefficients, indent=2) + "\n")
    print("fitted", coefficients, "in use", json.loads(confidence.COEFFICIENTS_PATH.read_text()))

    samples = map(read_sample, find_samples(data / "DUTS-TE", "test"))
    pairs = ((image.rgb, Image.fromarray(mask)) for image, mask in samples)
    print_accuracy(*predict_maps(predictor, "test", pairs))

    result = predictor(PHOTO)
    contenders = (
        lambda: predictor(PHOTO),
        lambda: confidence.estimate_confidence(result.network_map),
    )
    prediction_seconds, seconds = time_interleaved(contenders, 20)
    print(f"extra time: {seconds * 1e3:.2f} ms, {seconds / prediction_seconds:.1%} of a prediction")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="lc3net-lite")
    parser.add_argument("--write", action="store_true", help="store the fitted coefficients")
    run(**vars(parser.parse_args()))
