"""The probability that a mask is right: its expected IoU, calibrated by a logistic model.

The saliency map is the only input, so the estimate is available for every network and backend.
`python -m tests.benchmarks.confidence --data DIR --write` refits the coefficients.
"""

import json
import math
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

COEFFICIENTS_PATH = Path(__file__).with_name("confidence.json")
_EPSILON = 1e-3  # keeps the log odds of a binary map finite


def estimate_confidence(saliency: NDArray[np.float32]) -> float:
    """The probability that the mask of `saliency` (h, w) has an IoU of 0.7 or more; 0 if empty."""
    if not (expected_iou := compute_expected_iou(saliency)):
        return 0.0
    coefficients = _load_coefficients()
    logit = coefficients["slope"] * compute_log_odds(expected_iou) + coefficients["intercept"]
    return math.tanh(logit / 2) / 2 + 0.5


def compute_expected_iou(saliency: NDArray[np.float32]) -> float:
    """Expected intersection over expected union, for the mask at 0.5 and pixel probabilities."""
    mask = saliency > 0.5
    intersection = float((saliency * mask).sum())
    return intersection and intersection / float(np.maximum(saliency, mask).sum())


def compute_log_odds(fraction: float) -> float:
    return math.log((fraction + _EPSILON) / (1 - fraction + _EPSILON))


@cache
def _load_coefficients() -> dict[str, float]:
    return json.loads(COEFFICIENTS_PATH.read_bytes())
