"""The backward recursion, and its adjoint, that every route around a confounder shares.

A route turns one step's targets, ``reward + gamma * next value``, into action values by a chain of
linear regressions. Running the transposed chain forward in time gives the estimate's derivative in
each row's weight, which is that row's influence through everything that was fitted.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cdm_agents.confounded.links import Link
from cdm_agents.confounded.stages import Layout, Stage
from cdm_agents.fixed_point import fixed_point
from cdm_agents.sequential.plans import steps_that_count
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.policy import Policy


class Fit(NamedTuple):
    """One step's regressions, of targets less their ``centre``.

    So an action value that the rows leave undetermined falls back on the mean target.
    """

    coefficients: list[Array]
    flat: Array
    centre: float


@dataclass
class Route:
    """One identification formula, on one stage."""

    stage: Stage
    links: list[Link]
    gates: Array | None = None
    """``[kinds, copies]`` multiples of the target that the first link fits, if not just itself."""
    policy_first: bool = False
    """Whether the policy multiplies the targets, and not the action values."""

    def opened(self, chances: Array | None) -> Array:
        if self.policy_first:
            assert chances is not None
            return chances[self.stage.at, self.stage.actions][:, None]
        return np.ones((1, 1)) if self.gates is None else self.gates

    def fit(self, totals: Array, counts: Array, chances: Array | None = None) -> Fit:
        """From each kind's total of targets."""
        centre, first = totals.sum() / counts.sum(), self.links[0]
        gated = (totals - centre * counts)[:, None] * self.opened(chances)
        coefficients = [first.solve(self.stage.groups.cross(first.instruments, gated))]
        flat = first.given_out(coefficients[0])
        for link in self.links[1:]:
            coefficients.append(link.solve(link.carried @ link.taken_in(flat)))
            flat = link.given_out(coefficients[-1])
        return Fit(coefficients, flat, centre)

    def values(self, fit: Fit, chances: Array) -> Array:
        q = self.stage.read(fit.flat)
        return fit.centre + (q.sum(1) if self.policy_first else np.einsum("pa,pa->p", q, chances))

    def pull(self, mass: Array, chances: Array) -> tuple[list[Array], Array]:
        """The derivative of ``mass @ values`` in each link's coefficients and each kind's total."""
        flow = mass[:, None] * (np.ones_like(chances) if self.policy_first else chances)
        flat, demands = self.stage.gathered(flow), []
        for link in reversed(self.links):
            demands.append(link.demanded(flat))
            multipliers = link.inverse.mT @ demands[-1]
            if link.inputs is not None and link.carried is not None:
                flat = link.inputs.pooled(link.carried.mT @ multipliers).reshape(len(flat), -1)
        weights = self.stage.groups.times(self.links[0].instruments, multipliers)
        return demands[::-1], np.einsum("ic,ic->i", weights, self.opened(chances))


class Ledger:
    """One stage under one weighting of the rows, with the derivatives added up over steps."""

    def __init__(self, route: Route, rewards: Array, gamma: float, weights: Array | None) -> None:
        self.stage = stage = route.stage
        self.route, self.gamma, self.row_rewards = route, gamma, rewards[stage.rows]
        self.counts, weighted = stage.groups.counts, self.row_rewards
        if weights is not None:
            self.counts = np.bincount(stage.kind, weights[stage.rows])
            self.route = replace(route, links=[k.reweighted(self.counts) for k in route.links])
            weighted = weighted * weights[stage.rows]
        self.rewards = np.bincount(stage.kind, weighted)
        self.weights, self.onward = np.zeros((2, len(self.counts)))
        self.by_fitted: list[Any] = [0.0] * len(route.links)
        self.by_input: list[Any] = [0.0] * len(route.links)
        self.used = [np.zeros(link.strength.shape) for link in route.links]
        self.unmet = [np.zeros(link.strength.shape) for link in route.links]
        """For each block, how much is asked of it that its rows do not determine."""

    def ahead(self, values: Array | None) -> Any:
        """Each kind's discounted next value."""
        return 0.0 if values is None else self.gamma * np.append(values, 0).take(self.stage.after)

    def fit(self, values: Array | None, chances: Array | None = None) -> Fit:
        return self.route.fit(self.rewards + self.counts * self.ahead(values), self.counts, chances)

    def passed_on(self, weights: Array, points: int) -> Array:
        """The mass that these weights on the kinds bring to the next step's points."""
        return self.gamma * np.bincount(self.stage.after + 1, weights * self.counts, points + 1)[1:]

    def add(self, mass: Array, chances: Array, fit: Fit, values: Array | None) -> Array:
        """Account for one step, and return the kinds' weights."""
        demands, weights = self.route.pull(mass, chances)
        self.weights += weights
        self.onward += weights * (self.ahead(values) - fit.centre)
        links = self.route.links
        for k, (link, demand) in enumerate(zip(links, demands, strict=True)):
            multipliers = link.inverse.mT @ demand
            self.by_fitted[k] += multipliers @ fit.coefficients[k].mT
            if k:
                given = link.taken_in(links[k - 1].given_out(fit.coefficients[k - 1]))
                self.by_input[k] += multipliers @ given.mT
            self.used[k] += np.abs(demand).sum(axis=(2, 3))
            self.unmet[k] += np.abs(link.null @ demand).sum(axis=(2, 3))
        return weights

    def influence(self) -> Array:
        """The derivative in the weight of each of the stage's rows."""
        between, by_kind = self.stage.groups.between, self.onward.copy()
        for link, fitted, given in zip(
            self.route.links, self.by_fitted, self.by_input, strict=True
        ):
            by_kind -= between(link.instruments, fitted, link.regressors.columns)
            if link.inputs is not None:
                by_kind += between(link.instruments, given, link.inputs.columns)
        return by_kind[self.stage.kind] + self.weights[self.stage.kind] * self.row_rewards


