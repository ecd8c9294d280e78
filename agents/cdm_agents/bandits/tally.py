"""Running totals of each arm's rewards, and the means and bounds that they give."""

import math

import numpy as np
from numba import njit

from cdm_envs.core.arrays import Array

_Totals = tuple[Array, Array, Array, Array, Array]


class Tally:
    """The pulls and rewards of each arm, as ``[groups, arms]``. A group is usually a run."""

    def __init__(self, groups: int, arms: int) -> None:
        self.pulls, self.sums = np.zeros((groups, arms)), np.zeros((groups, arms))
        self.binary = np.ones(groups, bool)
        """Whether all of a group's rewards have been 0 or 1."""
        # Squares are taken about a group's first reward, so a large mean costs no precision.
        anchors, squares = np.full(groups, np.nan), np.zeros((groups, arms))
        self._totals = self.pulls, self.sums, squares, anchors, self.binary

    def add(self, groups: Array, arms: Array, rewards: Array, weights: Array | None = None) -> None:
        _add(self._totals, groups, arms, rewards, weights)

    def means(self, unplayed: float = 0.0) -> Array:
        return _means(self.pulls, self.sums, unplayed)

    def errors(self, noise: float | None) -> Array:
        """The standard error of each mean. An unplayed arm counts as played once.

        With no ``noise`` given, an arm's variance is taken to be its own or that of all the
        group's rewards, whichever is more, so that a few like rewards do not pass for certainty.
        """
        return _errors(self._totals, noise or 0.0)

    def upper_bounds(self, noise: float | None) -> Array:
        """``mean + error × sqrt(2 log pulls)``. With no ``noise``, a binary group's is 1/2."""
        return _upper_bounds(self._totals, noise or 0.0)


@njit(cache=True, _nrt=False)
def _add(
    totals: _Totals, groups: Array, arms: Array, rewards: Array, weights: Array | None
) -> None:
    pulls, sums, squares, anchors, binary = totals
    for row in range(len(groups)):
        group, arm, reward = groups[row], arms[row], rewards[row]
        weight = 1.0 if weights is None else weights[row]
        if math.isnan(anchors[group]):
            anchors[group] = reward
        pulls[group, arm] += weight
        sums[group, arm] += weight * reward
        squares[group, arm] += weight * (reward - anchors[group]) ** 2
        binary[group] &= reward == 0 or reward == 1


@njit(cache=True, error_model="numpy")
def _means(pulls: Array, sums: Array, unplayed: float) -> Array:
    means = np.empty(pulls.shape)
    for cell in np.ndindex(pulls.shape):
        means[cell] = sums[cell] / pulls[cell] if pulls[cell] > 0 else unplayed
    return means


@njit(cache=True, forceinline=True, error_model="numpy")
def _variance(count: float, total: float, squares: float) -> float:
    return (squares - total**2 / max(count, 1)) / max(count - 1, 1)


@njit(cache=True, error_model="numpy")
def _errors(totals: _Totals, noise: float) -> Array:
    pulls, sums, squares, anchors, _ = totals
    errors = np.empty(pulls.shape)
    for group in range(len(pulls)):
        anchor = 0.0 if math.isnan(anchors[group]) else anchors[group]
        count = total = square = 0.0
        for arm in range(pulls.shape[1]):
            count, square = count + pulls[group, arm], square + squares[group, arm]
            total += sums[group, arm] - pulls[group, arm] * anchor
        overall = _variance(count, total, square)
        for arm in range(pulls.shape[1]):
            n = pulls[group, arm]
            own = _variance(n, sums[group, arm] - n * anchor, squares[group, arm])
            spread = noise or math.sqrt(max(own, overall, 0.0)) or 1.0
            errors[group, arm] = spread / math.sqrt(max(n, 1))
    return errors


@njit(cache=True, error_model="numpy")
def _upper_bounds(totals: _Totals, noise: float) -> Array:
    pulls, sums, _, _, binary = totals
    bounds, errors = _means(pulls, sums, np.inf), _errors(totals, noise)
    for group in range(len(pulls)):
        reach = math.sqrt(2 * math.log(max(pulls[group].sum(), 1)))
        for arm in range(pulls.shape[1]):
            if binary[group] and not noise:
                errors[group, arm] = 0.5 / math.sqrt(max(pulls[group, arm], 1))
            bounds[group, arm] += errors[group, arm] * reach
    return bounds
