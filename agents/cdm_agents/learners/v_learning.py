"""V-learning."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.learners.iteration import discount
from cdm_agents.learners.policy import LearnedPolicy
from cdm_agents.learners.terms import LinearRule, LinearTerms, require_few
from cdm_agents.nuisance import Basis, Covariates
from cdm_agents.online.options import number
from cdm_agents.sequential.propensities import Propensities
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, Learner

_ROWS_FOR_THE_BASIS = 300
"""The value's basis is that of a regression on this many rows at most: about 30 terms."""
_FOLDS = 5


@dataclass(kw_only=True)
class VLearning(Learner):
    """V-learning: the softmax policy with the best value, by a weighted Bellman equation.

    The method is that of Luckett and others (2020), for an infinite horizon. A policy's state value
    is a series whose importance-weighted temporal differences are orthogonal to it. Its mean over
    the logged states, less a ridge penalty, is maximised by L-BFGS with exact gradients. Two
    departures: the search is local, from the uniform policy, and the rule that is returned takes
    the softmax's likeliest action.
    """

    rule: Any = "linear"
    """The terms of the policy's scores."""
    propensity_model: Any = None
    """Terms of a logit, or a scikit-learn classifier. By default logged ones, or else a series."""
    gamma: float | None = None
    """The discount, if not the log's."""
    penalty: float = 1.0
    """On standardised coefficients, in units of the rewards' spread over the number of rows."""
    seed: int = 0

    needs = (FINITE_ACTIONS,)
    assumes = STANDARD

    def fit(self, log: Log) -> LearnedPolicy:
        from scipy.optimize import minimize

        self.check(log)
        gamma = discount(self.gamma, log)
        if not log.ended.all() and gamma == 1:
            raise NotApplicable("v-learning needs a gamma below 1, or episodes that all terminate")
        if not log.ended.all() and log.final_observations is None:
            raise NotApplicable("needs the final observation of each truncated episode")
        ridge = number("penalty", self.penalty, positive=True) / len(log)
        x = Covariates.of(log.spaces, log.observations)
        terms = LinearTerms(self.rule, x, log.spaces)
        taken, actions = np.unique(log.actions, return_inverse=True)
        require_few(max(len(terms.names) * len(taken), sum(x.levels.values())))
        propensities = Propensities(log, self.propensity_model, _FOLDS, self.seed).values
        value = PolicyValue(log, gamma, terms(x), actions, propensities)

        def loss(flat: Array) -> tuple[float, Array]:
            found, slope = value(flat.reshape(len(taken), -1))
            return float(ridge * flat @ flat) - found, 2 * ridge * flat - slope.ravel()

        start = np.zeros(len(taken) * len(terms.names))
        options = {"maxiter": 50, "ftol": 1e-5}
        best = minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
        rule = LinearRule(terms, best.x.reshape(len(taken), -1).T, taken)
        return LearnedPolicy("v-learning", log, [rule], staged=False)


class PolicyValue:
    """A softmax policy's estimated value, in units of the rewards' spread a step, and its slope."""

    def __init__(
        self, log: Log, gamma: float, design: Array, actions: Array, propensities: Array
    ) -> None:
        self.design, self.actions, self.propensities = design, actions, propensities
        x = Covariates.of(log.spaces, log.observations).matrix()
        basis = Basis(x, rows=min(len(x), _ROWS_FOR_THE_BASIS))
        self.now, after = basis(x), Covariates.of(log.spaces, log.next_observations).matrix()
        self.drop = self.now - gamma * ~log.terminated[:, None] * basis(after)
        self.reference = self.now.mean(axis=0)
        # Without endings, a shift of the rewards changes no ranking, and centring lowers the noise.
        rewards = log.rewards - (0 if log.ended.any() else log.rewards.mean())
        self.rewards = rewards / (log.rewards.std() or 1) * (1 - gamma * (~log.terminated).mean())

    def __call__(self, coefficients: Array) -> tuple[float, Array]:
        from scipy.special import softmax

        chances, rows = softmax(coefficients @ self.design.T, axis=0), np.arange(len(self.actions))
        ratios = chances[self.actions, rows] / self.propensities
        weighted = self.now.T * ratios
        # A row's worth of ridge keeps the search from policies that make this singular.
        system = weighted @ self.drop + np.diag(np.arange(len(weighted)) > 0)
        weights = np.linalg.solve(system, weighted @ self.rewards)
        adjoint = np.linalg.solve(system.T, self.reference)
        pulls = ratios * (self.now @ adjoint) * (self.rewards - self.drop @ weights)
        chances[self.actions, rows] -= 1
        return self.reference @ weights, -(chances * pulls) @ self.design
