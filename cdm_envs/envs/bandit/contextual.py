"""A contextual bandit with normal features."""

import math
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.model import ROUND_MEANS, Instance, parameter
from cdm_envs.core.noise import fork, normal, uniform
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.core.sampling import pick
from cdm_envs.envs.bandit.rounds import Rounds, towards_next
from cdm_envs.envs.bandit.shared import (
    bandit_assumptions,
    edges,
)
from cdm_envs.envs.closed_forms import mean_positive_part, normal_cdf, normal_quadrature
from cdm_envs.envs.dials import Confounding, checked_overlap, drift_at, optional_overlap

LINEAR, LOGISTIC, NONLINEAR = range(3)


class Coefficients(NamedTuple):
    form: int
    intercepts: Array
    slopes: Array
    bends: Array
    risk: Array
    """The unit vector along which both rewards and the logging policy vary."""
    ranks: Array
    """The actions in order, from the one favoured at low risk to the one favoured at high."""
    overlap: float


def _dot(weights: Array, x: Array) -> float:
    total = 0.0
    for j in range(len(weights)):
        total += weights[j] * x[j]
    return total


def _mean_reward(c: Coefficients, x: Array, action: int) -> float:
    tilt = _dot(c.slopes[action], x)
    if c.form == LINEAR:
        return c.intercepts[action] + tilt
    if c.form == LOGISTIC:
        return 1 / (1 + math.exp(-c.intercepts[action] - tilt))
    # Both added terms have mean zero, so an action's value is still its intercept.
    curve = c.bends[action] * (_dot(c.risk, x) ** 2 - 1) + 0.5 * math.sin(
        2 * x[action % len(c.risk)]
    )
    return c.intercepts[action] + tilt + curve


def _drifted_means(c: Coefficients, x: Array, action: int, drifted: float) -> tuple[float, float]:
    """The mean reward of this action, and of the best."""
    taken, best, following = 0.0, -math.inf, _mean_reward(c, x, 0)
    for other in range(len(c.ranks) - 1, -1, -1):
        own = _mean_reward(c, x, other)
        mean, following = own + drifted * (following - own), own
        taken, best = mean if other == action else taken, max(best, mean)
    return taken, best


def _draw(state: Array, features: int, luck: int, noise: int) -> None:
    for j in range(features):
        state[j] = normal(noise, j)
    if luck:
        state[luck] = normal(noise, features)


