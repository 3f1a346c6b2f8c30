"""Focal stacks, in the forms that light-field datasets and cameras give."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from salnet._internal.threads import get_cpu_count, map_in_order
from salnet.data.arrays import is_tensor, to_numpy
from salnet.data.decoding import check_size, open_image, translate_errors
from salnet.data.depth import DepthStack
from salnet.data.directories import get_relative_stem, list_image_files
from salnet.data.images import DecodedImage, ImageSource, read_picture
from salnet.data.stack_directories import STACK_SUFFIXES, find_scene_stack
from salnet.errors import InputError

MAX_SLICES = 512
_MAX_BLACK_LEVEL = 2  # lossy formats do not keep a black frame at exactly 0
_THUMBNAIL_SIZE, _MIN_CORRELATION = (32, 32), 0.9

StackSource = Any
"""A directory of slices, a .mat file, a multi-page TIFF, a list of images, an array, a tensor or a
`DepthStack`."""


@dataclass(frozen=True)
class FocalStack:
    slices: NDArray[np.uint8]
    """(N, H, W, 3), in the order given."""
    valid: NDArray[np.bool_]
    """(N,): false for padding, which is a black frame or a repeat of an earlier slice."""


def read_stack(
    source: StackSource,
    size: tuple[int, int],
    scene: str | None = None,
    *,
    image: ImageSource = None,
) -> FocalStack:
    """Read a stack a few slices at a time, resizing each to `size` (width, height).

    Args:
        scene: selects the stack in a directory that holds several. By default, the stem of `image`.
        image: the all-in-focus image, preferably as its path. If it is in the stack's directory it
            is excluded, and slices named for another scene must resemble it.
    """

    def read_slice(item: DecodedImage | Path) -> NDArray[np.uint8]:
        return np.asarray(read_picture(item).scaled(size))

    image_path = Path(image) if isinstance(image, str | os.PathLike) else None
    if image is not None and image_path is None:
        image = read_picture(image)
    if scene is None and image_path:
        scene = get_relative_stem(image_path, image_path.parent)
    directory, other_name = source, None
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        source, other_name = find_scene_stack(Path(source), scene, image_path or image)
    if isinstance(source, DepthStack):
        slices = source.render_slices(size)
    else:
        slices = np.stack(
            list(map_in_order(read_slice, _iterate_slices(source), min(get_cpu_count(), 4)))
        )
    stack = FocalStack(slices, _find_valid_slices(slices))
    if other_name and (image is None or not _shows_same_scene(stack, read_picture(image))):
        raise InputError(
            f"{directory}: its slices are of scene {other_name!r}, not of {scene!r}; "
            "pass this scene's own directory, or its slices as a list"
        )
    return stack


def list_stack_files(source: StackSource) -> list[Path]:
    """The files of an entry of `find_stacks`, or of a file or directory passed as a stack."""
    if isinstance(source, DepthStack):
        return [Path(source.depth)]
    if isinstance(source, Path):
        return list_image_files(source, STACK_SUFFIXES) if os.path.isdir(source) else [source]
    return source or []


def _find_valid_slices(slices: NDArray[np.uint8]) -> NDArray[np.bool_]:
    first_indices: dict[bytes, int] = {}
    valid = np.array(
        [
            first_indices.setdefault(pixels.tobytes(), i) == i and pixels.max() > _MAX_BLACK_LEVEL
            for i, pixels in enumerate(slices)
        ]
    )
    valid[0] |= not valid.any()
    return valid


def _shows_same_scene(stack: FocalStack, image: DecodedImage) -> bool:
    """Defocus removes only fine detail, so the thumbnails of one scene are correlated."""
    mean_slice = Image.fromarray(stack.slices[stack.valid].mean(axis=0).astype(np.uint8))
    first, second = (
        np.asarray(x.scaled(_THUMBNAIL_SIZE).convert("L"), np.float64).ravel()
        for x in (DecodedImage(mean_slice), image)
    )
    first, second = first - first.mean(), second - second.mean()
    return bool(first @ second >= _MIN_CORRELATION * np.linalg.norm(first) * np.linalg.norm(second))


def _iterate_slices(source: StackSource) -> Iterator[DecodedImage | Path]:
    """The slices; or, where each is a file of its own, the paths, which any thread can read."""
    name = "the focal stack"
    if isinstance(source, str | os.PathLike):
        path, name = Path(source), str(source)
        if path.suffix.lower() == ".mat":
            source = _read_mat(path)
        else:
            yield from _read_pages(path)
            return
    if isinstance(source, np.ndarray) or is_tensor(source):
        source = _split_array(source, name)
    if not isinstance(source, Sequence) or isinstance(source, bytes):
        raise InputError(
            f"cannot read a {type(source).__name__} as a focal stack; pass a directory, a .mat or "
            "TIFF file, a list of images, or an array (N, H, W, 3)"
        )
    _check_slice_count(len(source), name)
    for i, item in enumerate(source):
        yield (
            Path(item) if isinstance(item, str | Path) else read_picture(item, f"{name}, slice {i}")
        )


def _read_pages(path: Path) -> Iterator[DecodedImage]:
    with open_image(path, str(path)) as image:
        count = getattr(image, "n_frames", 1)
        _check_slice_count(count, str(path))
        for page in range(count):
            image.seek(page)
            yield read_picture(image, f"{path}, page {page}")


def _read_mat(path: Path) -> NDArray[np.uint8]:
    from scipy.io import loadmat, matlab, whosmat

    with translate_errors(str(path)), path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 2:
            raise InputError(f"{path}: v7.3 files are not supported; save it with '-v7'")
        shape = {key: shape for key, shape, _ in whosmat(file)}.get("img", ())
        if len(shape) != 3 or shape[2] % 3:
            raise InputError(f"{path}: expected a variable 'img' of H×W×3N values from 0 to 255")
        _check_slice_count(shape[2] // 3, str(path))
        check_size(shape[1], shape[0], str(path))
        packed = loadmat(file, variable_names=["img"])["img"]
    if packed.dtype == np.uint8:
        return packed
    if not (packed.min() >= 0 and packed.max() <= 255):
        raise InputError(f"{path}: the values of 'img' must lie from 0 to 255")
    return np.rint(packed * 255 if packed.max() <= 1 else packed).astype(np.uint8)


def _split_array(array: Any, name: str) -> Sequence[Any]:
    if array.ndim == 4:
        _check_slice_count(len(array), name)
        return list(array)
    if array.ndim == 3 and array.shape[2] % 3 == 0 and array.shape[2] <= 3 * MAX_SLICES:
        height, width, channels = array.shape
        # (N, H, W) grayscale slices have this rank too; packed slices are not that small.
        if min(height, width) > channels // 3:
            return np.split(to_numpy(array), channels // 3, axis=2)
    raise InputError(
        f"{name}: unknown layout {tuple(array.shape)}; "
        "pass (N, H, W, C), (N, C, H, W) or (H, W, 3N)"
    )


def _check_slice_count(count: int, name: str) -> None:
    if not 1 <= count <= MAX_SLICES:
        raise InputError(f"{name}: has {count} slices; a stack holds from 1 to {MAX_SLICES}")
