"""The errors that salnet expects. The command line prints each as one line."""

import difflib
import importlib
from collections.abc import Collection
from types import ModuleType


class SalnetError(Exception):
    """Base of every error that salnet raises deliberately."""


class InputError(SalnetError, ValueError):
    """An image, mask, focal stack or directory cannot be used."""


class ConfigError(SalnetError, ValueError):
    """A name, option, device or recipe is not valid."""


class CheckpointError(SalnetError):
    """Weights cannot be found, read or published."""


class TrainingError(SalnetError):
    """A training run cannot continue."""


class MissingExtraError(SalnetError, ImportError):
    """A feature needs an optional dependency."""


def check_choice(kind: str, value: object, valid: Collection[str]) -> None:
    """Raise a `ConfigError` that lists the valid names, unless `value` is one of them."""
    if isinstance(value, str) and value in valid:
        return
    close = difflib.get_close_matches(str(value), list(valid), n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise ConfigError(f"unknown {kind} {value!r}{hint}; choose from {', '.join(valid)}")


def check_range(
    name: str, value: object, low: float, high: float, *, integer: bool = False
) -> None:
    """Raise a `ConfigError` unless `value` is a number in [low, high].

    With `integer`, it must be an integer.
    """
    expected_type = int if integer else int | float
    if isinstance(value, bool) or not isinstance(value, expected_type) or not low <= value <= high:  # type: ignore[operator]
        kind = "a whole number" if integer else "a number"
        raise ConfigError(f"{name} must be {kind} from {low} to {high}, not {value!r}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module}, from salnet's {extra!r} extra: "
            f'run pip install ".[{extra}]" in a clone of salnet'
        ) from error
