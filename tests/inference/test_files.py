import errno
import io
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import salnet
from tests.scenes import create_dataset, create_tiny_model, encode_image, generate_scene, save_image


def write_images(root, *names):
    return [
        save_image(generate_scene(i, 20 + i, 30)[0], root / name) for i, name in enumerate(names)
    ]


def list_files(directory):
    return sorted(p.relative_to(directory).as_posix() for p in directory.rglob("*") if p.is_file())


def test_every_image_and_nothing_else(predict, tmp_path, tiny):
    names = "a.JPG", "b.v2.jpeg", "sub dir/é.webp", ".hidden/c.png"
    first, *_ = write_images(tmp_path / "in", *names)
    for name in (".DS_Store", "._a.jpg", "notes.txt"):
        (tmp_path / "in" / name).write_text("text")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert predict("in", "-o", "out") == (0, "out: 3 written\n", "")
    assert list_files(tmp_path / "out") == ["a.png", "b.v2.png", "sub dir/é.png"]
    assert np.array_equal(Image.open("out/a.png"), tiny(first).map())


def test_bad_files_get_a_line_each_and_the_rest_is_done(predict, tmp_path):
    _, damaged, _ = write_images(tmp_path / "in", "a.jpg", "b.jpg", "c.jpg")
    damaged.write_bytes(damaged.read_bytes()[:-99])
    (tmp_path / "in/d.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    status, _, error = predict("in", "absent.jpg", "-o", "out")
    assert status == 1
    assert [line.split(": ")[1] for line in error.splitlines()] == [
        "in/b.jpg",
        "in/d.HEIC",
        "absent.jpg",
    ]
    assert list_files(tmp_path / "out") == ["a.png", "c.png"]


def test_no_two_inputs_share_an_output(predict, tmp_path):
    write_images(tmp_path, "x/a.jpg", "x/a.png", "x/a.jpg.bmp", "y/a.jpg", "y/A.JPG")
    assert predict("x", "y", "x/a.jpg", "-o", "out")[0] == 0
    assert sorted(Image.open(p).height for p in (tmp_path / "out").iterdir()) == [
        20,
        21,
        22,
        23,
        24,
    ]
    assert len({name.casefold() for name in list_files(tmp_path / "out")}) == 5


@pytest.mark.parametrize("output", ["in", "in/maps", "link"])
def test_output_among_the_inputs(predict, tmp_path, output):
    before = {
        p: p.read_bytes() for p in write_images(tmp_path / "in", "a.jpg", "a.png", "b.png", "c.jpg")
    }
    (tmp_path / "link").symlink_to(tmp_path / "in")
    for _ in range(2):
        assert predict("in", "-o", output, "--overwrite")[0] == 0
        assert len(list_files(tmp_path / "in")) == 8
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_file_of_the_users_is_replaced_only_on_request(predict, tmp_path):
    _, user_file = write_images(tmp_path, "a.jpg", "a.png")
    before = user_file.read_bytes()
    status, _, error = predict("a.jpg", "-o", ".")
    assert (status, user_file.read_bytes()) == (1, before)
    assert "--overwrite" in error
    assert predict("a.jpg", "-o", ".", "--overwrite")[0] == 0
    assert Image.open(user_file).mode == "L"


def test_another_images_result_and_the_background_are_kept(predict, tmp_path):
    *_, background = write_images(tmp_path, "a.jpg", "a.bmp", "set/a.png")
    predict("a.jpg", "-o", "out")
    assert predict("a.bmp", "-o", "out", "--skip-existing")[0] == 1
    assert Image.open("out/a.png").height == 20
    predict("a.jpg", "-o", "set", "--format", "cutout", "--background", background, "--overwrite")
    assert (Image.open(background).height, Image.open("set/a.jpg.png").height) == (22, 20)


def test_odd_entries_do_not_stop_the_run(predict, tmp_path):
    write_images(tmp_path / "in", "trip/a.jpg", "x" * 250 + ".jpg", "x" * 250 + ".png")
    (tmp_path / "in/self.jpg").symlink_to("self.jpg")
    (tmp_path / "in/latest").symlink_to("trip")
    (tmp_path / "empty").mkdir()
    assert predict("in", "empty", "-o", "out")[1] == "out: 2 written, 4 failed\n"
    assert list_files(tmp_path / "out") == ["latest/a.png", "trip/a.png"]


@pytest.mark.parametrize("extension", ["png", "webp", "jpg"])
def test_an_interrupted_run_skips_what_is_done(predict, tmp_path, extension):
    write_images(tmp_path / "in", "a.jpg", "b.jpg")
    options = "-o", "out", "--extension", extension, "--skip-existing"
    predict("in/a.jpg", *options)
    assert predict("in", *options)[1] == "out: 1 written, 1 skipped\n"
    assert predict("in", *options, "--threshold", "0.4")[1] == "out: 2 written\n"


def test_results_of_other_weights_are_not_skipped(predict, tmp_path):
    write_images(tmp_path, "a.jpg")
    model = create_tiny_model()
    model.dominant_heads[-1].bias.data += 1
    model.save_pretrained("tuned")
    predict("a.jpg", "-o", "out")
    assert (
        predict("a.jpg", "-o", "out", "--skip-existing", "--model", "tuned")[1]
        == "out: 1 written\n"
    )


def test_models_and_backgrounds_in_memory_are_known_by_their_content(tmp_path, tiny_checkpoint):
    def count_skipped(color):
        predictor = salnet.Predictor(model, backend="torch")
        options = {"format": "cutout", "background": Image.new("RGB", (9, 9), color)}
        paths = tmp_path / "a.jpg", tmp_path / "out"
        return salnet.predict_files(predictor, *paths, skip_existing=True, **options).skipped

    write_images(tmp_path, "a.jpg")
    model = salnet.from_pretrained(tiny_checkpoint)
    assert [count_skipped("red"), count_skipped("red"), count_skipped("blue")] == [0, 1, 0]
    model.dominant_heads[-1].bias.data += 1
    assert [count_skipped("blue"), count_skipped("blue")] == [0, 1]


@pytest.mark.parametrize("extension", ["png", "webp", "jpg"])
def test_a_retouched_result_is_kept_though_it_keeps_its_metadata(predict, tmp_path, extension):
    write_images(tmp_path, "a.jpg")
    command, path = (
        ("a.jpg", "-o", "out", "--extension", extension),
        tmp_path / f"out/a.{extension}",
    )
    assert [predict(*command)[0] for _ in range(2)] == [0, 0]
    Image.open(path).verify()
    result, text = Image.open(path), PngImagePlugin.PngInfo()
    result.paste("white", (0, 0, 5, 5))
    text.add_text("Software", result.info.get("Software", ""))
    result.save(path, pnginfo=text, xmp=result.info.get("xmp", b""))
    retouched = path.read_bytes()
    assert "may have been edited" in predict(*command)[2]
    assert path.read_bytes() == retouched
    assert predict(*command, "--overwrite")[0] == 0


def test_a_jpeg_cutout_is_white_where_transparent(predict, tmp_path):
    save_image(np.zeros((40, 40, 4), np.uint8), tmp_path / "a.png")
    predict("a.png", "-o", "out", "--format", "cutout", "--extension", "jpg")
    assert np.asarray(Image.open("out/a.jpg")).min() == 255


def test_formats(predict, tmp_path, tiny):
    [path] = write_images(tmp_path, "a.png")
    result = tiny(path)
    for options, expected in [
        (["mask", "--threshold", "0.4"], result.mask(0.4)),
        (["overlay"], result.overlay()),
        (["cutout", "--background", "a.png"], result.cutout(path)),
        (["picture", "--crop"], result.crop()),
    ]:
        assert predict(path, "-o", "out", "--overwrite", "--format", *options)[0] == 0
        assert np.array_equal(Image.open("out/a.png"), expected)


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 1, "out/a.png: No space left on device"),
        (KeyboardInterrupt(), 130, "interrupted; finished files are kept"),
    ],
)
def test_full_disk_and_interrupt(predict, tmp_path, monkeypatch, error, status, line):
    def write_half(path, content):
        path.write_text("half")
        raise error

    write_images(tmp_path / "in", "a.jpg", "b.jpg")
    monkeypatch.setattr("pathlib.Path.write_bytes", write_half)
    assert predict("in", "-o", "out") == (status, "", f"salnet: {line}\n")
    assert list_files(tmp_path / "out") == []


