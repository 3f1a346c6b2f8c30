"""The model that a run starts with: new, loaded, or built on another checkpoint's layers."""

import torch
from torch import Tensor

from salnet.errors import ConfigError
from salnet.models import LC3Net, SaliencyModel
from salnet.models.encoders import Encoder
from salnet.registry import Config
from salnet.training.recipe import Recipe
from salnet.zoo.factory import build, from_pretrained


def create_initial_model(recipe: Recipe) -> SaliencyModel:
    torch.manual_seed(recipe.seed)
    if not recipe.starts_from_checkpoint:
        source_model = from_pretrained(recipe.borrow) if recipe.borrow else None
        has_encoder = source_model and _has_same_encoder(
            Config.create(recipe.model, recipe.options), source_model.config
        )
        takes_encoder = "encoder" in Config.create(recipe.model, recipe.options).options
        download = recipe.init != "random" and takes_encoder and not has_encoder
        model = build(recipe.model, pretrained_encoder=download, **recipe.options)
        if source_model:
            transfer_weights(model, source_model)
        return model
    model = from_pretrained(recipe.init)
    stored = model.config
    # Only the input size can change without changing the tensors.
    config = Config.create(recipe.model or stored.name, stored.options | recipe.options)
    if Config(config.name, config.options | {"input_size": stored.input_size}) != stored:
        raise ConfigError(
            f"init {recipe.init} holds {stored.name} with {stored.options}, which the recipe's "
            "model and options contradict"
        )
    model.config = config
    return model


def transfer_weights(model: SaliencyModel, source_model: SaliencyModel) -> None:
    """Copy the source's encoder if it is the same network, and its LC³Net decoder if that fits.

    A decoder fits if its width divides the model's, and its other options are the same.
    """
    options, source_options = model.config.options, source_model.config.options
    same_encoder = _has_same_encoder(model.config, source_model.config)
    decoder_keys = options.keys() - {"encoder", "width", "input_size"}
    same_decoder = (
        all(isinstance(m, LC3Net) for m in (model, source_model))
        and all(options[key] == source_options.get(key) for key in decoder_keys)
        and options["width"] % source_options["width"] == 0
    )
    if not (same_encoder or same_decoder):
        raise ConfigError(
            f"{model.config.name} with {options} can borrow nothing from "
            f"{source_model.config.name} with {source_options}"
        )
    for name, part in model.named_children():
        if isinstance(part, Encoder):
            if same_encoder:
                source = source_model.get_submodule(
                    name if hasattr(source_model, name) else "encoder"
                )
                part.load_state_dict(source.state_dict())
        elif same_decoder and (same_encoder or name != "squeeze"):
            tensors = getattr(source_model, name).state_dict()
            part.load_state_dict(
                {
                    k: _widen_tensor(tensors[k], t.shape, source_options["width"])
                    for k, t in part.state_dict().items()
                }
            )
    model.record = {"training": source_model.record.get("training", [])}


def _has_same_encoder(*configs: Config) -> bool:
    """A timm name is the network's, and after a dot that of its pretrained weights."""
    names = {config.options.get("encoder", "").partition(".")[0] for config in configs}
    return len(names) == 1 and names != {""}


def _widen_tensor(tensor: Tensor, shape: torch.Size, width: int) -> Tensor:
    """Repeat every channel without changing what the network computes (Net2Net, Chen et al.).

    The copies of an input share its weight unevenly, so that they learn different things.
    """
    if tensor.ndim:
        tensor = torch.cat([tensor] * (shape[0] // len(tensor)))
    if tensor.shape == shape:
        return tensor
    groups = tensor.unflatten(1, (-1, 1, width))  # an input may be a concatenation of several
    copies = shape[1] // tensor.shape[1]
    noise = torch.randn(*groups.shape[:2], copies, *groups.shape[3:])
    return (groups * (1 + noise - noise.mean(2, keepdim=True)) / copies).flatten(1, 3)
