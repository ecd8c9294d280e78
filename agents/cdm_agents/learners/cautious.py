"""Learners that keep to what the log supports."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cdm_agents.learners.iteration import Backup, CellBackup, Iterating, ModelBackup, ModelRule
from cdm_agents.learners.policy import FixedRule, LearnedPolicy, Rule, TableRule
from cdm_agents.nuisance import Covariates, PropensityModel
from cdm_agents.online.options import number
from cdm_agents.sequential.backward import Stage
from cdm_agents.sequential.regressions import CellMeans
from cdm_agents.sequential.steps import by_step
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable, whole_number
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, FINITE_STATES, Learner
from cdm_envs.core.spaces import Spaces


class LowerCells(CellBackup):
    def __init__(self, stage: Stage, caution: float) -> None:
        super().__init__(stage)
        self.widths = caution / np.maximum(self.counts, 1)

    def action_values(self, targets: Array) -> Array:
        q, cells = self.means.fit(targets), self.means.cells
        squares = np.bincount(cells, np.square(targets - q.take(cells)), q.size).reshape(q.shape)
        # Noise pooled over cells would be that of the well-logged actions, and rare ones can be
        # far riskier. So each has its own, with one more row of the most that the range allows.
        margins = self.widths * np.sqrt(squares + np.ptp(targets) ** 2 / 4)
        return np.where(self.counts > 0, q, targets.min()) - margins

    def __call__(self, targets: Array) -> tuple[Rule, Array]:
        rule, values = super().__call__(targets)
        return rule, np.maximum(values, targets.min())


@dataclass
class LowerRule(ModelRule):
    covariances: Array
    """For each action, that of its coefficients, in units of the noise's variance."""
    margin: float

    def widths(self, design: Array) -> Array:
        squares = [np.einsum("ij,ij->i", design @ own, design) for own in self.covariances]
        return np.sqrt(np.maximum(squares, 0)).T

    def values(self, design: Array) -> Array:
        return super().values(design) - self.margin * self.widths(design)


class LowerModel(ModelBackup):
    def __init__(self, stage: Stage, caution: float) -> None:
        super().__init__(stage)
        model, design = self.regression.model, self.regression.design
        if model.estimator is not None or (model.formula and model.formula.names_action):
            raise NotApplicable("lower bounds need the default model, or terms without 'action'")
        self.caution, self.rows = caution, design.take(self.regression.at, axis=0)
        self.widths: tuple[Any, Array, Array] | None = None

    def __call__(self, targets: Array) -> tuple[Rule, Array]:
        plain, regression = self.rule(targets), self.regression
        q, solver = plain.values(regression.design), self.solver
        assert solver is not None
        errors = targets - q.take(regression.cells)
        spare = len(targets) - plain.fit[self.allowed].size
        margin = self.caution * (math.sqrt(errors @ errors / spare) if spare > 0 else targets.std())
        bounded = partial(LowerRule, self.designs, plain.fit, self.allowed, margin=margin)
        if self.widths is None or self.widths[0] is not solver:
            # One row's worth of prior keeps the width finite where an action has no rows.
            sizes = np.square(self.rows).mean(axis=0)
            covariances = np.linalg.inv(solver.grams + np.diag(sizes + (sizes == 0)))
            self.widths = solver, covariances, bounded(covariances).widths(regression.design)
        values = (q - margin * self.widths[2]).max(axis=1)
        return bounded(self.widths[1]), np.maximum(values, targets.min())


@dataclass(kw_only=True)
class PessimisticFQI(Iterating):
    """Pessimistic value iteration: each action's value is a lower confidence bound.

    After Jin, Yang and Wang (2021) and, for finite states, Li, Shi, Chen, Chi and Wei (2024). It is
    ``FQI`` less ``caution`` standard errors at every backup, where the papers take a worst-case
    constant. With finite states each state and action has its own noise, plus a term in the
    targets' range, as in Bernstein's inequality. Otherwise the noise is pooled over the stage. No
    value falls below the worst target.
    """

    caution: float = 2.0
    outcome_model: Any = None
    """``"linear"`` or a list of terms, in place of the default."""

    name = "lcb"

    def backup(self, stage: Stage) -> Backup:
        kind = LowerCells if isinstance(stage.regression, CellMeans) else LowerModel
        return kind(stage, number("caution", self.caution))


