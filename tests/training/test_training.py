import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import salnet
from salnet.data import find_samples
from salnet.evaluation import score_model
from salnet.training import load_recipe, train
from salnet.training.api import ZOO_RECIPES
from salnet.training.engine import TrainingEngine
from salnet.training.run_directory import lock_directory
from salnet.training.sampling import hold_out
from salnet.training.state import load_progress, load_tensors
from tests.scenes import TINY, create_dataset, generate_scene, save_image
from tests.training.helpers import assert_same_weights, train_until_step

RECIPE = """
model = "lc3net"
options = {encoder = "test_resnet", width = 4, input_size = 64, fcb = false, stages = 1}
init = "random"
phases = [{share = 1, sizes = [48, 64]}]
epochs = 12
batch_size = 4
lr = 2e-2
encoder_lr = 2e-3
average = 0.9
negatives = 0.1
holdout = 0.2
validations = 2
precision = "float32"
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = create_dataset(tmp_path_factory.mktemp("set"), 16, stacks="focal_stack")
    (root / "recipe.toml").write_text(RECIPE)
    return root


@pytest.fixture(scope="module")
def finished(root, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train(load_recipe(root / "recipe.toml"), root, directory, device="cpu")
    return directory


def load_weights(directory):
    return salnet.from_pretrained(directory).state_dict()


def get_arguments(root, output, *more):
    return ["train", root / "recipe.toml", "--data", root, "-o", output, "--device", "cpu", *more]


def test_a_run_learns_and_reports(finished):
    pixels, mask = generate_scene(99)
    assert salnet.metrics.iou(salnet.Predictor(finished)(pixels).saliency, mask) > 0.7
    rows = list(csv.DictReader((finished / "log.csv").read_text().splitlines()))
    [stage] = json.loads((finished / "config.json").read_text())["record"]["training"]
    assert (len(rows), sum(bool(row["mae"]) for row in rows)) == (39, 2)
    assert (stage["samples"], stage["held_out"]["count"]) == (13, 3)
    assert np.asarray(Image.open(finished / "curves.png")).std() > 10


def test_a_killed_run_ends_with_the_same_weights(root, finished, tmp_path, cli):
    arguments = get_arguments(root, tmp_path, "--save-every", "0")
    process = subprocess.Popen([sys.executable, "-m", "salnet", *arguments])
    while process.poll() is None and not (
        (tmp_path / "log.csv").exists() and load_progress(tmp_path).step > 2
    ):
        time.sleep(0.01)
    process.send_signal(signal.SIGSTOP)
    assert "another run is training" in cli(*arguments)[2]
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert 2 < load_progress(tmp_path).step < 39
    assert cli(*get_arguments(root, tmp_path))[0] == 0
    torch.testing.assert_close(load_weights(tmp_path), load_weights(finished), rtol=0, atol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems need a __main__ guard")
def test_a_plain_script_trains_the_same_weights_with_workers_and_no_cache(root, finished, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys; from salnet.training import load_recipe, train\n"
        "train(load_recipe(sys.argv[1]), *sys.argv[2:], device='cpu', workers=1, cache_limit=0)"
    )
    subprocess.run([sys.executable, script, root / "recipe.toml", root, tmp_path / "a"], check=True)
    torch.testing.assert_close(load_weights(tmp_path / "a"), load_weights(finished), rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", ["sgd", "rmsprop"])
def test_other_optimizers_resume_exactly(root, tmp_path, monkeypatch, optimizer):
    recipe = load_recipe(root / "recipe.toml", optimizer=optimizer, epochs=1.5, validations=0)
    expected = train(recipe, root, tmp_path / "a", device="cpu")
    train_until_step(2, recipe, root, tmp_path / "b")
    assert_same_weights(
        train(load_recipe(tmp_path / "b"), root, tmp_path / "b", device="cpu"), expected
    )


def test_two_processes_train_as_one_that_accumulates(root, finished, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    settings = ["--set", f"init={finished}", "optimizer=sgd", "epochs=2", "freeze_norms=true"]
    settings += ["noise=0.5", "drop_path=0.2", f"teacher={finished}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    subprocess.run(
        [*torchrun, "-m", "salnet", *get_arguments(root, tmp_path / "a", *settings)], check=True
    )
    assert cli(*get_arguments(root, tmp_path / "b", *settings, "accumulate=2"))[0] == 0
    actual, start = load_weights(tmp_path / "a"), load_weights(finished)
    torch.testing.assert_close(actual, load_weights(tmp_path / "b"), rtol=0, atol=1e-5)
    assert max((actual[name] - start[name]).abs().max() for name in actual) > 1e-3


def test_a_non_finite_loss_keeps_the_last_good_state(root, tmp_path, cli, monkeypatch):
    loss, calls = salnet.losses.LC3NetLoss.forward, iter([1, 1, 1, torch.inf])
    monkeypatch.setattr(salnet.losses.LC3NetLoss, "forward", lambda *a: loss(*a) * next(calls))
    status, _, error = cli(*get_arguments(root, tmp_path, "--save-every", "0"))
    progress, tensors = load_progress(tmp_path), load_tensors(tmp_path)
    assert (status, progress.step) == (1, 3)
    assert "not finite at step 4" in error
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_other_runs_and_models_are_not_overwritten(root, finished, tiny_checkpoint, cli, tmp_path):
    other = create_dataset(tmp_path, 16)
    save_image(generate_scene(99)[1], other / "masks/0.png")
    assert "differs in data" in cli(*get_arguments(root, finished, "--data", other))[2]
    assert "differs in lr" in cli(*get_arguments(root, finished, "--set", "lr=0.5"))[2]
    assert "already holds a model" in cli(*get_arguments(root, tiny_checkpoint))[2]
    before = {path: path.stat().st_mtime_ns for path in finished.iterdir()}
    assert cli(*get_arguments(root, finished))[0] == 0
    assert {path: path.stat().st_mtime_ns for path in finished.iterdir()} == before


def test_fine_tuning_keeps_frozen_parts_and_history(root, finished, tmp_path):
    recipe = load_recipe(
        "finetune", init=str(finished), epochs=1, freeze=["encoder.*"], batch_size=1
    )
    model, start = train(recipe, root, tmp_path, device="cpu"), load_weights(finished)
    changed = {name for name, t in model.state_dict().items() if not torch.equal(t, start[name])}
    assert changed
    assert not [name for name in changed if name.startswith("encoder.") or "running" in name]
    assert len(salnet.from_pretrained(tmp_path).record["training"]) == 2
    assert str(finished.parent) not in (tmp_path / "config.json").read_text()


@pytest.mark.parametrize(("pattern", "cause"), [("encodr.*", "matches no"), ("*", "leaves no")])
def test_a_useless_freeze_is_refused_before_data_is_read(finished, tmp_path, pattern, cause):
    recipe = load_recipe("finetune", init=str(finished), freeze=[pattern])
    with pytest.raises(salnet.ConfigError, match=cause):
        train(recipe, tmp_path / "absent", tmp_path / "run", device="cpu")


def test_a_blend_mixes_in_the_start_even_after_a_resume(root, finished, tmp_path, monkeypatch):
    recipe = load_recipe(root / "recipe.toml", init=str(finished), epochs=1, validations=0)
    end = train(recipe, root, tmp_path / "plain", device="cpu").state_dict()
    blended = replace(recipe, blend=0.25)
    train_until_step(2, blended, root, tmp_path / "mixed")
    train(blended, root, tmp_path / "mixed", device="cpu")
    start = load_weights(finished)
    for name, mixed in load_weights(tmp_path / "mixed").items():
        if mixed.is_floating_point():
            torch.testing.assert_close(mixed, 0.25 * start[name] + 0.75 * end[name])


def test_sri_net_trains_on_stacks_of_different_lengths(root, tmp_path):
    recipe = load_recipe("sri-net-paper", init="random", options=TINY, epochs=4, lr=3e-3)
    train(recipe, root, tmp_path, device="cpu")
    log = load_progress(tmp_path).log
    assert log[-1]["loss"] < log[0]["loss"]
    other = shutil.copytree(root, tmp_path / "other")
    save_image(generate_scene(99)[0], other / "focal_stack/0__refocus_00.jpg")
    with pytest.raises(salnet.TrainingError, match="differs in stacks"):
        train(recipe, other, tmp_path, device="cpu")


def test_sri_net_trains_on_images_alone_with_invented_stacks(tmp_path):
    root = create_dataset(tmp_path / "set", 6)
    recipe = load_recipe(
        "sri-net", init="random", borrow="", teacher="", freeze=[], options=TINY, phases=[]
    )
    recipe = replace(recipe, epochs=8, batch_size=5, holdout=0.2, validations=1)
    train(recipe, root, tmp_path / "run", device="cpu")
    log = load_progress(tmp_path / "run").log
    assert log[-1]["loss"] < log[0]["loss"]
    assert 0 < log[-1]["s_measure"] < 1
    with pytest.raises(salnet.ConfigError, match="takes no stacks"):
        train(replace(recipe, model="lc3net"), root, tmp_path / "rgb", device="cpu")


def test_validation_scores_as_evaluate_does(root, finished):
    held_out = hold_out(find_samples(root, "train"), 0.2)[1]
    expected = score_model(salnet.Predictor(finished, backend="torch"), held_out).scores()
    last = load_progress(finished).log[-1]
    for key in ("s_measure", "mae"):
        assert last[key] == pytest.approx(expected[key], abs=1e-4)


def test_bad_files_are_reported_before_the_first_step(root, tmp_path, cli):
    data = create_dataset(tmp_path / "set", 4)
    arguments = "train", root / "recipe.toml", "--data", data, "-o", tmp_path / "run"
    (data / "images/1.jpg").write_text("text")
    save_image(generate_scene()[1].T, data / "masks/2.png")
    error = cli(*arguments)[2]
    assert "1.jpg: not an image" in error
    assert "2.png: is 48×72" in error
    (data / "masks/3.png").unlink()
    assert "3.jpg" in cli(*arguments)[2]
    assert not (tmp_path / "run").exists()


def test_a_second_run_in_one_directory_is_refused(root, tmp_path, cli):
    with lock_directory(tmp_path):
        status, _, error = cli(*get_arguments(root, tmp_path))
    assert (status, "another run is training" in error) == (1, True)
    assert not list(tmp_path.iterdir())


def test_a_budget_in_minutes_follows_the_clock_across_a_resume(root, tmp_path, monkeypatch):
    clock, take_step = SimpleNamespace(now=0.0), TrainingEngine.step

    def take_slow_step(*args):
        clock.now += 6
        return take_step(*args)

    monkeypatch.setattr(TrainingEngine, "step", take_slow_step)
    monkeypatch.setattr(
        "salnet.training.trainer.time", SimpleNamespace(monotonic=lambda: clock.now)
    )
    recipe = load_recipe(root / "recipe.toml", minutes=1, validations=1)
    train_until_step(4, recipe, root, tmp_path)
    [stage] = train(recipe, root, tmp_path, device="cpu").record["training"]
    log = load_progress(tmp_path).log
    assert [row["seconds"] for row in log] == [0, 6, 12, 18, 18, *range(24, 61, 6)]
    assert log[-1]["lr"] == pytest.approx(recipe.lr * 0.05 / recipe.decay)
    assert (stage["minutes"], stage["images_seen"], stage["recipe"]["epochs"]) == (1, 48, 3.69)
    assert stage["held_out"]["count"] == 3


def test_validation_data_replaces_the_holdout(root, tmp_path, cli):
    arguments = get_arguments(root, tmp_path / "run", "--set", "epochs=0.5", "--val-data")
    assert "both the training data and the validation data" in cli(*arguments, root)[2]
    assert "on 5 held-out" in cli(*arguments, create_dataset(tmp_path / "validation", 5))[1]
    assert salnet.from_pretrained(tmp_path / "run").record["training"][0]["samples"] == 16


def test_sri_net_trains_on_depth_maps(tmp_path, cli):
    root = create_dataset(tmp_path / "dataset", 2)
    shutil.copytree(root / "masks", root / "depths")
    settings = [
        "init=random",
        "epochs=1",
        "batch_size=2",
        *(f"options.{k}={v}" for k, v in TINY.items()),
    ]
    arguments = "train", "sri-net-paper", "--data", root, "-o", tmp_path / "run", "--set", *settings
    assert "--near" in cli(*arguments)[2]
    assert cli(*arguments, "--near", "bright")[0] == 0
    assert "differs in near" in cli(*arguments, "--near", "dark")[2]


def test_one_command_trains_the_zoo_from_its_own_results(tmp_path, cli, monkeypatch):
    def load_small_recipe(name, **overrides):
        options = TINY | ({} if name == "sri-net" else {"fcb": False, "stages": 1})
        encoder = "test_vit" if "dinov2" in name else "test_resnet"
        return load_recipe(name, options=options | {"encoder": encoder}, **overrides)

    monkeypatch.setattr("salnet.training.api.load_recipe", load_small_recipe)
    root, output = create_dataset(tmp_path / "dataset", 2), tmp_path / "runs"
    settings = "init=random", "phases=[]", "epochs=0.1", "batch_size=2"
    arguments = "--data", root, "--unlabelled", root / "images", "-o", output, "--set", *settings
    assert cli("train", "zoo", *arguments)[0] == 0
    assert sorted(path.name for path in output.iterdir()) == sorted(ZOO_RECIPES)
    lc3net, sri_net = (salnet.from_pretrained(output / name) for name in ("lc3net", "sri-net"))
    assert_same_weights(sri_net.encoder, lc3net.encoder)
    assert load_progress(output / "lc3net").run["teacher"] == str(output / "lc3net-dinov2-large")
    assert lc3net.record["training"][0]["unlabelled_samples"] == 2
