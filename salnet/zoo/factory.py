"""Models by name, with random, pretrained-encoder or trained weights. Listing imports no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from salnet.checkpoints.directory import read_metadata, read_tensors
from salnet.checkpoints.record import compute_weights_hash
from salnet.errors import CheckpointError, ConfigError
from salnet.registry import Config, get_model_names, get_model_spec
from salnet.zoo.sources import Source, get_weights_source, has_weights, resolve_checkpoint

if TYPE_CHECKING:
    from salnet.models import SaliencyModel


def list_models(*, pretrained: bool = False) -> list[str]:
    """The registered names; with `pretrained`, only those that have trained weights."""
    return [n for n in get_model_names() if not pretrained or has_weights(get_model_spec(n))]


def build(
    name: str,
    *,
    pretrained: bool | Source = False,
    pretrained_encoder: bool = False,
    **options: Any,
) -> SaliencyModel:
    """Build a registered model.

    Args:
        name: one of `list_models()`.
        pretrained: True for the model's own weights, or a directory or Hub repository that holds
            this model. A trained model is returned in eval mode.
        pretrained_encoder: initialize the encoder with its timm weights from the Hub.
        options: `input_size` and the keywords of the model's class. Trained weights fix all of
            them but `input_size`.
    """
    from salnet.models.construction import construct_model

    config = Config.create(name, options)
    if pretrained is False:
        return construct_model(config, pretrained_encoder=pretrained_encoder)
    if pretrained_encoder:
        raise ConfigError("pass pretrained or pretrained_encoder, not both")
    source = name if pretrained is True else pretrained
    if pretrained is True and not config.spec.bundled:
        source = get_weights_source(config.spec)  # not a directory that has the model's name
    directory = resolve_checkpoint(source)
    stored = read_metadata(directory).config
    if stored.name != name:
        raise CheckpointError(
            f"{source} holds {stored.name}, not {name}; salnet.from_pretrained loads either"
        )
    for key in options:
        if key != "input_size" and stored.options[key] != config.options[key]:
            raise ConfigError(
                f"the weights of {source} have {key}={stored.options[key]!r}, not {options[key]!r}"
            )
    return from_pretrained(directory, input_size=options.get("input_size"))


def from_pretrained(
    source: Source,
    revision: str | None = None,
    *,
    token: str | None = None,
    input_size: int | None = None,
) -> SaliencyModel:
    """Load the model in a directory or Hub repository, or a named model's weights, in eval mode.

    With an `input_size` other than the checkpoint's, the record has no scores.
    """
    from salnet.models.construction import construct_skeleton, load_model_from_state_dict
    from salnet.zoo.bases import complete_state_dict

    directory = resolve_checkpoint(source, revision, token)
    metadata = read_metadata(directory)
    tensors = stored = read_tensors(directory)
    if metadata.base:
        try:
            keys = set(construct_skeleton(metadata.config).state_dict())
        except ConfigError as error:
            raise CheckpointError(f"{source}: {error}") from error
        tensors = complete_state_dict(stored, metadata.base, keys, token)
    model = load_model_from_state_dict(metadata.config, tensors, str(source))
    model.record, loaded = metadata.record, model.state_dict()
    # The digest is of the file's tensors. From here on it must detect changes to the model's.
    if loaded.keys() != stored.keys() and model.record.get("digest") == compute_weights_hash(
        stored
    ):
        model.record["digest"] = compute_weights_hash(loaded)
    if input_size is not None:
        model.set_input_size(input_size)
    return model
