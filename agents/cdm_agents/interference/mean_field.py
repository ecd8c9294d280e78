"""Off-policy evaluation over time, with each unit's neighbours summed up by their mean."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from cdm_agents.inference import Terms, effective_size
from cdm_agents.interference.base import Evaluate, NetworkEstimator
from cdm_agents.interference.neighbours import across, averaging
from cdm_agents.interference.weights import Exposures
from cdm_agents.nuisance import Basis, features
from cdm_agents.one_stage.base import Target
from cdm_agents.sequential.plans import steps_that_count
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.method import NETWORK, TWO_ACTIONS, Need
from cdm_envs.core.policy import Policy, Seen

_BASIS_ROWS = 625
"""The basis is no larger than this many rows would get, which is 50 terms."""
_BASIS_SAMPLE = 4000
_ROWS_A_TERM = 10
_BLOCK = 2048
"""So many rows of terms stay in the processor's cache."""


@dataclass(kw_only=True)
class MeanField(NetworkEstimator):
    """Off-policy evaluation on a network over time, with neighbours summed up by their mean state.

    The mean-field approximation of Shi, Wan, Song, Luo, Zhu and Song (2023). A unit's value is a
    series in its own state and its neighbours' mean, fitted to the steps at which it and they acted
    as the policy would, weighted by the inverse probability of that. With one series for the value
    and for the ratio of state densities, this is also the doubly robust estimate.

    It departs from the paper in three ways. It finds a discounted sum, not a long-run average. All
    units share one series, where the paper fits kernels to each. And it allows for units two links
    away, which did not follow the policy but move the neighbours' next states: the part of a value
    that is linear in those states is credited to the neighbours, which leaves the total as it is,
    and the rest is adjusted by regression.

    Assumes that a unit's step depends only on its neighbourhood, in the same way at all times, and
    that units were assigned independently. The interval is as for ``ExposureIPW``, with steps taken
    as uncorrelated where episodes are few. Over several steps it also assumes that the
    approximation is exact. Where it is not, the error does not shrink as the log grows, and the
    interval does not allow for it.
    """

    propensity_model: Any = None
    """As for ``ExposureIPW``."""

    answers_unit_effects = False
    needs = (
        NETWORK,
        TWO_ACTIONS,
        Need("episodes of one length", lambda log: log.lengths.min() == log.horizon),
    )
    assumes = frozenset(
        {
            Assumption.UNCONFOUNDED,
            Assumption.OVERLAP,
            Assumption.NETWORK_MARKOV,
            Assumption.MEAN_FIELD,
            Assumption.STATIONARY,
            Assumption.INDEPENDENT_ASSIGNMENT,
        }
    )

    def assumptions(self, log: Log) -> frozenset[Assumption]:
        # With one step, the weights make the estimate right whatever the series leaves out.
        return self.assumes - {Assumption.MEAN_FIELD} if log.horizon == 1 else self.assumes

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Evaluate:
        exposures, field = Exposures(log, self.propensity_model), _Field(log)
        series_for = cache(lambda rows: _Series(field, rows))
        steps = min(horizon, steps_that_count(gamma, math.inf)) if gamma < 1 else horizon

        def evaluate(policy: Policy, own: int | None) -> Terms:
            _require_steady(policy, log, steps)
            target = Target(policy, log)
            weights, fault = exposures.weights(target, None)
            rows, size = np.flatnonzero(weights), effective_size(weights)
            series = series_for(min(int(size / 3) + 1, _BASIS_ROWS))
            if not fault and size < _ROWS_A_TERM * series.basis.size:
                fault = f"{size:.0f} effective rows are too few for {series.basis.size} terms"
            strays = field.rings(log.actions - target.chances[:, 1])
            first, influence = series.evaluate(rows, weights[rows], strays[rows], gamma, steps)
            # Scaled so that the mean over rows is the estimate.
            weighted = np.zeros(len(log))
            weighted[rows] = influence * len(log)
            values = weighted + (first.mean() - weighted.mean())
            values[:: log.horizon] += (first - first.mean()) * log.horizon
            return exposures.terms(target, values, weighted, weights, fault)

        return evaluate


def _require_steady(policy: Policy, log: Log, steps: int) -> None:
    """Steps are pooled, so the policy must be the same at all of them."""
    steady = not policy.has_memory
    if steady and policy.timed and max(steps, log.horizon) > 1:
        times = np.arange(len(log)) % max(steps, log.horizon)
        early, later = (Seen(log.spaces, log.observations, t) for t in (0 * times, times))
        steady = np.allclose(policy.probabilities(early), policy.probabilities(later))
    if not steady:
        raise NotApplicable(f"MeanField needs a policy of the present state alone, not {policy!r}")


