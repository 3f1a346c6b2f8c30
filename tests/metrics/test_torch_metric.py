import importlib
import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import salnet
from salnet.metrics import Evaluator
from tests.scenes import ROOT, create_dataset


@pytest.mark.parametrize("options", [{}, {"weighted_f": False, "normalize": False}])
def test_scores_equal_the_evaluators(options):
    rng = np.random.default_rng(0)
    maps = torch.tensor(rng.uniform(0.2, 0.9, (5, 1, 12, 16)))
    masks = torch.tensor(rng.random(maps.shape) < 0.3)

    def assert_scores(actual, items):
        expected = Evaluator(**options).update(maps[items], masks[items]).compute()
        assert {k: v.item() for k, v in actual.items()} == pytest.approx(expected, abs=1e-10)

    metric = salnet.metrics.SaliencyMetrics(**options).half()
    metric.update(maps[:2], masks[:2])
    assert_scores(metric(maps[2:], masks[2:]), slice(2, None))
    assert_scores(metric.clone().compute(), slice(None))
    metric.reset()
    metric.update([maps[4]], [masks[4]])
    assert_scores(metric.compute(), 4)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchmetrics", None)
    monkeypatch.delitem(sys.modules, "salnet.metrics.torch_metric", raising=False)
    with pytest.raises(salnet.MissingExtraError, match="'torchmetrics' extra"):
        importlib.import_module("salnet.metrics.torch_metric")


@pytest.mark.skipif(sys.platform != "linux", reason="starts its processes by forking")
def test_lightning_gets_the_same_scores_in_two_processes(tmp_path):
    create_dataset(tmp_path / "train", 4)
    create_dataset(tmp_path / "val", 5)  # not divisible by the process count
    command = [sys.executable, "-m", "tests.metrics.lightning_training", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, timeout=180)
    single, *ranks = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("1-0", "2-0", "2-1")
    )
    assert single[-1]["s_measure"] > single[0]["s_measure"] + 0.05
    for epochs in ranks:
        assert epochs == [pytest.approx(scores, abs=1e-9) for scores in single]
