"""The model card: a checkpoint's config and record as Markdown with Hub metadata."""

import re
import zlib
from typing import Any

from salnet._internal.text import escape_markdown, format_markdown_table
from salnet.checkpoints.base import Base
from salnet.checkpoints.licenses import describe_encoder_license
from salnet.registry import Config

MARKER = "<!-- Written by salnet. Remove this line to keep salnet from replacing the file. -->"
_CHECKSUM_LINE = re.compile(rb"<!-- crc32 ([0-9a-f]{8}) -->")


def add_checksum(card: str) -> str:
    """`card` with a checksum after its marker, by which `is_salnet_card` detects edits."""
    return card.replace(MARKER, f"{MARKER}\n<!-- crc32 {_compute_checksum(card.encode())} -->", 1)


def is_salnet_card(content: bytes) -> bool:
    """Whether salnet wrote this card and nobody edited it. Cards of 0.1.0 have only the marker."""
    match = _CHECKSUM_LINE.search(content)
    is_edited = match and match[1].decode() != _compute_checksum(content.replace(match[0], b""))
    return MARKER.encode() in content and not is_edited


def _compute_checksum(content: bytes) -> str:
    """Without whitespace, since Git and editors convert line endings."""
    return f"{zlib.crc32(b''.join(content.split())):08x}"


def render_card(config: Config, record: dict[str, Any], base: Base | None = None) -> str:
    license_text, license_fields = describe_encoder_license(config, record)
    spec, stages = config.spec, record.get("training", [])
    stack_argument = ', focal_stack="scene/"' if "focal_stacks" in spec.inputs else ""
    parts = [
        f"---\n{_render_metadata(config, record, license_fields)}\n---\n{MARKER}",
        f"# {config.name}",
        "Salient object detection with salnet."
        + (f" Preset: {escape_markdown(spec.summary)}." if spec.summary else ""),
        "" if spec.bundled else f"First import the module that registers `{config.name}`.",
        "```python\nimport salnet\n\n"
        'predictor = salnet.Predictor("user/repo")  # this repository, or this directory\n'
        f'predictor("photo.jpg"{stack_argument}).cutout().save("cutout.png")\n```',
        *dict.fromkeys(map(_describe_distillation, stages)),
        "## Architecture",
        _render_table(config.options),
        _describe_base(base) if base else "",
        f"## License\n\n{license_text}" if license_text else "",
    ]
    for entry in record.get("scores", []):
        parts += [
            f"## Scores on {escape_markdown(entry['dataset'])}",
            escape_markdown(entry["method"]),
        ]
        parts.append(_render_table({"images": entry["count"], **entry["metrics"]}))
    for number, stage in enumerate(stages, 1):
        recipe = dict(stage.get("recipe", {}))
        summary = {key: value for key, value in stage.items() if key != "recipe"}
        summary["data terms"] = recipe.pop("data_terms", "") or "not stated"
        parts += [f"## Training, stage {number}", _render_table(summary)]
        parts += ["Recipe:", _render_table(recipe)]
    if record.get("modified"):
        parts.append("The weights were changed after this, outside `salnet train`.")
    elif not stages:
        parts.append("salnet has no record of how these weights were trained.")
    return add_checksum("\n\n".join(filter(None, parts)) + "\n")


def _render_metadata(config: Config, record: dict[str, Any], license_fields: dict[str, Any]) -> str:
    from huggingface_hub import EvalResult, ModelCardData

    results = [
        EvalResult(
            task_type="image-segmentation",
            dataset_type=_to_identifier(entry["dataset"]),
            dataset_name=entry["dataset"],
            metric_type=metric,
            metric_value=float(value),
        )
        for entry in record.get("scores", [])
        for metric, value in entry["metrics"].items()
    ]
    names = (name for stage in record.get("training", []) for name in _get_dataset_names(stage))
    return ModelCardData(
        library_name="salnet",
        pipeline_tag="image-segmentation",
        tags=["salient-object-detection", "background-removal", "pytorch"],
        datasets=list(dict.fromkeys(map(_to_identifier, names))) or None,
        model_name=config.name if results else None,
        eval_results=results or None,
        **license_fields,
    ).to_yaml()


def _get_dataset_names(stage: dict[str, Any]) -> list[Any]:
    """The datasets that the recipe names, or else the names of the training directories."""
    directories = [stage[key] for key in ("data", "unlabelled_data") if stage.get(key)]
    return stage.get("recipe", {}).get("datasets") or directories


def _to_identifier(name: object) -> str:
    """`name` in the characters that the Hub accepts in a dataset ID."""
    return re.sub(r"[^\w./-]+", "-", str(name), flags=re.ASCII).strip("-./") or "unnamed"


def _describe_distillation(stage: dict[str, Any]) -> str:
    clauses = []
    if teacher := stage.get("recipe", {}).get("teacher"):
        clauses.append(f"were distilled from {escape_markdown(teacher)}")
    if isinstance(count := stage.get("unlabelled_samples"), int) and count:
        source = (
            f" ({escape_markdown(stage['unlabelled_data'])})"
            if stage.get("unlabelled_data")
            else ""
        )
        clauses.append(f"saw {count:,} more images{source} with model-labelled masks")
    if not clauses:
        return ""
    return (
        f"These weights {' and '.join(clauses)}. That bears on comparing their scores with those "
        "of papers, which train on the labelled dataset alone."
    )


def _describe_base(base: Base) -> str:
    origin = (
        f"{escape_markdown(base.source)} on the Hub ({base.size / 1e6:,.0f} MB, "
        "downloaded on first use)"
        if base.revision
        else f"salnet's bundled {escape_markdown(base.source)}"
    )
    return f"The weights file omits the tensors that it takes from {origin}."


def _render_table(values: dict[str, Any]) -> str:
    rows = [[escape_markdown(key), escape_markdown(value)] for key, value in values.items()]
    return format_markdown_table([["key", "value"], *rows])
