"""The outputs of `predict_files`: each format with its own options and destination."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from salnet.data.animation import check_animation_size
from salnet.errors import InputError
from salnet.inference.destination import Destination, parse_destination
from salnet.inference.encoding import ANIMATION_EXTENSIONS
from salnet.inference.formats import FORMATS, RenderOptions, Result, render_result, resolve_formats
from salnet.inference.prediction import Prediction
from salnet.postprocess.crops import CropTarget, compute_window, crop_image, merge_targets


class RenderedFrame(NamedTuple):
    """A result that is not cropped yet: the frames of an animation share one window."""

    result: Result
    crop_target: CropTarget | None


@dataclass(frozen=True)
class Output:
    format: str
    options: RenderOptions
    destination: Destination

    @property
    def holds_animation(self) -> bool:
        return self.destination.extension in ANIMATION_EXTENSIONS

    def render_frame(self, prediction: Prediction) -> RenderedFrame:
        result = render_result(self.format, prediction, self.options)
        if self.options.crop and isinstance(result, Image.Image):
            return RenderedFrame(
                result, prediction.find_crop_target(result, self.options.threshold)
            )
        return RenderedFrame(result, None)

    def crop_frames(self, frames: Sequence[RenderedFrame]) -> list[Any]:
        """The final results, one for each frame."""
        results: list[Any] = [frame.result for frame in frames]
        if isinstance(results[0], Mapping):
            return results
        if len({(image.size, image.mode) for image in results}) > 1:
            raise InputError(f"format {self.format!r} gave frames of different sizes or modes")
        if not (targets := [frame.crop_target for frame in frames if frame.crop_target]):
            return results
        target, options = merge_targets(targets), self.options
        window = compute_window(target, results[0].size, options.aspect_ratio, options.padding)
        if len(frames) > 1:
            check_animation_size(len(frames), (window[2] - window[0], window[3] - window[1]))
        return [crop_image(image, window, target.fill_color) for image in results]


def plan_outputs(
    output: str | Path, formats: str | Sequence[str], extension: str | None, options: RenderOptions
) -> list[Output]:
    """One output for each format. Several get a subdirectory each, so that no names clash."""
    format_options = resolve_formats([formats] if isinstance(formats, str) else formats, options)
    has_images = any(FORMATS[name].extension != "json" for name in format_options)
    outputs = []
    for name, own_options in format_options.items():
        own_extension = None if has_images and FORMATS[name].extension == "json" else extension
        subdirectory = name if len(format_options) > 1 else ""
        destination = parse_destination(output, own_extension, FORMATS[name], subdirectory)
        outputs.append(Output(name, own_options, destination))
    return outputs
