"""One regression, to be read at new points."""

from functools import partial
from typing import Any

import numpy as np

from cdm_agents.nuisance import Covariates, LeastSquares, OutcomeModel
from cdm_agents.nuisance.basis import MOST_CELLS
from cdm_agents.nuisance.cells import many_levels
from cdm_agents.nuisance.models import expected, fresh
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError

FEWEST_ROWS_AT_A_POINT = 20


class Curve:
    """The function f that best fits ``targets ≈ factors × f(x)``; without factors, a regression."""

    def __init__(
        self, spec: Any, x: Covariates, targets: Array, factors: Array | None = None
    ) -> None:
        one_arm = np.zeros(len(x), np.int64)
        self.model = model = OutcomeModel(spec, x, one_arm, 1, counting=factors is None)
        design = model.design(x)
        if factors is None:
            self.fit = model.fit(design, one_arm, targets)
        elif model.estimator is None:
            self.fit = model.fit(design * factors[:, None], one_arm, targets)
        else:
            self.fit = _weighted(model.estimator, design, targets, factors)

    def __call__(self, x: Covariates) -> Array:
        return expected(self.fit, self.model.design(x))


class CurveWithErrors(Curve):
    """For targets whose own fitting has no first-order effect, so that a sandwich is valid."""

    def stderr(self, x: Covariates) -> Array | None:
        """None unless the form is exact: written out, or a mean for each of a few states.

        NaN at a point that too few rows bear on.
        """
        model, fit = self.model, self.fit
        if not (model.formula or (model.basis and model.basis.cells is not None)):
            return None
        assert isinstance(fit, LeastSquares)
        design, (rows,) = model.design(x), fit.blocks
        scores = rows * fit.adjusted_residuals()[:, None]
        directions = design @ fit.own_inverse[0]
        variances = np.einsum("ij,ij->i", directions @ (scores.T @ scores), directions)
        unknown = fit.outside(design)[:, 0]
        if model.basis:
            unknown |= model.basis.cell_counts(x.matrix()) < FEWEST_ROWS_AT_A_POINT
        return np.where(unknown, np.nan, np.sqrt(variances.clip(0)))


class LevelSlopes:
    """``CurveWithErrors`` with factors, for a finite state of many levels, without indicators.

    Past the most cells that a basis would take, slopes are drawn towards their mean as far as noise
    explains their spread, and have no errors. A level with no rows gets that mean.
    """

    def __init__(self, x: Covariates, targets: Array, factors: Array) -> None:
        codes, squares = _codes(x), factors**2
        total = partial(np.bincount, codes, minlength=many_levels(x))
        counts, masses = total(), np.maximum(total(squares), 1e-300)
        common = factors @ targets / max(squares.sum(), 1e-300)
        rest = targets - common * factors
        gaps, met = total(factors * rest) / masses, np.count_nonzero(counts)
        errors = (rest - gaps[codes] * factors) ** 2
        self.errors = None
        if met <= min(MOST_CELLS, len(x) / 2):
            scores = squares * errors / np.maximum(1 - squares / masses[codes], 1e-6)
            enough = counts >= FEWEST_ROWS_AT_A_POINT
            self.errors = np.where(enough, np.sqrt(total(scores)) / masses, np.nan)
        else:
            noise = errors.sum() / max(len(x) - met, 1)
            signal = max(masses @ gaps**2 - (met - 1) * noise, 0) * masses / masses.sum()
            gaps *= (met < len(x)) * signal / (signal + noise + 1e-300)
        self.slopes = common + gaps

    def __call__(self, x: Covariates) -> Array:
        return self.slopes[_codes(x)]

    def stderr(self, x: Covariates) -> Array | None:
        return None if self.errors is None else self.errors[_codes(x)]


def _codes(x: Covariates) -> Array:
    return x.values[:, 0].astype(np.int64)


def _weighted(estimator: Any, design: Array, targets: Array, factors: Array) -> Any:
    from sklearn.utils.validation import has_fit_parameter

    if not has_fit_parameter(estimator, "sample_weight"):
        raise InputError(f"this fit needs sample_weight, which {type(estimator).__name__} lacks")
    used = factors != 0
    weights = factors[used] ** 2
    ratios = targets[used] / factors[used]
    return fresh(estimator).fit(design[used], ratios, sample_weight=weights / weights.mean())
