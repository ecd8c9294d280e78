"""What the estimators that multiply importance ratios along an episode share."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import njit

from cdm_agents.inference import Terms, ValueEstimator, effective_size
from cdm_agents.one_stage.base import too_few_rows
from cdm_agents.sequential.propensities import Propensities
from cdm_agents.sequential.steps import first_steps
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS
from cdm_envs.core.policy import Policy

# Set from measured coverage. Heavy weights that leave 20 effective episodes covered 90% on rewards
# and 95% on the residuals of a flexible Q. Mild weights covered in small samples too.
MILD_SQUARE, EVEN_SQUARE = 5, 2
LEAST_SIZE_ON_RESIDUALS, LEAST_SIZE = 10, 100
MOST_STANDARD_ERRORS = 4


@dataclass(kw_only=True)
class WeightingEstimator(ValueEstimator):
    """A subclass writes ``evaluator``, with the help of ``weighting``."""

    propensity_model: Any = None
    """``"linear"``, a list of terms or a scikit-learn classifier, to use in place of the log's."""
    folds: int = 5
    seed: int = 0

    needs = (FINITE_ACTIONS,)
    assumes = STANDARD - {Assumption.MARKOV, Assumption.STATIONARY}
    on_history: ClassVar[bool] = False
    """Whether models see the whole history, and not just the current observation."""

    def assumptions(self, log: Log) -> frozenset[Assumption]:
        logged = log.propensities is not None and self.propensity_model is None
        free = logged or log.one_stage or self.on_history
        return self.assumes if free else self.assumes | {Assumption.MARKOV}

    def weighting(self, log: Log, gamma: float, horizon: Any) -> "Weighting":
        log = first_steps(log, horizon)
        found = Propensities(log, self.propensity_model, self.folds, self.seed, self.on_history)
        return Weighting(log, gamma, found)


class Weights(NamedTuple):
    by_row: Array
    """The product of the ratios so far."""
    by_trajectory: Array
    objection: str | None
    widening: float
    """The factor by which the terms' spread is too small, if the log has missed large weights."""


class Weighting:
    """A log up to the horizon, with its propensities and its chances of being cut short."""

    def __init__(self, log: Log, gamma: float, propensities: Propensities) -> None:
        self.log, self.propensities, self.censoring = log, propensities, _Censoring(log)
        self.discounts = gamma ** np.arange(len(self.censoring.followed))
        self.scale = (self.discounts / self.censoring.followed)[log.t]
        """Each row's discount, over the chance that an episode is still logged there."""
        self.last = log.starts[1:] - 1
        self.taken = np.arange(0, len(log) * log.spaces.actions, log.spaces.actions) + log.actions

    def weigh(
        self, policy: Policy | str, chances: Array, whole: bool = False, least: int = LEAST_SIZE
    ) -> Weights:
        """Weights matter where rewards are, or with ``whole``, only at the end."""
        log = self.log
        stakes = np.bincount(log.t, np.abs(log.rewards)) * self.discounts
        if whole or not stakes.any():
            stakes = 1.0 * (np.arange(len(stakes)) == len(stakes) - 1)
        ratios = chances.take(self.taken) / self.propensities.values
        squares = self.propensities.squares(ratios, chances)
        by_row, weights, square, seen = _weigh(log.starts, ratios, squares, stakes / stakes.sum())
        # In a trial, few episodes may follow the policy, but they all weigh about the same.
        heavy = square > MILD_SQUARE and square * np.mean(weights > 0) > EVEN_SQUARE
        size = log.trajectories / square
        if too_few_rows(policy, weights) or (heavy and size < least):
            size = min(size, effective_size(weights))
            objection: str | None = (
                f"the weights of {policy!r} leave only {size:.1f} effective episodes"
            )
        else:
            objection = off_balance(weights, policy)
        widening = math.sqrt(square / seen) if heavy and square > seen > 0 else 1.0
        return Weights(by_row, weights, objection, widening)

    def terms(
        self, weights: Weights, earned: Array, value: float | None = None, early: Any = 0.0
    ) -> Terms:
        """From each row's weighted part of the estimate, or of its error if ``value`` is given.

        ``early`` is the part of that which is not divided by the row's own propensity.
        """
        log, propensities = self.log, self.propensities
        values = log.discounted_sums(earned)
        value = values.mean() if value is None else value
        values += self.censoring.influence(earned)
        if propensities.estimated:
            slopes = early - _still_to_come(log, earned)
            values += log.discounted_sums(propensities.influence(slopes))
        diagnostics = propensities.diagnostics | self.censoring.diagnostics
        diagnostics["mean weight"] = weights.by_trajectory.mean()
        values = value + weights.widening * (values - values.mean())
        return Terms(values, weights.by_trajectory, diagnostics, weights.objection)

    def undoubled(self, terms: Terms) -> Terms:
        """The terms of an estimator that has no outcome model to absorb the propensities' error."""
        if not self.propensities.has_influence:
            terms.no_interval = (
                "a scikit-learn propensity model has no influence function; dr and regime-aipw "
                "give an interval with one"
            )
        return terms


