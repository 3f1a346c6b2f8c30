"""sri_net_expected.npz holds a generated scene and every fourth pixel of what the authors' program
computes from it, with the weights of `create_authors_state_dict`."""

import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models import resnet50

import salnet


def create_authors_layout():
    """A module with the tensor names and shapes of the authors' release."""

    def create_block(channels, kernel_size):
        conv = nn.Conv2d(channels, 64, kernel_size, bias=False)
        return nn.ModuleDict({"conv": conv, "bn": nn.BatchNorm2d(64)})

    modules, channels = {}, [64, 256, 512, 1024, 2048]
    for name in ("resnet", "resnet_depth"):
        renames = {"layer3": "layer3_1", "layer4": "layer4_1"}
        children = resnet50().named_children()
        modules[name] = nn.ModuleDict({renames.get(k, k): m for k, m in children if k != "fc"})
    for level in (0, 1, 4):
        parts = {"conv_cat": create_block(256, 3), "conv_res": create_block(channels[level], 1)}
        for i, size in enumerate((1, 3, 5, 7)):
            later = [create_block(64, kernel) for kernel in ((1, size), (size, 1), 3) if i]
            parts[f"branch{i}"] = nn.Sequential(create_block(channels[level], 1), *later)
        modules[f"DI1_{level}"] = nn.ModuleDict(parts)
    for i in range(2):
        fc1, fc2 = nn.Conv2d(128, 8, 1, bias=False), nn.Conv2d(8, 128, 1, bias=False)
        modules[f"CA1_{i}"] = nn.ModuleDict({"fc1": fc1, "fc2": fc2})
        modules |= {f"conv3x3_1_{i}": nn.Conv2d(128, 64, 3), f"ba1_{i}": nn.BatchNorm2d(64)}
    for i in range(4):
        modules |= {f"conv_ca{i}": nn.Conv2d(128, 64, 3), f"ba_ca{i}": nn.BatchNorm2d(64)}
    for i in range(5):
        modules |= {f"DI2_{i}": create_block(channels[i], 3), f"conv_sal{i}": nn.Conv2d(64, 1, 3)}
    modules |= {"conv3x3_1": nn.Conv2d(64, 64, 3), "conv_out_1": nn.Conv2d(64, 1, 1)}
    modules["ref"] = nn.ModuleDict({"conv": nn.Conv2d(64, 64, 3)})
    return nn.ModuleDict(modules | {"conv_sal_re": nn.Conv2d(64, 1, 3)})


def create_authors_state_dict():
    """Values that depend only on each tensor's name."""
    with torch.device("meta"):
        layout = create_authors_layout().state_dict()
    state_dict = {}
    for name, tensor in layout.items():
        rng, shape = np.random.RandomState(zlib.crc32(name.encode())), tensor.shape
        if len(shape) == 4:
            values = rng.normal(0, (1.5 / np.prod(shape[1:])) ** 0.5, shape)
        elif name.endswith(("weight", "running_var")):
            values = rng.uniform(0.6, 1.0, shape) * (0.3 if name.endswith("bn3.weight") else 1)
        else:
            values = rng.normal(0, 0.1, shape)
        state_dict[name] = torch.from_numpy(values).to(tensor.dtype)
    return state_dict


@torch.no_grad()
def assert_converts_to(expected, stride, tmp_path, cli):
    torch.save(create_authors_state_dict(), tmp_path / "authors.pth")
    assert cli("convert", tmp_path / "authors.pth", "-o", tmp_path / "sri")[0] == 0
    model = salnet.from_pretrained(tmp_path / "sri")
    inputs = [torch.from_numpy(expected[key]) / 255 for key in ("images", "focal_stacks")]
    outputs = model.forward_all(*inputs)
    assert len(outputs) == 7
    for name, logits in outputs.items():
        actual = logits.sigmoid()[..., ::stride, ::stride]
        np.testing.assert_allclose(actual, expected[name], atol=1e-4, rtol=0)
    assert model.forward_retrieval(*inputs)[1].tolist() == expected["slice_index"].tolist()


def test_the_converted_network_computes_the_authors_outputs(tmp_path, cli):
    assert_converts_to(np.load(Path(__file__).with_name("sri_net_expected.npz")), 4, tmp_path, cli)


@pytest.mark.reference
def test_the_converted_network_computes_every_reference_pixel(reference, tmp_path, cli):
    assert_converts_to(np.load(reference / "sri-net/expected.npz"), 1, tmp_path, cli)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_convert_runs_no_code_and_refuses_other_networks(tmp_path):
    torch.save({"weight": Touch(tmp_path / "ran")}, tmp_path / "a.pth")
    with pytest.raises(salnet.CheckpointError, match="more than plain tensors"):
        salnet.convert_sri_net(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()
    torch.save({"weight": torch.zeros(1)}, tmp_path / "a.pth")
    with pytest.raises(salnet.CheckpointError, match="do not fit sri-net"):
        salnet.convert_sri_net(tmp_path / "a.pth")
