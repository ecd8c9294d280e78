"""Covariances between what followed a step and something else, given the state and action."""

import numpy as np
from numba import njit

from cdm_agents.columns import standardised, whitener
from cdm_agents.diagnostics.base import SignFlips
from cdm_agents.nuisance import Basis, features
from cdm_envs.core.arrays import Array
from cdm_envs.core.log import Log

MOST_COLUMNS = 12
MOST_GROUPS = 8
FULL_BASIS = 1000
"""The rows from which a series basis stops growing as fast as it might."""


def described(log: Log, observations: Array, rng: np.random.Generator) -> Array:
    """A few columns for each observation: its own, or random mixtures of them if there are many."""
    spaces = log.spaces
    if spaces.states and not spaces.factors:
        met, index = np.unique(observations, return_inverse=True)
        few = len(met) <= MOST_COLUMNS
        return (np.eye(len(met)) if few else rng.normal(size=(len(met), MOST_COLUMNS)))[index]
    columns = standardised(features(spaces, observations))
    if columns.shape[1] <= MOST_COLUMNS:
        return columns
    return columns @ rng.normal(size=(columns.shape[1], MOST_COLUMNS))


def followed(log: Log) -> Array:
    """For each row, whether the log shows what came of it."""
    return ~log.truncated | (log.final_observations is not None)


class Given:
    """Takes out of columns what the conditions predict, in each stratum apart.

    ``conditions`` are cells' numbers, which give exact means, or columns for a series regression.
    """

    def __init__(self, conditions: Array, strata: Array) -> None:
        self.fits: list[tuple[Array, Array]] = []
        self.cells: Array | None = None
        if conditions.ndim == 1:
            from scipy.sparse import csr_array

            keys = conditions * (strata.max() + 1) + strata
            _, cells, counts = np.unique(keys, return_inverse=True, return_counts=True)
            self.cells, self.leverage = cells, 1 / counts[cells]
            self.averages = csr_array((self.leverage, (cells, np.arange(len(cells)))))
            return
        self.leverage, order = np.empty(len(strata)), np.argsort(strata, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
            size = min(len(rows), np.sqrt(len(rows) * FULL_BASIS))
            design = Basis(conditions[rows], rows=size)(conditions[rows])
            orthonormal = design @ (whitener(design) / np.sqrt(len(rows)))
            self.leverage[rows] = np.einsum("ij,ij->i", orthonormal, orthonormal)
            self.fits.append((rows, orthonormal))

    def residuals(self, columns: Array) -> Array:
        """Scaled to a mean square of 1, unless they are all but determined."""
        if self.cells is not None:
            left = columns - (self.averages @ columns)[self.cells]
        else:
            left = np.empty(columns.shape)
            for rows, orthonormal in self.fits:
                part = columns.take(rows, axis=0)
                left[rows] = part - orthonormal @ (orthonormal.T @ part)
        after, before = (np.einsum("ij,ij->j", part, part) / len(part) for part in (left, columns))
        return left / np.sqrt(np.maximum(after, 0.01 * before) + 1e-300)


class Outcomes:
    """What was not foreseen of some rows' rewards, endings and next observations."""

    def __init__(
        self, log: Log, rows: Array, given: Given, flips: SignFlips, rng: np.random.Generator
    ) -> None:
        self.given, self.flips, ended = given, flips, log.terminated[rows, None]
        following = described(log, log.next_observations[rows], rng) * ~ended
        outcomes = standardised(np.hstack([log.rewards[rows, None], ended, following]))
        self.surprises = given.residuals(outcomes)
        # Fitting shrinks residuals, and the flips would be too tame without this (HC2).
        self.inflation = 1 / np.sqrt(np.maximum(1 - given.leverage, 1e-6))
        self.groups = min(log.spaces.actions, MOST_GROUPS)
        self.group, self.bunch = log.actions[rows] % self.groups, flips.bunch[rows]

    def against(self, columns: Array) -> tuple[float, Array]:
        """The sum of squared covariances with these columns under each action, and its flips."""
        others = self.given.residuals(columns)
        sums = np.zeros((self.flips.bunches, self.groups, self.surprises.shape[1], others.shape[1]))
        total = np.zeros(sums.shape[1:])
        _add_products(self.surprises, others, self.inflation, self.bunch, self.group, sums, total)
        flipped = self.flips.squares(sums.reshape(len(sums), -1))
        return float(np.vdot(total, total) / len(others)), flipped / len(others)


@njit(cache=True)
def _add_products(
    left: Array, right: Array, scale: Array, bunch: Array, group: Array, sums: Array, total: Array
) -> None:
    for i in range(len(left)):
        own, whole, factor = sums[bunch[i], group[i]], total[group[i]], scale[i]
        for j in range(left.shape[1]):
            for k in range(right.shape[1]):
                product = left[i, j] * right[i, k]
                whole[j, k] += product
                own[j, k] += product * factor
