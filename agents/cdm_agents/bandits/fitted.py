"""A bandit on any scikit-learn model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit

from cdm_agents.bandits.linear import BestLinearReward
from cdm_agents.nuisance.models import expected, fresh
from cdm_agents.online.exploration import greedy, largest
from cdm_agents.online.features import features, width
from cdm_agents.online.options import at_most, number
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.method import FINITE_ACTIONS, ONE_STAGE, Agent, Task, Transition
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.spaces import Spaces

_GROWTH = 1.25
_FIRST_PULLS = 5


def _design(x: Array, actions: Array, arms: int) -> Array:
    """The features, then a copy for each arm that is 0 unless the arm is played."""
    blocks = np.zeros((len(x), 1 + arms, x.shape[1]))
    blocks[:, 0] = blocks[np.arange(len(x)), 1 + actions] = x
    return blocks.reshape(len(x), -1)


@njit(cache=True, error_model="numpy")
def _by_inverse_gaps(means: Array, rates: Array) -> Array:
    """``[rows, arms]`` probabilities, at each run's rate."""
    chances, (rows, arms) = np.empty(means.shape), means.shape
    for row in range(rows):
        best, rate, left = largest(means[row]), rates[row * len(rates) // rows], 1.0
        for arm in range(arms):
            chances[row, arm] = 1 / (arms + rate * (best - means[row, arm]))
            left -= chances[row, arm]
        leaders = means[row] == best
        chances[row] += leaders * (left / leaders.sum())
    return chances


@dataclass(repr=False, eq=False)
class BestPredictedReward(Policy):
    """Takes the action for which a fitted model predicts the most."""

    model: Any
    timed = False

    def means(self, spaces: Spaces, observations: Array) -> Array:
        x, arms = features(spaces, observations), spaces.actions
        design = _design(x.repeat(arms, axis=0), np.tile(np.arange(arms), len(x)), arms)
        return expected(self.model, design).reshape(-1, arms)

    def decide(self, seen: Seen) -> Array:
        return greedy(self.means(seen.spaces, seen.observations))


@dataclass(kw_only=True)
class ModelBandit(Agent):
    """Fits any scikit-learn model to its history, and explores less where an arm is far behind.

    Exploration is by inverse gap weighting (Abe and Long, 1999; Simchi-Levi and Xu, 2022): an arm
    that is predicted to be g behind has probability ``1 / (arms + rate × g)``, and the leader has
    the rest. After n rewards of standard deviation s, the rate is ``greed × sqrt(arms × n) / s``.
    It assumes that ``outcome_model``, a ridge regression by default, can fit the mean reward.

    One model serves all arms, and sees the context and its products with their indicators. Play is
    uniform for five rounds an arm, and the model is refitted whenever the history has grown by a
    quarter. A classifier needs rewards of 0 or 1.
    """

    outcome_model: Any = None
    greed: float = 3.0

    needs = (
        FINITE_ACTIONS,
        ONE_STAGE,
        at_most(10**4, "actions × features", lambda t: t.spaces.actions * width(t.spaces)),
    )
    assumes = frozenset({Assumption.STATIONARY, Assumption.NO_INTERFERENCE})

    def __post_init__(self) -> None:
        self.greed = number("greed", self.greed)
        if self.outcome_model is None:
            self.assumes = self.assumes | {Assumption.LINEAR}  # type: ignore[misc]
        elif isinstance(self.outcome_model, type) or not hasattr(self.outcome_model, "get_params"):
            raise InputError("outcome_model must be a scikit-learn estimator, such as Ridge()")

    def start(self, task: Task) -> None:
        self.task, self.rates, self.rounds = task, np.zeros(task.runs), 0
        self.rows = [slice(run * task.units, (run + 1) * task.units) for run in range(task.runs)]
        self.history: list[tuple[Array, ...]] = []
        blank = BestLinearReward(np.zeros((task.spaces.actions, width(task.spaces))))
        self.fits: list[BestLinearReward | BestPredictedReward] = [blank] * task.runs
        self.next_fit = math.ceil(_FIRST_PULLS * task.spaces.actions / task.units)

    def act(self, seen: Seen) -> Array:
        by_run = zip(self.fits, self.rows, strict=True)
        means = [fit.means(seen.spaces, seen.observations[rows]) for fit, rows in by_run]
        return _by_inverse_gaps(np.concatenate(means), self.rates)

    def update(self, step: Transition) -> None:
        self.history.append((step.observations.copy(), step.actions.copy(), step.rewards.copy()))
        self.rounds += 1
        if self.rounds >= self.next_fit:
            self.next_fit = math.ceil(_GROWTH * self.rounds)
            self.history = [tuple(map(np.concatenate, zip(*self.history, strict=True)))]
            places = np.arange(self.rounds * self.task.rows).reshape(self.rounds, -1)
            for run, rows in enumerate(self.rows):
                self._fit(run, *(column[places[:, rows].ravel()] for column in self.history[0]))

    def _fit(self, run: int, observations: Array, actions: Array, rewards: Array) -> None:
        from sklearn.linear_model import Ridge

        if np.ptp(rewards) == 0:
            return
        model = Ridge() if self.outcome_model is None else fresh(self.outcome_model)
        if hasattr(model, "predict_proba") and not np.isin(rewards, (0, 1)).all():
            raise NotApplicable("a classifier as outcome_model needs rewards of 0 or 1")
        spaces, arms = self.task.spaces, self.task.spaces.actions
        model.fit(_design(features(spaces, observations), actions, arms), rewards)
        if self.outcome_model is None:
            # What all arms share leaves the gaps alone, and predict would be most of a round.
            self.fits[run] = BestLinearReward(model.coef_.reshape(1 + arms, -1)[1:])
        else:
            self.fits[run] = BestPredictedReward(model)
        self.rates[run] = self.greed * math.sqrt(arms * len(rewards)) / rewards.std()

    def policy(self, run: int = 0) -> Policy:
        return self.fits[run]
