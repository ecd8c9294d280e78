"""Questions that part a unit's own action from everyone else's (Hudgens and Halloran, 2008).

Each compares values of one form: a unit's expected return when it takes one action at every step
while the others follow a policy, averaged over the units. The others act independently, each on
what it sees, as in Tchetgen Tchetgen and VanderWeele (2012). Effects are treated less untreated,
which is the reverse of the papers' sign. Their overall effect is ``Effect(policy, baseline)``.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import fraction
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.question import Question


@dataclass
class Coverage(Policy):
    """Treats each unit with the same chance, whatever it sees."""

    share: float
    timed = False
    constant = True

    def __post_init__(self) -> None:
        fraction("coverage", self.share)

    def decide(self, seen: Seen) -> Array:
        return np.tile([1.0 - self.share, self.share], (len(seen), 1))

    def __repr__(self) -> str:
        return self.name or f"Coverage({self.share:g})"


class Arm(NamedTuple):
    """One term of an effect: a unit takes action ``own`` while the rest follow ``others``."""

    weight: float
    own: int
    others: Policy


@dataclass(frozen=True, repr=False)
class DirectEffect(Question):
    """The effect on a unit of treating it, while the others follow ``policy``."""

    policy: Any
    gamma: float | None = None
    horizon: float | None = None

    def arms(self) -> list[Arm]:
        return [Arm(1.0, 1, self.policy), Arm(-1.0, 0, self.policy)]


@dataclass(frozen=True, repr=False)
class SpilloverEffect(Question):
    """The effect on an untreated unit of the others' following ``policy``, not ``baseline``."""

    policy: Any
    baseline: Any
    gamma: float | None = None
    horizon: float | None = None

    def arms(self) -> list[Arm]:
        return [Arm(1.0, 0, self.policy), Arm(-1.0, 0, self.baseline)]


@dataclass(frozen=True, repr=False)
class TotalEffect(Question):
    """Treated among others who follow ``policy``, against untreated among ``baseline``.

    It is the direct effect under ``policy`` plus the spillover effect.
    """

    policy: Any
    baseline: Any
    gamma: float | None = None
    horizon: float | None = None

    def arms(self) -> list[Arm]:
        return [Arm(1.0, 1, self.policy), Arm(-1.0, 0, self.baseline)]


UnitEffect = DirectEffect | SpilloverEffect | TotalEffect
