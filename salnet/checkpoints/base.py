"""Base checkpoints: a pinned weights file that supplies the tensors which a checkpoint omits."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from salnet.errors import ConfigError, check_range
from salnet.registry import MODEL_SPECS, Config

_MAX_PREFIX_COUNT = 8


@dataclass(frozen=True)
class Base:
    """A model.safetensors file. Only its tensors are read, so a base has no base of its own.

    Attributes:
        source: a bundled model's name, or `timm/<encoder>` for the encoder's Hub repository.
        sha256: the hash of the file.
        size: its length in bytes.
        prefixes: for a key prefix of the model, the prefix of the same tensors in the file.
        revision: the Hub commit; None for a bundled model.
    """

    source: str
    sha256: str
    size: int
    prefixes: dict[str, str]
    revision: str | None = None

    @classmethod
    def from_json(cls, document: Any, config: Config) -> Base:
        """Validate an untrusted declaration. It can name no path and no other repository."""
        try:
            base = cls(**document)
        except TypeError as error:
            raise ConfigError(f"base is malformed: {error}") from error
        timm_repository = f"timm/{config.options.get('encoder')}"
        if base.source == timm_repository and _matches(r"timm/\w[\w.-]*", base.source):
            if not _matches("[0-9a-f]{40}", base.revision):
                raise ConfigError(f"base.revision must be a commit hash, not {base.revision!r}")
        elif base.source not in [name for name, spec in MODEL_SPECS.items() if spec.bundled]:
            raise ConfigError(
                f"base.source must be a bundled model or {timm_repository}, not {base.source!r}"
            )
        elif base.revision is not None:
            raise ConfigError("base.revision must be null for a bundled model")
        if not _matches("[0-9a-f]{64}", base.sha256):
            raise ConfigError(f"base.sha256 must be 64 hexadecimal digits, not {base.sha256!r}")
        check_range("base.size", base.size, 1, 10**12, integer=True)
        if (
            not isinstance(base.prefixes, dict)
            or len(base.prefixes) > _MAX_PREFIX_COUNT
            or not all(isinstance(prefix, str) for prefix in base.prefixes.values())
        ):
            raise ConfigError(f"base.prefixes must map at most {_MAX_PREFIX_COUNT} key prefixes")
        return base


def _matches(pattern: str, value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value) is not None


SHARED_ENCODER_PREFIXES = {"encoder.": "encoder.", "focal_encoder.": "encoder."}
TIMM_PREFIXES = {"encoder.trunk.": ""}

# Format 1 cannot declare a base. The one such checkpoint that has a base, the sri-net that was
# bundled with salnet 0.1, is recognized by its record's digest and its weights file's size.
# A complete save of that model has the same digest.
FORMAT_1_BASES = {
    ("3a23ba42c4a61549240795a250393e57e2e9ac624754539c16f0c4ca6474691b", 13_404_420): Base(
        "lc3net",
        "ed30109cc8d502c9c2a2b25ef0977c2bf5f0ef69439b49dad87d0c0cc8172899",
        31_648_672,
        SHARED_ENCODER_PREFIXES,
    )
}
