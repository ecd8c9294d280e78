"""The errors that users are meant to read."""

import difflib
import importlib
import numbers
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """Something the caller gave is wrong. The message names the cause, in one line."""


class NotApplicable(InputError):
    """A method or question does not apply here. The runner skips the pair with this reason."""


class MissingExtra(ImportError):
    """An optional dependency is not installed."""


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a mistyped name, naming the nearest valid one."""
    by_lower_case = {str(option).lower(): option for option in known}
    if not by_lower_case:
        return InputError(f"unknown {kind} {name!r}; there are none to choose from")
    (nearest,) = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0)
    return InputError(f"unknown {kind} {name!r}; the nearest is {by_lower_case[nearest]!r}")


def whole_number(name: str, value: object, least: int) -> int:
    """``value`` as an int, or an error if it is not a whole number of at least ``least``."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def fraction(name: str, value: object) -> float:
    """``value`` as a float, or an error if it is not a number from 0 to 1."""
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise InputError(f"{name} must be from 0 to 1, not {value!r}")
    return float(value)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"needs {module}, which the '{extra}' extra adds: pip install '.[{extra}]' in a clone"
        ) from error
