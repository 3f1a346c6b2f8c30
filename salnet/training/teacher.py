"""A teacher's outputs, computed once and stored on disk: soft masks, and its encoder's features."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from salnet._internal.atomic import atomic_write_path
from salnet._internal.precision import mixed_precision
from salnet._internal.progress import create_progress_bar
from salnet._internal.threads import get_cpu_count, map_in_order
from salnet.checkpoints.record import compute_weights_hash
from salnet.data import Sample, read_picture
from salnet.errors import ConfigError
from salnet.training.samples import hash_files
from salnet.zoo.factory import from_pretrained

_MAX_FEATURE_INPUT_SIZE = 384
_FEATURE_STRIDE = 16
_STATISTICS_IMAGE_COUNT = 512


class Teacher:
    """Results are stored under hashes of the weights and the images, so runs can share them."""

    def __init__(
        self,
        source: str,
        cache_directory: Path,
        device: torch.device,
        autocast_dtype: torch.dtype | None,
        *,
        progress: bool,
    ) -> None:
        self.model: Any = from_pretrained(source)
        if self.model.config.spec.inputs != ("images",):
            raise ConfigError(f"teacher {source} must be a model that takes images alone")
        weights_hash = compute_weights_hash(self.model.state_dict())
        self.directory = cache_directory / f"{weights_hash[:16]}-{self.model.config.input_size}"
        self.directory.mkdir(parents=True, exist_ok=True)
        self.device, self.autocast_dtype, self.progress = device, autocast_dtype, progress
        self.model.to(device).to(memory_format=torch.channels_last)
        for module in self.model.modules():
            if autocast_dtype and isinstance(module, torch.nn.Linear):
                module.to(autocast_dtype)  # autocast would convert these on every call

    @torch.no_grad()
    def label_images(self, paths: Sequence[Path]) -> list[Sample]:
        """A sample for each image, whose soft mask is the mean over a horizontal flip."""
        size = self.model.config.input_size
        samples = [
            Sample(path.name, path, self.directory / f"{hash_files([path])[:32]}.png")
            for path in paths
        ]

        def predict_masks(paths: list[Path]) -> Iterator[NDArray[np.uint8]]:
            for images in self._read_batches(paths, size, "labelling"):
                with mixed_precision(self.device, self.autocast_dtype):
                    logits = self.model(images).float() + self.model(images.flip(3)).flip(3)
                yield from ((logits[:, 0] / 2).sigmoid() * 255).round().byte().cpu().numpy()

        def write_mask(job: tuple[Sample, NDArray[np.uint8]]) -> None:
            with atomic_write_path(job[0].mask) as partial:
                Image.fromarray(job[1]).save(partial, "PNG", compress_level=1)

        with FileLock(self.directory / "lock"):
            missing = [sample for sample in samples if not sample.mask.exists()]
            jobs = zip(missing, predict_masks([sample.image for sample in missing]), strict=True)
            list(map_in_order(write_mask, jobs, min(get_cpu_count(), 4), 64))
        return samples

    @torch.no_grad()
    def extract_features(self, paths: Sequence[Path], channel_count: int) -> NDArray[np.int8]:
        """Centered features (image, h, w, C), mapped from disk. Only their directions are kept.

        With a `channel_count`, they are that many principal components.
        """
        if not hasattr(self.model, "encoder"):
            raise ConfigError("the teacher has no encoder to distill from; set hint_weight=0")
        path = self.directory / f"{hash_files(paths)[:32]}-{channel_count}.npy"
        with FileLock(self.directory / "lock"):
            if not path.exists():
                self._write_features(path, paths, channel_count)
        return np.load(path, mmap_mode="r")

    def _write_features(self, path: Path, paths: Sequence[Path], channel_count: int) -> None:
        subset = paths[:: -(-len(paths) // _STATISTICS_IMAGE_COUNT)]
        sample = torch.cat(list(self._encode_images(subset)))
        vectors = sample.flatten(0, 2)
        mean, projection = vectors.mean(0), torch.eye(vectors.shape[1], device=self.device)
        if channel_count:
            variances, axes = (x[..., -channel_count:] for x in torch.linalg.eigh(vectors.T.cov()))
            # Half whitening keeps the leading components from dominating the cosine.
            projection = axes * variances.clamp_min(1e-4 * variances[-1] + 1e-12) ** -0.25
        shape = len(paths), *sample.shape[1:3], projection.shape[1]
        header = {"descr": "|i1", "fortran_order": False, "shape": shape}
        with atomic_write_path(path, durable=True) as partial, partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for features in self._encode_images(paths):
                directions = F.normalize((features - mean) @ projection, torch.inf, dim=3)
                file.write((directions * 127).round().char().cpu().numpy().tobytes())

    def _encode_images(self, paths: Sequence[Path]) -> Iterator[Tensor]:
        """Batches of the encoder's last features, as float32 (B, h, w, C)."""
        size = min(self.model.config.input_size, _MAX_FEATURE_INPUT_SIZE)
        for images in self._read_batches(paths, size, "teacher features"):
            with mixed_precision(self.device, self.autocast_dtype):
                features = self.model.encoder.forward_last_feature(images)
            side = -(-size // _FEATURE_STRIDE)
            yield F.interpolate(features.float(), side, mode="bilinear").movedim(1, 3)

    def _read_batches(self, paths: Sequence[Path], size: int, label: str) -> Iterator[Tensor]:
        def read_batch(batch: tuple[Path, ...]) -> Tensor:
            images = [read_picture(path).scaled((size, size)) for path in batch]
            return torch.from_numpy(np.array(images))

        batches = list(batched(paths, 2 if self.device.type == "cpu" else 32, strict=False))
        decoded = map_in_order(read_batch, batches, min(get_cpu_count(), 8))
        for pixels in create_progress_bar(
            decoded, enabled=self.progress and bool(batches), desc=label, total=len(batches)
        ):
            yield pixels.to(self.device).movedim(3, 1) / 255
