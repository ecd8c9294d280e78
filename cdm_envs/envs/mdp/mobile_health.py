"""A mobile-health study with a continuous state and no natural end."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.model import Gamma, Horizon, Model
from cdm_envs.core.noise import normal
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.envs.closed_forms import geometric_sum
from cdm_envs.envs.coins import toss
from cdm_envs.envs.dials import (
    ChangePoint,
    Drift,
    Memory,
    Overlap,
    check_change_point,
    drift_at,
    mdp_assumptions,
)

_CARRY, _NOISE, _BURDEN = 0.75, 0.5, 0.25
_SETTLED = 80
"""Steps after which the first state is forgotten: 0.75 to this power is 1e-10."""
_POINTS = (201, 213)
"""Unequal spacings, so that the kink of a maximum does not line up with the grid."""


def _gain(x1: Any, x2: Any, carry: float) -> Any:
    """The mean reward of treating. That of not treating is its negative."""
    return carry * (2 * x1 - x2) - _BURDEN


def _carry(t: int, drift: float, change_point: int, horizon: int) -> float:
    return _CARRY * (1 - 2 * drift_at(t, drift, change_point, horizon))


def greedy(states: Array) -> Array:
    return (_gain(states[:, 0], states[:, 1], _CARRY) > 0).astype(np.int64)


def leaning(states: Array) -> Array:
    treats = 0.35 + 0.3 * greedy(states)
    return np.column_stack([1 - treats, treats])


def unless_both_high(states: Array) -> Array:
    return np.where((states > 0).all(axis=1), 0, 1)


def _normal_weights(grid: Array, means: Array, sd: float) -> Array:
    """``[mean, point]`` weights that average a function on the grid over normal laws."""
    density = np.exp(-0.5 * ((grid - means[:, None]) / sd) ** 2)
    return density / density.sum(axis=1, keepdims=True)


class MobileHealth(Model):
    """Two measurements of a patient, and at each step the choice of whether to intervene.

    After the simulation of Luckett et al., "Estimating dynamic treatment regimes in mobile health
    using V-learning" (2020), in the variant of Shi et al., "Statistical inference of the value
    function for reinforcement learning in infinite-horizon settings" (2022). That leaves out a
    product of the two measurements, with which some paths explode.

    ``x1`` and ``x2`` start standard normal. With a = 1 for treatment and -1 for none, they move to
    ¾·a·x1 and -¾·a·x2, each with normal noise of variance ¼. The reward is 2·x1 + x2 - a/4, at the
    new state. The process goes on without end, and is cut at the horizon.

    ``greedy`` takes the action that pays most at once, ``leaning`` does so with chance 0.65, and
    ``unless_both_high`` treats unless both measurements are positive. The logging policy is a fair
    coin; with less ``overlap`` it leans towards ``greedy``. ``memory`` is the weight of the
    previous state in what is carried forward, which makes the process Markov of order two.
    ``drift`` takes the factor ¾ through 0, at a half, to -¾.

    Policies that ignore the state have values in closed form, and others by Monte Carlo. The
    optimal value is not exact: it is solved on a grid, to within one part in 10,000. It is not
    known with ``memory``.
    """

    overlap: Overlap = 0.5
    memory: Memory = 0.0
    drift: Drift = 0.0
    change_point: ChangePoint = 0
    horizon: Horizon = 20
    gamma: Gamma = 0.9

    optimum_error: ClassVar[float] = 1e-4

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_change_point(self.change_point, self.horizon)
        return self

    def variables(self) -> dict[str, Role]:
        last_moves = dict.fromkeys(("x1_moved", "x2_moved"), Role.SCRATCH)
        return {"x1": Role.OBSERVED, "x2": Role.OBSERVED, **last_moves}

    def start(self, state: Array, noise: int) -> None:
        state[0], state[1] = normal(noise, 0), normal(noise, 1)

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        treats = 1 - self.overlap if _gain(state[0], state[1], _CARRY) > 0 else self.overlap
        return toss(noise, treats)

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        sign = 2 * action - 1
        carry = sign * _carry(t, self.drift, self.change_point, self.horizon)
        x1 = carry * (state[0] - self.memory * state[2]) + _NOISE * normal(noise, 0)
        x2 = -carry * (state[1] - self.memory * state[3]) + _NOISE * normal(noise, 1)
        state[0], state[1], state[2], state[3] = x1, x2, x1 - state[0], x2 - state[1]
        return 2 * x1 + x2 - _BURDEN * sign, False

    def policies(self) -> dict[str, Any]:
        return {policy.__name__: policy for policy in (greedy, leaning, unless_both_high)}

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances = policy.constant_probabilities(self.spaces)
        if chances is None:
            return None
        # Actions that are independent of the state leave its mean at 0.
        return _BURDEN * (chances[0] - chances[1]) * geometric_sum(gamma, horizon)

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        if self.memory:
            return None
        steps = int(min(horizon, _SETTLED + (self.horizon if self.drift else 0)))
        value = self._optimum(gamma, steps)
        if steps == horizon:
            return value
        # By now each further step adds the same amount, before discounting.
        added = value - self._optimum(gamma, steps - 1)
        return value + added * gamma * geometric_sum(gamma, horizon - steps)

    def _optimum(self, gamma: float, steps: int) -> float:
        x1, x2 = (np.linspace(-6.5, 6.5, points) for points in _POINTS)
        values, carry = np.zeros(_POINTS), math.nan
        for t in reversed(range(steps)):
            now = _carry(t, self.drift, self.change_point, self.horizon)
            if now != carry:
                carry, gain = now, _gain(x1[:, None], x2, now)
                first = _normal_weights(x1, carry * x1, _NOISE)
                second = _normal_weights(x2, -carry * x2, _NOISE)
            treated = gamma * first @ values @ second.T
            # Not treating leads where treating leads from the opposite state.
            values = np.maximum(treated + gain, treated[::-1, ::-1] - gain)
        first, second = (_normal_weights(grid, np.zeros(1), 1)[0] for grid in (x1, x2))
        return float(first @ values @ second)

    def assumptions(self) -> frozenset[Assumption]:
        return mdp_assumptions(self.overlap, 2, self.horizon, self.memory, self.drift)

    def graph(self) -> list[tuple[str, str]]:
        edges = [("action", "reward")]
        for x in ("x1", "x2"):
            causes = [x, "action", *[f"previous_{x}"] * (self.memory > 0)]
            edges += [(cause, f"next_{x}") for cause in causes + ["t"] * (self.drift > 0)]
            edges += [(f"next_{x}", "reward"), *[(x, "action")] * (self.overlap < 0.5)]
            edges += [(f"previous_{x}", x)] * (self.memory > 0)
        return edges
