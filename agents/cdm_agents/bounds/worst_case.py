"""One step of the marginal sensitivity model: the most that each action could be worth.

Those who took an action show its mean, μ. For the others, the mean is at most ρ, that of the same
outcomes reweighted by Λ above their Λ / (1 + Λ) quantile q and by 1 / Λ below it. So the bound is
e μ + (1 - e) ρ, where e is the action's chance. ρ is the mean of q + weight × (outcome - q), and
any other q makes that larger: a poor quantile loosens the bound and never breaks it.
"""

from typing import NamedTuple

import numpy as np

from cdm_agents.columns import numbered
from cdm_agents.sequential.regressions import CellMeans, LinearRegression
from cdm_envs.core.arrays import Array

_FEW_GROUPS = 64


class Step(NamedTuple):
    fits: tuple[Array, Array]
    """The regressions for μ and ρ."""
    values: Array
    """The bound, as ``[points, actions]``."""
    slopes: Array
    """Its slope in e, which is μ - ρ."""
    tilts: Array
    """Each row's weight in the worst case."""
    residuals: tuple[Array, Array]
    """Each row's, in the two regressions."""


class Choices:
    """Each action's chance at each point, fitted on all of a regression's rows."""

    def __init__(self, regression: LinearRegression) -> None:
        self.by_point = regression.merged(np.ones(len(regression.at)))
        taken = np.eye(regression.shape[1])[regression.actions]
        chances = np.hstack([self.by_point.predict(self.by_point.fit(t)) for t in taken.T])
        self.chances, self.surprises = chances.clip(0, 1), taken - chances[regression.at]

    def influence(self, slopes: Array) -> Array:
        """Each row's influence on ``(slopes * chances).sum()``."""
        influence = np.zeros(len(self.surprises))
        for action in np.flatnonzero(slopes.any(axis=0)):
            influence += self.by_point.weights(slopes[:, [action]]) * self.surprises[:, action]
        return influence


class WorstCase:
    """The bound on one regression's rows, for any targets, with its influence function.

    The regression's actions are the ``asked`` columns of ``chances``.
    """

    def __init__(self, regression: LinearRegression, chances: Array, asked: slice) -> None:
        self.regression, self.chances, self.asked = regression, chances[:, asked].copy(), asked
        groups = regression.cells if isinstance(regression, CellMeans) else regression.actions
        self.group = numbered(groups)[1]
        self.sizes = np.bincount(self.group)
        # Stable sorts of narrow integers take linear time.
        self.narrow = self.group.astype(np.min_scalar_type(len(self.sizes)))
        self.order = np.argsort(self.narrow, kind="stable")
        self.starts = self.sizes.cumsum() - self.sizes

    def step(self, targets: Array, ratio: float) -> Step:
        regression = self.regression
        means = regression.predict(shown := regression.fit(targets))
        gaps = self._above_quantile(targets, means, ratio / (1 + ratio))
        above = gaps > 0
        tilts = 1 / ratio + (ratio - 1 / ratio) * above
        # Rows at the quantile share what is left of a mean weight of 1.
        ties = np.flatnonzero(gaps == 0)
        tied = self.group[ties]
        counts = np.add.reduceat(above.take(self.order), self.starts, dtype=np.int64)
        left = self.sizes * (1 - 1 / ratio) - (ratio - 1 / ratio) * counts
        tilts[ties] = np.clip(1 / ratio + left[tied] / np.bincount(tied)[tied], 1 / ratio, ratio)
        tilted = targets + (tilts - 1) * gaps
        ceilings = regression.predict(hidden := regression.fit(tilted))
        residuals = regression.residuals(targets, means), regression.residuals(tilted, ceilings)
        return Step((shown, hidden), *self._mixed(means, ceilings), tilts, residuals)

    def values(self, fits: tuple[Array, Array]) -> Array:
        """A step's values, from its fits alone."""
        return self._mixed(*map(self.regression.predict, fits))[0]

    def influence(self, step: Step, flow: Array) -> tuple[Array, Array]:
        """For ``(flow * step.values).sum()``: each row's influence, and its target's weight.

        The chances are held fixed. The sum's slope in them is ``flow * step.slopes``.
        """
        regression, taken = self.regression, flow * self.chances
        shown, hidden = regression.weights(taken), regression.weights(flow - taken)
        return shown * step.residuals[0] + hidden * step.residuals[1], shown + hidden * step.tilts

    def _mixed(self, means: Array, ceilings: Array) -> tuple[Array, Array]:
        slopes = means - ceilings
        return ceilings + self.chances * slopes, slopes

    def _above_quantile(self, targets: Array, means: Array, share: float) -> Array:
        """Each target less its conditional quantile."""
        if isinstance(self.regression, CellMeans):
            return targets - self._quantiles(targets, share)
        cells, low, high = self.regression.cells, targets.min(), targets.max()
        if ((targets == low) | (targets == high)).all():
            return targets - np.where(means.take(cells) > high - share * (high - low), high, low)
        residuals = targets - means.take(cells)
        sizes = np.abs(residuals)
        fitted = self.regression.predict(self.regression.fit(sizes)).take(cells)
        scales = np.maximum(fitted, sizes.mean() / 10 + 1e-300)
        standard = residuals / scales
        return scales * (standard - self._quantiles(standard, share))

    def _quantiles(self, values: Array, share: float) -> Array:
        """For each row, the quantile of its group's values."""
        ranks = np.ceil(share * self.sizes).astype(np.int64) - 1
        if len(ranks) == 1:
            return np.partition(values, ranks[0])[ranks]
        if len(ranks) > _FEW_GROUPS:
            order = values.argsort()
            order = order.take(self.narrow.take(order).argsort(kind="stable")[self.starts + ranks])
            return values.take(order).take(self.group)
        parts = zip(np.split(values.take(self.order), self.starts[1:]), ranks, strict=True)
        return np.array([np.partition(part, rank)[rank] for part, rank in parts]).take(self.group)
