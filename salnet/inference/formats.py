"""The table of output formats: what `predict_files` and `--format` can make of a prediction."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image

from salnet.errors import ConfigError, check_choice, check_range
from salnet.inference.prediction import Prediction
from salnet.postprocess.backgrounds import Background
from salnet.postprocess.crops import check_crop_options


@dataclass(frozen=True)
class RenderOptions:
    """The arguments of `predict_files` that concern a result's content."""

    threshold: float = 0.5
    background: Background = None
    crop: bool = False
    aspect_ratio: float | None = None
    padding: float = 0.0
    largest: bool = False


Result = Image.Image | Mapping[str, Any]
Renderer = Callable[[Prediction, RenderOptions], Result]


@dataclass(frozen=True)
class OutputFormat:
    render: Renderer
    extension: str
    takes_background: bool
    can_crop: bool
    needs_focal_stack: bool


FORMATS: dict[str, OutputFormat] = {}


def register_format[Function: Renderer](
    name: str,
    *,
    extension: str = "png",
    takes_background: bool = False,
    can_crop: bool | None = None,
    needs_focal_stack: bool = False,
) -> Callable[[Function], Function]:
    """Decorate a function `(prediction, options) -> result`, for `predict_files(format=name)`.

    Args:
        extension: the default file type. For "json" the result is a mapping; otherwise it is a
            PIL image.
        takes_background: it uses `options.background`, which is otherwise rejected.
        can_crop: the image has the input's size, so that `crop` applies to it. By default
            that holds for images; a mapping has to use the crop options itself.
        needs_focal_stack: only a light-field model can give it.
    """
    check_choice("extension", extension, ("png", "webp", "jpg", "gif", "json"))
    if not re.fullmatch(r"\w[\w.+-]*", name):  # it is used as the name of a subdirectory
        raise ConfigError(f"a format's name has only letters, digits and _.+-, not {name!r}")
    crops = extension != "json" if can_crop is None else can_crop

    def register(render: Function) -> Function:
        if name in FORMATS and FORMATS[name].render.__module__ == __name__:
            raise ConfigError(f"format {name!r} is built in; register yours under another name")
        FORMATS[name] = OutputFormat(render, extension, takes_background, crops, needs_focal_stack)
        return render

    return register


def resolve_formats(names: Sequence[str], options: RenderOptions) -> dict[str, RenderOptions]:
    """The part of `options` that each format accepts. One that none accepts is a `ConfigError`."""
    for name in names or [""]:
        check_choice("format", name, FORMATS)
    if len({name.casefold() for name in names}) < len(set(names)):
        raise ConfigError(f"the formats {list(names)} must differ in more than case")
    check_range("threshold", options.threshold, 0.0, 1.0)
    check_crop_options(options.aspect_ratio, options.padding)
    options = replace(options, crop=bool(options.crop or options.aspect_ratio or options.padding))
    label = ",".join(names)
    if options.background is not None and not any(FORMATS[n].takes_background for n in names):
        raise ConfigError(f"format {label!r} takes no background; the cutout format does")
    if options.crop and not any(FORMATS[name].can_crop for name in names):
        raise ConfigError(f"format {label!r} cannot be cropped")
    return {name: _select_options(FORMATS[name], options) for name in names}


def _select_options(output_format: OutputFormat, options: RenderOptions) -> RenderOptions:
    if not output_format.takes_background:
        options = replace(options, background=None)
    if not output_format.can_crop:
        options = replace(options, crop=False, aspect_ratio=None, padding=0.0)
    return options


def render_result(name: str, prediction: Prediction, options: RenderOptions) -> Result:
    output_format = FORMATS[name]
    result = output_format.render(prediction, options)
    expected = Mapping if output_format.extension == "json" else Image.Image
    if not isinstance(result, expected):
        raise ConfigError(
            f"format {name!r}, with extension {output_format.extension!r}, must return a "
            f"{expected.__name__}, not a {type(result).__name__}"
        )
    return result


@register_format("map")
def _render_map(prediction: Prediction, options: RenderOptions) -> Image.Image:
    return prediction.map()


@register_format("mask")
def _render_mask(prediction: Prediction, options: RenderOptions) -> Image.Image:
    return prediction.mask(options.threshold)


@register_format("cutout", takes_background=True)
def _render_cutout(prediction: Prediction, options: RenderOptions) -> Image.Image:
    return prediction.cutout(options.background)


@register_format("overlay")
def _render_overlay(prediction: Prediction, options: RenderOptions) -> Image.Image:
    return prediction.overlay()


@register_format("picture")
def _render_original(prediction: Prediction, options: RenderOptions) -> Image.Image:
    return prediction.original()


@register_format("json", extension="json", can_crop=True)
def _render_json(prediction: Prediction, options: RenderOptions) -> dict[str, Any]:
    content: dict[str, Any] = {
        "size": prediction.picture.size,
        "confidence": round(prediction.confidence, 4),
        "objects": [
            {"box": item.box, "area": item.area, "score": round(item.score, 4)}
            for item in prediction.objects(options.threshold)
        ],
    }
    if options.crop:
        content["crop_box"] = prediction.crop_box(
            options.threshold, aspect_ratio=options.aspect_ratio, padding=options.padding
        )
    if prediction.slice_index is not None:
        content["slice_index"] = prediction.slice_index
    return content


@register_format("stack", can_crop=False, needs_focal_stack=True)
def _render_stack_sheet(prediction: Prediction, options: RenderOptions) -> Image.Image:
    return prediction.stack_sheet()
