import pytest
from huggingface_hub import ModelCard

from salnet.checkpoints.card import render_card
from salnet.registry import Config


def create_card(encoder, *stages):
    config = Config.create("lc3net", {"encoder": encoder})
    return ModelCard(render_card(config, {"training": list(stages)}))


@pytest.mark.parametrize(
    ("encoder", "init", "license", "has_base_model", "text"),
    [
        ("resnet50.a1_in1k", "pretrained-encoder", "apache-2.0", True, "is Apache-2.0"),
        ("resnet50.tv_in1k", "pretrained-encoder", "bsd-3-clause", True, "is bsd-3-clause"),
        ("vit_small_patch16_dinov3.lvd1689m", "pretrained-encoder", "other", True, "is dinov3"),
        ("convnextv2_atto", "my-checkpoint", "cc-by-nc-4.0", False, "no record of whether"),
        ("resnet50.a1_in1k", "random", None, False, "from random weights"),
    ],
)
def test_the_license_is_the_encoders(encoder, init, license, has_base_model, text):
    card = create_card(encoder, {"recipe": {"init": init}})
    assert card.data.license == license
    assert card.data.base_model == (f"timm/{encoder}" if has_base_model else None)
    assert text in card.text


def test_no_license_is_claimed_where_timm_states_none(monkeypatch):
    from timm.models import PretrainedCfg

    monkeypatch.setattr("timm.models.get_pretrained_cfg", lambda _: PretrainedCfg(hf_hub_id="a/b"))
    card = create_card("resnet18", {"recipe": {"init": "pretrained-encoder"}})
    assert (card.data.license, card.data.base_model) == (None, "a/b")
    assert "timm states no license" in card.text


def test_distillation_and_datasets_are_stated():
    recipe = {"teacher": "large", "datasets": ["DUTS-TR", "Flickr 8k"]}
    stage = {"recipe": recipe, "data": "x", "unlabelled_samples": 5400, "unlabelled_data": "photos"}
    card = create_card("resnet18", {"data": "mine"}, stage)
    assert card.data.datasets == ["mine", "DUTS-TR", "Flickr-8k"]
    assert "distilled from large and saw 5,400 more images (photos) with model-lab" in card.text
    assert "distilled" not in create_card("resnet18", {"recipe": {"teacher": ""}}).text
