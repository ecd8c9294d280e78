"""A multi-armed bandit, alone or as one of many related tasks."""

import math
from functools import cached_property
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import ROUND_MEANS, Instance, parameter
from cdm_envs.core.noise import normal, uniform
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.core.spaces import Spaces
from cdm_envs.envs.bandit.rounds import Rounds, towards_next
from cdm_envs.envs.bandit.shared import (
    bandit_assumptions,
    blind_probabilities,
    edges,
    favour,
)
from cdm_envs.envs.closed_forms import normal_cdf
from cdm_envs.envs.dials import Confounding, checked_overlap, drift_at, optional_overlap


class Arms(NamedTuple):
    bernoulli: bool
    centres: Array
    slopes: Array
    """``[arms, features]``."""
    offsets: int
    """Where the task's own offsets begin in the state; 0 if there is only one task."""


def _score(arms: Arms, state: Array, arm: int) -> float:
    score = arms.centres[arm]
    for j in range(arms.slopes.shape[1]):
        score += arms.slopes[arm, j] * state[j]
    return score + state[arms.offsets + arm] if arms.offsets else score


def _drifted_score(arms: Arms, state: Array, arm: int, drifted: float) -> float:
    score = _score(arms, state, arm)
    if drifted:
        score += drifted * (_score(arms, state, (arm + 1) % len(arms.centres)) - score)
    return score


def _mean(arms: Arms, score: float) -> float:
    return normal_cdf(score) if arms.bernoulli else score


