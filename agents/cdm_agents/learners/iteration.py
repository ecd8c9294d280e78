"""Value iteration on a log. Learners differ in how they turn one step's targets into a rule."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cdm_agents.learners.policy import FixedRule, LearnedPolicy, Rule, TableRule
from cdm_agents.nuisance import Covariates, LeastSquares, OutcomeModel
from cdm_agents.online.options import number
from cdm_agents.sequential.backward import Stage
from cdm_agents.sequential.fqe import markov_assumptions
from cdm_agents.sequential.plans import markov_plan, steps_that_count
from cdm_agents.sequential.regressions import CellMeans, Modelled, predictions
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.errors import InputError, NotApplicable, whole_number
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, Learner, Need
from cdm_envs.core.spaces import Spaces

MOST_SWEEPS = 10_000
_MOST_KEPT = 5_000_000
_SETTLED = 1e-4
"""Sweeps stop once no value moves, against the others, by this share of the rewards' spread."""


class Designs:
    """A model's design, kept for the last batch: evaluators ask every step's rule about one."""

    def __init__(self, model: OutcomeModel) -> None:
        self.model = model
        self.last: tuple[Array, Array] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Designs, (self.model,)

    def __call__(self, spaces: Spaces, observations: Array) -> Array:
        if (last := self.last) and np.array_equal(last[0], observations):
            return last[1]
        design = self.model.design(Covariates.of(spaces, observations))
        self.last = (observations.copy(), design) if design.size <= _MOST_KEPT else None
        return design


@dataclass
class ModelRule(Rule):
    """The allowed action with the best fitted value."""

    designs: Designs
    fit: Any
    allowed: Array

    def values(self, design: Array) -> Array:
        return np.where(self.allowed, predictions(self.fit, design), -np.inf)

    def __call__(self, spaces: Spaces, observations: Array) -> Array:
        return self.values(self.designs(spaces, observations)).argmax(axis=1)


class CellBackup:
    """Greedy in cell means, among the actions that the log takes in each state."""

    def __init__(self, stage: Stage) -> None:
        self.means, self.states = stage.regression, stage.points
        cells, shape = self.means.cells, self.means.shape
        self.counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        commonest = int(self.counts.sum(axis=0).argmax())
        self.otherwise: Rule = FixedRule(commonest)
        self.allowed = self.counts > 0
        self.allowed[~self.allowed.any(axis=1), commonest] = True

    def action_values(self, targets: Array) -> Array:
        return self.means.fit(targets)

    def __call__(self, targets: Array) -> tuple[Rule, Array]:
        """The step's rule, and the value of each of its points."""
        q = np.where(self.allowed, self.action_values(targets), -np.inf)
        choices = q.argmax(axis=1)
        return TableRule(self.states, choices, self.otherwise), q[np.arange(len(q)), choices]


class ModelBackup:
    """Greedy in an outcome model, among the actions that the stage's rows take."""

    def __init__(self, stage: Stage) -> None:
        assert isinstance(stage.regression, Modelled)
        self.regression, self.sweeps = stage.regression, 0
        self.allowed = np.bincount(self.regression.actions, minlength=self.regression.shape[1]) > 0
        self.designs = Designs(self.regression.model)
        self.solver: LeastSquares | None = None

    def rule(self, targets: Array) -> ModelRule:
        regression, model = self.regression, self.regression.model
        self.sweeps += 1
        if model.estimator is not None:
            return ModelRule(self.designs, regression.fit(targets), self.allowed)
        # Choosing the shrinkage costs far more than a refit, and values soon keep their shape.
        if self.solver is None or (model.basis and self.sweeps in (2, 4, 16)):
            rows = regression.design.take(regression.at, axis=0)
            self.solver = model.fit(rows, regression.actions, targets)
        return ModelRule(self.designs, self.solver.refit(targets), self.allowed)

    def __call__(self, targets: Array) -> tuple[Rule, Array]:
        rule = self.rule(targets)
        return rule, np.ascontiguousarray(rule.values(self.regression.design).T).max(axis=0)


