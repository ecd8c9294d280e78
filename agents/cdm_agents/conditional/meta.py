"""Meta-learners, which build an effect from any regressions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cdm_agents.conditional.base import Comparison, EffectLearner
from cdm_agents.conditional.curve import Curve, CurveWithErrors, LevelSlopes
from cdm_agents.nuisance import Covariates, PropensityModel
from cdm_agents.nuisance.cells import many_levels
from cdm_agents.one_stage.base import assumed_form, at_actions
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.log import Log

Function = Callable[[Covariates], Array]


@dataclass(kw_only=True)
class MetaLearner(EffectLearner):
    outcome_model: Any = None
    """``"linear"``, a list of terms or a scikit-learn estimator; a series ridge fit if unset."""


@dataclass(kw_only=True)
class _TwoStage(MetaLearner):
    effect_model: Any = None
    """As ``outcome_model``, for the effect itself."""

    def assumptions(self, log: Log) -> frozenset[Assumption]:
        return self.assumes | assumed_form(self.effect_model)


@dataclass(kw_only=True)
class SLearner(MetaLearner):
    """S-learner: one regression, in which the action is a column like any other.

    Künzel, Sekhon, Bickel and Yu (2019). Assumes no hidden confounding, and overlap. Written terms
    call that column ``treated``. Shrinking draws the effect towards a constant, or for a
    finite state of many levels, which gets a mean for each level and action, to 0. No intervals.
    """

    def learn(self, rows: Comparison, chances: Array) -> Function:
        counts = self.outcome_model is None and many_levels(rows.x)
        join = _as_cells if counts else _as_column
        curve = Curve(self.outcome_model, join(rows.x, rows.treated), rows.rewards)
        return partial(_switched, curve, join)


def _as_column(x: Covariates, treated: Array) -> Covariates:
    return x.beside(treated[:, None], ["treated"])


def _as_cells(x: Covariates, treated: Array) -> Covariates:
    """One level for each state and action, so that the regression is a matter of counting."""
    return Covariates(2 * x.values + treated[:, None], ("cell",), {"cell": 2 * many_levels(x)})


def _switched(curve: Curve, join: Callable[..., Covariates], x: Covariates) -> Array:
    control, treated = (curve(join(x, np.full(len(x), a))) for a in (0, 1))
    return treated - control


@dataclass(kw_only=True)
class TLearner(MetaLearner):
    """T-learner: the difference between two regressions, one for each action.

    Künzel, Sekhon, Bickel and Yu (2019). Assumes no hidden confounding, and overlap. No intervals.
    """

    def learn(self, rows: Comparison, chances: Array) -> Function:
        return partial(_difference, *_by_arm(self.outcome_model, rows, rows.rewards))


def _by_arm(spec: Any, rows: Comparison, targets: Array) -> tuple[Curve, Curve]:
    control, treated = (
        Curve(spec, rows.x.take(group), targets[group])
        for group in (rows.treated == 0, rows.treated == 1)
    )
    return control, treated


def _difference(control: Curve, treated: Curve, x: Covariates) -> Array:
    return treated(x) - control(x)


@dataclass(kw_only=True)
class XLearner(_TwoStage):
    """X-learner: regresses each group's imputed effects, and blends the two by the propensity.

    Künzel, Sekhon, Bickel and Yu (2019). Assumes no hidden confounding, and overlap. The blend
    needs propensities at new points, so they are always fitted. No intervals.
    """

    def learn(self, rows: Comparison, chances: Array) -> Function:
        control, treated = (c(rows.x) for c in _by_arm(self.outcome_model, rows, rows.rewards))
        imputed = np.where(rows.treated, rows.rewards - control, treated - rows.rewards)
        model = PropensityModel(self.propensity_model, rows.x, rows.treated, 2, counting=True)
        fit = model.fit(model.design(rows.x), rows.treated)
        return partial(_blend, *_by_arm(self.effect_model, rows, imputed), model, fit)


def _blend(
    control: Curve, treated: Curve, model: PropensityModel, fit: Any, x: Covariates
) -> Array:
    chances = fit.predict(model.design(x))[:, 1]
    return chances * control(x) + (1 - chances) * treated(x)


@dataclass(kw_only=True)
class RLearner(_TwoStage):
    """R-learner: regresses the reward's residual on the action's, with a slope that varies.

    Nie and Wager (2021), cross-fitted. Assumes no hidden confounding, and overlap. There are
    pointwise intervals where ``effect_model`` is written out, which assume that form, and where
    there are few states.
    """

    def learn(self, rows: Comparison, chances: Array) -> Function:
        residuals = rows.rewards - rows.pooled_means(self.outcome_model)
        if self.effect_model is None and many_levels(rows.x):
            return LevelSlopes(rows.x, residuals, rows.treated - chances)
        return CurveWithErrors(self.effect_model, rows.x, residuals, rows.treated - chances)


@dataclass(kw_only=True)
class DRLearner(_TwoStage):
    """DR-learner: regresses each row's doubly robust estimate of its effect.

    Kennedy (2023), cross-fitted. Assumes no hidden confounding, and overlap. There are pointwise
    intervals (Semenova and Chernozhukov, 2021) where ``effect_model`` is written out, which assume
    that form, and where there are few states.
    """

    def learn(self, rows: Comparison, chances: Array) -> Function:
        means = rows.means(self.outcome_model)
        residuals = rows.rewards - at_actions(means, rows.treated)
        scores = means[:, 1] - means[:, 0] + residuals / (chances + rows.treated - 1)
        return CurveWithErrors(self.effect_model, rows.x, scores)
