"""The path for maps on a GPU, against the one for arrays. Without a GPU, it runs on the CPU."""

import numpy as np
import pytest
import torch

from salnet.data.arrays import is_tensor
from salnet.metrics import Evaluator, on_device

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def _any_tensor(monkeypatch):
    monkeypatch.setattr(on_device, "_is_on_gpu", is_tensor)


@pytest.mark.parametrize("seed", range(8))
def test_scores_equal_those_of_arrays(seed):
    rng = np.random.default_rng(seed)
    maps = rng.integers(20, 240, (4, 1, *rng.integers(20, 60, 2)), np.uint8)
    masks = rng.random(maps.shape) < np.reshape([0.02, 0.1, 0.5, 1], (4, 1, 1, 1))
    tensors = torch.tensor(maps, device=DEVICE), torch.tensor(masks, device=DEVICE)
    assert len(on_device.compute_device_statistics(*tensors, True).counts) == 4
    expected = Evaluator(weighted_f=False).update(maps, masks).compute()
    assert Evaluator(weighted_f=False).update(*tensors).compute() == expected


def test_inexact_histograms_and_other_types_use_the_array_path():
    flat, mask = torch.full((9, 9), 77).byte().to(DEVICE), torch.eye(9).bool().to(DEVICE)
    cases = (flat, mask), (flat, mask & False), (flat / 255, mask), (flat, mask.byte())
    for prediction, target in cases:
        assert on_device.compute_device_statistics(prediction, target, True) is None
        expected = Evaluator(False).update(prediction.cpu().numpy(), target.cpu().numpy()).compute()
        assert Evaluator(False).update(prediction, target).compute() == expected
