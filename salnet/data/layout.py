"""Dataset layouts: which directory holds the images, masks, stacks or depths of a split.

The split may be named in that directory (`train_images`), above it (`train/images`), or at any
depth below it (`images/train`, `images/cats/train`).
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Literal

from salnet.data.directories import (
    get_relative_stem,
    index_by_stem,
    list_image_files,
    list_subdirectories,
)
from salnet.errors import InputError

Role = Literal["images", "masks", "stacks", "depths"]
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

# Patterns match names in snake case. A role is matched at the end, and the first match counts,
# so "all_focus_images" are images and "focal_images" are stacks.
_ROLE_PATTERNS: list[tuple[Role, str]] = [
    ("images", r"all_?(in_?)?focus(_?(images?|imgs?))?"),
    ("stacks", r"(focal|focus)_?(stacks?|images?|slices?)|focals?|stacks?"),
    ("depths", r"(depths?|disparity|disparities)(_?(maps?|images?|imgs?))?"),
    ("masks", r"masks?|gts?|ground_?truths?|labels?|pixelwise_gt_new_png"),
    ("images", r"images?|imgs?|im|rgb|pictures?"),
]
_ABBREVIATIONS = r"tr|vd|te|ts"
_SPLIT_PATTERNS: dict[Split, str] = {
    split: rf"({words})_?(data)?_?(set|split)?_?([0-9]*|(?<=_)[ab])"
    for split, words in zip(
        SPLITS, ("train(ing|_?val)?|tr", "val(id|idation)?|vd", "test(ing)?|te|ts"), strict=True
    )
}
# These name a split only beside a training split; elsewhere "eval" may hold results.
_HELD_OUT_NAME = re.compile(r"(eval(uation)?|dev|h[eo]ld_?out)(_?set)?")


def parse_role(name: str) -> Role | None:
    """The role that a directory's name or a file's stem states, if any."""
    name = re.sub(f"_({'|'.join(_SPLIT_PATTERNS.values())})$", "", _to_snake_case(name))
    matches = (role for role, pattern in _ROLE_PATTERNS if re.search(f"(^|_)({pattern})$", name))
    return next(matches, None)


def parse_split(name: str) -> Split | None:
    """The split that a directory's name states, if any."""
    # Without a role the split must end the name: "test_tube" is a category.
    end = "(_|$)" if parse_role(name) else "$"
    for split, pattern in _SPLIT_PATTERNS.items():
        if re.search(f"(^|_){pattern}{end}", _to_snake_case(name)):
            return split
    return None


def is_generic_name(name: str) -> bool:
    """Whether a directory's name states nothing but a role, a split or both."""
    words = "|".join([*_SPLIT_PATTERNS.values(), *(pattern for _, pattern in _ROLE_PATTERNS)])
    return re.fullmatch(f"({words})(_({words}))?", _to_snake_case(name)) is not None


def has_split(root: str | Path, split: Split) -> bool:
    """Whether a directory of the dataset in `root` is named for `split`."""
    return any(
        path_split == split or _find_split_subdirectories(path, split)
        for role in ("images", "masks")
        for path, path_split in _list_role_directories(Path(root), role).items()
    )


def resolve_split[S: Split | None](root: Path, split: S) -> S | Split:
    """A dataset that has a validation split and no test split is tested on the former."""
    # Decided for the whole dataset, so that test images are never paired with validation masks.
    is_replaced = split == "test" and has_split(root, "val") and not has_split(root, "test")
    return "val" if is_replaced else split


def find_role_directory(root: Path, role: Role, split: Split | None) -> Path | None:
    """The directory below `root` for `role` and `split`, or else the one that names no split."""
    split, candidates = resolve_split(root, split), _list_role_directories(root, role)
    for preference in (split, None):
        matches = [path for path, path_split in candidates.items() if path_split == preference]
        if len(matches) > 1:
            names = " and ".join(str(path.relative_to(root)) for path in matches)
            raise InputError(f"{root}: {names} could each hold the {role}; keep or pass only one")
        if matches:
            return enter_split_directory(matches[0], split)
    return None


def require_role_directory(root: Path, role: Role, split: Split | None) -> Path:
    if directory := find_role_directory(root, role, split):
        return directory
    name = "focal_stack" if role == "stacks" else role
    examples = f"{name}/, {split}_{name}/ or {split}/{name}/" if split else f"{name}/"
    raise InputError(f"{root}: found no directory of {role}, such as {examples}")


