"""Natural effects by regression, by weighting, and by both."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cdm_agents.inference import Terms
from cdm_agents.mediation.base import IGNORABLE, OVERLAPPING, OneStageMediation
from cdm_agents.nuisance import (
    Covariates,
    OutcomeModel,
    assign_folds,
    cross_fit,
    predict_propensities,
    propensity_floor,
    require_arms,
)
from cdm_agents.one_stage.base import at_actions, too_few_rows
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.question import Question

_CROSSED = "the crossed value"


def _is_learner(spec: Any) -> bool:
    return hasattr(spec, "fit")


def _of_covariates(spec: Any, x: Covariates, both: Covariates) -> Any:
    """The same model without the terms that name a mediator."""
    if not isinstance(spec, str | list | tuple) or spec == "linear":
        return spec

    def plain(term: str) -> bool:
        words = {word.strip() for word in re.split(r"[:^*()]", term)}
        return words.isdisjoint(both.names[len(x.names) :])

    return list(filter(plain, spec.split("+") if isinstance(spec, str) else spec))


class _Regressions:
    """The reward on covariates and mediators; and that fit, under each action, on covariates."""

    def __init__(
        self, spec: Any, log: Log, x: Covariates, both: Covariates, fold: Array | None = None
    ) -> None:
        self.log, self.linear, actions = log, not _is_learner(spec), log.actions
        arms, self.taken = log.spaces.actions, np.eye(log.spaces.actions)[actions]
        inner = OutcomeModel(spec, both, actions, arms)
        outer = OutcomeModel(_of_covariates(spec, x, both), x, actions, arms)
        self.wide, self.narrow = inner.design(both), outer.design(x)

        def predict(train: Array, test: Array) -> Array:
            self.inner = inner.fit(self.wide[train], actions[train], log.rewards[train], False)
            means, parts = self.inner.predict(self.wide), []
            for mean in means.T:
                self.outer = outer.fit(self.narrow[train], actions[train], mean[train], False)
                parts.append(self.outer.predict(self.narrow[test]))
            return np.dstack([means[test], np.stack(parts, axis=1)])

        found = cross_fit(predict, np.zeros(len(log), int) if self.linear or fold is None else fold)
        self.means, self.crossed = found[:, :, 0], found[:, :, 1:]
        self.errors = log.rewards - at_actions(self.means, actions)
        self.spreads = self.means - np.einsum("iab,ib->ia", self.crossed, self.taken)
        if self.linear:
            # Crossed values rest on the rows of highest leverage, which calls for HC3.
            self.inflations = self.inner.inflation() ** 2, self.outer.inflation() ** 2

    def terms(self, joint: Array, on_errors: Array, on_spreads: Array) -> Terms:
        """The plug-in estimate, corrected by these weights on the two fits' residuals."""
        values = np.einsum("iab,iab->i", joint, self.crossed)
        corrections = on_errors * self.errors + np.einsum("ia,ia->i", on_spreads, self.spreads)
        if not self.linear:
            return Terms(
                values + corrections, on_errors, no_interval=too_few_rows(_CROSSED, on_errors)
            )
        # Each fit acts as further weights, which make up what the given ones leave unbalanced.
        on_spreads, determined = on_spreads.copy(), True
        for arm in np.flatnonzero(joint.any(axis=(0, 2))):
            totals = (joint[:, arm] - self.taken * on_spreads[:, [arm]]).T @ self.narrow
            on_spreads[:, arm] += self.outer.weights(totals)
            asked = joint[:, arm]
            determined &= self.outer.determines(asked.T @ self.narrow)[asked.any(0)].all()
        totals = on_spreads.T @ self.wide
        determined &= self.inner.determines(totals).all()
        weights = on_errors + self.inner.weights(totals - (self.taken.T * on_errors) @ self.wide)
        influence = weights * self.errors * self.inflations[0]
        influence += np.einsum("ia,ia->i", on_spreads, self.spreads) * self.inflations[1]
        terms = Terms(values + corrections.mean() + influence - influence.mean(), weights)
        terms.no_interval = too_few_rows(_CROSSED, weights)
        if not determined:
            terms.no_interval = "no overlap: some covariates or mediators go with one action only"
        return terms


class _Odds:
    """The chances of each action given the covariates, and given the mediators too.

    By Bayes' rule these give the ratio of the mediators' densities, however many there are.
    """

    def __init__(
        self, spec: Any, log: Log, x: Covariates, both: Covariates, fold: Array | None = None
    ) -> None:
        self.actions, arms = log.actions, log.spaces.actions
        plain, fold = _of_covariates(spec, x, both), fold if _is_learner(spec) else None
        self.before = predict_propensities(plain, x, log.actions, arms, fold)
        self.after = predict_propensities(spec, both, log.actions, arms, fold)

    def weights(self, joint: Array, floor: Any) -> tuple[Array, Array]:
        """Each row's weight as an outcome, by the action that the mediators follow; and as a draw
        of the mediators, by the action taken. No chance below ``floor`` is divided by."""
        rows, before = np.arange(len(joint)), np.maximum(self.before, floor)
        own = at_actions(np.maximum(self.after, floor), self.actions)
        ratios = self.after / own[:, None]
        ratios[rows, self.actions] = 1
        as_draw = joint[rows, :, self.actions] / at_actions(before, self.actions)[:, None]
        return joint[rows, self.actions] * ratios / before, as_draw


