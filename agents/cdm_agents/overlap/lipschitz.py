"""Bounds from smoothness, where the log has no overlap."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.hidden.base import ContrastEstimator, contrast_of
from cdm_agents.inference import mean_with_interval
from cdm_agents.nuisance import (
    Covariates,
    assign_folds,
    predict_outcomes,
    propensity_floor,
    require_arms,
)
from cdm_agents.one_stage.base import at_actions
from cdm_agents.overlap.anchors import Anchors
from cdm_agents.overlap.chances import action_chances, logged_propensities
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, NO_NETWORK, ONE_STAGE, Task
from cdm_envs.core.question import Effect, Value

FEWEST_ROWS = 20


@dataclass(kw_only=True)
class LipschitzBounds(ContrastEstimator):
    """Bounds without overlap, from a limit on how fast mean rewards change with the observation.

    Khan, Saveski and Ugander (2024). Where an action has overlap its part is doubly robust.
    Elsewhere its mean reward is at least that of any row which took it, less ``constant`` times
    the Euclidean distance to that row, and likewise above. The bounds tend to the sharp ones for a
    value, and for an effect whose two policies do not both need one action outside its overlap.

    The paper plugs in a fitted model, and gives no interval. Here a model fitted to one half only
    picks groups of rows in the other, whose own rewards give the bound, so a wrong model loosens
    it but does not break it. The interval covers both bounds. It is withheld if the log shows a
    steeper slope than ``constant``; where the log has no rows, nothing can check the constant.
    """

    constant: float | None = None
    """The most that an action's mean reward changes over a unit of distance. It has no default."""
    outcome_model: Any = None
    propensity_model: Any = None
    seed: int = 0

    needs = (ONE_STAGE, FINITE_ACTIONS, NO_NETWORK)
    assumes = frozenset({Assumption.UNCONFOUNDED, Assumption.NO_INTERFERENCE})

    def check(self, source: Log | Task) -> None:
        super().check(source)
        if self.constant is None:
            raise NotApplicable("LipschitzBounds needs constant=, a limit on the reward's slope")
        if not (isinstance(self.constant, numbers.Real) and 0 <= self.constant < math.inf):
            raise InputError(f"constant must be a number of at least 0, not {self.constant!r}")

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        contrast = contrast_of(log, question)
        needed, arms = np.abs(contrast).sum(0) > 0, log.spaces.actions
        require_arms(log.actions, log.spaces, needed)
        for arm in np.flatnonzero(needed & (np.bincount(log.actions, None, arms) < FEWEST_ROWS)):
            label = log.spaces.label(int(arm))
            raise NotApplicable(f"LipschitzBounds needs {FEWEST_ROWS} rows of action {label!r}")

        x, half = Covariates.of(log.spaces, log.observations), assign_folds(log, 2, self.seed)
        means = predict_outcomes(self.outcome_model, x, log.actions, log.rewards, arms, half)
        chances = action_chances(log, self.propensity_model, half)
        covered = chances >= propensity_floor(log.actions, arms)
        logged = logged_propensities(log, self.propensity_model)
        own = np.maximum(at_actions(chances, log.actions), 1e-12) if logged is None else logged
        inside, outside = contrast * covered, contrast * ~covered
        fitted = at_actions(means, log.actions)
        known = (inside * means).sum(1)
        known += at_actions(inside, log.actions) / own * (log.rewards - fitted)

        points, below, above, refuted = x.matrix(), known.copy(), known.copy(), None
        for arm in np.flatnonzero(outside.any(axis=0)):
            for side in (0, 1):
                rows = np.flatnonzero((log.actions == arm) & (half == side))
                anchors = Anchors(points, rows, log.rewards, fitted, float(self.constant or 0))
                below += anchors.least(outside[:, arm]) / 2
                above -= anchors.least(-outside[:, arm]) / 2
                if anchors.too_steep():
                    label = log.spaces.label(int(arm))
                    refuted = f"action {label!r} shows a steeper slope than {self.constant:g}"
        share = float((np.abs(outside).sum(1) > 0).mean())
        return self._result(below, above, share, refuted)

    def _result(self, below: Array, above: Array, share: float, refuted: str | None) -> Estimate:
        low, high = mean_with_interval(below, self.level), mean_with_interval(above, self.level)
        value = (low.value + high.value) / 2
        diagnostics: dict[str, Any] = {"share without overlap": share}
        # With a tight constant, noise can carry the two estimates past each other.
        interval = (min(low.lower, high.lower), max(low.upper, high.upper))
        if refuted:
            diagnostics["no interval"], interval = refuted, (math.nan, math.nan)
        bounds = (min(low.value, value), max(high.value, value)) if share else None
        stderr = math.nan if share else low.stderr
        return Estimate(value, stderr, interval, self.level, False, bounds, diagnostics)
