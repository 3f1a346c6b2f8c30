import csv
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

import salnet
from salnet.data import render_stack
from salnet.evaluation import evaluate
from salnet.metrics import Evaluator
from tests.scenes import create_dataset, generate_scene, save_image

ODD_NAME = "=a_b|c&$x$"


@pytest.fixture
def root(tmp_path):
    """Datasets `one` and `two`, and on each the maps of a sharp and a blurry method."""
    for name in ("one", "two"):
        for mask in (create_dataset(tmp_path / "sets" / name, 3) / "masks").iterdir():
            for method, radius in (("sharp", 1), (ODD_NAME, 6)):
                blurred = Image.open(mask).filter(ImageFilter.GaussianBlur(radius))
                save_image(blurred, tmp_path / method / name / mask.name)
    return tmp_path


@pytest.fixture
def scores(root, cli):
    def run(maps="sharp/one", masks="sets/one/masks"):
        status, output, error = cli("evaluate", root / maps, root / masks, "--json")
        assert (status, error) == (0, "")
        return json.loads(output)

    return run


def test_json_is_the_evaluators_mapping(root, scores):
    evaluator = Evaluator()
    for i in range(3):
        evaluator.update(
            *(Image.open(root / f / f"{i}.png") for f in ("sharp/one", "sets/one/masks"))
        )
    assert scores() == scores(masks="sets/one") == evaluator.compute() | {"count": 3}


def create_palette_image(mask, color):
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette([0, 0, 0, *color])
    return image


@pytest.mark.parametrize(
    "form",
    [
        lambda m: m.astype(np.uint8),
        lambda m: m,
        lambda m: m * np.uint16(65535),
        lambda m: m.astype(np.uint16),
        lambda m: np.dstack([m * np.uint8(255)] * 3),
        lambda m: np.dstack([m.astype(np.uint8)] * 3),
        lambda m: np.dstack([m * np.uint8(255), *np.zeros((2, *m.shape), np.uint8)]),
        lambda m: np.dstack([*np.zeros((3, *m.shape), np.uint8), m * np.uint8(255)]),
        lambda m: np.dstack([m * np.uint8(255)] * 4),
        lambda m: np.where(m, 129, 128).astype(np.uint8),
        lambda m: create_palette_image(m, (255, 255, 255)),
        lambda m: create_palette_image(m, (128, 0, 0)),
        lambda m: m[..., None] * np.uint8([1, 0, 0]),
        lambda m: np.dstack([np.full((*m.shape, 3), 255, np.uint8), m * np.uint8(128)]),
        lambda m: np.dstack([generate_scene()[0], m * np.uint8(255)]),
        lambda m: (
            m[..., None]
            * np.where(np.arange(72)[:, None] < 36, *np.uint8([[64, 0, 0], [9, 192, 9]]))
        ),
    ],
)
def test_every_form_of_a_mask_scores_the_same(root, scores, form):
    expected = scores()
    for path in (root / "sets/one/masks").iterdir():
        save_image(form(np.asarray(Image.open(path)) > 128), path)
    assert scores() == expected


@pytest.mark.parametrize(
    "form",
    [
        lambda m: m * np.arange(72, dtype=np.uint8) % 3,
        lambda m: m * np.arange(4024, 4096, dtype=np.uint16),
        lambda m: np.where(m & ~np.roll(m, 1, 0), 255, m).astype(np.uint8),
        lambda m: np.where(m[..., None], *np.uint8([[255, 0, 0], [255, 255, 255]])),
        lambda m: np.where(m[..., None], *np.uint8([[0, 0, 0, 255], [255, 255, 255, 0]])),
    ],
)
def test_an_ambiguous_mask_is_an_error(root, cli, form):
    save_image(form(generate_scene()[1]), root / "sets/one/masks/1.png")
    status, _, error = cli("evaluate", root / "sharp/one", root / "sets/one")
    assert status == 1
    assert "masks/1.png: " in error


def test_a_model_gets_the_images_of_the_masks_split(root, scores, tiny_checkpoint):
    create_dataset(root / "packed", 3, "train_images", "train_masks")
    save_image(generate_scene(9)[0], root / "packed/test_images/0.jpg")
    assert scores(tiny_checkpoint, "packed/train_masks") == scores(tiny_checkpoint)