class _Field:
    """Each row's state, its neighbours' mean state, and its unit's place in the network."""

    def __init__(self, log: Log) -> None:
        assert log.network is not None
        self.log = log
        self.mean = mean = averaging(log.network)
        # A unit's reach is its total weight in other units' means.
        self.places = np.column_stack([log.network.sum(axis=1), mean.sum(axis=0)])
        own = features(log.spaces, log.observations)
        self.width = own.shape[1]
        self.goes_on = (log.t < log.horizon - 1) | log.truncated
        if log.final_observations is not None and not log.ended.all():
            own_finals = features(log.spaces, log.final_observations)
            self.finals = own_finals, across(mean, own_finals, log.episodes)
        else:
            self.goes_on = log.t < log.horizon - 1
            self.finals = own[:0], own[:0]
        self.states = own, across(mean, own, log.episodes)

    def rings(self, values: Array) -> Array:
        """For each row: its value, its neighbours' mean, and their mean of that mean."""
        near = across(self.mean, values, self.log.episodes)
        return np.column_stack([values, near, across(self.mean, near, self.log.episodes)])

    def at(self, rows: Array) -> Array:
        places = self.places[rows // self.log.horizon % self.log.units]
        return np.hstack([*(part.take(rows, axis=0) for part in self.states), places])

    def after(self, rows: Array) -> Array:
        trajectory, t = np.divmod(rows, self.log.horizon)
        last = t == self.log.horizon - 1
        following = self.at(rows + ~last)
        following[last, :-2] = np.hstack([part[trajectory[last]] for part in self.finals])
        return following


class _Series:
    """A basis of the field, chosen for regressions with this many rows."""

    def __init__(self, field: _Field, rows: int) -> None:
        self.field, log = field, field.log
        drawn = np.random.default_rng(0).choice(len(log), min(len(log), _BASIS_SAMPLE), False)
        sample = field.at(drawn)
        self.basis = Basis(sample, rows=rows)
        slopes = np.linalg.lstsq(sample - sample.mean(axis=0), self(sample), rcond=1e-9)[0]
        self.slopes = slopes[field.width : 2 * field.width]
        """How each term moves with the neighbours' mean state."""
        self.centre = sample[:, : field.width].mean(axis=0)
        self.first = self(field.at(log.starts[:-1]))
        self.mean_first = np.ones(len(self.first)) @ self.first / len(self.first)

    def __call__(self, points: Array) -> Array:
        design = np.empty((len(points), self.basis.size))
        for first in range(0, len(points), _BLOCK):
            design[first : first + _BLOCK] = self.basis(points[first : first + _BLOCK])
        return design

    def evaluate(
        self, rows: Array, weights: Array, strays: Array, gamma: float, steps: int
    ) -> tuple[Array, Array]:
        """Each trajectory's fitted value, and these rows' influence on the mean of those.

        The reward and the next step's terms are regressed on this step's. The latter also move with
        ``strays``: how far actions, up to two links away, were from the policy's.
        """
        field, size = self.field, self.basis.size
        design, moves, on = self(field.at(rows)), np.zeros((size, size)), field.goes_on[rows]
        fit = _Regression(design, weights)
        if not np.allclose(self.mean_first @ fit.inverse @ fit.gram, self.mean_first, atol=1e-4):
            raise NotApplicable("in some states, no unit and its neighbours followed the policy")
        paid = fit.coefficients(field.log.rewards[rows])
        if steps > 1:
            if not on.any():
                raise NotApplicable("no step that followed the policy has a next state")
            # The trapezium rule takes strays to 0. Their slope is the fitted one where they are,
            # and about 0 at 0, because of the crediting, so half of the fitted change applies.
            strays = strays - weights @ strays / weights.sum() / 2
            move_fit = _Regression(np.column_stack([design[on], strays[on]]), weights[on])
            following = self._credited(field.after(rows[on]))
            coefficients = move_fit.coefficients(following)
            moves, shocks = coefficients[:size], following - move_fit.design @ coefficients
        # Coefficients of the value by steps to go, and the discounted mean terms at each step.
        values, visits = np.zeros((steps + 1, size)), np.tile(self.mean_first, (steps, 1))
        for step in range(steps):
            values[step + 1] = paid + gamma * moves @ values[step]
            if step:
                visits[step] = gamma * visits[step - 1] @ moves
        influence = fit.pulls @ visits.sum(axis=0) * (field.log.rewards[rows] - design @ paid)
        if steps > 1:
            pulls = move_fit.pulls[:, :size] @ (gamma * visits.T @ values[-2::-1])
            influence[on] += np.einsum("ij,ij->i", pulls, shocks)
        return self.first @ values[-1], influence

    def _credited(self, points: Array) -> Array:
        """The terms, with their slope in the neighbours' states moved to those neighbours."""
        width, degree, reach = self.field.width, points[:, [-2]], points[:, [-1]]
        given = reach * (points[:, :width] - self.centre)
        taken = points[:, width : 2 * width] - (degree > 0) * self.centre
        return self(points) + (given - taken) @ self.slopes


class _Regression:
    """Weighted least squares."""

    def __init__(self, design: Array, weights: Array) -> None:
        self.design, self.weighted = design, design * weights[:, None]
        self.gram = self.weighted.T @ design
        self.inverse = np.linalg.pinv(self.gram, rtol=1e-10, hermitian=True)
        self.pulls = self.weighted @ self.inverse
        """Times a row's residual, how far the coefficients would move without that row."""
        self.pulls /= np.maximum(1 - np.einsum("ij,ij->i", self.pulls, design), 0.01)[:, None]

    def coefficients(self, targets: Array) -> Array:
        return self.inverse @ (self.weighted.T @ targets)