def test_light_field_dataset(predict, cli, tmp_path, tiny_sri_checkpoint):
    root = create_dataset(tmp_path / "set", 3, "all_focus_images", "GT", "focal_stack")
    model = "--model", tiny_sri_checkpoint
    assert predict(root, "-o", "out", *model)[0] == 0
    assert list_files(tmp_path / "out") == ["0.png", "1.png", "2.png"]
    assert cli("evaluate", tiny_sri_checkpoint, root, "--json") == cli(
        "evaluate", "out", root, "--json"
    )
    single = root / "all_focus_images/2.jpg", "-o", "one", *model
    assert predict(*single, "--focal-stack", root / "focal_stack", "--format", "stack")[0] == 0
    assert "needs the image's focal stack" in predict(*single, "--overwrite")[2]


def test_a_light_field_set_is_as_much_work_as_it_has_scenes(
    predict, tmp_path, tiny_sri_checkpoint, monkeypatch
):
    root, workloads = create_dataset(tmp_path / "set", 3, stacks="focal_stack"), []
    choice = "salnet.backends.auto._is_onnx_faster"
    monkeypatch.setattr(choice, lambda _, workload: workloads.append(workload))
    assert predict(root, "--model", tiny_sri_checkpoint, "--device", "cpu", "-o", "out")[0] == 0
    assert workloads == [3]


