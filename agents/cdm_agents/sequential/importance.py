"""Importance sampling over whole episodes or decision by decision, plain or weighted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.inference import Terms
from cdm_agents.sequential.weighting import Weighting, WeightingEstimator
from cdm_envs.core.arrays import Array
from cdm_envs.core.log import Log
from cdm_envs.core.policy import Policy


@dataclass(kw_only=True)
class ImportanceSampling(WeightingEstimator):
    """Importance sampling: by trajectory (tis) or decision (pdis), plain or weighted (w).

    The methods are those of Precup, Sutton and Singh (2000). The weighted per-decision form is
    Thomas's (2015) consistent one, which normalises each step and lets an episode that has ended
    keep its last weight. The policy may have memory. Where the log has no propensities they are
    estimated from the current observation, and the interval includes that fit; with a scikit-learn
    model, which is cross-fitted, there is no interval. Episodes that are cut before the horizon are
    taken to be cut at random, and those that go on stand in for them.

    Weights are heavy if their expected square is above 5 and those that are not 0 are uneven. A log
    whose own mean square is then smaller has missed large weights, and its variance is scaled up
    by the ratio. There is no interval where the weights' mean is more than 4 standard errors from
    1, or they leave fewer than 10 effective episodes, or 100 if they are heavy.
    """

    per_decision: bool = True
    """Whether a reward is weighted by the decisions that led to it, and not by all."""
    weighted: bool = False
    """Whether to divide by the sum of the weights, and not by the number of episodes."""

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Callable[[Policy], Terms]:
        weighting = self.weighting(log, gamma, horizon)
        log = weighting.log

        def terms(policy: Policy) -> Terms:
            weights = weighting.weigh(policy, policy.along(log), whole=not self.per_decision)
            share = _by_decision if self.per_decision else _by_trajectory
            earned, value = share(weighting, weights.by_row, self.weighted)
            return weighting.undoubled(weighting.terms(weights, earned, value))

        return terms


@dataclass(kw_only=True)
class PDIS(ImportanceSampling):
    """Per-decision importance sampling: weights each reward by the decisions that led to it.

    It is ``ImportanceSampling`` with its default options (Precup, Sutton and Singh, 2000).
    """


@dataclass(kw_only=True)
class RegimeIPW(ImportanceSampling):
    """Inverse probability weighting for a regime, with propensities that see the whole history.

    This is the normalised estimator of Murphy, van der Laan and Robins (2001), applied to each
    stage's reward. Absent propensities are estimated stage by stage, from what ``GFormula``
    regresses on, and a ``propensity_model`` sees the same lagged columns. So there is no Markov
    assumption. With logged propensities it is weighted per-decision importance sampling.
    """

    weighted: bool = True

    on_history = True


def _by_trajectory(
    weighting: Weighting, by_row: Array, weighted: bool
) -> tuple[Array, float | None]:
    log, last = weighting.log, weighting.last
    weights = by_row[last] * log.ended / weighting.censoring.followed[log.lengths - 1]
    returns = log.discounted_sums(log.rewards * weighting.discounts[log.t])
    earned = np.zeros(len(log))
    if not (weighted and weights.any()):
        earned[last] = weights * returns
        return earned, None
    shares = weights / weights.sum()
    value = shares @ returns
    earned[last] = left_out(shares) * (returns - value) * log.trajectories
    return earned, value


def _by_decision(weighting: Weighting, by_row: Array, weighted: bool) -> tuple[Array, float | None]:
    log, last = weighting.log, weighting.last
    if not weighted:
        return by_row * log.rewards * weighting.scale, None
    weights, steps = by_row / weighting.censoring.followed[log.t], len(weighting.discounts)
    kept = weights[last] * log.ended
    totals = np.bincount(log.t, weights) + np.bincount(log.lengths, kept).cumsum()[:steps]
    totals[totals == 0] = np.inf
    rewards = log.rewards * weighting.discounts[log.t]
    means = np.bincount(log.t, weights * rewards) / totals
    earned = left_out(weights / totals[log.t]) * (rewards - means[log.t])
    # An episode that has ended earns 0 from then on, where the others earn the mean.
    missed = np.append((means / totals)[::-1].cumsum()[::-1], 0)
    earned[last] -= kept * missed[log.lengths]
    return earned * log.trajectories, means.sum()


def left_out(shares: Array) -> Array:
    """How far a weighted mean moves, for each unit of residual, when that unit is left out."""
    return shares / np.maximum(1 - shares, 1e-3)
