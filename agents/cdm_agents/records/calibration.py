"""Regression calibration."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.columns import whitener
from cdm_agents.inference import Terms, ValueEstimator
from cdm_agents.nuisance import Covariates, require_arms
from cdm_agents.one_stage.base import require_one_step
from cdm_agents.records.inner import fixed_chances
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, ONE_STAGE, Need
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role

FEWEST_CHECKED = 20


def _second_readings(log: Log) -> dict[str, tuple[Role, Array]]:
    """For each observed column that has one. A replicate is preferred."""
    return {
        name: (role, log.columns[name + suffix])
        for role, suffix in ((Role.VALIDATION, "_true"), (Role.REPLICATE, "_replicate"))
        for name in log.spaces.observed
        if name + suffix in log.roles.get(role, ())
        and not log.spaces.states
        and name not in log.spaces.categories
    }


SECOND_READING = Need(
    "a column x_replicate with the role 'replicate', or x_true with the role 'validation', "
    "for an observed column x",
    lambda log: bool(_second_readings(log)),
)


@dataclass(kw_only=True)
class RegressionCalibration(ValueEstimator):
    """Regression calibration: adjusts for the expected true covariates, given their noisy readings.

    Carroll and Stefanski (1990); Carroll, Ruppert, Stefanski and Crainiceanu (2006, chapter 4).
    Each action's rewards are regressed on the best linear predictor of the true covariates among
    its rows. That is consistent if rewards are linear in those, and errors are additive and
    unrelated to all else. The errors' covariance comes from replicates, or from true values, on a
    random part of the rows, and the interval includes its estimation. Columns with neither are
    taken as exact. Policies must ignore the observation, since the log does not show its truth.
    """

    needs = (ONE_STAGE, FINITE_ACTIONS, SECOND_READING)
    assumes = frozenset(
        {Assumption.UNCONFOUNDED, Assumption.OVERLAP, Assumption.NO_INTERFERENCE, Assumption.LINEAR}
    )
    tolerates = frozenset({Assumption.EXACTLY_MEASURED})

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Callable[[Policy], Terms]:
        require_one_step(horizon)
        design, errors, checked = _readings(log)
        noise = errors.T @ errors / checked.sum()

        def of_action(arm: int) -> tuple[Array, float, bool]:
            """The action's terms, its least reliability, and whether that is clear of zero."""
            taken = log.actions == arm
            own, share = design[taken], taken.mean()
            gram = own.T @ own / len(own)
            if len(own) < 2 * len(gram) or np.linalg.eigvalsh(gram)[0] < 1e-9:
                label = log.spaces.label(arm)
                raise NotApplicable(f"the rows of action {label!r} do not determine its regression")
            # Regressing on the calibrated covariates solves these corrected normal equations.
            right = np.column_stack([log.rewards[taken] @ own / len(own), design.mean(0)])
            slopes, pull = np.linalg.solve(gram - noise, right).T
            fitted, leak = design @ slopes, pull @ noise @ slopes
            through_fit = taken / share * ((design @ pull) * (log.rewards - fitted) + leak)
            through_noise = ((errors @ pull) * (errors @ slopes) - checked * leak) / checked.mean()
            lost = np.linalg.eigvals(np.linalg.solve(gram, noise)).real.max()
            clear = 1 - lost > 3 * lost * math.sqrt(2 / len(own) + 2 / checked.sum())
            return fitted + through_fit + through_noise, 1 - lost, clear

        def terms(policy: Policy) -> Terms:
            chances = fixed_chances(policy, log, self)
            require_arms(log.actions, log.spaces, chances > 0)
            arms = np.flatnonzero(chances)
            values, reliability, clear = zip(*map(of_action, arms.tolist()), strict=True)
            diagnostics = {"least reliability": float(min(reliability))}
            why = None if all(clear) else "the readings are too noisy to tell signal from error"
            return Terms(chances[arms] @ np.array(values), None, diagnostics, why)

        return terms


def _readings(log: Log) -> tuple[Array, Array, Array]:
    """A design of the best readings; draws of its errors; and the rows that have such a draw."""
    x = Covariates.of(log.spaces, log.observations)
    values, errors = np.array(x.values, np.float64), np.zeros(x.values.shape)
    for name, (role, second) in _second_readings(log).items():
        j = x.names.index(name)
        errors[:, j] = values[:, j] - second
        if role is Role.REPLICATE and np.isnan(second).any():
            errors[:, j] /= math.sqrt(2)
        elif role is Role.REPLICATE:
            errors[:, j] /= 2
            values[:, j] -= errors[:, j]
    checked = ~np.isnan(errors.sum(1))
    if checked.sum() < FEWEST_CHECKED:
        raise NotApplicable(
            f"RegressionCalibration needs {FEWEST_CHECKED} rows with every second reading, "
            f"and the log has {checked.sum()}"
        )
    design = Covariates(values, x.names, x.levels).matrix()
    errors = Covariates(errors * checked[:, None], x.names, x.levels).matrix()
    # One orthonormal set of columns leaves out those that are constant or repeat others.
    scale = np.where(np.ptp(design, axis=0) > 0, design.std(0), np.inf)
    design = (design - design.mean(0)) / scale
    turn, ones = whitener(design), np.ones((len(design), 1))
    errors = np.nan_to_num(errors) / scale @ turn
    return np.hstack([ones, design @ turn]), np.hstack([0 * ones, errors]), checked
