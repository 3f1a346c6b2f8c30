"""The frames and timing of an animated GIF, WebP or PNG."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from PIL import Image

from salnet.data.decoding import EXIF_TRANSPOSES, MAX_PIXELS, File, open_file
from salnet.data.images import DecodedImage, read_picture
from salnet.errors import InputError

MAX_FRAMES = 5000  # each takes a pass of the network, however small it is


@dataclass(frozen=True)
class Animation:
    frames: list[Image.Image]
    durations: list[float]
    """In milliseconds."""
    play_count: int
    """0 is an endless loop."""


class AnimationReader:
    """Iterates over the frames of `source`, whose first image has been decoded as `first_image`.

    That sets `durations` and `play_count`, as in `Animation`. The first frame is `first_image`
    itself, unless that is a PNG's default image, which is not part of its animation.
    """

    def __init__(self, source: File, first_image: DecodedImage) -> None:
        check_animation_size(first_image.frame_count, first_image.size)
        self._source, self._first_image = source, first_image
        self.durations: list[float] = []
        self.play_count = 0

    def __iter__(self) -> Iterator[DecodedImage]:
        with open_file(self._source) as image:
            self.durations, self.play_count = [], _read_play_count(image)
            canvas = 0, 0, *image.size  # Pillow enlarges a GIF's for a frame that leaves it
            for index in range(image.info.get("default_image", 0), self._first_image.frame_count):
                image.seek(index)
                frame = image.crop(canvas)
                self.durations.append(image.info.get("duration", 0))
                yield self._convert_frame(frame) if index else self._first_image

    def _convert_frame(self, frame: Image.Image) -> DecodedImage:
        first = self._first_image
        frame.info = {k: frame.info[k] for k in frame.info.keys() & {"transparency", "icc_profile"}}
        if first.orientation in EXIF_TRANSPOSES:
            frame = frame.transpose(EXIF_TRANSPOSES[first.orientation])
        decoded = read_picture(frame)
        return replace(first, rgb=decoded.rgb, alpha=decoded.alpha)


def check_animation_size(frame_count: int, size: tuple[int, int]) -> None:
    """Every frame of a result is in memory until it is encoded."""
    if frame_count > MAX_FRAMES or frame_count * size[0] * size[1] > MAX_PIXELS:
        raise InputError(
            f"{frame_count:,} frames of {size[0]}×{size[1]} are over the limit of "
            f"{MAX_PIXELS:,} pixels in all, or of {MAX_FRAMES:,} frames"
        )


def _read_play_count(image: Image.Image) -> int:
    loop = image.info.get("loop")
    if loop is None:
        return 1
    # A GIF counts the repeats after the first play; WebP and PNG count the plays.
    return loop + 1 if loop and image.format == "GIF" else loop