class Solution(NamedTuple):
    value: float
    by_start: Array
    """The derivative in each trajectory's weight, through the state it starts in."""
    by_row: Array
    ledgers: list[Ledger]


class Recursion:
    """A weighted sum of policies' values, as a function of the episodes' weights."""

    def __init__(
        self,
        layout: Layout,
        routes: list[Route],
        contrast: Sequence[tuple[float, Policy]],
        gamma: float,
        horizon: Any,
    ) -> None:
        self.layout, self.routes, self.gamma = layout, routes, gamma
        self.horizon = len(routes) if layout.staged else horizon
        self.contrast = [(sign, p.timed, self._chances(p)) for sign, p in contrast]

    def _chances(self, policy: Policy) -> Callable[[int], Array]:
        """The policy at a step, as ``[points, actions]``."""
        layout, stages = self.layout, self.layout.stages
        if layout.view == "history":
            along = policy.along(layout.decisions)
            return lambda t: along[stages[t].points]
        if policy.has_memory:
            raise NotApplicable("needs a policy without memory")
        if layout.staged:
            return functools.cache(lambda t: stages[t].chances(policy, t))
        if policy.timed:
            return functools.partial(stages[0].chances, policy)
        fixed = stages[0].chances(policy, 0)
        return lambda _: fixed

    def solve(self, weights: Array | None = None) -> Solution:
        """``weights`` has one entry an episode, with mean 1."""
        log, first = self.layout.log, self.layout.first
        by_row = None if weights is None else weights[log.episode]
        ledgers = [Ledger(route, log.rewards, self.gamma, by_row) for route in self.routes]
        starts = None if by_row is None else by_row[log.starts[:-1]]
        mass = np.bincount(first, starts, len(ledgers[0].stage.points)) / len(first)
        values = np.zeros(len(mass))
        for sign, timed, chances in self.contrast:
            if self.horizon == math.inf and not timed:
                values += sign * _for_ever(ledgers[0], chances(0), sign * mass)
            else:
                values += sign * _step_by_step(list(self._steps(ledgers)), chances, sign * mass)
        value, influence = float(mass @ values), np.zeros(len(log))
        for ledger in ledgers:
            influence[ledger.stage.rows] = ledger.influence()
        return Solution(value, (values[first] - value) / len(first), influence, ledgers)

    def _steps(self, ledgers: list[Ledger]) -> Iterator[Ledger]:
        steps = steps_that_count(self.gamma, self.horizon)
        return (ledgers[t % len(ledgers)] for t in range(steps))


def _step_by_step(ledgers: list[Ledger], chances: Callable[[int], Array], mass: Array) -> Array:
    """The first step's values. Only coefficients are kept, so memory is linear in the rows."""
    fits, first = {}, None
    for t in reversed(range(len(ledgers))):
        policy = chances(t)
        fits[t] = ledgers[t].fit(first, policy)
        first = ledgers[t].route.values(fits[t], policy)
    for t, ledger in enumerate(ledgers[:-1]):
        following = chances(t + 1)
        values = ledgers[t + 1].route.values(fits[t + 1], following)
        mass = ledger.passed_on(ledger.add(mass, policy, fits[t], values), len(values))
        policy = following
    ledgers[-1].add(mass, policy, fits[len(ledgers) - 1], None)
    assert first is not None
    return first


def _for_ever(ledger: Ledger, chances: Array, start: Array) -> Array:
    route, counts = ledger.route, ledger.counts
    values = _fixed_point(
        lambda v: route.values(route.fit(counts * ledger.ahead(v), counts, chances), chances),
        route.values(ledger.fit(None, chances), chances),
    )
    mass = _fixed_point(lambda d: ledger.passed_on(route.pull(d, chances)[1], len(d)), start)
    ledger.add(mass, chances, ledger.fit(values, chances), values)
    return values


def _fixed_point(step: Callable[[Array], Array], constant: Array) -> Array:
    """NaN if it cannot be found."""
    solution, converged = fixed_point(step, constant)
    return solution if converged else np.full(len(constant), np.nan)
