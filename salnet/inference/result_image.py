"""A PIL image that keeps its source's resolution and color space when it is saved."""

from typing import Any

from PIL import Image

_SAVED_INFO_KEYS = ("dpi", "icc_profile", "pnginfo")


class ResultImage(Image.Image):
    """Pillow writes these entries of `info` only if they are passed to `save` as keywords."""

    def save(self, fp: Any, format: str | None = None, **params: Any) -> None:
        defaults = {key: self.info[key] for key in _SAVED_INFO_KEYS if key in self.info}
        super().save(fp, format, **defaults | params)

    def __eq__(self, other: object) -> bool:
        # Pillow compares classes too, and a copy is a plain image.
        return isinstance(other, Image.Image) and self.copy() == other.copy()


def attach_metadata(image: Image.Image, info: dict[Any, Any]) -> Image.Image:
    """Make `image` a `ResultImage` with `info`, in place."""
    image.__class__, image.info = ResultImage, info
    return image