@dataclass(kw_only=True)
class MediationDirect(OneStageMediation):
    """Natural effects by regression: Pearl's (2001) mediation formula, with all mediators together.

    The reward is regressed on covariates and mediators under each action. In place of a model of
    the mediators' density, that fit is regressed on the covariates among those who took the other
    action. The interval allows for both fits, which must be of the right form.
    """

    assumes = IGNORABLE | OVERLAPPING

    outcome_model: Any = None
    """None for a series, "linear", terms such as "age + m + age:m", or a scikit-learn estimator."""

    def assumptions(self, log: Log) -> frozenset[Assumption]:
        linear = self.outcome_model == "linear"
        return IGNORABLE | {Assumption.LINEAR_EQUATIONS} if linear else self.assumes

    def scorer(self, log: Log, x: Covariates, both: Covariates) -> Callable[[Array], Terms]:
        fits = _Regressions(self.outcome_model, log, x, both)

        def score(joint: Array) -> Terms:
            terms = fits.terms(joint, np.zeros(len(log)), np.zeros(joint.shape[:2]))
            why = "a scikit-learn model's error is not known here; use mediation-robust"
            return terms if fits.linear else Terms(terms.values, no_interval=why)

        return score


@dataclass(kw_only=True)
class MediationRobust(OneStageMediation):
    """Multiply robust natural effects: the mediation formula, corrected by weighted residuals.

    The efficient influence function of Tchetgen Tchetgen and Shpitser (2012), in the form that
    needs no density of the mediators (Farbmacher and others, 2022). It is consistent if both
    regressions are right, or both models of the action, or the reward's regression and the
    propensity. The interval needs the regressions right. Least squares is fitted on all rows and
    its error is in the interval; scikit-learn models are cross-fitted.
    """

    assumes = IGNORABLE | OVERLAPPING

    outcome_model: Any = None
    """None for a series, "linear", terms such as "age + m + age:m", or a scikit-learn estimator."""
    propensity_model: Any = None
    """As ``outcome_model``."""
    folds: int = 5
    """For scikit-learn models; 1 turns cross-fitting off."""
    seed: int = 0

    def scorer(self, log: Log, x: Covariates, both: Covariates) -> Callable[[Array], Terms]:
        fold = None
        if _is_learner(self.outcome_model) or _is_learner(self.propensity_model):
            fold = assign_folds(log, self.folds, self.seed)
            require_arms(
                log.actions, log.spaces, np.isin(range(log.spaces.actions), log.actions), fold
            )
        fits = _Regressions(self.outcome_model, log, x, both, fold)
        odds = _Odds(self.propensity_model, log, x, both, fold)
        floor = propensity_floor(log.actions, log.spaces.actions)

        def score(joint: Array) -> Terms:
            parts, as_draw = odds.weights(joint, floor)
            terms = fits.terms(joint, parts.sum(1), as_draw)
            clipped = (np.minimum(odds.before, odds.after) < floor).any(axis=1)
            terms.diagnostics["share clipped"] = float(clipped.mean())
            return self.reported(log, terms, odds, joint)

        return score

    def reported(self, log: Log, robust: Terms, odds: _Odds, joint: Array) -> Terms:
        return robust


@dataclass(kw_only=True)
class MediationIPW(MediationRobust):
    """Natural effects by weighting, with the action's odds given and not given the mediators.

    Huber (2014), with normalised weights that are not clipped. Their tail is so heavy that a
    sandwich interval is far too short. So the error is taken in two parts: the gap from the
    multiply robust estimate, which is seen, and that estimate's own error, which is independent of
    the gap because it is efficient. ``outcome_model`` serves only for that interval.
    """

    def estimate(self, log: Log, question: Question) -> Estimate:
        found = super().estimate(log, question)
        gap = found.diagnostics.get("bias allowed for", 0.0)
        return replace(found, stderr=math.hypot(found.stderr, gap))

    def reported(self, log: Log, robust: Terms, odds: _Odds, joint: Array) -> Terms:
        weights = odds.weights(joint, 1e-12)[0].sum(1)
        weights /= weights.mean() or 1
        gap = weights @ log.rewards / len(log) - robust.values.mean()
        why = robust.no_interval or too_few_rows(_CROSSED, weights)
        return Terms(robust.values + gap, weights, no_interval=why, reference=robust.values)
