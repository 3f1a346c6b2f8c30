"""Storing a training run's result as the package's weights. For maintainers."""

from pathlib import Path

from salnet import checkpoints
from salnet.checkpoints.adapters import ADAPTERS
from salnet.checkpoints.base import SHARED_ENCODER_PREFIXES, TIMM_PREFIXES, Base
from salnet.checkpoints.directory import WEIGHTS, get_current_record, read_safetensors
from salnet.checkpoints.record import compute_file_hash
from salnet.errors import CheckpointError
from salnet.zoo import sources
from salnet.zoo.bases import save_with_base
from salnet.zoo.factory import from_pretrained

# Encoders that are too large to bundle, by timm name.
ENCODER_BASES = {
    "vit_large_patch14_reg4_dinov2.lvd142m": Base(
        "timm/vit_large_patch14_reg4_dinov2.lvd142m",
        sha256="c893d72294d4c327e631ff92f428dbc14c4f93cb5581b6c5f9d89bb5d17def27",
        size=1_217_515_128,
        prefixes=TIMM_PREFIXES,
        revision="f3c408e77602bb412aa65fb03dfa0d5f95cb3832",
    )
}
# Models that share the encoder of another bundled model, which must be bundled first.
_ENCODER_SOURCES = {"sri-net": "lc3net"}


def bundle_run(run_directory: str | Path) -> Path:
    """Store a run's checkpoint, in int8, as the bundled weights of its model. Returns their path.

    For an encoder in `ENCODER_BASES`, only config.json and adapters.safetensors are read.
    """
    run_directory = Path(run_directory)
    config, record = checkpoints.read_config(run_directory)
    if not config.spec.bundled:
        raise CheckpointError(f"{config.name} is not one of the bundled models")
    directory = sources.BUNDLED_WEIGHTS_DIRECTORY / config.name
    if base := ENCODER_BASES.get(config.options["encoder"]):
        if not (run_directory / ADAPTERS).is_file():
            raise CheckpointError(f"{run_directory} has no {ADAPTERS}; train it with adapters")
        save_with_base(directory, config, read_safetensors(run_directory / ADAPTERS), record, base)
        return directory
    model = from_pretrained(run_directory)
    checkpoint = checkpoints.Checkpoint(config, model.state_dict(), model.record)
    if source := _ENCODER_SOURCES.get(config.name):
        path = sources.BUNDLED_WEIGHTS_DIRECTORY / source / WEIGHTS
        base = Base(source, compute_file_hash(path), path.stat().st_size, SHARED_ENCODER_PREFIXES)
        save_with_base(directory, config, checkpoint.tensors, get_current_record(checkpoint), base)
    else:
        checkpoints.save(directory, checkpoint, compact=True)
    return directory
