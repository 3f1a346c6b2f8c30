"""The model registry: each name's class, options, inputs, loss and weights. Imports no torch."""

from __future__ import annotations

import functools
import inspect
import json
import os
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

from salnet.errors import ConfigError, check_choice, check_range

MIN_SIZE, MAX_SIZE = 32, 2048
DEFAULT_INPUT_SIZE = 352
ENTRY_POINT_GROUP = "salnet.models"
NAME_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_DEFAULT_LOSS = "salnet.models.objective:MultiOutputLoss"


@dataclass(frozen=True)
class ModelSpec:
    """Everything that salnet needs to know about a named model.

    Attributes:
        architecture: the class, or `"module:Class"` to import it on first use.
        defaults: the default of each option, `input_size` included.
        inputs: the names of the tensor arguments of `forward`.
        loss: a loss class or factory that takes an optional `term`, or `"module:name"` of one.
        weights: the directory or Hub repository that `pretrained=True` loads.
        bundled: whether the model and its weights are part of the package.
        supports_int8: whether int8 with the bundled calibration images loses at most 0.003 of S.
        option_ranges: inclusive bounds of integer options.
    """

    name: str
    architecture: type | str
    defaults: Mapping[str, Any]
    inputs: tuple[str, ...] = ("images",)
    loss: Callable[..., Any] | str = _DEFAULT_LOSS
    weights: str | os.PathLike[str] | None = None
    bundled: bool = False
    supports_int8: bool = False
    summary: str = ""
    million_parameters: float | None = None
    option_ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)

    def get_model_class(self) -> Any:
        return _resolve(self.architecture)

    def create_loss(self, term: Callable[..., Any] | None = None) -> Any:
        """A callable `(outputs, target)`. `term` replaces the loss of a single map."""
        factory = _resolve(self.loss)
        return factory() if term is None else factory(term)


@dataclass(frozen=True)
class Config:
    """A model name and a value for each of its options: all that is needed to rebuild a model."""

    name: str
    options: dict[str, Any]
    registered: bool = field(default=True, repr=False)

    @classmethod
    def create(cls, name: str, options: Mapping[str, Any]) -> Config:
        """The defaults of the model `name`, overridden by the validated `options`."""
        spec = get_model_spec(name)
        overrides = {key: _validate_option(spec, key, value) for key, value in options.items()}
        return cls(name, {**spec.defaults, **overrides})

    def with_input_size(self, input_size: int) -> Config:
        input_size = _validate_option(self.spec, "input_size", input_size)
        return replace(self, options=self.options | {"input_size": input_size})

    @property
    def spec(self) -> ModelSpec:
        if self.registered:
            return get_model_spec(self.name)
        return ModelSpec(self.name, "", self.options)

    @property
    def input_size(self) -> int:
        """The side of the square that `Predictor` resizes images to."""
        return self.options["input_size"]


MODEL_SPECS: dict[str, ModelSpec] = {}


def register_model[Class: type](
    name: str,
    *,
    input_size: int | None = None,
    loss: Callable[..., Any] | None = None,
    weights: str | os.PathLike[str] | None = None,
    summary: str = "",
    **defaults: Any,
) -> Callable[[Class], Class]:
    """A decorator that registers a `SaliencyModel` subclass, whose keywords become its options.

    Args:
        name: the name for `build`, recipes and config.json.
        input_size: the side of the square that images are resized to.
        loss: a function, module or module class `(outputs, target)`; or a function
            `(logits, target)`, which is summed over the maps. The default is BCE + IoU on each.
        weights: the directory or Hub repository that `build(name, pretrained=True)` loads.
        summary: one line for the model card.
        defaults: option values that replace the constructor's defaults under this name.
    """
    if not isinstance(name, str) or not NAME_PATTERN.fullmatch(name):
        raise ConfigError(
            f'name must consist of letters, digits, ".", "_" and "-", not {name!r}; '
            'write @salnet.register_model("my-net")'
        )
    if input_size is not None:
        defaults["input_size"] = input_size

    def register(model_class: Class) -> Class:
        if not hasattr(model_class, "save_pretrained") or not hasattr(model_class, "forward_all"):
            raise ConfigError(f"{model_class.__name__} must subclass salnet.SaliencyModel")
        takes_stacks = "focal_stacks" in inspect.signature(model_class.forward).parameters  # type: ignore[attr-defined]
        spec = ModelSpec(
            name,
            model_class,
            _get_constructor_defaults(model_class, defaults),
            ("images", "focal_stacks") if takes_stacks else ("images",),
            weights=weights,
            summary=summary,
        )
        if loss is not None:
            spec = replace(spec, loss=functools.partial(_create_registered_loss, loss))
        for key, value in {**spec.defaults, **defaults}.items():
            _validate_option(spec, key, value)
        add_model_spec(spec)
        return model_class

    return register


def add_model_spec(spec: ModelSpec) -> None:
    """Register `spec`. A class may replace its own earlier definition, as in a notebook."""
    if (existing := MODEL_SPECS.get(spec.name)) and (
        existing.bundled
        or existing.get_model_class().__qualname__ != spec.get_model_class().__qualname__
    ):
        raise ConfigError(f"the model name {spec.name!r} is already registered; choose another")
    MODEL_SPECS[spec.name] = spec


