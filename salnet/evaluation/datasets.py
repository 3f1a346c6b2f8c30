"""The dataset that a path refers to: its name, its masks, and its images if they are at hand."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from salnet.data.layout import (
    Split,
    enter_split_directory,
    find_paired_image_directory,
    find_role_directory,
    index_split,
    is_dataset,
    is_generic_name,
    locate_dataset,
    parse_role,
    parse_split,
    require_role_directory,
    resolve_split,
)
from salnet.errors import InputError


@dataclass(frozen=True)
class EvaluationDataset:
    name: str
    split: Split
    mask_directory: Path
    masks: dict[str, Path]
    image_directory: Path | None

    @cached_property
    def images(self) -> dict[str, Path]:
        """By stem. An image without a mask is not scored."""
        return index_split(self.image_directory, None) if self.image_directory else {}


def find_dataset(
    path: Path, split: Split, image_directory: Path | None = None, name: str = ""
) -> EvaluationDataset:
    """The dataset whose root, or whose directory of masks, is `path`."""
    if find_role_directory(path, "masks", split) or is_dataset(path):
        root, mask_directory = path, require_role_directory(path, "masks", split)
        split = resolve_split(root, split)
    else:
        root, named_split = locate_dataset(path)
        if named_split is None and parse_role(path.absolute().name) == "masks":
            split = resolve_split(root, split)
        split = named_split or split
        mask_directory = enter_split_directory(path, split)
    if image_directory is not None:
        image_directory = enter_split_directory(image_directory, split)
    else:
        with suppress(InputError, OSError):  # saved maps are scored without the images
            image_directory = find_paired_image_directory(root, mask_directory, split)
    masks = index_split(mask_directory, split)
    name = name or _get_dataset_name(mask_directory)
    return EvaluationDataset(name, split, mask_directory, masks, image_directory)


def _get_dataset_name(mask_directory: Path) -> str:
    """The innermost directory name that is specific, and the split: "cats/test", not "test"."""
    directory, splits = mask_directory.resolve(), []
    if directory.name.startswith(f"{directory.parent.name}-"):  # DUTS-TE/DUTS-TE-Mask
        directory = directory.parent
    while is_generic_name(directory.name) and directory.parent.name:
        split = parse_split(directory.name)
        if split and not (split == "test" and parse_role(directory.name)):
            splits.append(directory.name)
        directory = directory.parent
    return "/".join([directory.name, *reversed(splits)])
