import copy
import io
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageSequence

import salnet
from salnet.backends.folding import InferenceModel, fuse_activations
from salnet.backends.handle import resolve_model
from tests.inference.networks import create_plain_module
from tests.scenes import PHOTO, create_tiny_model, generate_scene


def create_well_conditioned_model(name="lc3net"):
    """Batch norms over nearly constant random features would amplify rounding errors."""
    model = create_tiny_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eps = 0.01
    return model


@pytest.mark.parametrize(
    ("name", "options"), [("lc3net", {"dcm_up": False, "dcm_down": False}), ("sri-net", {})]
)
def test_fused_blocks_keep_the_map(name, options, monkeypatch):
    """With a fake of cuDNN's kernel, which runs only on a GPU."""
    kernel = Mock(side_effect=lambda *arguments: torch.conv2d(*arguments).relu())
    monkeypatch.setattr(torch, "cudnn_convolution_relu", kernel)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    network, images = (
        InferenceModel(resolve_model(create_tiny_model(name, **options))),
        torch.rand(2, 3, 64, 64),
    )
    inputs = (images, images[:, None]) if name == "sri-net" else (images,)
    expected = network(*inputs)
    fuse_activations(network)
    torch.testing.assert_close(network(*inputs), expected)
    assert kernel.called


def test_the_map_is_the_models_own_and_the_model_is_untouched():
    model, pixels = create_tiny_model().train(), generate_scene(0, 64, 64)[0]
    before = copy.deepcopy(model).eval()
    saliency = salnet.Predictor(model, device="cpu")(pixels).saliency
    expected = before(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255).sigmoid()[0, 0]
    assert saliency.dtype == np.float32
    assert saliency.std() > 0.01
    np.testing.assert_allclose(saliency, expected.detach(), atol=3e-5)  # sums run in another order
    assert model.training
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("size", [(30, 128), (301, 777), (1, 5000)])
def test_large_maps_are_enlarged_as_pillow_does(tiny, size):
    result = tiny(Image.fromarray(generate_scene()[0]).resize(size))
    expected = Image.fromarray(result.network_map).resize(size, Image.Resampling.BILINEAR)
    np.testing.assert_allclose(result.saliency, expected, atol=1e-6)
    assert 0 <= result.saliency.min() <= result.saliency.max() <= 1


@pytest.mark.parametrize("name", ["lc3net", "lc3net-dinov2", "lc3net-lite", "sri-net"])
def test_bfloat16_keeps_the_map(name, enable_bfloat16):
    def predict():
        predictor = salnet.Predictor(name, input_size=96, device="cpu", backend="torch")
        return predictor(PHOTO, [PHOTO] if name == "sri-net" else None).saliency

    expected = predict()
    enable_bfloat16()
    assert 0 < np.abs(predict() - expected).mean() < 0.01


@pytest.mark.parametrize("size", [(1, 1), (4000, 30), (3, 900)])
def test_every_output_has_the_input_size(tiny, size):
    result = tiny(Image.fromarray(generate_scene()[0]).resize(size))
    images = [result.map(), result.mask(), result.overlay(), result.cutout(), result.cutout("blur")]
    assert result.saliency.shape == size[::-1]
    assert [image.size for image in images] == [size] * 5


@pytest.mark.parametrize("batch_size", [None, 3])
def test_stream_is_ordered_and_lazy(batch_size):
    predictor = salnet.Predictor(create_well_conditioned_model(), device="cpu")
    consumed, frame = [], np.empty((48, 72, 3), np.uint8)

    def generate_frames():
        for i in range(1000):
            consumed.append(i)
            frame[:] = generate_scene(i)[0]  # one buffer, as a camera reuses it
            yield frame

    results = predictor.stream(generate_frames(), batch_size=batch_size)
    for i, result in zip(range(7), results, strict=False):
        np.testing.assert_allclose(
            result.saliency, predictor(generate_scene(i)[0]).saliency, atol=1e-5
        )
        assert np.abs(result.saliency - predictor(generate_scene(i + 1)[0]).saliency).max() > 0.01
    assert len(consumed) < 25


