"""The examples, and the Python in the README and the docs, all run."""

import re
import runpy
import shutil
import sys

import pytest

from tests.scenes import PHOTO, ROOT, create_dataset, create_tiny_model, generate_scene, save_image

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def workspace(tmp_path, monkeypatch, tiny_checkpoint, tiny_sri_checkpoint):
    """The files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy(PHOTO, "photo.jpg")
    shutil.copytree(tiny_checkpoint, "my-model")
    shutil.copytree(tiny_sri_checkpoint, "sri")
    shutil.copytree(create_dataset(tmp_path / "my-data") / "masks", "maps")
    for i, name in enumerate(["scene.jpg", "scene/1.jpg", "scene/2.jpg"]):
        save_image(generate_scene(i)[0], tmp_path / name)
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("cut_out_folder.py examples out --model my-model", r"coffee\.jpg -> out.coffee\.png"),
        ("own_network.py", r"IoU 0\.[89]"),
        ("fine_tune.py my-data out --init my-model --epochs 1", "s_measure"),
        ("compare_methods.py maps my-model my-data", r"\| maps \| 10 \| \*\*1\.000"),
        ("light_field.py photo.jpg out --model sri", r"retrieved slice \d"),
        ("export_onnx.py photo.jpg a.onnx --model plain", r"\d+% of the image"),
    ],
)
def test_examples(workspace, arguments, printed, monkeypatch, capsys):
    create_tiny_model(fcb=False, stages=1, dcm_up=False).save_pretrained("plain")
    monkeypatch.setattr(sys, "argv", arguments.split())
    runpy.run_path(f"examples/{sys.argv[0]}", run_name="__main__")
    assert re.search(printed, capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run_and_links_lead_somewhere(workspace, page):
    text, names = page.read_text(encoding="utf-8"), {}
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if "user/repo" not in snippet:  # those calls are tested against a fake Hub
            exec(snippet, names)
