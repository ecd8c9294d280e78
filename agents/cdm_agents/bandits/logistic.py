"""Agents that take each arm's log-odds of paying to be linear in the context."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from cdm_agents.bandits.linear import LinearAgent, LinTS, LinUCB, Rows
from cdm_agents.bandits.regressions import add_weighted_rows
from cdm_agents.online.features import features
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.method import Transition

_HALVINGS = 16


@njit(cache=True)
def _laplace(means: Array, spreads: Array, arms: Array, rewards: Array) -> tuple[Array, Array]:
    """The target and weight of the row that takes a normal prior to its Laplace approximation."""
    targets, weights = np.empty(len(arms)), np.empty(len(arms))
    for row, arm in enumerate(arms):
        # The mode is mean + variance × (reward - chance). Newton's method can cycle under a vague
        # prior, so the chance is found by bisection.
        chance, variance = 0.5, spreads[row, arm] ** 2
        furthest = means[row, arm] + variance * rewards[row]
        for halving in range(_HALVINGS):
            implied = 1 / (1 + math.exp(variance * chance - furthest))
            chance += math.copysign(0.25 / 2**halving, implied - chance)
        weights[row] = chance * (1 - chance)
        targets[row] = furthest - variance * chance + (rewards[row] - chance) / weights[row]
    return targets, weights


@dataclass(kw_only=True)
class LogisticAgent(LinearAgent):
    """Replaces least squares by a Laplace approximation that is renewed after each reward."""

    assumes = frozenset({Assumption.LOGISTIC, Assumption.STATIONARY, Assumption.NO_INTERFERENCE})

    def learn(self, runs: slice, rows: Transition | Rows) -> None:
        if rows.rewards.min() < 0 or rows.rewards.max() > 1:
            raise NotApplicable(f"{type(self).__name__} needs rewards from 0 to 1")
        inverses, coefficients = self.inverses[runs], self.coefficients[runs]
        # Each approximation rests on the last, so a run's rows take turns.
        for turn in np.arange(len(rows.rewards)).reshape(len(inverses), -1).T:
            observations, arms, y = rows.observations[turn], rows.actions[turn], rows.rewards[turn]
            targets, weights = _laplace(*self.beliefs(observations, runs), arms, y)
            targets = self.residuals(observations, arms, targets)
            x = features(self.spaces, observations)
            add_weighted_rows(inverses, coefficients, x, arms, targets, weights)


@dataclass(kw_only=True)
class LogisticUCB(LogisticAgent, LinUCB):
    """Plays the arm whose logistic regression has the highest upper bound on the log-odds.

    The posterior is Chapelle and Li's (2011) online Laplace approximation, with a full covariance,
    and the bound is ``alpha`` of its standard deviations above its mean. Rewards must lie from 0
    to 1, with log-odds that are linear in the observation. The options are as in ``LinUCB``, with
    ``prior_mean`` in log-odds.
    """


@dataclass(kw_only=True)
class LogisticTS(LogisticAgent, LinTS):
    """Plays each arm with its probability of being best, under Bayesian logistic regressions.

    This is Algorithm 3 of Chapelle and Li (2011), with one reward a batch, disjoint arms and a
    full covariance. Rewards must lie from 0 to 1, with log-odds that are linear in the
    observation. The options are as in ``LinTS``, with ``prior_mean`` in log-odds.
    """
