import os
import pickle
import shutil
import sys
from multiprocessing.reduction import ForkingPickler
from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import salnet
from salnet.backends.inputs import ModelInputs
from salnet.backends.onnx_backend import OnnxBackend
from salnet.registry import MODEL_SPECS
from tests.inference.networks import create_plain_module
from tests.scenes import PHOTO, ROOT, create_dataset, create_tiny_model, generate_scene

# The exporter's time grows with the number of layers.
FEW_LAYERS = {"fcb": False, "stages": 1, "dcm_up": False, "dcm_down": False}


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    """A directory with a `model`, and a `cache` that holds its graph."""
    root = tmp_path_factory.mktemp("warm")
    create_tiny_model(**FEW_LAYERS).save_pretrained(root / "model")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SALNET_CACHE", str(root / "cache"))
        assert salnet.Predictor(root / "model", device="cpu", workload=499).backend == "torch"
        assert salnet.Predictor(root / "model", device="cpu", workload=500).backend == "onnx"
    return root


@pytest.fixture
def cached_model(warm_cache, tmp_path, monkeypatch):
    shutil.copytree(warm_cache, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("SALNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("name", "options"), [("lc3net", {"encoder": "test_vit", **FEW_LAYERS}), ("sri-net", {})]
)
@torch.no_grad()
def test_exported_graph_runs_at_other_batch_sizes(name, options, tmp_path, monkeypatch):
    model, path = create_tiny_model(name, **options), tmp_path / "a.onnx"
    salnet.export_onnx(model, path, input_size=96)
    assert os.listdir(tmp_path) == ["a.onnx"]
    assert str(ROOT).encode() not in path.read_bytes()
    inputs = {"images": torch.rand(3, 3, 96, 96)}
    if name == "sri-net":
        inputs |= {"focal_stacks": torch.rand(3, 5, 3, 96, 96), "valid": torch.rand(3, 5) > 0.2}
    arrays = {key: value.numpy() for key, value in inputs.items()}
    logits = onnxruntime.InferenceSession(path).run(["logits"], arrays)[0]
    np.testing.assert_allclose(logits, model(**inputs), atol=1e-3)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    actual = OnnxBackend.from_file(path)(ModelInputs(**arrays))[0]
    np.testing.assert_allclose(actual, logits, atol=1e-4)


def test_graphs_are_cached_by_weights_and_input_size(cached_model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("salnet.backends.handle.from_pretrained", None)  # it needs no torch model
        assert salnet.Predictor(cached_model, device="cpu").backend == "onnx"
    assert salnet.Predictor(cached_model, device="cpu", input_size=96).backend == "torch"
    model = salnet.from_pretrained(cached_model)
    model.dominant_heads[0].bias.data += 1
    model.save_pretrained(cached_model)
    assert salnet.Predictor(cached_model, device="cpu").backend == "torch"


def test_a_modified_model_is_not_served_the_graph_of_its_weights(cached_model, monkeypatch):
    model = salnet.from_pretrained(cached_model)
    [graph_path] = cached_model.parent.glob("cache/*.onnx")
    monkeypatch.setattr("salnet.backends.onnx_cache._get_cache_path", lambda *_: graph_path)
    assert salnet.Predictor(model, device="cpu").backend == "onnx"
    model.register_forward_hook(lambda module, args, logits: -logits)
    assert salnet.Predictor(model, device="cpu").backend == "torch"


def test_the_map_depends_on_neither_the_workload_nor_the_cache(
    cached_model, tmp_path, monkeypatch, enable_bfloat16
):
    def predict(**options):
        return salnet.Predictor(cached_model, device="cpu", **options)(PHOTO).saliency

    expected = predict(backend="torch")
    enable_bfloat16()
    maps = [predict(workload=workload) for workload in (1, 100, 5000)]
    monkeypatch.setenv("SALNET_CACHE", str(tmp_path / "empty"))
    maps += [predict(workload=workload) for workload in (1, 100)]
    np.testing.assert_allclose(maps, [expected] * 5, atol=1e-4)
    assert salnet.Predictor(device="cpu", workload=5000).backend == "onnx"


@pytest.mark.parametrize("thread_count", ["3", "1,1", " 2, 1", "auto"])
def test_a_long_stream_gives_the_maps_of_single_calls_even_if_the_cache_is_cleared(
    cached_model, tmp_path, monkeypatch, thread_count
):
    monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
    images = [generate_scene(seed)[0] for seed in range(35)]
    first, second = (salnet.Predictor(cached_model, backend="onnx") for _ in range(2))
    streamed = [result.saliency for result in first.stream(images)]
    np.testing.assert_allclose(streamed, [first(image).saliency for image in images], atol=1e-6)
    shutil.rmtree(tmp_path / "cache")
    np.testing.assert_allclose([r.saliency for r in second.stream(images)], streamed, atol=1e-6)


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_a_predictor_is_pickled_without_file_descriptors(cached_model, backend, monkeypatch):
    predictor = salnet.Predictor(cached_model, device="cpu", backend=backend)
    monkeypatch.setattr("multiprocessing.reduction.DupFd", None)
    content = ForkingPickler.dumps(predictor)
    if backend == "torch":
        shutil.rmtree(cached_model)
    result = pickle.loads(pickle.dumps(pickle.loads(content)(PHOTO)))
    assert np.array_equal(result.saliency, predictor(PHOTO).saliency)


def test_a_registered_model_is_never_served_a_graph_of_its_earlier_code(tmp_path, monkeypatch):
    monkeypatch.setenv("SALNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(MODEL_SPECS, "my-net", None)  # so that the registration is undone

    @salnet.register_model("my-net", input_size=32)
    class MyNet(salnet.SaliencyModel):
        sign = 1

        def __init__(self):
            super().__init__()
            self.layers = create_plain_module()

        def forward(self, images):
            return self.sign * self.layers(images)

    MyNet().save_pretrained(tmp_path / "model")
    expected = salnet.Predictor(tmp_path / "model", device="cpu")(PHOTO).saliency
    torch.set_default_dtype(torch.float64)
    try:
        first = salnet.Predictor(tmp_path / "model", backend="onnx")(PHOTO).saliency
    finally:
        torch.set_default_dtype(torch.float32)
    MyNet.sign = -1
    second = salnet.Predictor(tmp_path / "model", backend="onnx")(PHOTO).saliency
    np.testing.assert_allclose([first, 1 - second], [expected] * 2, atol=1e-5)


class OutlierModule(torch.nn.Module):
    """One huge channel sets the int8 range, in which the other is rounded away."""

    def __init__(self, outlier):
        super().__init__()
        self.first, self.last = torch.nn.Conv2d(3, 2, 1), torch.nn.Conv2d(2, 1, 1)
        self.first.weight.data = torch.tensor([[1.0] * 3, [outlier] * 3])[..., None, None]
        self.first.bias.data.zero_()
        self.last.weight.data = torch.tensor([2.0, 0.0]).view(1, 2, 1, 1)
        self.last.bias.data.fill_(-2)

    def forward(self, images):
        return self.last(self.first(images).relu())


def test_int8_is_offered_only_within_the_shipped_error_limit(tmp_path):
    images, path = create_dataset(tmp_path, 4) / "images", tmp_path / "a.onnx"
    with pytest.raises(salnet.ConfigError, match="typical images"):
        salnet.Predictor(OutlierModule(1), input_size=32, backend="onnx-int8")
    with pytest.raises(salnet.ConfigError, match=r"changes [3-9]\.\d% .* the limit is 3%"):
        salnet.export_onnx(OutlierModule(40), path, input_size=32, int8=True, calibration=images)
    assert not path.exists()
    options = {"model": OutlierModule(1), "input_size": 32}
    quantized = salnet.Predictor(**options, backend="onnx-int8", calibration=images)
    actual = pickle.loads(pickle.dumps(quantized))(generate_scene()[0]).saliency
    expected = salnet.Predictor(**options, device="cpu")(generate_scene()[0]).saliency
    assert 1e-5 < np.abs(actual - expected).sum() / expected.sum() < 0.03


def test_a_bundled_model_has_calibration_images(tmp_path, monkeypatch):
    with pytest.raises(salnet.ConfigError, match="not offered for lc3net-lite"):
        salnet.Predictor("lc3net-lite", backend="onnx-int8")
    monkeypatch.setenv("SALNET_CACHE", str(tmp_path))
    monkeypatch.setattr("salnet.zoo.sources.BUNDLED_WEIGHTS_DIRECTORY", tmp_path)
    monkeypatch.setattr("salnet.backends.int8._MAX_QUANTIZATION_ERROR", 1)  # random weights
    name = "lc3net-dinov2"
    create_tiny_model(name, encoder="test_vit", **FEW_LAYERS).save_pretrained(tmp_path / name)
    actual, expected = (
        salnet.Predictor(name, device="cpu", backend=backend)(generate_scene()[0]).saliency
        for backend in ("onnx-int8", "auto")
    )
    assert 1e-5 < np.abs(actual - expected).mean() < 0.05

    [path] = tmp_path.glob("*.onnx")
    graph = onnx.load(path).graph
    assert "MatMulInteger" in {node.op_type for node in graph.node}
    weights = map(onnx.numpy_helper.to_array, graph.initializer)
    # Two products of 255 and such a weight add up within 16 bits, as CPUs without VNNI need.
    assert max(np.abs(w).max() for w in weights if w.dtype == np.int8) == 64


def test_an_unwritable_cache_is_named_and_auto_runs_without_it(
    tiny_checkpoint, tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SALNET_CACHE", str(tmp_path / "file/cache"))
    with pytest.raises(salnet.ConfigError, match="SALNET_CACHE"):
        salnet.Predictor(tiny_checkpoint, backend="onnx")
    assert salnet.Predictor(tiny_checkpoint, device="cpu", workload=5000).backend == "torch"


def test_auto_does_not_export_a_large_model(tmp_path, monkeypatch):
    monkeypatch.setattr("salnet.backends.onnx_export.export_graph", export := Mock())
    create_tiny_model("lc3net-dinov2-large").save_pretrained(tmp_path)
    assert salnet.Predictor(tmp_path, device="cpu", workload=5000).backend == "torch"
    assert not export.called


def test_telemetry_is_turned_off(cached_model, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    salnet.Predictor(cached_model, backend="onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_missing_extra_is_named(tiny_checkpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(salnet.MissingExtraError, match="'onnx' extra"):
        salnet.Predictor(tiny_checkpoint, backend="onnx")
