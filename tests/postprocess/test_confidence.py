import numpy as np
import pytest

from salnet.postprocess.confidence import compute_expected_iou, estimate_confidence
from tests.composites import generate_disc_alpha


def test_expected_iou_matches_sampled_masks():
    rng = np.random.default_rng(0)
    saliency = generate_disc_alpha(48, softness=12) * rng.uniform(0.7, 1, (48, 48))
    truths, mask = rng.random((200, 48, 48)) < saliency, saliency > 0.5
    expected = np.mean((truths & mask).sum((1, 2)) / (truths | mask).sum((1, 2)))
    assert compute_expected_iou(saliency) == pytest.approx(expected, abs=0.005)


def test_confidence_falls_with_uncertainty_at_any_map_size():
    for size in (32, 320):
        scores = [
            estimate_confidence(generate_disc_alpha(size, size * k)) for k in (1e-6, 0.03, 0.1, 0.5)
        ]
        assert scores == sorted(scores, reverse=True)
        assert 1 >= scores[0] > 0.95
        assert 0 < scores[-1] < 0.3


def test_an_undecided_second_object_lowers_confidence_although_the_peak_is_one():
    certain = generate_disc_alpha(64, softness=1)
    assert estimate_confidence(np.hstack([certain, 0 * certain])) > 0.8
    assert estimate_confidence(np.hstack([certain, 0.45 * certain])) < 0.3


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (0.3, 0), (0.5, 0), (0.51, 0), (1, 1)])
def test_constant_maps(value, expected):
    actual = estimate_confidence(np.full((3, 5), value, np.float32))
    assert actual == pytest.approx(expected, abs=0.05)