class MultiArmedBandit(Rounds):
    """Arms that pay Bernoulli or Gaussian rewards, in one task or in many related ones.

    Each arm has a score. A Gaussian arm's mean is its score, and a Bernoulli arm's is Φ(score).
    By default there is one task, and an episode is one pull.

    With `task_spread` above 0, each episode is a new task of `horizon` pulls. Its scores are the
    shared ones, plus a linear function of its observed standard normal `features`, plus hidden
    normal offsets. This is the hierarchy that meta Thompson sampling (Kveton et al., 2021) and
    multi-task Thompson sampling (Wan, Ge and Song, 2021) learn. With `drift` each arm's score
    moves towards the next arm's.

    The logging policy favours the arm with the best shared score. With probability `confounding`
    it favours the arm with the task's best hidden offset instead.

    Truth is in closed form for policies that ignore what they see, and otherwise Monte Carlo.
    Regret is against each round's best arm. With hidden offsets no agent can know that arm from
    the start, and the best value that one can reach, `OptimalValue()`, is not known.
    """

    actions: int = parameter(5, "Number of arms.", 2, 1000)
    reward: Literal["bernoulli", "gaussian"] = parameter("bernoulli", "The rewards' distribution.")
    means: tuple[float, ...] | None = parameter(
        None, "Each arm's mean at its shared score; drawn by `instance` if unset."
    )
    noise: float = parameter(1.0, "Standard deviation of Gaussian rewards.", 0, 1000)
    task_spread: float = parameter(0.0, "Standard deviation of a task's hidden offsets.", 0, 100)
    features: int = parameter(0, "Number of observed features of a task.", 0, 100)
    overlap: float | None = optional_overlap("0.5/actions")
    confounding: Confounding = 0.0
    instance: Instance = 0

    @model_validator(mode="after")
    def _parameters_fit(self) -> Self:
        checked_overlap(self.least_chance, self.actions)
        if self.means is not None:
            if len(self.means) != self.actions:
                raise InputError(f"there are {len(self.means)} means, but actions={self.actions}")
            if self.reward == "bernoulli" and not all(0 < mean < 1 for mean in self.means):
                raise InputError("Bernoulli means must lie strictly between 0 and 1")
        if self.task_spread and self.horizon == 1:
            raise InputError("task_spread needs several pulls of each task: set horizon above 1")
        if self.confounding and not self.task_spread:
            raise InputError("confounding needs a hidden task to follow: set task_spread above 0")
        return self

    @property
    def least_chance(self) -> float:
        return 0.5 / self.actions if self.overlap is None else self.overlap

    @cached_property
    def arms(self) -> Arms:
        rng, bernoulli = np.random.default_rng(self.instance), self.reward == "bernoulli"
        centres = rng.normal(0, 0.5 if bernoulli else 1, self.actions)
        if self.means is not None:
            quantile = NormalDist().inv_cdf if bernoulli else float
            centres = np.array([quantile(mean) for mean in self.means])
        slopes = rng.normal(0, 0.5 / math.sqrt(self.features or 1), (self.actions, self.features))
        return Arms(bernoulli, centres, slopes, max(self.features, 1) if self.task_spread else 0)

    @cached_property
    def favourite(self) -> int:
        return int(self.arms.centres.argmax())

    def variables(self) -> dict[str, Role]:
        observed = [f"x{j}" for j in range(self.features)] or ["state"]
        offsets = [f"offset{arm}" for arm in range(self.actions) if self.task_spread]
        variables = dict.fromkeys(observed, Role.OBSERVED) | dict.fromkeys(offsets, Role.HIDDEN)
        return variables | (ROUND_MEANS if self.horizon > 1 else {})

    @cached_property
    def spaces(self) -> Spaces:
        observed = tuple(self.variables())[: self.features or 1]
        return Spaces(observed, self.actions, states=None if self.features else 1)

    def start(self, state: Array, noise: int) -> None:
        for j in range(self.features):
            state[j] = normal(noise, j)
        if self.task_spread:
            for slot in range(self.arms.offsets, self.arms.offsets + self.actions):
                state[slot] = self.task_spread * normal(noise, slot)

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        informed, first = self.favourite, self.arms.offsets
        if self.confounding:
            for arm in range(self.actions):
                if state[first + arm] > state[first + informed]:
                    informed = arm
        favoured = informed if uniform(noise, 1) < self.confounding else self.favourite
        arm = favour(favoured, self.actions, self.least_chance, uniform(noise, 0))
        liking = self.confounding * (arm == informed)
        liking += (1 - self.confounding) * (arm == self.favourite)
        return arm, self.least_chance + (1 - self.actions * self.least_chance) * liking

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        drifted = drift_at(t, self.drift, self.change_point, self.horizon) if self.drift else 0.0
        score = _drifted_score(self.arms, state, action, drifted)
        if self.horizon > 1:
            best = score
            for arm in range(self.actions):
                best = max(best, _drifted_score(self.arms, state, arm, drifted))
            state[-2], state[-1] = _mean(self.arms, score), _mean(self.arms, best)
        luck = normal(noise, 0)
        return 1.0 * (score + luck > 0) if self.arms.bernoulli else score + self.noise * luck, False

    def hides_propensity(self) -> bool:
        return self.confounding > 0 and not math.isclose(self.least_chance * self.actions, 1)

    def assumptions(self) -> frozenset[Assumption]:
        straight = self.reward == "gaussian" or not self.features
        return bandit_assumptions(
            randomised=self.horizon == 1,
            linear=straight and not self.drift,
            logistic=self.reward == "bernoulli" and not (self.features or self.drift),
            overlap=self.least_chance > 0,
            confounded=self.hides_propensity(),
            drifting=self.drift > 0,
            markov=not self.task_spread,
        )

    def graph(self) -> list[tuple[str, str]]:
        offsets = [name for name, role in self.variables().items() if role == Role.HIDDEN]
        graph = edges([*self.spaces.observed[: self.features], *offsets, "action"], "reward")
        return graph + edges(offsets * self.hides_propensity(), "action") + self.drift_edges()

    def _mean_rewards(self, drifted: float) -> Array:
        """Each arm's mean over tasks."""
        from scipy.special import ndtr

        centres = towards_next(self.arms.centres, drifted)
        if not self.arms.bernoulli:
            return centres
        variances = np.square(towards_next(self.arms.slopes, drifted)).sum(axis=1)
        variances += self.task_spread**2 * (drifted**2 + (1 - drifted) ** 2)
        return ndtr(centres / np.sqrt(1 + variances))

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances = blind_probabilities(policy, self.spaces)
        if chances is None:
            return None
        return sum(n * (chances @ self._mean_rewards(w)) for w, n in self.phases(gamma, horizon))

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        if self.features or self.task_spread:
            return None
        return sum(n * self._mean_rewards(w).max() for w, n in self.phases(gamma, horizon))

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        return _mean(self.arms, _score(self.arms, state, action))