Backup = CellBackup | ModelBackup


def greedy_backup(stage: Stage) -> Backup:
    return CellBackup(stage) if isinstance(stage.regression, CellMeans) else ModelBackup(stage)


@dataclass(kw_only=True)
class Iterating(Learner):
    """A subclass may write ``backup`` or ``plan``."""

    horizon: float | None = None
    """Steps to plan for, or ``math.inf``, in place of the log's horizon. It pools all steps."""
    gamma: float | None = None
    """The discount, if not the log's."""

    needs: ClassVar[tuple[Need, ...]] = (FINITE_ACTIONS,)
    assumes = STANDARD
    name: ClassVar[str]

    def assumptions(self, log: Log) -> frozenset[Assumption]:
        return markov_assumptions(log) if self.horizon is None else STANDARD

    def backup(self, stage: Stage) -> Backup:
        return greedy_backup(stage)

    def timing(self, log: Log) -> tuple[Log, float]:
        """The log, with the discount and pooling that are asked for, and the horizon."""
        self.check(log)
        log = log.replace(gamma=discount(self.gamma, log))
        if self.horizon is None:
            return log, log.horizon
        if self.horizon != math.inf:
            whole_number("horizon", self.horizon, 1)
        elif log.gamma == 1:
            raise InputError("an infinite horizon needs a gamma below 1")
        return log.replace(ends_at_horizon=False), self.horizon

    def fit(self, log: Log) -> LearnedPolicy:
        log, horizon = self.timing(log)
        rules, diagnostics = self.plan(log, horizon)
        policy = LearnedPolicy(self.name, log, rules, log.ends_at_horizon)
        policy.diagnostics = diagnostics
        return policy

    def plan(self, log: Log, horizon: float) -> tuple[list[Rule], dict[str, Any]]:
        return iterate(log, horizon, getattr(self, "outcome_model", None), self.backup)


def discount(gamma: Any, log: Log) -> float:
    return log.gamma if gamma is None else number("gamma", gamma, 1)


def iterate(log: Log, horizon: Any, spec: Any, backup: Any) -> tuple[list[Rule], dict[str, Any]]:
    """The rule for each step, or one for all if the horizon is infinite, and diagnostics."""
    log, plan = markov_plan(log, horizon, spec, learning=True)
    rules, values, gamma = [], None, log.gamma
    if log.ends_at_horizon:
        for stage in reversed(plan.stages):
            rule, values = backup(stage)(stage.targets(gamma, values))
            rules.append(rule)
        return rules[::-1], {}
    (stage,) = plan.stages
    step, ends, endless = backup(stage), bool(log.ended.any()), horizon == math.inf
    if MOST_SWEEPS < horizon < math.inf:
        raise NotApplicable(f"a finite horizon can be at most {MOST_SWEEPS:,} steps")
    # A regression that is repeated off policy can blow up. No policy earns more than this.
    reach, extremes = 0.0, np.array([min(log.rewards.min(), 0), max(log.rewards.max(), 0)])
    tolerance, settled = _SETTLED * (log.rewards.std() or np.ptp(extremes)), False
    values, sweeps = np.zeros(len(stage.points)), 0
    while not settled and sweeps < min(steps_that_count(gamma, horizon), MOST_SWEEPS):
        rule, new = step(stage.targets(gamma, values))
        rules = [rule] if endless else [rule, *rules]
        reach, sweeps = 1 + gamma * reach, sweeps + 1
        new = new.clip(*(reach * extremes))
        # A shift of all values changes no decision, unless some actions end the episode.
        change, values = new - values, new
        settled = gamma * (np.abs(change).max() if ends else np.ptp(change)) <= tolerance
    if endless:
        return rules, {"sweeps": sweeps, "converged": bool(settled)}
    return [rules[0]] * (int(horizon) - sweeps) + rules, {"sweeps": sweeps}
