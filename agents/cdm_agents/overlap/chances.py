"""Where the logging policy gives each action a chance."""

from typing import Any

import numpy as np

from cdm_agents.nuisance import Covariates, predict_propensities
from cdm_agents.one_stage.weights import Weighting, estimates_propensities
from cdm_envs.core.arrays import Array
from cdm_envs.core.log import Log


def logged_propensities(log: Log, spec: Any = None) -> Array | None:
    """The log's own propensities, checked, unless a model is given in their place."""
    if estimates_propensities(log, spec):
        return None
    return Weighting(log, None, None, None).propensities


def action_chances(log: Log, spec: Any = None, fold: Array | None = None) -> Array:
    """``[rows, actions]`` probabilities. A logged propensity gives them only for two actions."""
    logged, arms = logged_propensities(log, spec), log.spaces.actions
    if logged is not None and arms == 2:
        return np.where(log.actions[:, None] == np.arange(2), logged[:, None], 1 - logged[:, None])
    x = Covariates.of(log.spaces, log.observations)
    return predict_propensities(spec, x, log.actions, arms, fold)
