"""The example's architecture goes through every tool, with no change to the package."""

import runpy
import sys

import numpy as np
import pytest

import salnet
from salnet.registry import MODEL_SPECS
from tests.checkpoints.helpers import assert_same_model
from tests.scenes import ROOT, create_dataset, generate_scene

EXAMPLE = ROOT / "examples/custom_architecture.py"


@pytest.fixture
def run_directory(tmp_path, monkeypatch):
    arguments = [create_dataset(tmp_path / "data"), tmp_path / "run", "--epochs", 1]
    monkeypatch.setattr(sys, "argv", [str(argument) for argument in [EXAMPLE, *arguments]])
    runpy.run_path(EXAMPLE, run_name="__main__")
    yield tmp_path / "run"
    del MODEL_SPECS["small-net"]


def test_train_save_load_push_predict_export_and_evaluate(run_directory, tmp_path, hub):
    import onnxruntime

    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) < 40
    model = salnet.from_pretrained(run_directory)
    assert (type(model).__name__, len(model.record["training"])) == ("SmallNet", 1)
    model.push_to_hub("me/small-net")
    assert_same_model(salnet.from_pretrained("me/small-net"), model)

    pixels = generate_scene(0, 128, 128)[0]
    saliency = salnet.Predictor("me/small-net", device="cpu", backend="torch")(pixels).saliency
    salnet.export_onnx(model, tmp_path / "model.onnx")
    images = pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255
    [logits] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images})
    np.testing.assert_allclose(saliency, 1 / (1 + np.exp(-logits[0, 0])), atol=1e-4)

    [result] = salnet.evaluation.evaluate([run_directory], tmp_path / "data")
    assert result.scores()["count"] == 10
