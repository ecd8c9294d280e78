"""The two-stage trials of Chakraborty, Murphy and Strecher (2010)."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.model import Gamma, Model, parameter
from cdm_envs.core.noise import normal
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.role import Role
from cdm_envs.envs.closed_forms import expit, final_discount
from cdm_envs.envs.coins import coin, toss

STAGE, O1, A1, O2 = range(4)


class Coefficients(NamedTuple):
    """The paper's γ₃, γ₅, γ₆, γ₇, δ₁ and δ₂. Its other γs are 0 in every example."""

    first: float
    second: float
    second_by_o2: float
    second_by_a1: float
    o2_by_o1: float
    o2_by_a1: float


EXAMPLES = {
    1: Coefficients(0.0, 0.0, 0.0, 0.0, 0.5, 0.5),
    2: Coefficients(0.0, 0.01, 0.0, 0.0, 0.5, 0.5),
    3: Coefficients(-0.5, 0.5, 0.0, 0.5, 0.5, 0.5),
    4: Coefficients(-0.5, 0.5, 0.0, 0.49, 0.5, 0.5),
    5: Coefficients(-0.5, 1.0, 0.5, 0.5, 1.0, 0.0),
    6: Coefficients(-0.5, 0.25, 0.5, 0.5, 0.1, 0.1),
}


def _contrast(c: Coefficients, a1: Any, o2: Any) -> Any:
    return c.second + c.second_by_o2 * o2 + c.second_by_a1 * a1


def _first_action_value(c: Coefficients, o1: float, a1: float) -> float:
    high = expit(c.o2_by_o1 * o1 + c.o2_by_a1 * a1)
    return c.first * a1 + high * abs(_contrast(c, a1, 1)) + (1 - high) * abs(_contrast(c, a1, -1))


class NonRegularDTR(Model):
    """Two randomised stages, where the second treatment may make no difference to some patients.

    After Chakraborty, Murphy and Strecher (2010), "Inference for non-regular parameters in optimal
    dynamic treatment regimes". Only example 3's constants were confirmed against the authors' code.
    Actions 0 and 1 are the paper's -1 and +1. O₁ and both logged treatments are fair ±1, and O₂ is
    +1 with chance expit(δ₁O₁ + δ₂A₁). The outcome, paid at the end, is γ₃A₁ + A₂C plus standard
    normal noise, where C = γ₅ + γ₆O₂ + γ₇A₁.

    Where C can be 0, the first stage's coefficients are not smooth in the second's, and the usual
    intervals for them fail. C is always 0 in example 1, for half of the patients in example 3 and
    for a quarter in example 5. Examples 2 and 4 are near misses of 1 and 3, and 6 is regular.

    The observation is the stage, ``o1``, ``a1`` and ``o2``, each ±1, or 0 until it is known.

    The optimal action values, and the value of every policy that an agent could follow, are exact.
    """

    example: int = parameter(3, "Which of the six examples.", 1, 6)
    horizon: int = parameter(2, "Number of stages.", 2, 2)
    gamma: Gamma = 1.0

    staged = True

    @cached_property
    def coefficients(self) -> Coefficients:
        return EXAMPLES[self.example]

    def variables(self) -> dict[str, Role]:
        return dict.fromkeys(("stage", "o1", "a1", "o2"), Role.OBSERVED)

    def start(self, state: Array, noise: int) -> None:
        state[O1] = 2 * coin(noise, 0, 0.5) - 1

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        return toss(noise, 0.5)

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        c, sign = self.coefficients, 2 * action - 1
        state[STAGE] = t + 1
        if t == 0:
            state[A1] = sign
            state[O2] = 2 * coin(noise, 0, expit(c.o2_by_o1 * state[O1] + c.o2_by_a1 * sign)) - 1
            return 0.0, False
        mean = c.first * state[A1] + sign * _contrast(c, state[A1], state[O2])
        return mean + normal(noise, 0), True

    def assumptions(self) -> frozenset[Assumption]:
        return STANDARD

    def graph(self) -> list[tuple[str, str]]:
        return [("o1", "o2"), ("a1", "o2"), ("a1", "reward"), ("o2", "reward"), ("a2", "reward")]

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        discount, c = final_discount(2, 0, gamma, horizon), self.coefficients
        if horizon < 2:
            return 0.0
        paths = np.indices((2, 2, 2)).reshape(3, -1)
        (o1, a1, o2), zeros = 2.0 * paths - 1, np.zeros(8)
        opening = np.column_stack([zeros, o1, zeros, zeros])
        first = Seen(self.spaces, opening, np.zeros(8, np.int64), policy.first_memory(8))
        chance = policy.probabilities(first)[np.arange(8), paths[1]] / 2
        chance *= special.expit(o2 * (c.o2_by_o1 * o1 + c.o2_by_a1 * a1))
        memory = policy.remember(first, paths[1], zeros) if policy.has_memory else None
        second = Seen(self.spaces, np.column_stack([zeros + 1, o1, a1, o2]), first.t + 1, memory)
        a2 = policy.probabilities(second) @ [-1, 1]
        return discount * chance @ (c.first * a1 + a2 * _contrast(c, a1, o2))

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        values = [[_first_action_value(self.coefficients, o, a) for a in (-1, 1)] for o in (-1, 1)]
        return final_discount(2, 0, gamma, horizon) * np.max(values, axis=1).mean()

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        c, sign = self.coefficients, 2 * action - 1
        if t == 0:
            return final_discount(2, 0, gamma, horizon) * _first_action_value(c, state[O1], sign)
        return c.first * state[A1] + sign * _contrast(c, state[A1], state[O2])