def test_stream_takes_the_frames_of_one_pil_image(tiny, tmp_path):
    first, *others = frames = [Image.fromarray(generate_scene(i)[0]) for i in range(4)]
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    results = tiny.stream(ImageSequence.Iterator(Image.open(tmp_path / "a.tif")))
    for frame, result in zip(frames, results, strict=True):
        np.testing.assert_allclose(result.saliency, tiny(frame).saliency, atol=1e-5)


def test_stream_errors_are_raised_in_order(tiny):
    items, errors = [generate_scene(0)[0], b"text", generate_scene(1)[0]], []
    stream = tiny.stream(items, batch_size=3)
    assert next(stream).saliency.shape == (48, 72)
    with pytest.raises(salnet.InputError):
        next(stream)
    assert len(list(tiny.stream(items, on_error=errors.append))) == 2
    assert len(errors) == 1


def test_memory_stays_flat_over_many_sizes_and_bounded_on_a_large_one():
    predictor = salnet.Predictor(create_plain_module(), input_size=64, device="cpu")
    sizes, allocated = np.random.default_rng(0).integers(1, 300, (500, 2)), []
    tracemalloc.start()
    try:
        for size in sizes:
            assert predictor(np.zeros(size, np.uint8)).saliency.shape == tuple(size)
            allocated.append(tracemalloc.get_traced_memory()[0])
        assert predictor(Image.new("RGB", (6000, 4000))).saliency.shape == (4000, 6000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert allocated[-1] - allocated[50] < 1e6
    assert peak < 3 * 4 * 24e6  # three float maps


def test_threads_get_the_same_results(tiny):
    images = [generate_scene(i, 30 + i, 90 - i)[0] for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for image, result in zip(images, pool.map(tiny, images), strict=True):
            np.testing.assert_allclose(result.saliency, tiny(image).saliency, atol=1e-6)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.parametrize("backend", ["auto", "torch", "onnx"])
def test_an_absent_device_is_an_error(tiny_checkpoint, backend):
    with pytest.raises(salnet.ConfigError, match="cuda"):
        salnet.Predictor(tiny_checkpoint, device="cuda", backend=backend)


def test_light_field_results(tiny):
    predictor, pixels = (
        salnet.Predictor(create_well_conditioned_model("sri-net"), device="cpu"),
        generate_scene()[0],
    )
    blurred = [Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(r)) for r in (3, 0.7, 2)]
    stacks = [[pixels * 0, *blurred, blurred[1]], blurred[:1]]
    results = list(predictor.stream([(pixels, stack) for stack in stacks], batch_size=2))
    assert [result.slice_index for result in results] == [2, 0]
    assert np.isinf(results[0].slice_distances).tolist() == [True, False, False, False, True]
    np.testing.assert_allclose(
        results[1].saliency, predictor(pixels, blurred[:1]).saliency, atol=1e-5
    )
    sheet = results[0].stack_sheet()
    assert sheet.getpixel((sheet.width // 2 + 1, 1)) != sheet.getpixel((1, 1))
    with pytest.raises(salnet.InputError, match=r"needs .* focal stack"):
        predictor(pixels)
    with pytest.raises(salnet.InputError, match="takes no focal stack"):
        tiny(pixels, blurred)


@pytest.mark.data
def test_retrieval_finds_the_sharp_slice_of_a_real_stack(data):
    from scipy.ndimage import laplace

    root = data / "light-field/pcb"
    stack = salnet.data.read_stack(root / "stack", (256, 256)).slices
    image = np.array(salnet.data.read_picture(root / "all-in-focus.jpg").scaled((256, 256)))
    tensors = [torch.from_numpy(x).movedim(-1, -3)[None] / 255 for x in (image, stack)]
    indices = []
    for part in (np.s_[180:230, 50:140], np.s_[20:60, 60:200]):  # the socket, the bar code
        saliency = torch.zeros(1, 1, 256, 256)
        saliency[0, 0][part] = 1
        indices.append(salnet.FocalSliceRetriever()(*tensors, saliency).index.item())
        sharpness = [laplace(s.mean(axis=2))[part].std() for s in stack]
        assert sharpness[indices[-1]] > 0.85 * max(sharpness)
    assert indices[1] - indices[0] >= 4


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((40, 50, 3), np.uint8),
        np.zeros((40, 50), np.uint8),
        torch.zeros(3, 40, 50),
        Image.new("RGB", (9, 9)),
        io.BytesIO(b"a\nb"),
        bytearray(b"ab"),
        PHOTO,
    ],
)
def test_stream_rejects_a_single_image(tiny, image):
    with pytest.raises(salnet.InputError, match="several images"):
        list(tiny.stream(image))


@pytest.mark.parametrize(
    "batch",
    [
        np.zeros((2, 40, 50, 3), np.uint8),
        np.zeros((2, 40, 50), np.uint8),
        torch.zeros(2, 3, 40, 50),
        np.array([str(PHOTO)] * 2),
    ],
)
def test_stream_takes_a_batch_as_one_array(tiny, batch):
    assert len(list(tiny.stream(batch))) == 2


def test_the_default_dtype_does_not_matter(tiny, tiny_checkpoint):
    torch.set_default_dtype(torch.float64)
    try:
        actual = salnet.Predictor(tiny_checkpoint, device="cpu", backend="torch")(PHOTO).saliency
    finally:
        torch.set_default_dtype(torch.float32)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, tiny(PHOTO).saliency, atol=1e-6)