class BaselineCells(CellBackup):
    def __init__(self, stage: Stage, least: int) -> None:
        super().__init__(stage)
        overall = self.counts.sum(axis=0) / self.counts.sum()
        counts = np.where(self.counts.any(axis=1, keepdims=True), self.counts, overall)
        self.allowed, self.otherwise = self.counts >= least, FixedRule(overall)
        self.kept = counts / counts.sum(axis=1, keepdims=True) * ~self.allowed
        self.free = np.maximum(1 - self.kept.sum(axis=1), 0) * self.allowed.any(axis=1)

    def __call__(self, targets: Array) -> tuple[Rule, Array]:
        q, chances = self.action_values(targets), self.kept.copy()
        chances[np.arange(len(q)), np.where(self.allowed, q, -np.inf).argmax(axis=1)] += self.free
        return TableRule(self.states, chances, self.otherwise), (chances * q).sum(axis=1)


@dataclass(kw_only=True)
class SPIBB(Iterating):
    """Safe policy improvement: departs from the logging policy only among well-logged actions.

    This is Π_b-SPIBB (Laroche, Trichelair and Tachet des Combes, 2019), with the logging policy
    estimated by counting (Simão, Laroche and Tachet des Combes, 2020). An action that a state shows
    fewer than ``least`` times keeps its logged share. The rest goes to the best of the others.
    """

    least: int = 20

    name = "spibb"
    needs = (FINITE_ACTIONS, FINITE_STATES)

    def backup(self, stage: Stage) -> Backup:
        return BaselineCells(stage, whole_number("least", self.least, 1))


@dataclass
class ClonedRule(Rule):
    model: PropensityModel
    fit: Any
    greedy: bool

    def __call__(self, spaces: Spaces, observations: Array) -> Array:
        chances = self.fit.predict(self.model.design(Covariates.of(spaces, observations)))
        return chances.argmax(axis=1) if self.greedy else chances


@dataclass(kw_only=True)
class BehaviourCloning(Learner):
    """Behaviour cloning: imitates the logged actions, and ignores the rewards.

    A finite state gets its actions' shares, and an unseen one those of the whole log. Other
    observations get a series logit. It is fitted by stage where the horizon ends the problem.
    """

    propensity_model: Any = None
    """``"linear"``, a list of terms, or a scikit-learn classifier, in place of the default."""
    greedy: bool = False
    """Whether to take the likeliest action, and not draw one."""

    needs = (FINITE_ACTIONS,)

    def fit(self, log: Log) -> LearnedPolicy:
        self.check(log)
        groups = by_step(log.t) if log.ends_at_horizon else [np.arange(len(log))]
        rules = [
            self._rule(log.spaces, log.observations[rows], log.actions[rows]) for rows in groups
        ]
        return LearnedPolicy("behaviour-cloning", log, rules, log.ends_at_horizon)

    def _rule(self, spaces: Spaces, observations: Array, actions: Array) -> Rule:
        arms = spaces.actions
        if spaces.states and self.propensity_model is None:
            states, at = np.unique(observations, return_inverse=True)
            counts = np.bincount(at * arms + actions, minlength=len(states) * arms).reshape(
                -1, arms
            )
            counts = np.vstack([counts, counts.sum(axis=0)])
            table = counts.argmax(axis=1) if self.greedy else counts / counts.sum(1, keepdims=True)
            return TableRule(states, table[:-1], FixedRule(table[-1].tolist()))
        x = Covariates.of(spaces, observations)
        model = PropensityModel(self.propensity_model, x, actions, arms)
        fit = model.fit(model.design(x), actions)
        # A logit keeps its rows, which a policy should not carry about.
        fit.design = fit.chosen = None
        return ClonedRule(model, fit, self.greedy)
