"""A registered backend gives an error, and never a wrong map or a wrong recorded score."""

import numpy as np
import pytest
import torch

import salnet
from salnet.backends import register_backend
from salnet.backends.registry import BACKENDS
from salnet.evaluation import evaluate
from tests.scenes import generate_scene

LOGITS = np.zeros((1, 1, 8, 8), np.float32)


@pytest.mark.parametrize(
    ("outputs", "batch_size", "message"),
    [
        ([LOGITS], None, "with a batch_size"),
        (LOGITS, 1, "ndarray, which is no such list"),
        ([LOGITS[0]], 1, r"shape \(1, 8, 8\)"),
        ([LOGITS.repeat(2, axis=1)], 1, r"shape \(1, 2, 8, 8\)"),
        ([torch.from_numpy(LOGITS)], 1, "type Tensor"),
    ],
)
def test_invalid_backend_is_an_error(tiny_checkpoint, monkeypatch, outputs, batch_size, message):
    def run_model(inputs):
        return outputs

    if batch_size:
        run_model.batch_size = batch_size
    monkeypatch.setitem(BACKENDS, "invalid", BACKENDS["torch"])  # removes it after the test
    del BACKENDS["invalid"]
    register_backend("invalid")(lambda model, options: run_model)
    with pytest.raises(salnet.ConfigError, match=message):
        salnet.Predictor(tiny_checkpoint, backend="invalid")(generate_scene()[0])


def test_scores_of_a_quantized_backend_are_not_recorded(tiny_checkpoint, monkeypatch, tmp_path):
    monkeypatch.setitem(BACKENDS, "int4", BACKENDS["onnx-int8"])
    with pytest.raises(salnet.ConfigError, match="cannot be recorded"):
        evaluate([tiny_checkpoint], tmp_path, backend="int4", record="note")
