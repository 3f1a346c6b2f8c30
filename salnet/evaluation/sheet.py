"""A contact sheet of the images on which a method scores worst."""

from collections.abc import Sequence

from PIL import Image

from salnet._internal.sheets import create_contact_sheet, create_thumbnail
from salnet.data import read_mask, read_picture
from salnet.data.arrays import to_uint8
from salnet.data.directories import check_matching_stems
from salnet.data.layout import index_split
from salnet.evaluation.scoring import Result


def worst_cases(results: Sequence[Result], count: int = 8) -> Image.Image:
    """The image, mask and map of each result's `count` lowest S-measures.

    The images are omitted unless every result has a directory of them.
    """
    has_images = all(result.images for result in results)
    cells = []

    def add_cell(image: Image.Image, caption: str) -> None:
        cells.append((create_thumbnail(image), caption))  # bounds memory on large images

    for result in results:
        ranked = sorted(result.per_image.items(), key=lambda item: item[1]["s_measure"])[:count]
        images = index_split(result.images, None) if result.images and has_images else {}
        for stem, scores in ranked:
            mask = result.masks[stem]
            if has_images:
                check_matching_stems({stem: mask}, images, f"no image in {result.images}")
                add_cell(read_picture(images[stem]).composite_on_white(), result.dataset)
            add_cell(Image.fromarray(read_mask(mask)).convert("L"), stem)
            caption = f"{result.method}: S {scores['s_measure']:.3f}, MAE {scores['mae']:.3f}"
            add_cell(Image.fromarray(to_uint8(result.load_map(stem), stem)), caption)
    return create_contact_sheet(cells, columns=6 if has_images else 4)
