"""Questions: put to a method, which sees a log, and to the truth, which sees the model."""

import math
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from cdm_envs.core.errors import InputError, fraction, whole_number
from cdm_envs.core.policies import as_policy


class Timed(Protocol):
    """A model or a log: each has its own discount and horizon."""

    @property
    def gamma(self) -> float: ...
    @property
    def horizon(self) -> int: ...
    @property
    def ends_at_horizon(self) -> bool: ...


class Question:
    """Base of the questions, which are dataclasses. Fields named for policies become policies."""

    gamma: float | None = None
    horizon: float | None = None

    def __post_init__(self) -> None:
        for name in ("policy", "baseline"):
            optional = getattr(type(self), name, ...) is None
            if hasattr(self, name) and not (optional and getattr(self, name) is None):
                object.__setattr__(self, name, as_policy(getattr(self, name)))
        if self.gamma is not None:
            fraction("gamma", self.gamma)
        if self.horizon not in (None, math.inf):
            object.__setattr__(self, "horizon", whole_number("horizon", self.horizon, 1))

    def timing(self, source: Timed) -> tuple[float, Any]:
        """The discount and the horizon (an int, or ``math.inf``) to use on a model or log."""
        gamma = source.gamma if self.gamma is None else self.gamma
        horizon = source.horizon if self.horizon is None else self.horizon
        if source.ends_at_horizon:
            horizon = min(horizon, source.horizon)
        if horizon == math.inf and gamma == 1:
            raise InputError("an infinite horizon needs gamma below 1")
        return float(gamma), horizon

    def distance(self, found: Any, true: Any) -> float:
        """How far an answer of many entries is from the true one: the root mean square error."""
        if np.shape(found) != np.shape(true):
            raise InputError(f"{self!r} needs shape {np.shape(true)}, not {np.shape(found)}")
        return float(np.sqrt(np.mean(np.square(np.subtract(found, true, dtype=float)))))

    def scores(self, found: Any, true: Any) -> dict[str, float]:
        """What a study records of an ``Estimate`` of many entries, given the true one."""
        return {"error": self.distance(found.value, true.value)}

    def __repr__(self) -> str:
        shown = [
            f"{field.name}={_short(value)}" if field.default is None else _short(value)
            for field in fields(self)  # type: ignore[arg-type]
            if (value := getattr(self, field.name)) is not None
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def _short(value: Any) -> str:
    shape = getattr(value, "shape", ())
    return f"<{'×'.join(map(str, shape))} array>" if shape else repr(value)


@dataclass(frozen=True, repr=False)
class Value(Question):
    """The expected discounted sum of rewards under a policy; under interference, per unit."""

    policy: Any
    gamma: float | None = None
    horizon: float | None = None

    def contrast(self) -> list[tuple[float, Any]]:
        """The question as a weighted sum of policies' values."""
        return [(1.0, self.policy)]


@dataclass(frozen=True, repr=False)
class Effect(Question):
    """The value of ``policy`` less the value of ``baseline``."""

    policy: Any
    baseline: Any
    gamma: float | None = None
    horizon: float | None = None

    def contrast(self) -> list[tuple[float, Any]]:
        """The question as a weighted sum of policies' values."""
        return [(1.0, self.policy), (-1.0, self.baseline)]


@dataclass(frozen=True, repr=False)
class OptimalValue(Question):
    """The best value of any policy that sees what an agent sees: its observations and rewards."""

    gamma: float | None = None
    horizon: float | None = None