class ContextualBandit(Rounds):
    """One decision for each context, a vector of independent standard normal features.

    Each action's mean reward is linear, logistic or nonlinear in the features. One direction, the
    risk, raises every action's reward and also steers the logging policy, which favours action 1
    where the risk is high and action 0 where it is low. So the crude difference between them
    overstates the effect.

    With `confounding` the logging policy also follows the reward's noise, the hidden `luck`. With
    `horizon` above 1 an episode has that many rounds, each with a fresh context, and `drift` moves
    each action's mean reward towards the next action's.

    Truth is in closed form for policies that ignore the context, and otherwise Monte Carlo over
    contexts, which for one round is free of reward noise.
    """

    actions: int = parameter(4, "Number of actions.", 2, 1000)
    features: int = parameter(5, "Length of the context.", 1, 1000)
    reward: Literal["linear", "logistic", "nonlinear"] = parameter(
        "linear", "Form of the mean reward. Logistic rewards are 0 or 1."
    )
    noise: float = parameter(1.0, "Standard deviation of linear and nonlinear rewards.", 0, 1000)
    overlap: float | None = optional_overlap("0.2/actions")
    confounding: Confounding = 0.0
    instance: Instance = 0

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        checked_overlap(self.overlap or 0, self.actions)
        return self

    @cached_property
    def coefficients(self) -> Coefficients:
        rng = np.random.default_rng(self.instance)
        risk = rng.normal(size=self.features)
        risk /= np.linalg.norm(risk)
        own_slopes = rng.normal(0, 0.7 / math.sqrt(self.features), (self.actions, self.features))
        return Coefficients(
            form=("linear", "logistic", "nonlinear").index(self.reward),
            intercepts=rng.normal(0, 0.5, self.actions),
            slopes=risk + own_slopes,
            bends=rng.uniform(0.2, 0.7, self.actions) * (-1) ** np.arange(self.actions),
            risk=risk,
            ranks=np.array([0, *range(2, self.actions), 1]),
            overlap=0.2 / self.actions if self.overlap is None else self.overlap,
        )

    @property
    def luck(self) -> int:
        """Where the state keeps the reward's noise, if the logging policy sees it; else 0."""
        return self.features + self.actions if self.confounding else 0

    def variables(self) -> dict[str, Role]:
        variables = {f"x{j}": Role.OBSERVED for j in range(self.features)}
        variables |= {f"chance{a}": Role.SCRATCH for a in range(self.actions)}
        variables |= {"luck": Role.HIDDEN} if self.confounding else {}
        return variables | (ROUND_MEANS if self.horizon > 1 else {})

    def start(self, state: Array, noise: int) -> None:
        _draw(state, self.features, self.luck, noise)

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        c, chances = self.coefficients, state[self.features : self.features + self.actions]
        risk = _dot(c.risk, state)
        if self.luck:
            risk += self.confounding * (state[self.luck] - risk)
        # A softmax whose logits are evenly spaced, from -risk to +risk, needs one exponential.
        ratio = math.exp(2 * risk / (self.actions - 1))
        weight, total = 1.0, 0.0
        for action in c.ranks:
            chances[action] = weight
            total += weight
            weight *= ratio
        share = (1 - self.actions * c.overlap) / total
        for action in range(self.actions):
            chances[action] = c.overlap + share * chances[action]
        action = pick(chances, uniform(noise, 0))
        return action, chances[action]

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        c = self.coefficients
        if self.horizon == 1:
            mean = _mean_reward(c, state, action)
        else:
            drifted = drift_at(t, self.drift, self.change_point, self.horizon)
            mean, best = _drifted_means(c, state, action, drifted)
            state[-2], state[-1] = mean, best
        if c.form == LOGISTIC:
            reward = 1.0 * (
                (normal_cdf(-state[self.luck]) if self.luck else uniform(noise, 0)) < mean
            )
        else:
            reward = mean + self.noise * (state[self.luck] if self.luck else normal(noise, 0))
        if self.horizon > 1:
            _draw(state, self.features, self.luck, fork(noise, 0))
        return reward, False

    @property
    def logs_uniformly(self) -> bool:
        return math.isclose(self.coefficients.overlap * self.actions, 1)

    def hides_propensity(self) -> bool:
        return self.confounding > 0 and not self.logs_uniformly

    def assumptions(self) -> frozenset[Assumption]:
        return bandit_assumptions(
            randomised=self.logs_uniformly and self.horizon == 1,
            linear=self.reward == "linear" and not self.drift,
            logistic=self.reward == "logistic" and not self.drift,
            overlap=self.coefficients.overlap > 0,
            confounded=self.hides_propensity() and (self.noise > 0 or self.reward == "logistic"),
            drifting=self.drift > 0,
        )

    def graph(self) -> list[tuple[str, str]]:
        graph = edges([*self.spaces.observed, "action"], "reward") + self.drift_edges()
        if not self.logs_uniformly and self.confounding < 1:
            graph += edges(self.spaces.observed, "action")
        return graph + (edges(["luck"], "action", "reward") if self.hides_propensity() else [])

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances, c = policy.constant_probabilities(self.spaces), self.coefficients
        if chances is None:
            return None
        means = c.intercepts
        if c.form == LOGISTIC:
            nodes, weights = normal_quadrature()
            logits = c.intercepts[:, None] + np.outer(np.linalg.norm(c.slopes, axis=1), nodes)
            means = (1 / (1 + np.exp(-logits))) @ weights
        return sum(n * (chances @ towards_next(means, w)) for w, n in self.phases(gamma, horizon))

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        c = self.coefficients
        if self.actions > 2 or c.form != LINEAR:
            return None
        # The better of two actions is ahead of their average by half the gap, which drift scales.
        lead, spread = c.intercepts[1] - c.intercepts[0], math.dist(c.slopes[1], c.slopes[0])
        half_gap = mean_positive_part(lead, spread) - lead / 2
        phases = self.phases(gamma, horizon)
        return sum(n * (c.intercepts.mean() + abs(1 - 2 * w) * half_gap) for w, n in phases)

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        return _mean_reward(self.coefficients, state, action)
