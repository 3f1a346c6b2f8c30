"""The `options` of an edge refiner's recipe."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from salnet.errors import ConfigError, check_choice, check_range


@dataclass(frozen=True)
class RefinerOptions:
    widths: list[int] = field(default_factory=lambda: [16, 32, 48, 64])
    scene_count: int = 10_000
    """An epoch is this many crops."""
    scene_size: int = 320
    saliency_model: str = "lc3net-lite"
    """The model whose maps the refiner learns to correct."""

    def __post_init__(self) -> None:
        if not isinstance(self.widths, list) or not 1 <= len(self.widths) <= 8:
            raise ConfigError(f"widths must be a list of 1 to 8 integers, not {self.widths!r}")
        for width in self.widths:
            check_range("each of widths", width, 1, 512, integer=True)
        check_range("scene_count", self.scene_count, 1, 10**7, integer=True)
        check_range("scene_size", self.scene_size, 64, 2048, integer=True)
        if not isinstance(self.saliency_model, str):
            raise ConfigError(f"saliency_model must be a str, not {self.saliency_model!r}")

    @classmethod
    def from_dict(cls, options: dict[str, Any]) -> Self:
        for key in options:
            check_choice("option", key, [spec.name for spec in fields(cls)])
        return cls(**options)
