"""Learners of each stage's contrast that do not rest on its main terms."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cdm_agents.learners.linear import LinearRegime, LinearStage
from cdm_agents.learners.logit import weighted_logit
from cdm_agents.learners.stages import Decisions
from cdm_agents.learners.terms import LinearTerms
from cdm_agents.nuisance import Basis, assign_folds, predict_propensities
from cdm_agents.nuisance.logit import PRECISION
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log

_FOLDS = 5


class BalancedStage(LinearStage):
    """Weights rows so that each action's look alike, and carries back the outcome plus the regret.

    The weight is (1 / p) / Σ (1 / p) over the actions, which for two is |action - propensity|.
    """

    def __init__(self, *setting: Any, spec: Any, instrumented: bool, seed: int) -> None:
        super().__init__(*setting)
        decisions, log = self.decisions, setting[1]
        x, arms, logged = decisions.x.take(decisions.at), len(self.codes), decisions.propensities
        if instrumented:
            self.instruments = self.designed((self.codes - self.codes.mean(0))[decisions.actions])
        self.chosen = decisions.actions[:, None] == np.arange(arms)
        self.forced = np.zeros(len(x), bool) if logged is None else logged == 1
        self.known, self.missing = None, np.isnan(decisions.rewards)
        if arms == 1:
            self.known = np.ones(len(x))
        elif self.forced.all():
            raise NotApplicable(f"the logged actions at t = {decisions.t} left nothing to chance")
        elif hasattr(spec, "fit"):
            fold = assign_folds(log, _FOLDS, seed)[decisions.rows]
            self.known = self._balancing(
                predict_propensities(spec, x, decisions.actions, arms, fold)
            )
        elif spec is None and logged is not None:
            self.known = 1 - logged if log.spaces.actions == 2 else ~self.forced / logged
        if self.missing.all():
            raise NotApplicable(f"every reward at t = {decisions.t} is missing")
        if self.known is not None and not self.missing.any():
            return
        if spec is None or hasattr(spec, "fit"):
            basis = Basis(x.matrix(), rows=len(x) / arms**2)
            self.predictors, self.penalties = basis(x.matrix()), PRECISION * basis.penalties
        else:
            self.predictors = LinearTerms(spec, x, log.spaces)(x)
            self.penalties = np.zeros(self.predictors.shape[1])

    def recorded(self, counts: Array, later: Array) -> Array:
        if not self.missing.any():
            return later
        design = np.hstack([self.predictors, self.chosen[:, 1:]])
        penalties = np.append(self.penalties, np.zeros(len(self.codes) - 1))
        classes = np.column_stack([self.missing, ~self.missing])
        chances = np.array([_chances(design, classes, own, penalties)[:, 1] for own in counts])
        return later * ~self.missing / chances

    def weighted(self, counts: Array) -> Array:
        balance = self.known
        if balance is None:
            fits = (_chances(self.predictors, self.chosen, own, self.penalties) for own in counts)
            balance = np.array([self._balancing(chances) for chances in fits])
        weighted = (counts * balance)[:, None] * self.instruments.T
        if self.instruments is not self.design:
            weighted[:, : self.split] = counts[:, None] * self.design.T[: self.split]
        return weighted

    def values(self, coefficients: Array, targets: Array) -> Array:
        values, at = super().values(coefficients, targets), self.decisions.at
        regrets = values[:, at] - coefficients @ self.design.T
        values[:, at] = targets + regrets * ~self.forced
        return values

    def _balancing(self, chances: Array) -> Array:
        inverses = 1 / np.maximum(chances, 1e-12)
        return inverses[self.chosen] / inverses.sum(axis=1)


def _chances(design: Array, classes: Array, weights: Array, penalties: Array) -> Array:
    from scipy.special import softmax

    fit = weighted_logit(design, classes * weights[:, None], penalties)
    return np.maximum(softmax(fit.T @ design.T, axis=0).T, 1e-12)


@dataclass(kw_only=True)
class ALearning(LinearRegime):
    """A-learning: g-estimation of each stage's contrast, which holds if the main terms are wrong.

    The method is that of Robins (2004), as set out by Schulte, Tsiatis, Laber and Davidian (2014).
    The contrast's terms must be right, and either the propensities or the main terms. Residuals are
    made orthogonal to the main terms, and to the contrast's times the action less its propensity.
    Each stage passes back the outcome plus the fitted regret, which is 0 where the logged
    propensity is 1. With more than two actions, the instruments are weighted by inverse propensity.

    Rows with missing rewards are dropped and the others weighted up, by a logit on the propensity's
    terms and the action. That assumes that they are missing at random.
    """

    propensity_model: Any = None
    """Terms of a logit, or a scikit-learn classifier. By default logged ones, or else a series."""

    name = "a-learning"
    instrumented: ClassVar[bool] = True
    tolerates = frozenset({Assumption.COMPLETE})

    def prepared(self, log: Log) -> Log:
        used = super().prepared(log)
        if np.isnan(used.observations).any():
            raise NotApplicable(f"{self.name} takes missing rewards, but no missing observations")
        return used

    def stage(self, decisions: Decisions, log: Log) -> LinearStage:
        spec = self.at_stage("propensity_model", decisions.t, log)
        if self.resamples and hasattr(spec, "fit"):
            raise NotApplicable("intervals need logged propensities or a logit, to refit it")
        setting = self.setting(decisions, log)
        return BalancedStage(*setting, spec=spec, instrumented=self.instrumented, seed=self.seed)


@dataclass(kw_only=True)
class DWOLS(ALearning):
    """Dynamic weighted least squares: regression with weights that balance the actions.

    The method is that of Wallace and Moodie (2015), with weights |action - propensity|, or their
    generalisation to more actions. It is as robust as ``ALearning`` and is otherwise alike, but the
    main terms must include the contrast's.
    """

    name = "dwols"
    instrumented = False

    def stage(self, decisions: Decisions, log: Log) -> LinearStage:
        stage = super().stage(decisions, log)
        main, contrast = (design[decisions.at] for design in stage.at_points)
        if np.square(contrast - main @ (main.T @ contrast) / len(main)).mean() > 1e-8:
            raise NotApplicable(f"dwols needs the contrast's terms in main, at t = {decisions.t}")
        return stage
