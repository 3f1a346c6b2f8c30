import pytest
import torch

import salnet
from salnet.training import Recipe
from salnet.training.initialization import create_initial_model, transfer_weights
from tests.scenes import TINY, create_tiny_model, generate_scene


def test_a_widened_model_computes_the_same_maps_but_can_learn_more(tmp_path):
    create_tiny_model().save_pretrained(tmp_path)
    options = TINY | {"width": 12, "encoder": "test_resnet.r160_in1k"}  # nothing is downloaded
    recipe = Recipe("lc3net", options, borrow=str(tmp_path))
    wide = create_initial_model(recipe).eval()
    images = torch.from_numpy(generate_scene(0, 64, 64)[0]).movedim(2, 0)[None] / 255
    maps = wide.forward_all(images)
    expected = salnet.from_pretrained(tmp_path).forward_all(images)
    torch.testing.assert_close(maps, expected, rtol=1e-3, atol=1e-3)
    maps["final"].sum().backward()
    original, copy, _ = wide.squeeze[0].conv.weight.grad.chunk(3)
    assert (original - copy).norm() > 0.1 * original.norm()


def test_only_what_fits_is_transferred():
    source_model = create_tiny_model()
    other = salnet.build("lc3net", **TINY | {"encoder": "test_efficientnet"})
    light_field = salnet.build("sri-net", **TINY)
    for model in (other, light_field):
        transfer_weights(model, source_model)
    torch.testing.assert_close(other.decoder.state_dict(), source_model.decoder.state_dict())
    for encoder in (light_field.encoder, light_field.focal_encoder):
        torch.testing.assert_close(encoder.state_dict(), source_model.encoder.state_dict())
    with pytest.raises(salnet.ConfigError, match="can borrow nothing"):
        transfer_weights(other, light_field)
    with pytest.raises(salnet.ConfigError, match="for a new model"):
        Recipe(init="lc3net-lite", borrow="lc3net")