def test_maps_of_another_size_depth_and_extension(root, scores):
    expected = scores()
    for path in list((root / "sharp/one").iterdir()):
        image = Image.open(path)
        save_image(
            image.resize((144, 144), Image.BICUBIC),
            root / "large" / f"{path.stem}.JPG",
            quality=100,
        )
        save_image(np.asarray(image) * np.uint16(257), root / "16-bit" / path.name)
    (root / "large/._0.JPG").write_text("resource fork")
    assert scores("16-bit") == pytest.approx(expected, abs=1e-12)
    assert scores("large")["mae"] == pytest.approx(expected["mae"], abs=0.003)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.unlink(), "no map in"),
        (lambda p: p.write_bytes(p.read_bytes()[:80]), "truncated"),
        (lambda p: shutil.copy(p.with_stem("0"), p.with_suffix(".jpg")), "same stem"),
        (lambda p: Image.new("RGB", (9, 9), "red").save(p), "must be grayscale"),
    ],
)
def test_a_bad_file_is_an_error_that_names_it(root, cli, damage, message):
    damage(root / "sharp/one/1.png")
    status, output, error = cli("evaluate", root / "sharp/one", root / "sets/one")
    assert (status, output, error.count("\n")) == (1, "", 1)
    assert message in error
    assert "1.png" in error


def test_tables_mark_the_best_and_keep_names_as_text(root, cli):
    def print_table(form):
        methods = root / "sharp", root / ODD_NAME, root / "sets"
        return cli("evaluate", *methods, "--datasets", "one", "two", "--format", form)[1]

    rows = json.loads(print_table("json"))
    assert [(r["method"], r["dataset"]) for r in rows[1:3]] == [("sharp", "two"), (ODD_NAME, "one")]
    s, mae = (f"{rows[0][key]:.3f}" for key in ("s_measure", "mae"))
    assert f"| sharp | **{s}** | **{mae}** |" in print_table("markdown")
    assert r"| =a\_b\|c\&\$x\$ | 0." in print_table("markdown")
    assert rf"sharp & \textbf{{{s}}} & \textbf{{{mae}}}" in print_table("latex")
    assert r"=a\_b\textbar{}c\&\$x\$ & 0." in print_table("latex")
    assert f"{s}*" in print_table("table")
    cells = list(csv.DictReader(print_table("csv").splitlines()))
    assert (cells[2]["method"], float(cells[2]["mae"])) == (f"'{ODD_NAME}", rows[2]["mae"])


def test_per_image_scores_plots_and_sheet(root, cli, scores):
    files = ["--per-image", root / "a.csv", "--curves", root / "a.png", "--worst", root / "b.png"]
    assert cli("evaluate", root / "sharp/one", root / "sets/one", *files)[0] == 0
    rows = list(csv.DictReader((root / "a.csv").read_text().splitlines()))
    assert [row["image"] for row in rows] == ["0", "1", "2"]
    assert np.mean([float(row["mae"]) for row in rows]) == pytest.approx(scores()["mae"])
    assert all(np.asarray(Image.open(root / name)).std() > 10 for name in ("a.png", "b.png"))


