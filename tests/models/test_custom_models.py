"""Keyword constructors, and architectures that users register."""

import copy
import inspect
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn

import salnet
from salnet import losses, registry
from salnet.models import LC3Net, SRINet
from tests.scenes import TINY


class TiedNet(salnet.SaliencyModel):
    def __init__(self, width=4, gains=(1.0, 2.0), bias=None):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
        self.second.weight = self.first.weight
        self.head = nn.Sequential(nn.Conv2d(3, width, 1), nn.Conv2d(width, 1, 1))
        self.gain = torch.tensor(gains).sum().item()
        self.call_count = 0

    def forward(self, images):
        self.call_count += 1
        return self.head(self.second(self.first(images))) * self.gain


@pytest.mark.parametrize(("model_class", "name"), [(LC3Net, "lc3net"), (SRINet, "sri-net")])
def test_keyword_constructors_agree_with_the_registry(model_class, name):
    defaults = {k: p.default for k, p in inspect.signature(model_class).parameters.items()}
    assert defaults == registry.get_model_spec(name).defaults | {"pretrained_encoder": False}
    model = model_class("test_resnet", width=4, input_size=64)
    assert model.config == registry.Config.create(name, TINY)
    assert pickle.loads(pickle.dumps(model)).config == model.config
    with pytest.raises(salnet.ConfigError, match="width must be"):
        model_class(width=0)


def test_a_registered_model_round_trips(tmp_path):
    salnet.register_model("tied", input_size=48, weights=tmp_path)(TiedNet)
    model, images = TiedNet(5, gains=(3.0,), bias={"a": 1}), torch.rand(2, 3, 8, 8)
    assert model.config.options == {"input_size": 48, "width": 5, "gains": (3.0,), "bias": {"a": 1}}
    assert TiedNet(input_size=64).config.input_size == 64
    logits = model.forward_all(images)["final"]
    model.save_pretrained(tmp_path)
    loaded = salnet.build("tied", pretrained=True)
    assert (type(loaded), loaded.config) == (TiedNet, model.config)
    assert loaded.second.weight is loaded.first.weight
    assert torch.equal(copy.deepcopy(loaded)(images), logits)
    assert "tied" in salnet.list_models(pretrained=True)

    del registry.MODEL_SPECS["tied"]
    with pytest.raises(salnet.CheckpointError, match=r"'tied'.*import the module that registers"):
        salnet.from_pretrained(tmp_path)


def test_a_subclass_is_saved_once_it_is_registered(tmp_path):
    class Inverted(LC3Net):
        def forward(self, images):
            return -super().forward(images)

    assert Inverted(**TINY).config.input_size == 64
    salnet.register_model("inverted", **TINY)(Inverted)
    model, images = salnet.build("inverted").eval(), torch.rand(1, 3, 64, 64)
    model.save_pretrained(tmp_path)
    assert torch.equal(salnet.from_pretrained(tmp_path)(images), model(images))


def test_an_unregistered_model_predicts_but_is_not_saved(tmp_path):
    model = TiedNet()
    assert model.predict_saliency(torch.rand(1, 3, 9, 7)).shape == (1, 1, 9, 7)
    with pytest.raises(salnet.CheckpointError, match="TiedNet is not registered"):
        model.save_pretrained(tmp_path)


def test_invalid_registrations():
    class NeedsArgument(TiedNet):
        def __init__(self, width):
            super().__init__(width)

    salnet.register_model("tied")(TiedNet)
    salnet.register_model("tied")(TiedNet)  # as when a notebook cell runs again
    for name, defaults, model_class, message in [
        ("lc3net", {}, TiedNet, "already registered"),
        ("tied", {"width": 1}, NeedsArgument, "already registered"),
        ("../a", {}, TiedNet, "name must consist of"),
        ("a", {}, nn.Identity, "must subclass salnet.SaliencyModel"),
        ("a", {}, NeedsArgument, "keyword with a default"),
        ("a", {"bias": nn.GELU}, TiedNet, "a value that JSON can store"),
        ("a", {"widht": 1}, TiedNet, "did you mean 'width'"),
    ]:
        with pytest.raises(salnet.ConfigError, match=message):
            salnet.register_model(name, **defaults)(model_class)


def test_registered_losses():
    outputs = {"final": torch.randn(2, 1, 8, 8), "auxiliary3": torch.randn(2, 1, 8, 8)}
    target = torch.rand(2, 1, 8, 8).round()
    final_bce, auxiliary_bce = (losses.bce_loss(logits, target) for logits in outputs.values())
    for loss, term, expected in [
        (None, None, sum(losses.bce_iou_loss(logits, target) for logits in outputs.values())),
        (None, losses.bce_loss, final_bce + auxiliary_bce),
        (losses.bce_loss, losses.iou_loss, final_bce + auxiliary_bce),
        (losses.LC3NetLoss, losses.bce_loss, final_bce + auxiliary_bce / 2),
        (lambda maps, mask: losses.bce_loss(maps["final"], mask), losses.iou_loss, final_bce),
    ]:
        salnet.register_model("tied", loss=loss)(TiedNet)
        actual = registry.get_model_spec("tied").create_loss(term)(outputs, target)
        torch.testing.assert_close(actual, expected)


def test_an_installed_package_registers_through_its_entry_point(tmp_path, monkeypatch, cli):
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    entry_points = "[salnet.models]\nbroken = no_such_module\nplugin = salnet_test_plugin\n"
    (tmp_path / "plugin-1.dist-info/entry_points.txt").write_text(entry_points)
    (tmp_path / "salnet_test_plugin.py").write_text(
        "import salnet\n@salnet.register_model('plugin-net')\nclass Net(salnet.SaliencyModel): ..."
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry._load_entry_points.cache_clear()
    with pytest.warns(UserWarning, match="cannot import no_such_module"):
        assert salnet.build("plugin-net").config.name == "plugin-net"
    assert "plugin-net" in cli("models")[1]


def test_listing_models_imports_no_torch():
    program = (
        "import sys, salnet; from salnet.cli import main; salnet.list_models(); main(['models']);"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