def test_a_stack_is_an_input_like_its_image(predict, tmp_path, tiny_sri_checkpoint):
    *_, slice_path = write_images(tmp_path, "b.jpg", "stack/a.png", "stack/b.png")
    options = "b.jpg", "--model", tiny_sri_checkpoint, "--focal-stack", "stack", "--skip-existing"
    assert predict(*options, "-o", "out")[1] == "out: 1 written\n"
    assert predict(*options, "-o", "out")[1] == "out: 1 skipped\n"
    before = save_image(generate_scene(9)[0], slice_path).read_bytes()
    assert predict(*options, "-o", "out")[1] == "out: 1 written\n"
    assert predict(*options, "-o", "stack", "--overwrite")[1] == "stack: 1 written\n"
    assert slice_path.read_bytes() == before


@pytest.mark.parametrize("options", [[], ["--skip-existing"]])
@pytest.mark.parametrize(("first", "second"), [("cutout", "mask"), ("map", "mask")])
def test_a_result_in_another_format_is_kept(predict, tmp_path, first, second, options):
    write_images(tmp_path, "a.jpg")
    predict("a.jpg", "-o", "out", "--format", first)
    before = Path("out/a.png").read_bytes()
    status, _, error = predict("a.jpg", "-o", "out", "--format", second, *options)
    assert (status, Path("out/a.png").read_bytes()) == (1, before)
    assert "another format" in error
    assert predict("a.jpg", "-o", "out", "--format", second, "--overwrite")[0] == 0


def test_a_file_that_another_job_writes_meanwhile_is_kept(tiny_checkpoint, tiny, tmp_path):
    first, second = write_images(tmp_path, "x/IMG_0001.jpg", "y/IMG_0001.jpg")
    predictor = salnet.Predictor(tiny_checkpoint, device="cpu")
    original_stream = predictor.stream

    def stream_after_other_job(*args, **kwargs):
        assert salnet.predict_files(tiny, first, tmp_path / "out").written
        return original_stream(*args, **kwargs)

    predictor.stream = stream_after_other_job
    report = salnet.predict_files(predictor, second, tmp_path / "out")
    assert not report.written
    assert "is not its result" in report.errors[0]
    assert list_files(tmp_path / "out") == ["IMG_0001.png"]
    assert Image.open(tmp_path / "out/IMG_0001.png").height == 20


