"""Files of format 1, as its first release wrote them. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import salnet
from salnet.training import load_recipe, train
from salnet.training.state import load_progress, load_tensors
from tests.scenes import generate_scene

FORMAT1 = Path(__file__).with_name("format1")


def create_dataset(root):
    """Written byte by byte, since the state holds a hash of the files."""
    for directory in ("images", "masks"):
        (root / directory).mkdir()
        for i in range(10):
            (root / directory / f"{i}.pgm").write_bytes(
                b"P5 16 16 255 " + bytes(range(i, 256)) + bytes(i)
            )
    return root


@torch.no_grad()
def test_a_checkpoint_gives_the_same_logits():
    images = torch.from_numpy(generate_scene(0, 64, 64)[0]).permute(2, 0, 1)[None] / 255
    logits = salnet.from_pretrained(FORMAT1 / "checkpoint")(images)
    np.testing.assert_allclose(logits, np.load(FORMAT1 / "logits.npy"), atol=1e-3)


def test_a_training_state_resumes(tmp_path):
    run = shutil.copytree(FORMAT1 / "run", tmp_path / "run")
    before = load_progress(run).log
    root = create_dataset(tmp_path)
    with pytest.raises(salnet.TrainingError, match="differs in repeat_small"):  # a newer key
        train(load_recipe(run / "recipe.toml", repeat_small=0.5), root, run, device="cpu")
    train(load_recipe(run / "recipe.toml"), root, run, device="cpu")
    progress, tensors = load_progress(run), load_tensors(run)
    assert (len(before), progress.step, progress.log[:3]) == (3, 5, before)
    assert tensors["optimizer.squeeze.0.conv.weight:step"] == 5
