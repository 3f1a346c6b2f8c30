"""Finding the files of each scene's focal stack in a directory."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from salnet.data.decoding import open_file
from salnet.data.directories import IMAGE_SUFFIXES, get_relative_stem, list_image_files
from salnet.data.images import DecodedImage, read_picture
from salnet.data.layout import parse_role
from salnet.errors import InputError

STACK_SUFFIXES = IMAGE_SUFFIXES | {".mat"}
_SLICE_WORDS = r"refocus(ed)?|focal|focus|slices?|stack|frames?"
_SLICE_STEM = re.compile(rf"(.+?)([_ -]+({_SLICE_WORDS})[_ -]*|[_ -]+)[0-9]+", re.IGNORECASE)
_IMAGE_STEM = re.compile(r"all[_ -]?(in[_ -]?)?focus[^0-9]*$|^(aif|image|rgb)$", re.IGNORECASE)
_GENERIC_NAME = re.compile(rf"{_SLICE_WORDS}|images?|img|dscf?|photo|page|[fsz]", re.IGNORECASE)

StackFiles = Path | list[Path]
"""One file that holds every slice, or a file per slice."""


class SceneStack(NamedTuple):
    files: StackFiles
    other_name: str | None = None
    """The prefix of the slices' names, if it might be the name of another scene."""


def index_stacks(directory: Path, images: Mapping[str, Path] = {}) -> dict[str, StackFiles]:
    """The stack of each scene, from flat slices, a subdirectory per scene, or a file per scene.

    `images` are the all-in-focus images by scene, so that copies of them can be excluded.
    """
    return _group_by_scene(list_image_files(directory, STACK_SUFFIXES), directory, images)


def find_scene_stack(
    directory: Path, scene: str | None, image: Path | DecodedImage | None
) -> SceneStack:
    """The stack of `scene` in a directory of stacks, or else the directory's own slices."""
    files = list_image_files(directory, STACK_SUFFIXES)
    stacks = _group_by_scene(files, directory, {scene: image} if scene and image else {})
    slices = [path for path in files if path.parent == directory and not _is_container(path)]
    if scene in stacks and (stacks[scene] not in slices or _parse_scene(stacks[scene])):
        return SceneStack(stacks[scene])
    # The scene's name cannot be expected in the files if it is in the directory's name.
    is_trusted = scene in (None, directory.absolute().name) or bool(parse_role(scene or ""))
    if own_slices := _exclude_non_slices(slices, scene, image):
        counts = Counter(filter(None, map(_parse_scene, own_slices)))
        names = [name for name, count in counts.items() if count > 1 or len(own_slices) == 1]
        if len(names) > 1 and scene != directory.absolute().name:
            raise _create_scene_error(directory, names, scene)
        if not names or is_trusted or _GENERIC_NAME.fullmatch(names[0]):
            return SceneStack(own_slices)
        if names[0] == directory.absolute().name:
            if isinstance(image, Path) and image.absolute().parent == directory.absolute():
                return SceneStack(own_slices)
        elif "refocus" in own_slices[0].stem.lower():
            raise _create_scene_error(directory, names, scene)
        return SceneStack(own_slices, names[0])
    others = {name: stack for name, stack in stacks.items() if stack not in slices}
    if len(others) == 1:
        [(name, stack)] = others.items()
        if is_trusted or _GENERIC_NAME.fullmatch(name) or parse_role(name) == "stacks":
            return SceneStack(stack)
    raise _create_scene_error(directory, list(others), scene)


def _group_by_scene(
    files: list[Path], directory: Path, images: Mapping[str, Path | DecodedImage]
) -> dict[str, StackFiles]:
    subdirectories, prefixes = defaultdict(list), defaultdict(list)
    single_files: dict[str, StackFiles] = {}
    containers: dict[str, StackFiles] = {}
    for path in files:
        stem = get_relative_stem(path, directory)
        if _is_container(path):
            containers[stem] = path
            continue
        if match := _SLICE_STEM.fullmatch(stem):
            prefixes[match[1]].append(path)
        elif "/" not in stem:
            single_files[stem] = path
        if "/" in stem:
            subdirectories[stem.rpartition("/")[0]].append(path)
    stacks = single_files | containers
    for scene, paths in (prefixes | subdirectories).items():
        parent = scene.rpartition("/")[0]
        # In scene/slice_1, "scene/slice" is not a further scene.
        is_redundant = paths == subdirectories.get(parent) and scene not in images
        slices = _exclude_non_slices(paths, scene, images.get(scene))
        if slices and scene not in containers and not is_redundant:
            stacks[scene] = slices[0] if len(slices) == 1 else slices
    return stacks


def _exclude_non_slices(
    paths: list[Path], scene: str | None, image: Path | DecodedImage | None
) -> list[Path]:
    """Without the all-in-focus image, and the mask or depth map, that may be among the slices."""
    patterns = {path: re.sub("[0-9]+", "0", path.stem) for path in paths}
    pattern_counts = Counter(patterns.values())

    def is_slice(path: Path) -> bool:
        has_scene_name = path.stem == (scene or "").rpartition("/")[2]
        is_numbered = pattern_counts[patterns[path]] > 1 or _parse_scene(path) is not None
        if parse_role(path.stem) in ("masks", "depths") or _IMAGE_STEM.search(path.stem):
            return False
        if has_scene_name and pattern_counts[patterns[path]] == 1 and len(paths) > 1:
            return False
        if isinstance(image, DecodedImage):
            return is_numbered or read_picture(path).rgb.tobytes() != image.rgb.tobytes()
        if image is None or not image.is_file():
            return True
        # A numbered slice may equal the image: in a flat scene, one slice is sharp throughout.
        if is_numbered and not has_scene_name:
            return not path.samefile(image)
        return not filecmp.cmp(path, image, shallow=False)

    return list(filter(is_slice, paths))


def _parse_scene(path: StackFiles) -> str | None:
    """The prefix of a file named `<scene>_<NN>`."""
    match = isinstance(path, Path) and _SLICE_STEM.fullmatch(get_relative_stem(path, path.parent))
    return match[1] if match else None


def _is_container(path: Path) -> bool:
    """Whether one file holds a whole stack."""
    if path.suffix.lower() in (".tif", ".tiff"):
        with open_file(path) as image:
            return getattr(image, "is_animated", False)
    return path.suffix.lower() == ".mat"


def _create_scene_error(directory: Path, names: list[str], scene: str | None) -> InputError:
    if not names:
        return InputError(f"{directory}: holds no slices")
    return InputError(
        f"{directory}: holds {len(names)} stack(s), such as {names[0]!r}, and none is named "
        f"{scene!r}; pass this scene's own directory, or its slices as a list"
    )