def find_paired_image_directory(root: Path, masks: Path | None, split: Split) -> Path | None:
    """The images for a directory of `masks`: `masks` goes with `images`, not with `test_images`."""
    names_no_split = (
        masks and masks.absolute().parent == root.absolute() and not parse_split(masks.name)
    )
    if names_no_split and (directory := find_role_directory(root, "images", None)):
        return enter_split_directory(directory, split)
    return find_role_directory(root, "images", split)


def enter_split_directory(directory: Path, split: Split | None) -> Path:
    """The subdirectory for `split` if there is exactly one; otherwise `directory`."""
    matches = _find_split_subdirectories(directory, split) if split else []
    return matches[0] if len(matches) == 1 else directory


def locate_dataset(directory: Path) -> tuple[Path, Split | None]:
    """The root of the dataset that a directory of images or masks is in, and the split it names."""
    directory = directory.absolute()
    split = parse_split(directory.name)
    if split and not parse_role(directory.name) and parse_role(directory.parent.name):
        return directory.parent.parent, split
    return directory.parent, split


def is_dataset(root: Path) -> bool:
    """Whether `root` has a directory of images, and one of masks, focal stacks or depths."""
    companions: tuple[Role, ...] = ("masks", "stacks", "depths")
    return (
        root.is_dir()
        and bool(_list_role_directories(root, "images"))
        and any(_list_role_directories(root, role) for role in companions)
    )


def find_image_directory(root: str | Path) -> Path | None:
    """If `root` is a dataset, the directory of its test images, or else of its only images.

    Maps that mirror this directory have the names that `evaluate` looks for.
    """
    root = Path(root)
    if not is_dataset(root):
        return None
    masks = find_role_directory(root, "masks", "test")
    test_directory = find_paired_image_directory(root, masks, "test")
    return test_directory or find_role_directory(root, "images", "train")


def index_split(directory: Path, split: Split | None) -> dict[str, Path]:
    """The image files of `split` in `directory` and below it, by stem. None selects all."""
    files = [(get_relative_stem(path, directory), path) for path in list_image_files(directory)]
    if not files:
        raise InputError(f"{directory}: holds no images")
    if split is None:
        return index_by_stem(files)
    splits = _parse_stem_splits(stem for stem, _ in files)
    for preference in (split, "val" if split == "test" else None, None):
        if selected := [(stem, path) for stem, path in files if splits[stem] == preference]:
            return index_by_stem(selected)
    available = " and ".join(sorted({str(name) for name in splits.values()}))
    raise InputError(f"{directory}: has no {split} split, only {available}")


def _find_split_subdirectories(directory: Path, split: Split) -> list[Path]:
    splits = _parse_sibling_splits([path.name for path in list_subdirectories(directory)])
    return [directory / name for name, name_split in splits.items() if name_split == split]


def _list_role_directories(root: Path, role: Role) -> dict[Path, Split | None]:
    subdirectories = list_subdirectories(root)
    candidates = {
        path: parse_split(path.name) for path in subdirectories if parse_role(path.name) == role
    }
    # DUTS-TE/DUTS-TE-Image repeats the dataset's name, and offers no choice between splits.
    if len(candidates) == 1:
        [path] = candidates
        if re.search(f"_({_ABBREVIATIONS})_", _to_snake_case(path.name)):
            candidates[path] = None
    for path in subdirectories:
        if not parse_role(path.name) and (split := parse_split(path.name)):
            candidates |= dict.fromkeys(_list_role_directories(path, role), split)
    return candidates


def _parse_sibling_splits(names: Collection[str]) -> Mapping[str, Split | None]:
    splits = {name: parse_split(name) for name in names}
    if "train" in splits.values() and "val" not in splits.values():
        splits |= {name: "val" for name in names if _HELD_OUT_NAME.fullmatch(_to_snake_case(name))}
    # A lone "train" is a category, as among "bus" and "car", and a lone "DUTS-TE" is a dataset.
    if len(set(splits.values())) == 2 and None in splits.values():
        return {
            name: split if split != "train" and is_generic_name(name) else None
            for name, split in splits.items()
        }
    return splits


def _parse_stem_splits(stems: Iterable[str]) -> dict[str, Split | None]:
    """The split that the outermost directory of each stem names."""
    directories = {stem: tuple(stem.split("/")[:-1]) for stem in stems}
    children = defaultdict(set)
    for parts in set(directories.values()):
        for depth, name in enumerate(parts):
            children[parts[:depth]].add(name)
    splits = {parent: _parse_sibling_splits(names) for parent, names in children.items()}
    return {
        stem: next(filter(None, (splits[parts[:i]][name] for i, name in enumerate(parts))), None)
        for stem, parts in directories.items()
    }


def _to_snake_case(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
