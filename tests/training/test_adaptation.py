import pytest
import timm
import torch
from safetensors.torch import load_file

import salnet
from salnet.checkpoints.adapters import merge_adapters
from salnet.training import Recipe, adaptation, train
from salnet.training.initialization import create_initial_model
from salnet.training.parameters import compute_peak_lrs
from tests.scenes import create_dataset
from tests.training.helpers import SMALL_OPTIONS, assert_same_weights, train_until_step

OPTIONS = SMALL_OPTIONS | {"encoder": "test_vit"}


@torch.no_grad()
def test_adapters_start_as_the_identity_and_merge_into_plain_weights():
    model, plain = (salnet.build("lc3net", **OPTIONS).eval() for _ in range(2))
    images = torch.rand(1, 3, 64, 64)
    before = model(images)
    adaptation.add_adapters(model, 2)
    torch.testing.assert_close(model(images), before)
    for name, parameter in model.named_parameters():
        if name.endswith("lora_up"):
            parameter.normal_(0, 0.2)
    plain.load_state_dict(merge_adapters(model.state_dict()))
    torch.testing.assert_close(plain.encoder(images), model.encoder(images), rtol=0, atol=1e-4)
    assert not torch.equal(model(images), before)


def test_an_adapter_run_changes_the_encoder_by_low_rank_terms_and_resumes_exactly(tmp_path):
    root = create_dataset(tmp_path / "dataset", 4)
    recipe = Recipe(
        "lc3net", OPTIONS, "random", lora_rank=2, encoder_lr=0.01, epochs=2, batch_size=2
    )
    model = train(recipe, root, tmp_path / "a", device="cpu")
    initial = create_initial_model(recipe).encoder.trunk.state_dict()
    changes = {k: t - initial[k] for k, t in model.encoder.trunk.state_dict().items()}
    ranks = [int(torch.linalg.matrix_rank(c, atol=1e-5)) for c in changes.values() if c.any()]
    assert ranks == [2] * 4 * len(model.encoder.trunk.blocks)
    stored = load_file(tmp_path / "a/adapters.safetensors")
    assert all("lora_" in name for name in stored if "trunk" in name)
    train_until_step(2, recipe, root, tmp_path / "b")
    train(recipe, root, tmp_path / "b", device="cpu")
    assert_same_weights(salnet.from_pretrained(tmp_path / "b"), model)


def test_adapters_need_linear_layers():
    with pytest.raises(salnet.ConfigError, match="linear layers"):
        adaptation.add_adapters(salnet.build("lc3net", **SMALL_OPTIONS), 2)


def test_layer_decay_follows_the_depth():
    model = salnet.build("lc3net", **OPTIONS)
    recipe, depth = (
        Recipe("lc3net", lr=3.0, encoder_lr=1.0, layer_decay=0.5),
        len(model.encoder.trunk.blocks),
    )
    lrs = compute_peak_lrs(dict(model.named_parameters()), recipe)
    names = "pos_embed", "blocks.0.attn.qkv.weight", f"blocks.{depth - 1}.mlp.fc1.bias", "norm.bias"
    assert [lrs[f"encoder.trunk.{name}"] for name in names] == [
        0.5**depth,
        0.5 ** (depth - 1),
        1,
        1,
    ]
    assert {lr for name, lr in lrs.items() if "trunk" not in name} == {3}


@pytest.mark.parametrize("encoder", ["test_vit", "test_resnet", "test_efficientnet"])
def test_stochastic_depth_rises_to_its_limit_and_acts_only_in_training(encoder):
    model, images = (
        salnet.build("lc3net", **OPTIONS | {"encoder": encoder}).eval(),
        torch.rand(2, 3, 64, 64),
    )
    expected = model(images)
    adaptation.add_stochastic_depth(model, 0.4)
    probabilities = [m.drop_prob for m in model.modules() if isinstance(m, timm.layers.DropPath)]
    assert probabilities == sorted(probabilities)
    assert 0 < probabilities[0] < probabilities[-1] == pytest.approx(0.4)
    torch.testing.assert_close(model.eval()(images), expected)