def test_missing_plot_extra_is_named(root, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    error = cli("evaluate", root / "sharp/one", root / "sets/one", "--curves", root / "a.png")[2]
    assert "'plot' extra" in error


def test_a_model_scores_as_its_saved_maps_do(root, cli, scores, tiny_checkpoint):
    create_dataset(root / "split", 3, "images/test", "masks/test")
    create_dataset(root / "split", 4, "images/train", "masks/train")
    options = "--model", tiny_checkpoint, "--backend", "torch"
    assert cli("predict", root / "split", "-o", root / "maps", *options)[0] == 0
    assert len(list((root / "maps").rglob("*.png"))) == 3
    assert scores(tiny_checkpoint) == scores(tiny_checkpoint, "sets/one") == scores("maps", "split")


def test_scores_are_recorded_in_the_checkpoint(root, cli, scores, tiny_checkpoint):
    directory = shutil.copytree(tiny_checkpoint, root / "model")
    for _ in range(2):
        assert cli("evaluate", directory, root / "sets/one", "--record", "All three.")[0] == 0
    [entry] = json.loads((directory / "config.json").read_text())["record"]["scores"]
    assert entry["metrics"]["mae"] == round(scores(directory)["mae"], 4)
    assert "All three." in (directory / "README.md").read_text()
    options = "--record", "", "--backend", "onnx-int8"
    assert "cannot be recorded" in cli("evaluate", directory, root / "sets/one", *options)[2]


def test_scoring_maps_and_help_import_no_torch(root, scores):
    for i in range(3, 17):  # enough for two processes
        for directory in (root / "sharp/one", root / "sets/one/masks"):
            shutil.copy(directory / f"{i % 3}.png", directory / f"{i}.png")

    def run_command(*arguments):
        command = [sys.executable, "-Walways", "-X", "importtime", "-m", "salnet", *arguments]
        process = subprocess.run(command, capture_output=True, text=True)
        assert "salnet.cli" in process.stderr
        assert " torch\n" not in process.stderr
        assert not re.search("Warning: |Traceback", process.stderr)
        return process

    assert run_command("--help").returncode == run_command("models").returncode == 0
    arguments = "evaluate", root / "sharp/one", root / "sets/one", "--json"
    assert json.loads(run_command(*arguments).stdout) == scores()
    (root / "sharp/one/12.png").write_text("text")
    assert "12.png: not an image" in run_command(*arguments).stderr


def test_table_has_a_column_group_per_dataset_and_dashes(root, cli):
    shutil.copytree(root / ODD_NAME / "two", root / "blurry/two")
    arguments = root / "blurry", root / "sharp", root / "sets", "--datasets", "one", "two"
    results = evaluate(arguments[:2], root / "sets", datasets=["one", "two"])
    blurry, sharp, _ = ([f"{r.scores()[key]:.3f}" for key in ("s_measure", "mae")] for r in results)
    arguments += "--metrics", "s_measure", "mae", "--format"
    assert cli("evaluate", *arguments, "markdown")[1].splitlines() == [
        "|  | one |  | two |  |",
        "| --- | --- | --- | --- | --- |",
        "| method | S | MAE | S | MAE |",
        "| blurry | - | - | {} | {} |".format(*blurry),
        "| sharp | {0} | {1} | **{0}** | **{1}** |".format(*sharp),
    ]
    latex = cli("evaluate", *arguments, "latex")[1].splitlines()
    assert latex[0] == r"\begin{tabular}{l|cc|cc}"
    assert latex[2] == r" & \multicolumn{2}{|c}{one} & \multicolumn{2}{|c}{two} \\"
    assert latex[5] == r"blurry & -- & -- & {} & {} \\".format(*blurry)
    error = cli("evaluate", root / "blurry/two", *arguments[1:], "latex")[2]
    assert "has no subdirectory named one or two" in error


@pytest.mark.parametrize("pattern", ["{role}/{split}", "{split}/{role}", "{split}_{role}"])
def test_only_the_chosen_split_is_scored(tmp_path, cli, pattern):
    counts = {"train": 3, "val": 1, "test": 2}
    for split, count in counts.items():
        images, masks = (pattern.format(role=role, split=split) for role in ("images", "masks"))
        create_dataset(tmp_path / "data", count, images, masks)
        shutil.copytree(tmp_path / "data" / masks, tmp_path / "maps" / split)
        for arguments in (
            [tmp_path / "maps", tmp_path / "data", "--split", split],
            [tmp_path / "maps" / split, tmp_path / "data" / masks],
        ):
            assert json.loads(cli("evaluate", *arguments, "--json")[1])["count"] == count
    [result] = evaluate([tmp_path / "maps"], tmp_path / "data")
    assert (result.evaluator.count, result.images) == (2, tmp_path / "data" / images)


def test_mask_in_the_stored_orientation_is_an_error(root, cli, tiny):
    exif, (pixels, mask) = Image.Exif(), generate_scene(1)
    exif[274] = 6
    save_image(np.rot90(pixels), root / "sets/one/images/1.jpg", exif=exif)
    save_image(np.rot90(mask), root / "sets/one/masks/1.png")
    shutil.copytree(root / "sets/one/masks", root / "alone/masks")
    for method in (tiny, root / "sharp/one"):
        with pytest.raises(
            salnet.InputError, match=r"1\.png: is 48×72, but its upright image is 72"
        ):
            evaluate([method], root / "sets/one")
    assert "EXIF orientation" in cli("evaluate", root / "sharp/one", root / "alone")[2]


def test_maps_named_after_duplicate_images_are_found(root, scores):
    expected, path = scores(), root / "sharp/one/1.png"
    shutil.copy(path, path.with_name("1.bmp.png"))
    path.rename(path.with_name("1.jpg.png"))
    assert scores() == expected


def test_unicode_names_are_kept_in_the_per_image_csv(tmp_path, cli):
    names = ["Screenshot 9.41.00\u202fAM", "猫\u3000犬", "می\u200cروم", "a\xa0b", "👩\u200d🚀"]
    for name in [*names, "a\nb\u202e", "\u200b=1"]:
        save_image(generate_scene()[1], tmp_path / "masks" / f"{name}.png")
    cli("evaluate", tmp_path / "masks", tmp_path / "masks", "--per-image", tmp_path / "a.csv")
    rows = csv.DictReader((tmp_path / "a.csv").read_text(encoding="utf-8").splitlines())
    assert {row["image"] for row in rows} == {*names, r"a\nb\u202e", "'\u200b=1"}


def test_recorded_datasets_of_one_name_keep_their_entries(tmp_path, tiny_checkpoint):
    directory = shutil.copytree(tiny_checkpoint, tmp_path / "model")
    paths = [tmp_path / name for name in ("cats/test", "dogs/test", "2024/birds", "2025/birds")]
    for i, path in enumerate(paths):
        save_image(generate_scene(i)[0], create_dataset(path, 1) / "images/0.jpg")
    for path in (*paths, paths[3]):
        evaluate([directory], path, record="", weighted_f=False)
    entries = json.loads((directory / "config.json").read_text())["record"]["scores"]
    assert [e["dataset"] for e in entries] == ["cats/test", "dogs/test", "birds", "birds (2)"]


def test_models_predictors_modules_and_maps_are_compared(root, scores, tiny, tiny_checkpoint):
    module = torch.nn.Conv2d(3, 1, 1)
    module.load_state_dict(
        {"weight": torch.full((1, 3, 1, 1), 20.0), "bias": torch.tensor([-30.0])}
    )
    methods = [salnet.from_pretrained(tiny_checkpoint), tiny, module, root / "sharp/one"]
    results = evaluate(methods, root / "sets/one", input_size=64, device="cpu")
    assert [result.method for result in results] == ["lc3net", "lc3net (2)", "Conv2d", "one"]
    assert results[0].scores() == results[1].scores()
    assert results[2].scores()["iou"] > 0.9
    assert results[3].scores() == scores()


def test_input_size_option(root, cli, tiny, tiny_checkpoint):
    output = cli("evaluate", tiny_checkpoint, root / "sets/one", "--input-size", 96, "--json")[1]
    resized = salnet.Predictor(tiny_checkpoint, input_size=96, backend="torch")
    expected, other = evaluate({"resized": resized, "original": tiny}, root / "sets/one")
    assert json.loads(output) == expected.scores() != other.scores()


def test_depth_maps_score_as_their_rendered_stacks(tmp_path, cli, tiny_sri_checkpoint):
    pixels, mask = generate_scene(0, 64, 64)
    for name, values in (("images", pixels), ("masks", mask), ("depths", ~mask)):
        save_image(values, tmp_path / name / "0.png")
    arguments = "evaluate", tiny_sri_checkpoint, tmp_path, "--json"
    assert "--near bright|dark" in cli(*arguments)[2]
    for i, values in enumerate(render_stack(pixels, mask)):
        save_image(values, tmp_path / f"focal_stack/0/{i}.png")
    assert json.loads(cli(*arguments, "--near", "dark")[1]) == json.loads(cli(*arguments)[1])
