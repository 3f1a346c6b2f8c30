"""Contact sheets: captioned thumbnails in a grid."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageOps

from salnet._internal.text import escape_control_characters

_THUMBNAIL_SIZE, _CAPTION_HEIGHT, _GAP = (256, 192), 20, 6


def create_contact_sheet(
    cells: Sequence[tuple[Image.Image, str]], columns: int, marked: int | None = None
) -> Image.Image:
    """Lay out (image, caption) pairs row by row. Cell `marked` gets an orange frame."""
    width, height = _THUMBNAIL_SIZE[0] + 2 * _GAP, _THUMBNAIL_SIZE[1] + _CAPTION_HEIGHT + 2 * _GAP
    sheet = Image.new("RGB", (columns * width, -(-len(cells) // columns) * height), "white")
    for i, (image, caption) in enumerate(cells):
        cell = Image.new("RGB", (width, height), "orange" if i == marked else "white")
        cell.paste(create_thumbnail(image), (_GAP, _GAP))
        ImageDraw.Draw(cell).text(
            (_GAP, height - _CAPTION_HEIGHT),
            escape_control_characters(caption),
            "black",
            font_size=13,
        )
        sheet.paste(cell, (i % columns * width, i // columns * height))
    return sheet


def create_thumbnail(image: Image.Image) -> Image.Image:
    """The image, resized and padded to the size of a cell."""
    scale = min(_THUMBNAIL_SIZE[0] / image.width, _THUMBNAIL_SIZE[1] / image.height)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return ImageOps.pad(image.resize(size).convert("RGB"), _THUMBNAIL_SIZE, color="gainsboro")
