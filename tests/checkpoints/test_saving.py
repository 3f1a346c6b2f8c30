"""What `save_pretrained` refuses, and what an interrupted save leaves."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from timm.layers import DropPath
from torch import nn

import salnet
from salnet.checkpoints import transaction
from salnet.checkpoints.directory import add_scores, read_config, read_tensors
from salnet.checkpoints.record import compute_weights_hash
from salnet.models import LC3Net
from tests.checkpoints.helpers import SCORES, assert_same_model
from tests.scenes import TINY, create_tiny_model, generate_scene

FILES = ["README.md", "config.json", "model.safetensors"]


def get_state(directory):
    config, record = read_config(directory)
    assert record["digest"] == compute_weights_hash(read_tensors(directory))
    return config.options["width"], "scores" in record


def test_a_save_that_is_killed_at_any_step_leaves_one_complete_model(directory, monkeypatch):
    add_scores(directory, SCORES)
    snapshots = []

    def snapshot_before(function):
        def call(*args, **kwargs):
            snapshots.append(shutil.copytree(directory, f"{directory}-{len(snapshots)}"))
            return function(*args, **kwargs)

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "fsync", "rmdir"):
            patch.setattr(os, name, snapshot_before(getattr(os, name)))
        create_tiny_model(width=6).save_pretrained(directory)
    snapshots = [type(directory)(snapshot) for snapshot in snapshots]
    states = [get_state(snapshot) for snapshot in snapshots]
    assert states == sorted(states)
    assert set(states) == {(4, True), (6, False)}
    for snapshot, (width, _) in zip(snapshots, states, strict=True):
        add_scores(snapshot, SCORES)  # the next write recovers
        assert sorted(os.listdir(snapshot)) == FILES
        assert get_state(snapshot) == (width, True)


@pytest.mark.parametrize("failing_call", range(3))
def test_a_full_disk_leaves_the_old_model(directory, monkeypatch, failing_call):
    before, calls = [(directory / name).read_bytes() for name in FILES], iter(range(9))

    def fsync(_):
        if next(calls) == failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match=r"No space left.*model.[a-zA-Z]+\.[a-z]+'"):
        create_tiny_model(width=6).save_pretrained(directory)
    assert [path.read_bytes() for path in sorted(directory.iterdir())] == before


def test_concurrent_transactions_do_not_mix(tmp_path):
    def write(index):
        transaction.replace_files(tmp_path, dict.fromkeys("abc", bytes([index])), "a")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "c"]
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize("name", FILES)
def test_another_librarys_file_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text(content := '{"format_version": 1}')
    with pytest.raises(salnet.CheckpointError, match=f"{name} was not written by salnet"):
        create_tiny_model().save_pretrained(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


class Inverted(LC3Net):
    def forward(self, images):
        return -super().forward(images)


MODIFICATIONS = {
    "Inverted is not registered": lambda m: setattr(m, "__class__", Inverted),
    "act1 is a GELU, not a ReLU": lambda m: setattr(m.encoder.trunk, "act1", nn.GELU()),
    "relu=False": lambda m: setattr(m.squeeze[0], "relu", False),
    "forward hook": lambda m: m.squeeze[0].register_forward_hook(lambda *call: -call[-1]),
    "forward method replaced": lambda m: setattr(m.filters[0], "forward", torch.tanh),
    "is unexpected": lambda m: setattr(m, "extra", nn.Linear(1, 1)),
}


@pytest.mark.parametrize("message", MODIFICATIONS)
def test_a_modified_network_is_refused(message, tmp_path):
    MODIFICATIONS[message](model := create_tiny_model())
    with pytest.raises(salnet.CheckpointError, match=f"{message}.*register_model"):
        model.save_pretrained(tmp_path)
    assert not os.listdir(tmp_path)


def test_changes_that_keep_the_eval_output_are_saved(tmp_path):
    model = nn.SyncBatchNorm.convert_sync_batchnorm(create_tiny_model()).train()
    model.squeeze[0].register_forward_hook(lambda *call: None)
    model.encoder.trunk.layer1[0].drop_path = DropPath(0.5)
    rng_state = torch.get_rng_state()
    model.save_pretrained(tmp_path)
    assert all(module.training for module in model.modules())
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert_same_model(salnet.from_pretrained(tmp_path), create_tiny_model())


def test_float64_as_the_default_dtype(directory, tmp_path):
    add_scores(directory, SCORES)
    images = torch.from_numpy(generate_scene(0, 64, 64)[0]).permute(2, 0, 1)[None] / 255
    expected = create_tiny_model()(images)
    torch.set_default_dtype(torch.float64)
    try:
        assert salnet.build("lc3net", **TINY)(images).dtype == torch.float64
        salnet.from_pretrained(directory).save_pretrained(directory)
        model = salnet.from_pretrained(directory)
        torch.testing.assert_close(model(images.double()).float(), expected, rtol=1e-3, atol=1e-3)
        model.save_pretrained(tmp_path / "compact", compact=True)
    finally:
        torch.set_default_dtype(torch.float32)
    assert salnet.from_pretrained(directory).record["scores"] == [SCORES]
    assert get_state(tmp_path / "compact") == (4, False)


def test_another_input_size_has_no_scores(directory):
    add_scores(directory, SCORES)
    assert salnet.build("lc3net", pretrained=directory, input_size=64).record["scores"] == [SCORES]
    salnet.build("lc3net", pretrained=directory, input_size=96).save_pretrained(directory)
    assert read_config(directory)[0].input_size == 96
    assert get_state(directory) == (4, False)
