"""The direct method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.inference import Terms
from cdm_agents.nuisance import Covariates, OutcomeModel, predict_outcomes, require_arms
from cdm_agents.nuisance.blocks import BlockedLeastSquares
from cdm_agents.nuisance.surfaces import series_design
from cdm_agents.one_stage.base import (
    OneStageEstimator,
    Target,
    assumed_form,
    at_actions,
    given_means,
)
from cdm_agents.one_stage.weights import Weighting
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.effects import EffectOnTreated
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import Task
from cdm_envs.core.question import Question

MOST_NEGATIVE_WEIGHT = 0.25
"""Implied weights average 1. A negative part beyond this means that the fit is extrapolating."""


@dataclass(kw_only=True)
class Direct(OneStageEstimator):
    """The direct method, or standardisation: a model's mean rewards, averaged under the policy.

    Robins (1986); Beygelzimer and Langford (2009). Assumes no hidden confounding, overlap, and that
    the model is right. The default is least squares on a series basis for each action, with any
    curved interactions that its residuals or the actions call for. The interval includes the fit,
    by the sandwich formula (Newey, 1994), and the weights reported are those that the regression
    implies (Chattopadhyay and Zubizarreta, 2023). A scikit-learn estimator is bootstrapped, which
    shows its variance but not its bias: prefer ``AIPW`` for one.

    Least squares is fitted to the rows that have a reward and averaged over all. That assumes that
    rewards are missing at random, given the observations and the action.
    """

    outcome_model: Any = None
    """``"linear"``, a list of terms or a scikit-learn estimator; a series regression if unset."""
    predictions: Any = None
    """A model already fitted: its ``[rows, actions]`` means, a function from observations to
    those, or one fitted estimator for each action. The interval takes it as exact."""
    resamples: int = 100
    """For a scikit-learn estimator only."""

    def assumptions(self, log: Log) -> frozenset[Assumption]:
        return self.assumes | assumed_form(self.outcome_model)

    def check(self, source: Log | Task) -> None:
        least_squares = self.predictions is None and not hasattr(self.outcome_model, "fit")
        if least_squares and isinstance(source, Log) and (gaps := np.isnan(source.rewards)).any():
            source = source.replace(rewards=np.where(gaps, 0, source.rewards))
        super().check(source)

    def estimate(self, log: Log, question: Question) -> Estimate:
        if isinstance(question, EffectOnTreated):
            super().check(log)  # The treated's own rewards are averaged, so none may be missing.
        if hasattr(self.outcome_model, "fit"):
            return self.bootstrapped(log, question, self.resamples)
        return super().estimate(log, question)

    def scorer(self, log: Log) -> Callable[[Target], Terms]:
        x, arms = Covariates.of(log.spaces, log.observations), log.spaces.actions
        if self.predictions is not None:
            means = given_means(self.predictions, self.outcome_model, log)
            source = "given, and taken as exact"
        elif hasattr(self.outcome_model, "fit"):
            means = predict_outcomes(self.outcome_model, x, log.actions, log.rewards, arms)
            source = type(self.outcome_model).__name__
        else:
            return Standardisation(log, self.outcome_model).terms
        # Such a model implies no weights, so importance weights are what show the overlap.
        weighting = Weighting(log, None, 0, None)

        def score(target: Target) -> Terms:
            weights = weighting.weights(target)
            terms = Terms(target.mean(means), weights, {"outcome model": source})
            return weighting.finish(target, terms, weights)

        return score


class Standardisation:
    """Least squares of the rewards, averaged over all rows, with the influence of the fit."""

    def __init__(self, log: Log, spec: Any) -> None:
        x, self.known = Covariates.of(log.spaces, log.observations), ~np.isnan(log.rewards)
        self.flexible = spec is None
        self.rows: Any = slice(None) if self.known.all() else self.known
        actions = log.actions[self.rows]
        model = OutcomeModel(spec, x, actions, log.spaces.actions, counting=True)
        rewards = log.rewards[self.rows]
        self.design: Any
        self.fit: Any
        if model.basis:
            self.design, _ = series_design(
                model.basis, x, log.actions, log.rewards, model.arms, alone=True
            )
            self.fit = BlockedLeastSquares(self.design[self.rows], actions, rewards, model.arms)
        else:
            self.design = model.design(x)
            self.fit = model.fit(self.design[self.rows], actions, rewards, shrink=False)
        self.means = self.fit.predict(self.design)
        self.errors = rewards - at_actions(self.means, log.actions)[self.rows]
        if model.basis:
            # With many terms, and some chosen for their fit, the plain sandwich is too small (HC3).
            self.residuals = self.errors * self.fit.inflation() ** 2
        else:
            self.residuals = self.fit.adjusted_residuals()
        self.logged = None if log.propensities is None else Weighting(log, None, None, None)

    def terms(self, target: Target, given: Array | None = None) -> Terms:
        """With ``given`` weights on the rewards, the regression makes up only what they leave."""
        log, arms = target.log, target.log.spaces.actions
        totals = self.fit.totals(target.chances, self.design)
        implied, values = np.zeros(len(log)), target.mean(self.means)
        implied[self.rows] = self.fit.weights(totals)
        weights = implied
        if given is not None:
            own = given[:, None] * (log.actions[:, None] == np.arange(arms))
            weights = implied + given - self.fit.weights(self.fit.totals(own, self.design))
            values += given @ self.errors / len(log)
        influence = weights[self.rows] * self.residuals
        values[self.rows] += influence
        terms = Terms(values - influence.sum() / len(log), weights, {"share clipped": 0.0})
        if missing := np.count_nonzero(~self.known):
            where = "where it has a reward, the log"
            require_arms(log.actions[self.rows], log.spaces, target.shares > 0, where=where)
            terms.diagnostics["rows with no reward, predicted"] = missing
        determined = self.fit.determines(totals)
        negative = np.bincount(log.actions, np.maximum(-implied, 0), arms) / len(log)
        if not determined.all():
            terms.no_interval = target.no_overlap(~determined, "the model has no data there")
        elif negative.sum() > MOST_NEGATIVE_WEIGHT:
            terms.no_interval = target.no_overlap(negative, "the model extrapolates")
        elif self.logged:
            true_weights = self.logged.weights(target)
            terms.no_interval = self.logged.no_overlap(target, true_weights)
            if self.flexible and given is None and not missing:
                # Logged propensities show what bias the series leaves.
                terms.reference = target.mean(self.means) + true_weights * self.errors
        return terms
