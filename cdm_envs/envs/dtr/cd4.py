"""When to start treating HIV, in two stages."""

import math
from typing import Any, Literal

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.model import Gamma, Model, parameter
from cdm_envs.core.noise import normal
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.envs.closed_forms import expit, final_discount, mean_positive_part
from cdm_envs.envs.coins import toss

STAGE, FIRST, TREATED, SECOND = range(4)
MEAN, GROWTH, SCATTER = 450.0, 1.25, 60.0
FIRST_THRESHOLD, SECOND_THRESHOLD = 250.0, 360.0


def _loss(contrast: float, action: float) -> float:
    return max(0.0, -contrast if action else contrast)


def _mean_outcome(first: float, treated: float) -> float:
    """With the second decision made at its best."""
    return 400 + 1.6 * first - _loss(FIRST_THRESHOLD - first, treated)


def _second_loss(state: Array, action: int, continues: bool) -> float:
    if continues and state[TREATED]:
        return 0.0
    return _loss(2 * (SECOND_THRESHOLD - state[SECOND]), action)


def _misses(mean: float, spread: float, threshold: float, folded: bool) -> Array:
    """How far a normal count, or its size, falls below and rises above a threshold, on average."""
    above = mean_positive_part(mean - threshold, spread)
    if folded:
        above += mean_positive_part(-mean - threshold, spread)
        mean += 2 * mean_positive_part(-mean, spread)
    return np.array([above - (mean - threshold), above])


def optimal(observations: Array) -> Array:
    """Treat below 250 at the first stage, and below 360 at the second."""
    stage, first, _, second = observations.T
    return np.where(stage == 0, first < FIRST_THRESHOLD, second < SECOND_THRESHOLD).astype(int)


class CD4(Model):
    """Two decisions on whether to treat HIV, each after a count of CD4 cells.

    The first count L₁ is normal with mean 450, and the second, L₂, has mean 1.25 L₁ and standard
    deviation 60. Logged patients are treated with chance expit(2 - 0.006 L₁), and then
    expit(0.8 - 0.004 L₂). The outcome, paid at the end, has standard deviation 60 and mean
    400 + 1.6 L₁, less the size of each stage's contrast where the decision was wrong. The contrasts
    are 250 - L₁ and 720 - 2 L₂, so ``optimal`` treats below 250, then below 360, and is worth 1120.
    The mean outcome has kinks, which bias Q-learning with linear models but not A-learning.

    Version ``"b"`` is after Moodie, Richardson and Stephens (2007) and Schulte, Tsiatis, Laber and
    Davidian (2014); its constants are unconfirmed. Version ``"a"`` is that of Zhang, Tsiatis, Laber
    and Davidian (2013). There a started treatment continues whatever the action, with no second
    loss, and is always logged as action 1, so overlap fails for policies that would stop it. Its
    counts and loss-free outcome are replaced by their sizes, which adds 0.18 to the optimum.

    The observation is the stage, the first count, the first treatment and the second count. The
    last two are 0 until they are known.

    The optimal action values, the optimum and the values of policies that ignore what they see are
    in closed form. Other values are Monte Carlo, free of the outcome's noise.
    """

    version: Literal["a", "b"] = parameter("b", "In a, a started treatment continues; not in b.")
    spread: float = parameter(150.0, "Standard deviation of the first count.", 1, 200)
    horizon: int = parameter(2, "Number of stages.", 2, 2)
    gamma: Gamma = 1.0

    staged = True

    @property
    def continues(self) -> bool:
        return self.version == "a"

    def variables(self) -> dict[str, Role]:
        return dict.fromkeys(("stage", "cd4_1", "treated", "cd4_2"), Role.OBSERVED)

    def start(self, state: Array, noise: int) -> None:
        count = MEAN + self.spread * normal(noise, 0)
        state[FIRST] = abs(count) if self.continues else count

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        if t == 0:
            return toss(noise, expit(2 - 0.006 * state[FIRST]))
        if self.continues and state[TREATED]:
            return 1, 1.0
        return toss(noise, expit(0.8 - 0.004 * state[SECOND]))

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        state[STAGE] = t + 1
        if t == 0:
            count = GROWTH * state[FIRST] + SCATTER * normal(noise, 0)
            state[TREATED], state[SECOND] = action, abs(count) if self.continues else count
            return 0.0, False
        luck = SCATTER * normal(noise, 0)
        if self.continues:
            # The fold is 6.6 standard deviations away, so closed forms ignore it: under 1e-9.
            ideal = 400 + 1.6 * state[FIRST]
            luck = abs(ideal + luck) - ideal
        mean = _mean_outcome(state[FIRST], state[TREATED])
        return mean - _second_loss(state, action, self.continues) + luck, True

    def policies(self) -> dict[str, Any]:
        return {"optimal": optimal}

    def assumptions(self) -> frozenset[Assumption]:
        return STANDARD - {Assumption.OVERLAP} if self.continues else STANDARD

    def graph(self) -> list[tuple[str, str]]:
        edges = [("cd4_1", "a1"), ("cd4_1", "cd4_2"), ("cd4_2", "a2")]
        edges += [("a1", "a2")] * self.continues
        return edges + [(cause, "reward") for cause in ("cd4_1", "a1", "cd4_2", "a2")]

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        if getattr(policy, "function", None) is optimal:
            return self.exact_optimum(gamma, horizon)
        chances = policy.constant_probabilities(self.spaces)
        if chances is None:
            return None
        # Folding the first count leaves the law of the second one's size as it was.
        scatter = math.hypot(GROWTH * self.spread, SCATTER)
        first = chances @ _misses(MEAN, self.spread, FIRST_THRESHOLD, self.continues)
        second = 2 * chances @ _misses(GROWTH * MEAN, scatter, SECOND_THRESHOLD, self.continues)
        free = chances[0] if self.continues else 1
        return final_discount(2, 0, gamma, horizon) * (self._best() - first - free * second)

    def exact_optimum(self, gamma: float, horizon: float) -> float:
        return final_discount(2, 0, gamma, horizon) * self._best()

    def _best(self) -> float:
        folding = 2 * mean_positive_part(-MEAN, self.spread) * self.continues
        return 400 + 1.6 * (MEAN + folding)

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        if t == 0:
            return final_discount(2, 0, gamma, horizon) * _mean_outcome(state[FIRST], action)
        mean = _mean_outcome(state[FIRST], state[TREATED])
        return mean - _second_loss(state, action, self.continues)