def get_model_names() -> list[str]:
    _load_entry_points()
    return list(MODEL_SPECS)


def get_model_spec(name: str) -> ModelSpec:
    if not isinstance(name, str) or name not in MODEL_SPECS:
        try:
            check_choice("model", name, get_model_names())
        except ConfigError as error:
            raise ConfigError(f"{error}, or import the module that registers it") from None
    return MODEL_SPECS[name]


def find_class_spec(model_class: type) -> ModelSpec | None:
    """The first spec that was registered for exactly this class."""
    path = f"{model_class.__module__}:{model_class.__qualname__}"
    return next((s for s in MODEL_SPECS.values() if s.architecture in (model_class, path)), None)


@functools.cache
def _load_entry_points() -> None:
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:  # one broken package must not hide the other models
            warnings.warn(f"cannot import {entry_point.value}: {error!r}", stacklevel=2)


def _resolve(reference: Any) -> Any:
    return resolve_name(reference) if isinstance(reference, str) else reference


def _create_registered_loss(loss: Callable[..., Any], term: object = None) -> Any:
    """`term` applies only to a class that has such a parameter, as `LC3NetLoss` does."""
    parameters = list(inspect.signature(loss).parameters)
    if isinstance(loss, type):
        return loss(term=term) if term and "term" in parameters else loss()
    return _resolve(_DEFAULT_LOSS)(loss) if parameters[:1] == ["logits"] else loss


def _get_constructor_defaults(model_class: type, overrides: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {"input_size": DEFAULT_INPUT_SIZE}
    for key, parameter in inspect.signature(model_class).parameters.items():
        default = overrides.get(key, parameter.default)
        if default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
            raise ConfigError(
                f"each parameter of {model_class.__name__} must be a keyword with a default, "
                f"so that config.json can store it; {parameter} is not"
            )
        defaults[key] = default
    defaults.pop("pretrained_encoder", None)  # it selects initial weights, not the architecture
    return defaults | {"input_size": overrides.get("input_size", defaults["input_size"])}


def _validate_option(spec: ModelSpec, key: str, value: Any) -> Any:
    """`value` as the type of the option's default, or a `ConfigError`."""
    check_choice(f"{spec.name} option", key, spec.defaults)
    if bounds := {**spec.option_ranges, "input_size": (MIN_SIZE, MAX_SIZE)}.get(key):
        check_range(key, value, *bounds, integer=True)
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{key} must be a value that JSON can store, not {value!r}") from error
    expected_type = type(spec.defaults[key])
    if {type(value), expected_type} == {list, tuple}:
        return expected_type(value)
    is_number = not bounds and {type(value), expected_type} == {int, float}
    if not (is_number or type(value) is expected_type or spec.defaults[key] is None):
        raise ConfigError(f"{key} must be a {expected_type.__name__}, not {value!r}")
    return value


def _add_lc3net(name: str, encoder: str, width: int, input_size: int, **fields: Any) -> None:
    defaults = {"encoder": encoder, "width": width, "input_size": input_size}
    add_model_spec(
        ModelSpec(
            name,
            "salnet.models.lc3net:LC3Net",
            defaults | {"stages": 3, "fcb": True, "dcm_up": True, "dcm_down": True},
            loss="salnet.losses:LC3NetLoss",
            bundled=True,
            option_ranges={"width": (1, 512), "stages": (1, 3)},
            **fields,
        )
    )


# The bundled models name their classes by import path, so that listing them imports no torch.
_add_lc3net(
    "lc3net",
    encoder="resnet50.tv_in1k",
    width=64,
    input_size=352,
    summary="LC³Net as in the paper, on ResNet-50",
    million_parameters=30.9,
    supports_int8=True,
)
_add_lc3net(
    "lc3net-dinov2",
    encoder="vit_small_patch14_dinov2.lvd142m",
    width=32,
    input_size=384,
    summary="LC³Net on DINOv2 ViT-S/14: the most accurate that needs no download",
    million_parameters=24.7,
    supports_int8=True,
)
_add_lc3net(
    "lc3net-dinov2-large",
    encoder="vit_large_patch14_reg4_dinov2.lvd142m",
    width=32,
    input_size=512,
    summary="LC³Net on DINOv2 ViT-L/14",
    million_parameters=308.3,
)
_add_lc3net(
    "lc3net-lite",
    encoder="mobilenetv3_large_100.ra_in1k",
    width=16,
    input_size=320,
    summary="LC³Net on MobileNetV3: the fastest",
    million_parameters=3.4,
)
add_model_spec(
    ModelSpec(
        "sri-net",
        "salnet.models.srinet:SRINet",
        {"encoder": "resnet50.tv_in1k", "width": 64, "input_size": 256},
        inputs=("images", "focal_stacks"),
        loss="salnet.losses:SRINetLoss",
        bundled=True,
        summary="SRI-Net, for an image with its focal stack",
        million_parameters=51.7,
        option_ranges={"width": (1, 512)},
    )
)
