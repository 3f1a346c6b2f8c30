"""One score at a time. For several, an `Evaluator` shares the work."""

from typing import Any, Literal

from salnet.errors import check_choice
from salnet.metrics.evaluator import Evaluator

Variant = Literal["adaptive", "mean", "max"]


def mae(prediction: Any, target: Any) -> float:
    """Mean absolute error. Lower is better."""
    return _compute_score("mae", prediction, target)


def s_measure(prediction: Any, target: Any) -> float:
    """Structure measure, with α = 0.5."""
    return _compute_score("s_measure", prediction, target)


def f_measure(prediction: Any, target: Any, variant: Variant = "adaptive") -> float:
    """F-measure with β² = 0.3: at twice the map's mean, or the mean or max over 256 thresholds."""
    check_choice("variant", variant, ("adaptive", "mean", "max"))
    return _compute_score(f"{variant}_f", prediction, target)


def e_measure(prediction: Any, target: Any, variant: Variant = "adaptive") -> float:
    """Enhanced-alignment measure, in the same variants as `f_measure`."""
    check_choice("variant", variant, ("adaptive", "mean", "max"))
    return _compute_score(f"{variant}_e", prediction, target)


def weighted_f_measure(prediction: Any, target: Any) -> float:
    """Weighted F-measure, with β² = 1."""
    return _compute_score("weighted_f", prediction, target)


def iou(prediction: Any, target: Any) -> float:
    """Intersection over union of the map thresholded at 0.5."""
    return _compute_score("iou", prediction, target)


def dice(prediction: Any, target: Any) -> float:
    """Dice coefficient of the map thresholded at 0.5."""
    return _compute_score("dice", prediction, target)


def ber(prediction: Any, target: Any) -> float:
    """Balanced error rate of the map thresholded at 0.5, from 0 to 1. Lower is better."""
    return _compute_score("ber", prediction, target)


def _compute_score(name: str, prediction: Any, target: Any) -> float:
    return Evaluator(weighted_f=name == "weighted_f").update(prediction, target).compute()[name]
