"""Estimators from a small randomised experiment beside a large confounded log."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.columns import binary, state_of
from cdm_agents.hidden.base import (
    ContrastEstimator,
    beside_the_state,
    contrast_of,
    design_of,
)
from cdm_agents.nuisance import LeastSquares, OutcomeModel, require_arms
from cdm_agents.one_stage.base import at_actions
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.gaps import first_missing
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, NO_NETWORK, ONE_STAGE
from cdm_envs.core.question import Effect, Value
from cdm_envs.core.role import Role

ROWS_A_TERM = 15
FEWEST_ROWS = 10
BEFORE_THE_ACTION = (Role.COVARIATE, Role.ACTION_PROXY, Role.OUTCOME_PROXY)
WITH_EXPERIMENT = (ONE_STAGE, FINITE_ACTIONS, NO_NETWORK, beside_the_state(Role.EXPERIMENT))


class Experiment:
    """The randomised rows of a log, and the question that is put to them."""

    def __init__(self, log: Log, question: Value | Effect) -> None:
        marked = binary(log, Role.EXPERIMENT)
        self.rows, self.others = np.flatnonzero(marked), np.flatnonzero(1 - marked)
        self.actions, self.arms = log.actions[self.rows], log.spaces.actions
        self.contrast = contrast_of(log, question)
        needed = np.abs(self.contrast).sum(0) > 0
        require_arms(self.actions, log.spaces, needed, where="the experiment")
        self.counts = np.bincount(self.actions, minlength=self.arms)
        self.fewest = int(self.counts[needed].min(initial=len(self.rows)))

    def adjustment(self, log: Log) -> Array:
        """An intercept, and the state's columns if the experiment has rows enough for them."""
        x = state_of(log)
        width = 1 + len(x.names) + sum(count - 2 for count in x.levels.values())
        return design_of("linear" if width * ROWS_A_TERM <= self.fewest else "1", x)

    def regress(self, design: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's term of the regression-adjusted estimate, and each target's weight in it.

        ``targets`` are the experiment's. Randomisation makes it right whether or not the fit is.
        """
        own, n = design[self.rows], len(design)
        fit = LeastSquares(own, self.actions, targets, self.arms)
        plain = at_actions(self.contrast[self.rows], self.actions) / self.counts[self.actions]
        reached = (np.eye(self.arms)[self.actions] * plain[:, None]).T @ own
        weights = plain + fit.weights(self.contrast.T @ design / n - reached)
        terms = (self.contrast * fit.predict(design)).sum(1)
        terms[self.rows] += n * weights * fit.adjusted_residuals()
        return terms - terms.mean() + weights @ targets, weights

    def summary(self, terms: Array, level: float) -> Estimate:
        if self.fewest < FEWEST_ROWS:
            why = f"the experiment has only {self.fewest} rows of an action"
            return Estimate.without_interval(terms.mean(), why)
        stderr = Estimate.mean_of(terms).stderr
        found = Estimate.around(terms.mean(), stderr, level, self.fewest - 1)
        found.diagnostics["rows in the experiment"] = len(self.rows)
        return found


@dataclass(kw_only=True)
class Fusion(ContrastEstimator):
    """Fits rewards on a large confounded log, and corrects the fit on a small experiment.

    After Kallus, Puli and Shalit (2018), who correct the effect by a linear function of the state.
    This corrects each action's mean reward, and adds the experiment's weighted residuals, so it is
    right even if the bias is not linear. The experiment's actions must be drawn with fixed chances.

    A confounded log cannot shrink the error below what its columns leave unexplained, so the gain
    over the experiment alone is as large as they are predictive. Logged covariates and proxies are
    therefore used beside the state.
    """

    outcome_model: Any = None
    """``"linear"``, a list of terms or a scikit-learn estimator; a series ridge fit if unset."""

    needs = WITH_EXPERIMENT
    assumes = frozenset({Assumption.EXPERIMENT, Assumption.NO_INTERFERENCE})

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        trial, x = Experiment(log, question), state_of(log, *BEFORE_THE_ACTION)
        actions, rewards = log.actions[trial.others], log.rewards[trial.others]
        model = OutcomeModel(self.outcome_model, x.take(trial.others), actions, trial.arms)
        design = model.design(x)
        means = model.fit(design[trial.others], actions, rewards).predict(design)
        # The fit's overall level is a regressor too, so a poor fit is discounted.
        prognosis = means @ np.bincount(actions, minlength=trial.arms) / len(actions)
        adjustment = np.column_stack([trial.adjustment(log), prognosis - prognosis.mean()])
        errors = (log.rewards - at_actions(means, log.actions))[trial.rows]
        terms = (trial.contrast * means).sum(1) + trial.regress(adjustment, errors)[0]
        return trial.summary(terms, self.level)


@dataclass(kw_only=True)
class SurrogateIndex(ContrastEstimator):
    """An experiment's effect on the long-term reward that its short-term surrogates predict.

    Athey, Chetty, Imbens and Kang (2019). The index is the mean reward given the state and the
    surrogates, fitted on the rows outside the experiment. Their actions are not used, and nor are
    the experiment's rewards, which may be missing. The experiment's actions must be drawn with
    fixed chances, and the surrogates must carry the whole effect. The interval includes the
    index's own error.
    """

    index: Any = None
    """The index's terms, in the state and the surrogates, or ``"linear"``; a series if unset."""

    needs = (*WITH_EXPERIMENT, beside_the_state(Role.SURROGATE))
    assumes = Fusion.assumes | {Assumption.SURROGATE}
    tolerates = frozenset({Assumption.COMPLETE})

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        unused = log.role(Role.EXPERIMENT)[:, 0] > log.role(Role.EXPERIMENT).min()
        if place := first_missing(log.replace(rewards=np.where(unused, 0, log.rewards))):
            raise NotApplicable(f"only the experiment's rewards may be missing: {place}")
        trial = Experiment(log, question)
        rewards = log.rewards[trial.others]
        design = design_of(self.index, state_of(log, Role.SURROGATE))
        fit = LeastSquares(design[trial.others], np.zeros(len(rewards), int), rewards, 1)
        index = fit.predict(design[trial.rows])[:, 0]
        terms, weights = trial.regress(trial.adjustment(log), index)
        totals = (weights @ design[trial.rows])[None]
        if fit.outside(design[trial.rows[weights != 0]]).any():
            why = "no overlap: the experiment has states or surrogates that the other rows lack"
            return Estimate.without_interval(terms.mean(), why)
        through_index = len(log) * fit.weights(totals) * fit.adjusted_residuals()
        terms[trial.others] += through_index - through_index.mean()
        return trial.summary(terms, self.level)
