"""A recipe: everything that decides which weights a run ends with."""

import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from salnet.checkpoints.refiner import REFINER_NAME
from salnet.errors import ConfigError, check_choice, check_range
from salnet.registry import MAX_SIZE, MIN_SIZE, Config
from salnet.training.refiner.options import RefinerOptions
from salnet.training.state import STATE, load_progress

_RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
_CHOICES = {
    "optimizer": ("adamw", "sgd", "rmsprop"),
    "loss": ("bce", "bce_iou", "structure"),
    "precision": ("auto", "float32", "bfloat16"),
}
_RANGES: dict[str, tuple[float, float]] = {
    "hint_weight": (0.0, 1e6),
    "hint_channels": (0, 65536),
    "unlabelled_share": (0.0, 0.95),
    "lora_rank": (0, 1024),
    "epochs": (1e-6, 1e6),
    "minutes": (0.0, 1e6),
    "layer_decay": (0.01, 1.0),
    "drop_path": (0.0, 0.9),
    "zoom_out": (0.0, 1.0),
    "rotate": (0.0, 1.0),
    "noise": (0.0, 1.0),
    "batch_size": (1, 65536),
    "accumulate": (1, 65536),
    "lr": (0.0, 10.0),
    "encoder_lr": (0.0, 10.0),
    "weight_decay": (0.0, 1.0),
    "momentum": (0.0, 0.999),
    "clip": (0.0, 1e6),
    "warmup": (0.0, 1.0),
    "decay": (0.0, 1.0),
    "drop_after": (0.0, 1e6),
    "average": (0.0, 0.99999),
    "blend": (0.0, 0.99),
    "crop": (0.0, 0.45),
    "recolour": (0.0, 1.0),
    "clutter": (0.0, 1.0),
    "repeat_small": (0.0, 1.0),
    "negatives": (0.0, 1.0),
    "shapes": (0.0, 1.0),
    "silent_stacks": (0.0, 1.0),
    "holdout": (0.0, 0.5),
    "validations": (0, 100_000),
    "seed": (0, 2**32),
}


@dataclass(frozen=True)
class Phase:
    """A part of the run, of relative length `share`. Each step draws its side from `sizes`."""

    share: float
    sizes: list[int]


@dataclass(frozen=True)
class Recipe:
    """The keys of a recipe file. docs/training.md explains each one."""

    model: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    init: str = "pretrained-encoder"
    borrow: str = ""
    teacher: str = ""
    hint_weight: float = 1.0
    hint_channels: int = 0
    unlabelled_share: float = 0.5
    lora_rank: int = 0
    freeze: list[str] = field(default_factory=list)
    freeze_norms: bool = False
    epochs: float = 10.0
    minutes: float = 0.0
    phases: list[Phase] = field(default_factory=list)
    batch_size: int = 8
    accumulate: int = 1
    optimizer: str = "adamw"
    lr: float = 2e-3
    encoder_lr: float = 1e-4
    layer_decay: float = 1.0
    weight_decay: float = 0.02
    drop_path: float = 0.0
    momentum: float = 0.9
    clip: float = 0.0
    warmup: float = 0.04
    decay: float = 0.7
    drop_after: float = 0.0
    average: float = 0.0
    blend: float = 0.0
    loss: str = "bce_iou"
    precision: str = "auto"
    flip: bool = True
    crop: float = 0.1
    zoom_out: float = 0.0
    rotate: float = 0.0
    recolour: float = 0.0
    noise: float = 0.0
    clutter: float = 0.0
    repeat_small: float = 0.0
    negatives: float = 0.0
    shapes: float = 0.0
    invent_stacks: bool = False
    silent_stacks: float = 0.0
    holdout: float = 0.02
    validations: int = 5
    seed: int = 0
    datasets: list[str] = field(default_factory=list)
    data_terms: str = ""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            kind = getattr(spec.type, "__origin__", spec.type)
            if spec.name in _RANGES:
                check_range(spec.name, value, *_RANGES[spec.name], integer=kind is int)
            elif spec.name in _CHOICES:
                check_choice(spec.name, value, _CHOICES[spec.name])
            elif not isinstance(value, kind):  # type: ignore[arg-type]
                raise ConfigError(f"{spec.name} must be a {kind.__name__}, not {value!r}")  # type: ignore[union-attr]
        if self.model == REFINER_NAME:
            RefinerOptions.from_dict(self.options)
        elif self.model:
            Config.create(self.model, self.options)
        elif not self.starts_from_checkpoint:
            raise ConfigError("a recipe needs a model to build, or a checkpoint as its init")
        if self.borrow and self.starts_from_checkpoint:
            raise ConfigError("borrow is for a new model; this init brings all of its own weights")
        if self.blend and not self.starts_from_checkpoint:
            raise ConfigError("blend mixes in the starting weights, so init must be a checkpoint")
        if self.silent_stacks and not self.invent_stacks:
            raise ConfigError(
                "silent_stacks is a fraction of synthetic stacks; set invent_stacks too"
            )
        for phase in self.phases:
            check_range("a phase's share", phase.share, 1e-6, 1e6)
            if not isinstance(phase.sizes, list) or not phase.sizes:
                raise ConfigError(f"a phase's sizes must be a list of sides, not {phase.sizes!r}")
            for size in phase.sizes:
                check_range("a phase's size", size, MIN_SIZE, MAX_SIZE, integer=True)

    @property
    def starts_from_checkpoint(self) -> bool:
        return self.init not in ("pretrained-encoder", "random")


def list_recipes() -> list[str]:
    """The names of the recipes that ship with salnet."""
    return sorted(path.stem for path in _RECIPE_DIRECTORY.glob("*.toml"))


def load_recipe(source: str | Path, **overrides: Any) -> Recipe:
    """A bundled recipe, a TOML file or a run directory's recipe, with `overrides` for its keys.

    An `options` override is merged into the recipe's own. An `epochs` override clears `minutes`.
    """
    keys = _read_keys(source)
    if "epochs" in overrides:
        keys.pop("minutes", None)
    if isinstance(keys.get("options"), dict) and isinstance(overrides.get("options"), dict):
        overrides["options"] = keys["options"] | overrides["options"]
    keys |= overrides
    for key in keys:
        check_choice("recipe key", key, [spec.name for spec in fields(Recipe)])
    try:
        keys["phases"] = [p if isinstance(p, Phase) else Phase(**p) for p in keys.get("phases", [])]
    except TypeError:
        raise ConfigError("phases must be a list such as [{share = 1, sizes = [320]}]") from None
    return Recipe(**keys)


def _read_keys(source: str | Path) -> dict[str, Any]:
    path = Path(source)
    if source not in list_recipes() and (path / STATE).is_file():
        stored = load_progress(path).run
        return {spec.name: stored[spec.name] for spec in fields(Recipe) if spec.name in stored}
    if path.suffix.lower() != ".toml":
        check_choice("recipe", str(source), list_recipes())
        path = _RECIPE_DIRECTORY / f"{source}.toml"
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: cannot be read as UTF-8 TOML: {error}") from error
