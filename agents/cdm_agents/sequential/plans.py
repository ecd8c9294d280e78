"""How a log is laid out for backward regression."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cdm_agents.nuisance import Covariates, OutcomeModel
from cdm_agents.nuisance.basis import row_hashes
from cdm_agents.sequential.backward import Plan, Recursion, Stage, value_limits
from cdm_agents.sequential.regressions import CellMeans, Modelled, Regression, Series
from cdm_agents.sequential.steps import by_step, first_steps, with_final_decisions
from cdm_envs.core.arrays import Array
from cdm_envs.core.discounting import steps_that_matter
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.policy import Policy, Seen

ROWS_A_CELL = 10
_NEGLIGIBLE = 1e-8


class Group(NamedTuple):
    """The decisions of one stage, made or left unmade."""

    decisions: Array
    """Their rows in the layout's ``decisions``."""
    rows: Array
    """The log's rows among them."""
    at: Array
    """Where those rows are in ``decisions``."""

    def only(self, kept: Array) -> "Group":
        return Group(self.decisions, self.rows[kept], self.at[kept])


class Fitter(NamedTuple):
    """A group, with the regression that is chosen for it."""

    group: Group
    point_of: Array
    """The point of each of the group's decisions."""
    points: Array
    regression: Regression


class Layout:
    """A log's decisions, in one group if ``pooled`` and otherwise in one for each step."""

    def __init__(self, log: Log, horizon: Any, pooled: bool) -> None:
        self.log = log = log if pooled else first_steps(log, horizon)
        self.pooled = pooled
        self.decisions, self.places = with_final_decisions(log)
        row = np.full(len(self.decisions), -1)
        row[self.places] = np.arange(len(log))
        self.groups = []
        for decisions in [np.arange(len(row))] if pooled else by_step(self.decisions.t):
            at = np.flatnonzero(row[decisions] >= 0)
            self.groups.append(Group(decisions, row[decisions[at]], at))

    def plan(self, fitters: Sequence[Fitter]) -> Plan:
        log, point_of = self.log, np.full(len(self.decisions) + 1, -1)
        for fitter in fitters:
            point_of[fitter.group.decisions] = fitter.point_of[: len(fitter.group.decisions)]
        leads_to = np.where(log.terminated, -1, point_of[self.places + 1])
        stages = [
            Stage(group.rows, log.rewards[group.rows], leads_to[group.rows], points, regression)
            for group, _, points, regression in fitters
        ]
        return Plan(stages, point_of[self.decisions.starts[:-1]], point_of[self.places])

    def by_cell(self, group: Group, cell_of: Array, points: Array) -> Fitter:
        shape = (len(points), self.log.spaces.actions)
        means = CellMeans(cell_of[group.at], self.log.actions[group.rows], shape)
        return Fitter(group, cell_of, points, means)

    def by_model(
        self, group: Group, points: Array, x: Covariates, spec: Any, linear: bool = True
    ) -> Fitter:
        """A regression on ``x``. If ``linear``, and the model allows, it is plain least squares."""
        actions, arms = self.log.actions[group.rows], self.log.spaces.actions
        model = OutcomeModel(spec, x.take(group.at), actions, arms)
        regression: Regression
        if linear and model.estimator is None:
            shared = model.formula.shared if model.formula else None
            regression = Series(group.at, actions, arms, model.design(x), shared)
        else:
            regression = Modelled(group.at, actions, model, model.design(x))
        return Fitter(group, np.arange(len(x)), points, regression)

    def few_cells(self, group: Group, keys: Array) -> tuple[Array, Array] | None:
        """Each decision's cell and a decision from each cell, if there are rows enough for all."""
        _, examples, cell_of = np.unique(keys, return_index=True, return_inverse=True)
        rows = len(group.rows)
        most = max(rows / ROWS_A_CELL / self.log.spaces.actions, min(16, rows / 2))
        return (cell_of, examples) if len(examples) <= most else None


def markov_plan(
    log: Log, horizon: Any, spec: Any, learning: bool = False, also: Array | None = None
) -> tuple[Log, Plan]:
    """Regressions on the current observation, whose points are observations, and the log they use.

    The steps of a continuing problem are pooled, in one stage. For ``learning``, the fits may
    shrink, and apply to observations that are not in the log. The first stage is ``also`` read
    at these observations, whose points come last in the plan's ``first``.
    """
    layout = Layout(log, horizon, pooled=not log.ends_at_horizon)
    spaces = log.spaces

    def fitter(group: Group) -> Fitter:
        seen = layout.decisions.observations[group.decisions]
        if also is not None and group is layout.groups[0]:
            seen = np.concatenate([seen, also])
        if spec is None and spaces.states:
            met = np.bincount(seen) > 0
            return layout.by_cell(group, (met.cumsum() - 1)[seen], np.flatnonzero(met))
        if spec is None and not learning and (cells := layout.few_cells(group, row_hashes(seen))):
            return layout.by_cell(group, cells[0], seen[cells[1]])
        return layout.by_model(group, seen, Covariates.of(spaces, seen), spec, not learning)

    fitters = [fitter(group) for group in layout.groups]
    plan, asked = layout.plan(fitters), fitters[0].point_of[len(layout.groups[0].decisions) :]
    return layout.log, plan._replace(first=np.concatenate([plan.first, asked]))


def markov_recursion(
    log: Log, plan: Plan, policy: Policy, gamma: float, horizon: Any, unrolled: bool = False
) -> Recursion:
    """A policy on a ``markov_plan``. An infinite horizon is a fixed point, if it can be."""
    require_no_memory(policy)
    pooled = not log.ends_at_horizon

    @lru_cache(maxsize=2)
    def at_step(t: int) -> Array:
        points = plan.stages[0 if pooled else t].points
        return policy.probabilities(Seen(log.spaces, points, np.full(len(points), t)))

    def chances(t: int) -> Array:
        return at_step(0 if pooled and not policy.timed else t)

    if not pooled:
        return Recursion(plan, chances, gamma, value_limits(log, gamma, len(plan.stages)))
    if horizon == math.inf and plan.is_linear and not (policy.timed or unrolled):
        return Recursion(plan, chances, gamma, value_limits(log, gamma, horizon), for_ever=True)
    stages = [plan.stages[0]] * steps_that_count(gamma, horizon)
    limits = value_limits(log, gamma, len(stages))
    return Recursion(plan._replace(stages=stages), chances, gamma, limits)


def steps_that_count(gamma: float, horizon: Any) -> int:
    """The horizon, or if it is infinite, the step from which the discount is negligible."""
    return horizon if horizon < math.inf else steps_that_matter(gamma, horizon, _NEGLIGIBLE)


def require_no_memory(policy: Policy) -> None:
    if policy.has_memory:
        raise NotApplicable(
            "a Markov model needs a policy without memory; pdis, regime-aipw and g-formula take any"
        )


def linear_plan(log: Log, horizon: Any, spec: Any) -> tuple[Log, Plan]:
    """A ``markov_plan`` for a method that works on the regressions' own terms."""
    if hasattr(spec, "fit"):
        raise NotApplicable(
            "this model must be 'linear' or a list of terms, not a scikit-learn one"
        )
    return markov_plan(log, horizon, spec)