def test_input_size_changes_the_resolution_and_not_the_model(tiny_checkpoint):
    model, pixels = salnet.from_pretrained(tiny_checkpoint), generate_scene(0, 96, 96)[0]
    expected = model(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255).sigmoid()[0, 0]
    for source in (tiny_checkpoint, model):
        result = salnet.Predictor(source, input_size=96, device="cpu")(pixels)
        np.testing.assert_allclose(result.network_map, expected.detach(), atol=1e-4)
    assert model.config.input_size == 64
    with pytest.raises(salnet.ConfigError, match="input_size"):
        salnet.Predictor(tiny_checkpoint, input_size=8)


class NormBeforeConv(torch.nn.Module):
    """Folding would pair its modules, which run in the opposite order."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(3, 3, 1), torch.nn.BatchNorm2d(3)
        self.norm.running_mean += 1

    def forward(self, images):
        return self.conv(self.norm(images))[:, 0]


class FixedSizeView(torch.nn.Module):
    """It runs only at 40×40, and not in channels-last."""

    def __init__(self):
        super().__init__()
        self.conv, self.linear = torch.nn.Conv2d(3, 2, 4, 4), torch.nn.Linear(200, 1600)

    def forward(self, images):
        return self.linear(self.conv(images).view(-1, 200)).view(-1, 1, 40, 40)


@pytest.mark.parametrize("create_module", [create_plain_module, NormBeforeConv, FixedSizeView])
def test_any_module_predicts(create_module):
    module, pixels = create_module().eval(), generate_scene(0, 40, 40)[0]
    images = torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous() / 255
    actual = salnet.Predictor(module, input_size=40, device="cpu")(pixels).saliency
    np.testing.assert_allclose(actual, module(images).sigmoid().squeeze().detach(), atol=1e-5)


def test_a_module_needs_an_input_size_and_one_channel_of_logits():
    with pytest.raises(salnet.ConfigError, match="needs input_size"):
        salnet.Predictor(create_plain_module())
    with pytest.raises(salnet.ConfigError, match=r"not \(1, 2, 32, 32\)"):
        salnet.Predictor(torch.nn.Conv2d(3, 2, 1), input_size=32)


@pytest.mark.parametrize("background", [None, "white", (0, 0, 255, 100)])
def test_crop_keeps_every_visible_pixel_of_a_cutout(background):
    pixels, network_map = np.zeros((900, 1200, 3), np.uint8), np.zeros((60, 60), np.float32)
    pixels[290:610, 390:810], network_map[20:40, 20:40] = 230, 1
    result = salnet.Prediction(salnet.data.read_picture(pixels), network_map)
    rows, columns = np.nonzero(np.asarray(result.cutout())[..., 3])
    assert rows.min() < result.box()[1]
    cutout = result.cutout(background)
    expected = np.asarray(cutout)[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    assert np.array_equal(result.crop(cutout), expected)
