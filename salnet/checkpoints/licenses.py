"""The license and Hub repository of a model's encoder weights, as timm states them."""

import re
from typing import Any

from salnet._internal.text import escape_markdown
from salnet.registry import Config

# The Hub rejects a card whose `license` is not one of its identifiers.
_HUB_LICENSE = re.compile(
    r"apache-2\.0|mit|bsd-[23]-clause|[al]?gpl-3\.0|cc-by(-nc)?(-sa)?-4\.0|cc0-1\.0|apple-a(scl|mlr)"
)


def describe_encoder_license(config: Config, record: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A sentence for the card, and the Hub's `license` and `base_model` fields."""
    if not isinstance(encoder := config.options.get("encoder"), str):
        return "", {}
    if (is_pretrained := _is_encoder_pretrained(record)) is False:
        return "The encoder was trained from random weights, so no other license applies.", {}
    from timm.models import get_pretrained_cfg

    try:
        timm_config = get_pretrained_cfg(encoder)
    except RuntimeError:  # an unknown tag
        timm_config = None
    if timm_config is None or not timm_config.has_weights:
        return "", {}
    fields = {}
    if is_pretrained and timm_config.hf_hub_id:
        fields["base_model"] = timm_config.hf_hub_id
    name = escape_markdown(timm_config.hf_hub_id or encoder)
    text = (
        f"The encoder was initialized from {name}."
        if is_pretrained
        else f"salnet has no record of whether the encoder was initialized from {name}."
    )
    if not timm_config.license:
        return f"{text} timm states no license for those weights.", fields
    identifier = re.sub(r"[^a-z0-9.]+", "-", timm_config.license.lower())
    if _HUB_LICENSE.fullmatch(identifier):
        fields["license"] = identifier
    else:
        fields |= {"license": "other", "license_name": identifier}
    display_name = escape_markdown(timm_config.license).replace("apache", "Apache")
    return (
        f"{text} The license of those weights is {display_name}. "
        "The terms of the training data apply too.",
        fields,
    )


def _is_encoder_pretrained(record: dict[str, Any]) -> bool | None:
    """Whether training started from timm's weights; None if the record does not say."""
    recipes = [stage.get("recipe", {}) for stage in record.get("training", [])]
    if record.get("pretrained_encoder") or any(
        recipe.get("init") == "pretrained-encoder" for recipe in recipes
    ):
        return True
    if recipes and recipes[0].get("init") == "random" and not recipes[0].get("borrow"):
        return False
    return None