def test_a_result_is_not_renamed_while_another_job_holds_the_lock(predict, tmp_path, monkeypatch):
    from filelock import SoftFileLock

    write_images(tmp_path, "a.jpg")
    monkeypatch.setattr("salnet.inference.result_files._LOCK_TIMEOUT_SECONDS", 0.01)
    with SoftFileLock("out/.salnet.lock"):
        assert ".salnet.lock is held" in predict("a.jpg", "-o", "out")[2]
    assert list_files(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("name", "expected"), [("out.png", "PNG"), ("new/OUT.JPEG", "JPEG"), ("out.webp", "WEBP")]
)
def test_the_output_may_be_a_file(predict, tmp_path, name, expected):
    write_images(tmp_path, "a.jpg")
    for _ in range(2):
        assert predict("a.jpg", "-o", name) == (0, f"{name}: 1 written\n", "")
    assert Image.open(name).format == expected
    assert predict("a.jpg", "-o", "maps.png/")[0] == predict("a.jpg", "-o", "maps.png")[0] == 0
    assert list_files(tmp_path / "maps.png") == ["a.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png b.png -o out.png", "there are 2 images"),
        (". -o -", "there are 2 images"),
        ("a.png -o ./a.png --overwrite", "is an input"),
        ("a.png -o b.png --overwrite --format cutout --background b.png", "is an input"),
        ("a.png -o b.png", "is not its result"),
        ("a.png -o out.tiff", "choose from png, webp, jpg"),
        ("a.png -o out.png --extension jpg", "does not have the extension"),
    ],
)
def test_an_unusable_output_changes_nothing(predict, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in write_images(tmp_path, "a.png", "b.png")}
    status, _, error = predict(*arguments.split())
    assert status == 1
    assert message in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_standard_input_and_output(predict, tmp_path, tiny, monkeypatch):
    content = encode_image(Image.fromarray(generate_scene()[0]))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO()))
    for output in ("-", "out.png", "maps"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert predict("-", "-o", output)[0] == 0
        if output == "-":
            sys.stdout.flush()
            piped = sys.stdout.buffer.getvalue()
    assert list_files(tmp_path) == ["maps/stdin.png", "out.png"]
    assert piped == Path("out.png").read_bytes()
    assert np.array_equal(Image.open("out.png"), tiny(content).map())


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.tif"])
def test_using_one_of_several_frames_is_reported(predict, name):
    first, *others = (Image.fromarray(generate_scene(i)[0]) for i in range(3))
    first.save(name, save_all=True, append_images=others)
    expected = 0, "out: 1 written\n", f"salnet: {name}: used the first of 3 frames\n"
    assert predict(name, "-o", "out", "--format", "json") == expected
    assert (
        predict(name, "-o", "out", "--extension", "png" if name == "a.tif" else "jpg") == expected
    )


def test_literal_wildcards_are_expanded(predict, tmp_path):
    write_images(tmp_path, "a.jpg", "b.png", "trip [1]/c.jpg", "d[1].bmp", "d1.bmp")
    assert predict("*.jpg", "trip [1]/?.jpg", "d[1].bmp", "-o", "out")[0] == 0
    assert list_files(tmp_path / "out") == ["a.png", "c.png", "d[1].png"]
    assert "*.gif" in predict("*.gif", "-o", "out")[2]


@pytest.mark.parametrize(
    ("images", "masks"),
    [("images", "masks"), ("test_images", "test_masks"), ("img/test", "gt/test")],
)
def test_predict_and_evaluate_chain_on_a_dataset(predict, cli, tiny_checkpoint, images, masks):
    root = create_dataset(Path("set"), 3, images, masks)
    if "test" in images:
        create_dataset(root, 2, images.replace("test", "train"), masks.replace("test", "train"))
    assert predict(root, "-o", "maps/x")[1] == "maps/x: 3 written\n"
    expected = cli("evaluate", tiny_checkpoint, root, "--json")
    assert expected[0] == 0
    assert cli("evaluate", "maps/x", root, "--json") == expected


def test_stacks_are_rendered_from_depth_maps(predict, tiny_sri_checkpoint):
    root, model = (
        create_dataset(Path("set"), 2, "images", "depths"),
        ("--model", tiny_sri_checkpoint),
    )
    assert "--near" in predict(root, "-o", "out", *model)[2]
    options = *model, "--format", "stack", "--near"
    assert predict(root, "-o", "out", *options, "bright")[1] == "out: 2 written\n"
    stack = salnet.data.DepthStack(root / "images/1.jpg", root / "depths/1.png", "bright")
    expected = salnet.Predictor(tiny_sri_checkpoint)(stack.image, stack).stack_sheet()
    assert np.array_equal(Image.open("out/1.png"), expected)
    for depth in ([], ["--focal-stack", stack.depth], ["--focal-stack", root / "depths"]):
        assert predict(stack.image, "-o", "one.png", *depth, *options, "bright")[0] == 0
        assert np.array_equal(Image.open("one.png"), expected)
    assert predict(root, "-o", "out", "--skip-existing", *options, "dark")[1] == "out: 2 written\n"


def test_without_standard_error(predict, tmp_path, monkeypatch):
    write_images(tmp_path, "a.jpg")
    monkeypatch.setattr(sys, "stderr", None)
    assert predict("a.jpg", "absent.jpg", "-o", "out")[:2] == (1, "out: 1 written, 1 failed\n")


@pytest.mark.parametrize("encoding", ["cp1251", "cp1252", "ascii"])
def test_consoles_without_unicode(predict, cli, tmp_path, monkeypatch, encoding):
    write_images(tmp_path, "a.jpg")
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    assert predict("a.jpg", "猫.jpg", "-o", "写真")[0] == 1
    assert sys.stdout.buffer.getvalue() == f"??: 1 written, 1 failed{os.linesep}".encode()
    assert sys.stderr.buffer.getvalue().startswith(b"salnet: ?.jpg")
    assert cli("models")[0] == 0
    with pytest.raises(SystemExit, match="0"):
        cli("predict", "--help")


@pytest.mark.parametrize("format", ["cutout", "overlay", "picture", "mask"])
def test_resolution_and_color_space_are_kept(predict, tmp_path, format):
    chunks, display_p3 = PngImagePlugin.PngInfo(), bytes([12, 13, 0, 1])
    chunks.add(b"cICP", display_p3)
    chunks.add(b"gAMA", (55555).to_bytes(4))
    save_image(generate_scene()[0], tmp_path / "a.png", dpi=(300, 600), pnginfo=chunks)
    for name in ("out.jpg", "out.png"):
        assert predict("a.png", "-o", name, "--format", format, "--crop")[0] == 0
        assert Image.open(name).info["dpi"] == pytest.approx((300, 600), abs=0.01)
    has_color = format != "mask"
    assert (b"cICP" + display_p3 in Path("out.png").read_bytes()) == has_color
    assert Image.open("out.png").info.get("gamma") == (0.55555 if has_color else None)


def test_input_size_is_a_setting(predict, tmp_path, tiny_checkpoint):
    [path] = write_images(tmp_path, "a.jpg")
    predict(path, "-o", "out")
    assert (
        predict(path, "-o", "out", "--skip-existing", "--input-size", 96)[1] == "out: 1 written\n"
    )
    expected = salnet.Predictor(tiny_checkpoint, input_size=96)(path).map()
    assert np.array_equal(Image.open("out/a.png"), expected)
