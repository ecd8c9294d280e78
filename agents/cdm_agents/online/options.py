"""Checks on what an agent is given."""

import math
import numbers
from collections.abc import Callable

from cdm_envs.core.errors import InputError
from cdm_envs.core.method import Need, Task


def number(name: str, value: object, most: float = math.inf, positive: bool = False) -> float:
    """``value`` as a float, or an error if it is not finite and from 0 to ``most``."""
    given = float(value) if isinstance(value, numbers.Real) else math.nan
    if not (math.isfinite(given) and 0 <= given <= most) or (positive and given == 0):
        least = "above 0" if positive else "of at least 0"
        limit = "" if most == math.inf else f" and at most {most:g}"
        raise InputError(f"{name} must be a number {least}{limit}, not {value!r}")
    return given


def number_or_none(
    name: str, value: object, most: float = math.inf, positive: bool = False
) -> float | None:
    return None if value is None else number(name, value, most, positive)


def at_most(limit: int, what: str, size: Callable[[Task], int]) -> Need:
    """Refuses a task that would not fit in memory."""
    return Need(f"{what} to be at most {limit:,}", lambda task: size(task) <= limit)
