"""The zoo as a table. Scores are read from the bundled checkpoints."""

from salnet.checkpoints.directory import WEIGHTS, read_metadata
from salnet.registry import ModelSpec, get_model_names, get_model_spec
from salnet.zoo.sources import has_weights, resolve_checkpoint

_HEADER = ["model", "parameters", "input", "weights", "S", "MAE", "scored on"]


def build_model_table() -> list[list[str]]:
    """A header, and a row for each registered model. Nothing is built or downloaded."""
    rows = (_build_row(get_model_spec(name)) for name in get_model_names())
    return [_HEADER, *(row + ["-"] * (len(_HEADER) - len(row)) for row in rows)]


def _build_row(spec: ModelSpec) -> list[str]:
    row = [spec.name, f"{spec.million_parameters} M" if spec.million_parameters else "-"]
    if not (spec.bundled and has_weights(spec)):
        return [*row, "{0}×{0}".format(spec.defaults["input_size"])]
    metadata = read_metadata(directory := resolve_checkpoint(spec.name))
    size = f"{(directory / WEIGHTS).stat().st_size / 1e6:.1f} MB"
    if metadata.base and metadata.base.revision:
        size += f" + {metadata.base.size / 1e9:.1f} GB download"
    row += [f"{metadata.config.input_size}×{metadata.config.input_size}", size]
    for entry in metadata.record.get("scores", [])[:1]:
        row += [f"{entry['metrics'][key]:.3f}" for key in ("s_measure", "mae")]
        row.append(f"{entry['dataset']}, {entry['count']:,} images")
    return row
