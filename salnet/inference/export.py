"""`export_onnx`: any model to one ONNX file."""

from pathlib import Path

from torch import nn

from salnet.backends.handle import resolve_model
from salnet.backends.onnx_cache import resolve_calibration
from salnet.backends.onnx_export import export_graph
from salnet.errors import ConfigError
from salnet.zoo.sources import Source


def export_onnx(
    model: Source | nn.Module,
    path: str | Path,
    *,
    input_size: int | None = None,
    int8: bool = False,
    calibration: str | Path | None = None,
) -> None:
    """Write a graph with the normalization inside and a free batch size. Needs the `onnx` extra.

    Its input is `images` (B, 3, S, S) in [0, 1], and its output is `logits`. SRI-Net also takes
    `focal_stacks` (B, N, 3, S, S) and `valid` (B, N), and also returns `slice_index` and
    `distances`.

    Args:
        model: as for `Predictor`.
        input_size: S. By default, the model's own; a plain `nn.Module` has none.
        int8: quantize the graph, with ranges measured on the images in `calibration`. A bundled
            model that supports int8 has default images.
    """
    if calibration is not None and not int8:
        raise ConfigError("calibration is only for an int8 graph")
    handle = resolve_model(model, input_size=input_size)
    export_graph(handle, Path(path), resolve_calibration(handle, calibration) if int8 else None)
