import functools

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

import salnet
from salnet.checkpoints.record import compute_weights_hash
from salnet.models.encoders import Encoder, ViTEncoder, create_encoder, register_encoder
from salnet.models.encoders.timm_networks import uses_single_stride_levels
from tests.checkpoints.helpers import SCORES, edit_config

SMALL = {"width": 4, "stages": 1, "fcb": False}
TRANSFORMERS = [
    "test_vit2",  # fc_norm
    "test_vit3",  # attention pooling
    "vit_small_patch16_dinov3",
    "eva02_tiny_patch14_224",
    "vit_pe_core_tiny_patch16_384",
    "deit_tiny_distilled_patch16_224",
    "vit_tiny_r_s16_p8_224",  # a hybrid
    "test_vit_relpos",  # a fixed input size
]


@pytest.fixture(autouse=True)
def _shallow_networks(monkeypatch):
    """The same timm classes with fewer blocks."""
    create_model = timm.create_model

    def create_shallow_model(name, **options):
        if name.startswith("swin"):
            options |= {"depths": (1, 1, 1, 1), "embed_dim": 24}
        elif name in TRANSFORMERS:
            options["depth"] = 4
        return create_model(name, **options)

    monkeypatch.setattr(timm, "create_model", create_shallow_model)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_plain_transformers_give_a_pyramid_that_uses_every_parameter(name):
    encoder, images = create_encoder(name), torch.rand(2, 3, 64, 96)
    levels = encoder(images)
    expected = [(c, 16 >> i, 24 >> i) for i, c in enumerate(encoder.channels)]
    assert [level.shape[1:] for level in levels] == expected
    sum(level.sum() for level in levels).backward()
    assert not [name for name, parameter in encoder.named_parameters() if parameter.grad is None]
    with torch.no_grad():
        expected = encoder.eval()(images[..., :64])
        encoder.specialize_for_size(64)
        torch.testing.assert_close(encoder(images[..., :64]), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["gmixer_12_224", "test_vit.no_such_tag", "test_vit."])
def test_networks_without_a_pyramid_are_refused(name):
    with pytest.raises(salnet.ConfigError, match=r"no feature pyramid|unknown encoder"):
        salnet.build("lc3net", encoder=name)


@pytest.mark.parametrize(
    "encoder",
    [
        "test_convnext",
        "test_efficientnet",
        "test_vit",
        "pvt_v2_b0",
        "swin_tiny_patch4_window7_224",
        "vit_pe_core_tiny_patch16_384",  # computes buffers that it does not store
    ],
)
@torch.no_grad()
def test_other_encoders_run_and_reload(encoder, tmp_path):
    model, images = salnet.build("lc3net", encoder=encoder, **SMALL), torch.rand(1, 3, 33, 75)
    model.eval().save_pretrained(tmp_path)
    logits = model(images)
    assert logits.shape == (1, 1, 33, 75)
    assert torch.equal(salnet.from_pretrained(tmp_path)(images), logits)


@pytest.mark.parametrize("name", ["test_vit2", "test_vit3"])
def test_stored_classifier_tensors_are_ignored(name, tmp_path):
    model = salnet.build("lc3net", encoder=name, **SMALL)
    model.save_pretrained(tmp_path)
    trunk = timm.create_model(name, num_classes=0).state_dict(prefix="encoder.trunk.")
    stored = trunk | model.state_dict()
    assert len(stored) > len(model.state_dict())
    save_file(stored, tmp_path / "model.safetensors")
    record = {"digest": compute_weights_hash(stored), "scores": [SCORES]}
    edit_config(tmp_path, lambda document: document.update(record=record))
    salnet.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert salnet.from_pretrained(tmp_path).record["scores"] == [SCORES]
    assert not any(model.load_state_dict(stored))


@torch.no_grad()
def test_checkpoints_with_single_stride_levels_load_as_they_were_trained(tmp_path):
    token = uses_single_stride_levels.set(True)
    model = salnet.build("lc3net", encoder="test_vit_relpos", **SMALL).eval()
    uses_single_stride_levels.reset(token)
    model.save_pretrained(tmp_path)
    loaded, images = salnet.from_pretrained(tmp_path), torch.rand(1, 3, 64, 64)
    assert not isinstance(loaded.encoder, ViTEncoder)
    assert torch.equal(loaded(images), model(images))


def test_a_registered_encoder_kind_works_in_a_bundled_architecture(monkeypatch, tmp_path):
    monkeypatch.setattr("salnet.models.encoders.base._ENCODER_KINDS", [])

    @register_encoder
    class PoolingEncoder(Encoder):
        @classmethod
        def supports(cls, name):
            return name == "pooling"

        def __init__(self, name, level_count, *, pretrained):
            super().__init__(nn.Conv2d(3, 8, 4, stride=4), [8] * level_count)
            self.gain = torch.full((), 2.0)

        def forward_levels(self, x):
            pool = functools.partial(nn.functional.avg_pool2d, self.trunk(x) * self.gain)
            return [pool(2**i) for i in range(len(self.channels))]

    model, images = salnet.build("lc3net", encoder="pooling", **SMALL), torch.rand(1, 3, 64, 64)
    model.eval().save_pretrained(tmp_path)
    assert torch.equal(salnet.from_pretrained(tmp_path)(images), model(images))


@pytest.mark.network
def test_imagenet_encoder_from_the_hub():
    model = salnet.build("lc3net", encoder="resnet18.a1_in1k", width=4, pretrained_encoder=True)
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True).layer4[1].conv2.weight
    assert torch.equal(model.encoder.trunk.layer4[1].conv2.weight, expected)
    assert model.record == {"pretrained_encoder": True}