@njit(cache=True, error_model="numpy")
def _weigh(
    starts: Array, ratios: Array, squares: Array, stakes: Array
) -> tuple[Array, Array, float, float]:
    """Each row's weight, each trajectory's average weight, and the expected and the mean square.

    Steps are averaged by stake, and a trajectory that has ended keeps its last weight, so the
    averages have an expectation of 1. A sample's own mean square is lowest just when it has missed
    the large weights. So the square is built up from each step's mean squared ratio, taken over
    the states that the policy reaches.
    """
    by_row, averages = np.empty(len(ratios)), np.zeros(len(starts) - 1)
    added, added_square, seen = np.zeros(len(stakes)), np.zeros(len(stakes)), 0.0
    for i in range(len(averages)):
        weight, left = 1.0, 1.0
        for t in range(starts[i + 1] - starts[i]):
            ratio = ratios[starts[i] + t]
            added[t] += weight * (ratio - 1)
            added_square[t] += weight * (squares[starts[i] + t] - 1)
            weight *= ratio
            by_row[starts[i] + t] = weight
            averages[i] += weight * stakes[t]
            seen += weight * weight * stakes[t]
            left -= stakes[t]
        averages[i] += weight * max(left, 0.0)
        seen += weight * weight * max(left, 0.0)
    total, square, expected_square = float(len(averages)), 1.0, 0.0
    for t in range(len(stakes)):
        if total > 1e-6 and total + added[t] > 1e-6:
            square *= (total + added_square[t]) / (total + added[t])
        total += added[t]
        expected_square += stakes[t] * square
    return by_row, averages, expected_square, seen / len(averages)


def _still_to_come(log: Log, values: Array) -> Array:
    """The sum of each row's value and those after it in its trajectory."""
    running = values.cumsum()
    return running[log.starts[1:] - 1][log.trajectory] - running + values


def off_balance(weights: Array, policy: Policy | str) -> str | None:
    """Why independent weights that should average 1 cannot be trusted, if they do not."""
    stderr = weights.std() / math.sqrt(len(weights))
    if abs(weights.mean() - 1) > MOST_STANDARD_ERRORS * stderr + 1e-9:
        return (
            f"the weights of {policy!r} average {weights.mean():.3g}, not 1: "
            "the log misses part of what it does, or the propensities are wrong"
        )
    return None


class _Censoring:
    """The Kaplan-Meier estimate of the chance that an episode is still logged at each step."""

    def __init__(self, log: Log) -> None:
        self.log, steps = log, log.lengths.max()
        cut = np.bincount(log.lengths[~log.ended] - 1, minlength=steps)
        self.going_on = np.append(log.trajectories - np.bincount(log.lengths).cumsum()[1:-1], 1)
        self.hazard = cut / (cut + self.going_on)
        self.followed = np.append(1, np.cumprod(1 - self.hazard[:-1]))
        self.diagnostics = {"episodes cut short": int(cut.sum())} if cut.any() else {}

    def influence(self, earned: Array) -> Array | float:
        if not self.hazard.any():
            return 0.0
        log = self.log
        later = earned.sum() - np.bincount(log.t, earned).cumsum()
        surprise = (log.truncated - self.hazard[log.t]) * ~log.terminated
        return log.discounted_sums(surprise * (later / self.going_on)[log.t])
