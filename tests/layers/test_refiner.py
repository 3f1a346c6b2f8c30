import json

import pytest
import torch

import salnet
from salnet.checkpoints.refiner import save_refiner
from salnet.layers import EdgeRefiner


@pytest.mark.parametrize("size", [(1, 1), (17, 50)])
def test_logits_have_the_inputs_size(size):
    logits = EdgeRefiner.from_pretrained()(torch.rand(2, 3, *size), torch.rand(2, 1, *size))
    assert logits.shape == (2, 1, *size)
    assert logits.isfinite().all()


def test_saliency_of_another_size_is_refused():
    with pytest.raises(salnet.InputError, match=r"\(1, 1, 8, 8\)"):
        EdgeRefiner()(torch.rand(1, 3, 16, 16), torch.rand(1, 1, 8, 8))


def test_bundled_refiner_has_a_training_record_and_is_no_saliency_model():
    refiner = EdgeRefiner.from_pretrained()
    assert not refiner.training
    assert refiner.record["training"][0]["data"] == "DUTS-TR"
    assert "edge-refiner" not in salnet.list_models()


def test_checkpoint_round_trip(tmp_path):
    refiner = EdgeRefiner((4, 8))
    save_refiner(tmp_path, refiner)
    loaded = EdgeRefiner.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), refiner.state_dict(), rtol=0, atol=0)


def test_other_directories_are_refused(tmp_path, tiny_checkpoint):
    with pytest.raises(salnet.CheckpointError, match="holds lc3net"):
        EdgeRefiner.from_pretrained(tiny_checkpoint)
    with pytest.raises(salnet.CheckpointError, match=r"config\.json"):
        EdgeRefiner.from_pretrained(tmp_path)
    save_refiner(tmp_path, EdgeRefiner((4, 8)))
    document = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(document | {"options": {"widths": [4, 9]}}))
    with pytest.raises(salnet.CheckpointError, match="size mismatch"):
        EdgeRefiner.from_pretrained(tmp_path)
