"""If a graph differs from its model, run `python -m salnet.backends.generate_graphs`."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

import salnet
from salnet.backends.aten_graph import MAX_INTERPRETED_IMAGES, AtenGraphBackend
from salnet.backends.bundled_graphs import find_bundled_graph
from salnet.backends.generate_graphs import list_self_contained_models, write_graphs
from salnet.backends.handle import resolve_model
from salnet.backends.inputs import collate_inputs, preprocess_image
from salnet.backends.onnx_cache import create_float_backend
from salnet.backends.registry import BackendOptions
from tests.scenes import PHOTO, create_tiny_model


def assert_graphs_match_the_model(model):
    stack = [Image.open(PHOTO).filter(ImageFilter.BoxBlur(radius)) for radius in (5, 1, 3, 9)]
    item = preprocess_image(PHOTO, stack if model.takes_focal_stack else None, model)
    inputs, graph = collate_inputs([item]), find_bundled_graph(model)
    expected = model.load()(*map(torch.from_numpy, inputs.to_dict().values()))
    backends = [create_float_backend(model, BackendOptions())]
    if model.takes_focal_stack:
        assert backends[0](inputs)[1].tolist() == [1]
    else:
        backends.append(AtenGraphBackend(graph, pytest.fail))
    for backend in backends:
        np.testing.assert_allclose(backend(inputs)[0], expected, atol=2e-3)


@pytest.mark.parametrize("name", list_self_contained_models())
def test_shipped_graphs_match_the_pytorch_models(name):
    model = resolve_model(name)
    assert find_bundled_graph(model) is not None
    assert_graphs_match_the_model(model)
    assert find_bundled_graph(resolve_model(name, input_size=96)) is None


def test_generated_graphs_hold_for_other_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("salnet.zoo.sources.BUNDLED_WEIGHTS_DIRECTORY", tmp_path)
    monkeypatch.setattr("salnet.backends.bundled_graphs.GRAPH_DIRECTORY", tmp_path)
    model = create_tiny_model(fcb=False, stages=1, dcm_up=False, dcm_down=False)
    zeroed = salnet.build("lc3net", **model.config.options)
    for parameter in zeroed.parameters():
        parameter.data.zero_()  # an optimizer that read the values would drop the biases
    write_graphs(resolve_model(zeroed), tmp_path)
    model.save_pretrained(tmp_path / "lc3net", compact=True)
    assert_graphs_match_the_model(resolve_model("lc3net"))


def test_a_long_job_changes_from_the_interpreter_to_the_full_backend():
    model = resolve_model("lc3net-lite")
    inputs = collate_inputs([preprocess_image(PHOTO, None, model)] * (MAX_INTERPRETED_IMAGES + 1))
    backend = AtenGraphBackend(find_bundled_graph(model), lambda: lambda _: ["full"])
    assert backend(inputs) == ["full"]


@pytest.mark.parametrize(("blocked", "unused"), [("timm", "torch"), ("onnxruntime", "timm")])
def test_the_first_run_imports_little_and_writes_no_cache(tmp_path, blocked, unused):
    program = (
        f"import sys; sys.modules[{blocked!r}] = None; from salnet.cli import main;"
        f"main(sys.argv[1:]); print({unused!r} in sys.modules)"
    )
    arguments = "predict", PHOTO, "-o", tmp_path / "a.png", "--model", "lc3net-lite"
    environment = os.environ | {"SALNET_CACHE": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    if sys.platform == "darwin":
        arguments += ("--device", "cpu")
    output = subprocess.check_output([sys.executable, "-c", program, *arguments], env=environment)
    assert output.split()[-1] == b"False"
    assert os.listdir(tmp_path) == ["a.png"]
    assert Image.open(tmp_path / "a.png").getpixel((180, 330)) > 200  # the astronaut's suit
