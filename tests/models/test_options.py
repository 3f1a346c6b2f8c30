from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

import salnet
from salnet.models.inputs import _check_without_waiting
from tests.scenes import TINY, create_tiny_model, generate_scene


@pytest.mark.parametrize(
    "options",
    [
        {"fcb": False},
        {"dcm_up": False},
        {"dcm_down": False},
        {"stages": 2},
        {"fcb": False, "dcm_up": False, "dcm_down": False, "stages": 1},
    ],
)
def test_ablations(options):
    model = salnet.build("lc3net", **TINY, **options)
    outputs = model.forward_all(torch.rand(2, 3, 64, 64))
    salnet.losses.LC3NetLoss()(outputs, torch.ones(2, 1, 64, 64)).backward()
    assert len(outputs) == 2 * options.get("stages", 3)
    assert "auxiliary5" in outputs
    assert all(p.grad is not None for p in model.parameters())
    assert len(model.state_dict()) < len(create_tiny_model().state_dict())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lc3", {}, "lc3net, lc3net-dinov2, lc3net-dinov2-large, lc3net-lite, sri-net"),
        ("lc3net", {"widht": 8}, "did you mean 'width'"),
        ("sri-net", {"fcb": False}, "choose from encoder, width, input_size"),
        ("lc3net", {"encoder": "resnet5"}, "resnet50"),
        ("lc3net", {"encoder": "hf-hub:someone/else"}, "unknown encoder"),
        ("sri-net", {"encoder": "convnext_atto"}, "5 are needed"),
        ("lc3net", {"stages": 4}, "from 1 to 3"),
        ("lc3net", {"fcb": "no"}, "must be a bool"),
    ],
)
def test_unknown_names_list_the_valid_ones(name, options, message):
    with pytest.raises(salnet.ConfigError, match=message):
        salnet.build(name, **options)


def test_invalid_inputs_are_refused():
    with pytest.raises(salnet.InputError, match="divide by 255"):
        create_tiny_model()(torch.zeros(1, 3, 64, 64, dtype=torch.uint8))
    with pytest.raises(salnet.InputError, match="needs focal stacks"):
        create_tiny_model("sri-net")(torch.rand(1, 3, 64, 64))


def test_sri_net_never_retrieves_black_padding():
    images = torch.full((1, 3, 64, 64), 0.02)
    stacks = torch.stack([images * 0, images + 0.5], dim=1)
    assert create_tiny_model("sri-net").forward_retrieval(images, stacks)[1] == 1


@pytest.mark.parametrize("mode", ["eager", "compiled", "vmap"])
@torch.no_grad()
def test_normalized_and_8_bit_ranges_are_refused(mode):
    model = salnet.build("lc3net", **TINY, stages=1, fcb=False).eval()
    run = {
        "eager": model,
        "compiled": torch.compile(model, fullgraph=True, backend="eager"),
        "vmap": lambda images: torch.vmap(model)(images[None])[0],
    }[mode]
    images = torch.rand(1, 3, 64, 64)
    for invalid in ((images - 0.45) / 0.225, images * 2 - 1, images * 255, images * torch.nan):
        with pytest.raises(salnet.InputError, match=r"in \[0, 1\].*remove any Normalize"):
            run(invalid)
    binary = torch.rand(1, 3, 16, 16).round()
    overshoot = torch.nn.functional.interpolate(binary, 64, mode="bicubic")
    assert overshoot.min() < -0.25
    assert run(overshoot).isfinite().all()


def test_the_range_of_valid_slices_is_checked():
    model, images = create_tiny_model("sri-net"), torch.rand(1, 3, 64, 64)
    stacks = torch.stack([images, images * 255], dim=1)
    with pytest.raises(salnet.InputError, match="focal_stacks must be RGB values"):
        model(images, stacks)
    assert model(images, stacks, torch.tensor([[True, False]])).isfinite().all()


def test_a_busy_stream_defers_the_range_error(monkeypatch):
    stream, in_range, out_of_range = Mock(), torch.tensor([0, 1.0]), torch.tensor([0, 255.0])
    event = stream.record_event.return_value
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    stream.query.return_value = event.query.return_value = False
    for bounds in (in_range, out_of_range, out_of_range):
        _check_without_waiting(bounds, "images")
    event.query.return_value = True
    with pytest.raises(salnet.InputError, match=r"earlier call.*to 255"):
        _check_without_waiting(in_range, "images")
    event.synchronize.assert_not_called()
    stream.query.return_value = True
    _check_without_waiting(in_range, "images")
    with pytest.raises(salnet.InputError, match=r"^images must be"):
        _check_without_waiting(out_of_range, "images")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@torch.no_grad()
def test_the_range_check_on_a_gpu_neither_waits_nor_breaks_the_context():
    model, images = create_tiny_model().cuda(), torch.rand(1, 3, 64, 64, device="cuda")
    expected, invalid = model(images), images * 255
    torch.cuda.synchronize()
    with pytest.raises(salnet.InputError, match=r"^images must be"):
        model(invalid)
    torch.cuda._sleep(10**9)  # queued work
    logits = model(invalid)
    assert not torch.cuda.current_stream().query()
    assert logits.isnan().all()
    with pytest.raises(salnet.InputError, match="of an earlier call"):
        model(images)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = model(images)
    graph.replay()
    torch.testing.assert_close(logits, expected)


@pytest.mark.parametrize("name", ["lc3net", "sri-net"])
def test_predict_saliency_matches_pillow_resizing_and_is_differentiable(name):
    # Random dense cross modules multiply features, which amplifies rounding errors.
    options = {"dcm_up": False, "dcm_down": False} if name == "lc3net" else {}
    model, pixels = create_tiny_model(name, **options), generate_scene(0, 150, 200)[0]
    images = (torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255).requires_grad_()
    resized = torch.stack([resize_with_pillow(channel, 64, 64) for channel in images[0]])[None]
    input_count = len(model.config.spec.inputs)
    probabilities = model(*(resized, resized[:, None])[:input_count]).sigmoid()
    actual = model.predict_saliency(*(images, images[:, None])[:input_count])
    expected = resize_with_pillow(probabilities[0, 0], 200, 150)[None, None]
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    actual.sum().backward()
    assert images.grad.abs().sum() > 0


def resize_with_pillow(channel, width, height):
    image = Image.fromarray(channel.detach().numpy()).resize((width, height), Image.BILINEAR)
    return torch.from_numpy(np.array(image))
