import numpy as np
import pytest

import salnet
from salnet.training import Phase, Recipe, list_recipes, load_recipe
from salnet.training.budget import TimeBudget
from salnet.training.sampling import RowSampler, repeat_small_objects
from salnet.training.schedule import draw_size, get_lr_factor


@pytest.mark.parametrize("name", list_recipes())
def test_bundled_recipes_load(name):
    recipe = load_recipe(name, epochs=2)
    assert recipe.epochs == 2
    assert (recipe.model or recipe.init) in [*salnet.list_models(), "edge-refiner"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "did you mean 'epochs'"),
        ("options.widht = 3", "did you mean 'width'"),
        ("batch_size = 1.5", "whole number"),
        ('flip = "no"', "must be a bool"),
        ("phases = [{share = 1, size = [64]}]", "phases must be"),
        ("phases = [{share = 1, sizes = [8]}]", "from 32"),
        ("blend = 0.5", "init must be a checkpoint"),
        ("lr = ", "line 2"),
    ],
)
def test_mistakes_are_errors(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(f'model = "lc3net"\n{text}\n')
    with pytest.raises(salnet.ConfigError, match=message):
        load_recipe(tmp_path / "a.toml")


def test_a_recipe_saved_on_windows(tmp_path):
    (tmp_path / "a.toml").write_bytes(b'\xef\xbb\xbfmodel = "lc3net"\r\nepochs = 3\r\n')
    assert load_recipe(tmp_path / "a.toml") == Recipe(model="lc3net", epochs=3)


def test_epochs_on_the_command_line_replace_a_recipes_minutes(tmp_path):
    (tmp_path / "a.toml").write_text('model = "lc3net"\nminutes = 3\n')
    assert load_recipe(tmp_path / "a.toml").minutes == 3
    assert load_recipe(tmp_path / "a.toml", epochs=2).minutes == 0


def test_sizes_and_learning_rates():
    phases, midpoints = [Phase(3, [64, 96]), Phase(1, [128])], (np.arange(100) + 0.5) / 100
    sizes = [draw_size(phases, 0, step, progress) for step, progress in enumerate(midpoints)]
    assert (set(sizes[:75]), set(sizes[75:])) == ({64, 96}, {128})
    recipe = Recipe("lc3net", warmup=0.1, decay=0.5)
    expected = np.interp(midpoints, [0, 0.1, 0.5, 1], [0, 1, 1, 0])
    np.testing.assert_allclose([get_lr_factor(recipe, p, 0) for p in midpoints], expected)
    stepped, epochs = load_recipe("sri-net-paper"), (0.5, 9.5, 10.5, 49.5)
    assert [get_lr_factor(stepped, e / 50, e) for e in epochs] == [1, 1, 0.1, 0.1]


@pytest.mark.parametrize(("fraction", "step_count"), [(0, 25), (0.5, 50), (0.75, 100)])
def test_each_epoch_shuffles_every_row_once(fraction, step_count):
    sampler = RowSampler(np.arange(50), np.arange(50, 70), fraction, 4, seed=0)
    assert sampler.count_steps(2) == step_count
    rows = np.concatenate([sampler.draw_rows(step) for step in range(step_count)])
    first, second = rows[rows < 50].reshape(2, 50).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))
    assert np.ptp(np.bincount(rows, minlength=70)[50:]) == 0


def test_small_objects_are_repeated():
    areas = [0, 0.01, 0.08, 0.12, 0.2, 0.9]
    assert np.bincount(repeat_small_objects(range(6), areas, 0.25)).tolist() == [1, 4, 3, 2, 1, 1]
    assert repeat_small_objects(range(6), areas, 0).tolist() == list(range(6))


def test_a_time_budget_extrapolates_from_its_last_interval():
    budget = TimeBudget(100)
    budget.record(10, 20)
    assert [budget.get_progress(step) for step in (10, 15, 99)] == [0.2, 0.3, 1]
    budget.record(20, 30)
    assert budget.get_progress(25) == 0.35
