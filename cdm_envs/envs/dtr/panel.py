"""Units followed over calendar time, which adopt a treatment at different dates."""

import math
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import expit

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.effects import EffectOnTreated
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.event_study import EventStudy
from cdm_envs.core.model import Instance, Model, parameter
from cdm_envs.core.noise import normal, uniform
from cdm_envs.core.policies import Always
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Question
from cdm_envs.core.role import Role
from cdm_envs.envs import dials
from cdm_envs.envs.closed_forms import mean_positive_part, normal_quadrature

PERIOD, SIZE, EXPOSURE, LEVEL, TREND_LOADING, SHOCK_LOADING = range(6)
_BY_SIZE = 0.5
"""The weight of ``size`` in the outcome, in the effect and in adoption."""
_GROWTH = 0.2
_QUIET = 0.025
"""The most error variance that noise may leave in a loading fitted to a quiet past."""


class Calendar(NamedTuple):
    """What all units share, by period."""

    common: Array
    trend: Array
    shock: Array


def _effect(size: Any, exposure: Any) -> Any:
    return (1 + _BY_SIZE * size) * (1 + _GROWTH * exposure)


def _worth_treating(observations: Array) -> Array:
    return (_effect(observations[:, SIZE], 0) > 0).astype(np.int64)


class Panel(Model):
    """Staggered adoption in a panel with latent factors, and a dial on parallel trends.

    An episode is one unit, followed over ``horizon`` periods, and the action is whether it is
    treated. It sees the ``period``, its ``size`` and its ``exposure``, the number of earlier
    periods in which it was treated. Its ``level`` and two loadings are hidden. Size, level and
    loadings are independent standard normals that never change. Untreated, its reward is::

        common[t] + level + size / 2 + shock_loading * shock[t]
        + (trend_loading + covariate_trend * size) * trend[t] + noise

    ``instance`` draws ``common``, the rising ``trend`` and the erratic ``shock``, which all units
    share. Treatment adds ``(1 + size / 2) * (1 + exposure / 5)``, so effects differ between cohorts
    and grow with time, which misleads a two-way fixed-effects regression.

    No one is treated in the first half of the periods. After that a unit adopts at a constant
    hazard, and for good. Half never do. The log odds of ever adopting are
    ``size / 2 + confounding * (level + divergence * trend_loading)``.

    With ``divergence=0`` trends are parallel, and difference in differences is right. Above 0,
    adopters were rising faster anyway, and it is too high. With ``covariate_trend`` above 0, trends
    are at best parallel given ``size``. At every setting the untreated rewards have three latent
    factors, counting the level, so given four periods before adoption matrix completion stays
    right. So does synthetic control, but for a bias that grows with ``noise`` and shrinks with
    those periods: ``quiet-past`` holds while it is negligible.

    ``EffectOnTreated()`` is here the mean effect over treated unit-periods, and ``EventStudy()``
    splits it by the periods since adoption. Both are had by quadrature. The optimum, which the
    policy ``best`` attains, is in closed form, as are the values of policies that ignore what they
    see. Other values are Monte Carlo.
    """

    horizon: int = parameter(12, "Number of periods.", 2, 1000)
    divergence: float = parameter(
        0.0, "How far adoption follows a unit's hidden trend; 0 for parallel trends.", 0, 1
    )
    covariate_trend: float = parameter(0.0, "How far a unit's trend follows its size.", 0, 1)
    confounding: dials.Confounding = 1.0
    noise: float = parameter(0.1, "Standard deviation of each reward's own noise.", 0, 100)
    instance: Instance = 0

    staged: ClassVar[bool] = True

    @cached_property
    def calendar(self) -> Calendar:
        rng, periods = np.random.default_rng(self.instance), self.horizon
        trend = rng.uniform(0.1, 0.5, periods).cumsum()
        return Calendar(
            common=rng.normal(0.2, 0.3, periods).cumsum(),
            trend=trend - trend[periods // 2 - 1],
            shock=rng.normal(0, 0.5, periods),
        )

    def variables(self) -> dict[str, Role]:
        hidden = dict.fromkeys(("level", "trend_loading", "shock_loading"), Role.HIDDEN)
        return dict.fromkeys(("period", "size", "exposure"), Role.OBSERVED) | hidden

    def start(self, state: Array, noise: int) -> None:
        state[SIZE] = normal(noise, SIZE)
        for slot in range(LEVEL, SHOCK_LOADING + 1):
            state[slot] = normal(noise, slot)

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        first = self.horizon // 2
        if t < first or state[EXPOSURE] > 0:
            return int(state[EXPOSURE] > 0), 1.0
        hidden = state[LEVEL] + self.divergence * state[TREND_LOADING]
        never = 1 / (1 + math.exp(_BY_SIZE * state[SIZE] + self.confounding * hidden))
        waits = never ** (1 / (self.horizon - first))
        return (0, waits) if uniform(noise, 0) < waits else (1, 1 - waits)

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        calendar, size = self.calendar, state[SIZE]
        reward = (
            calendar.common[t]
            + state[LEVEL]
            + _BY_SIZE * size
            + (state[TREND_LOADING] + self.covariate_trend * size) * calendar.trend[t]
            + state[SHOCK_LOADING] * calendar.shock[t]
            + action * _effect(size, state[EXPOSURE])
            + self.noise * normal(noise, 0)
        )
        state[PERIOD] = t + 1
        state[EXPOSURE] += action
        return reward, False

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        # The hidden terms are left out: they have mean 0, and no action moves them.
        calendar, size, exposure = self.calendar, state[SIZE], state[EXPOSURE]
        value, discount, treated = 0.0, 1.0, action > 0
        for period in range(t, horizon):
            by_size = _BY_SIZE + self.covariate_trend * calendar.trend[period]
            mean = calendar.common[period] + by_size * size + treated * _effect(size, exposure)
            value, discount = value + discount * mean, discount * gamma
            exposure, treated = exposure + treated, _effect(size, 0) > 0
        return value

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array:
        return states

    def assumptions(self) -> frozenset[Assumption]:
        parallel_given_size = self.confounding * self.divergence == 0
        calendar, past = self.calendar, self.horizon // 2
        factors = np.array([np.ones(past), calendar.trend[:past], calendar.shock[:past]])
        weakest = np.linalg.eigvalsh(factors @ factors.T)[0]
        holds = {
            Assumption.UNCONFOUNDED: self.confounding == 0,
            Assumption.STATIONARY: True,
            Assumption.NO_INTERFERENCE: True,
            Assumption.PARALLEL_TRENDS: parallel_given_size and self.covariate_trend == 0,
            Assumption.CONDITIONAL_TRENDS: parallel_given_size,
            Assumption.LATENT_FACTORS: past > len(factors),
            Assumption.QUIET_PAST: past > len(factors) and self.noise**2 <= _QUIET * weakest,
        }
        return frozenset(assumption for assumption, held in holds.items() if held)

    def graph(self) -> list[tuple[str, str]]:
        edges = [(cause, "reward") for cause in (*self.variables(), "action")]
        edges += [(cause, "action") for cause in ("period", "size", "exposure")]
        edges += [(name, f"next_{name}") for name in self.spaces.observed]
        edges += [("action", "next_exposure")]
        edges += [("level", "action")] * (self.confounding > 0)
        return edges + [("trend_loading", "action")] * (self.confounding * self.divergence > 0)

    def policies(self) -> dict[str, Any]:
        return {"best": _worth_treating}

    def _value(self, effects: Array, gamma: float, horizon: float) -> float:
        """The value of adding these mean effects, one a period."""
        steps = np.arange(int(horizon))
        return float(gamma**steps @ (self.calendar.common + effects)[steps])

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances = policy.constant_probabilities(self.spaces)
        if chances is None:
            return None
        effects = chances[1] * _effect(0, chances[1] * np.arange(self.horizon))
        return self._value(effects, gamma, horizon)

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        effects = mean_positive_part(1, _BY_SIZE) * _effect(0, np.arange(self.horizon))
        return self._value(effects, gamma, horizon)

    def exact_answer(self, question: Question) -> float | Array | None:
        if not isinstance(question, EffectOnTreated | EventStudy):
            return None
        # Adoption depends on one normal score, in which the mean size is linear.
        variance = _BY_SIZE**2 + self.confounding**2 * (1 + self.divergence**2)
        nodes, weights = normal_quadrature()
        score, since = nodes * math.sqrt(variance), np.arange(self.horizon - self.horizon // 2)
        # A unit is seen e periods after adoption unless it waits through all but the last e.
        seen = weights * (1 - expit(-score) ** (1 - since[:, None] / len(since)))
        totals = (seen * _effect(_BY_SIZE * score / variance, since[:, None])).sum(axis=1)
        if isinstance(question, EventStudy):
            return totals / seen.sum(axis=1)
        if (question.policy, question.baseline) != (Always(1), Always(0)):
            raise NotApplicable(
                "in a panel, the effect on the treated is of Always(1) on Always(0)"
            )
        return float(totals.sum() / seen.sum())
