"""From ``[rows, arms]`` posteriors to each arm's chance of being the best."""

import math

import numpy as np
from numba import njit

from cdm_agents.online.exploration import epsilon_greedy, largest
from cdm_envs.core.arrays import Array

_POINTS = 48
_ROOT_2 = math.sqrt(2)
_REACH = 4.5
_LEAST = 1e-300


@njit(cache=True, error_model="numpy")
def normal_chance_best(means: Array, spreads: Array) -> Array:
    """The probability that each of several independent normal variables is the largest.

    Thompson sampling plays an arm with this probability. Drawing from the posterior would leave it
    unknown, and counting draws would give rare arms none, so it is integrated, to about 0.005.
    Infinite means share all of their row.
    """
    chances, cdfs = np.empty(means.shape), np.empty((means.shape[1], _POINTS))
    points, own = np.empty(_POINTS), np.empty(means.shape[1])
    for row in range(len(means)):
        if largest(means[row]) == np.inf:
            epsilon_greedy(means[row], 0.0, chances[row])
            continue
        for arm in range(len(own)):
            # Rounding must not collapse the grid where an arm is known exactly.
            own[arm] = max(spreads[row, arm], 1e-12 * abs(means[row, arm]) + 1e-100)
        _grid(means[row], own, points)
        for arm in range(len(own)):
            for k in range(_POINTS):
                cdfs[arm, k] = math.erfc((means[row, arm] - points[k]) / own[arm] / _ROOT_2) / 2
        _integrate(cdfs, chances[row])
    return chances


def beta_chance_best(wins: Array, losses: Array) -> Array:
    """The same for Beta variables."""
    from scipy.special import betainc

    points = _beta_grids(wins, losses)
    return _integrate_each(betainc(wins[..., None], losses[..., None], points[:, None]))


@njit(cache=True, error_model="numpy")
def _beta_grids(wins: Array, losses: Array) -> Array:
    points, means, spreads = np.empty((len(wins), _POINTS)), wins[0].copy(), wins[0].copy()
    for row in range(len(wins)):
        for arm in range(len(means)):
            total = wins[row, arm] + losses[row, arm]
            means[arm] = wins[row, arm] / total
            spreads[arm] = math.sqrt(means[arm] * (1 - means[arm]) / (total + 1))
        _grid(means, spreads, points[row])
        for k in range(_POINTS):
            points[row, k] = min(max(points[row, k], 0.0), 1.0)
    return points


@njit(cache=True)
def _integrate_each(cdfs: Array) -> Array:
    chances = np.empty(cdfs.shape[:2])
    for row in range(len(cdfs)):
        _integrate(cdfs[row], chances[row])
    return chances


@njit(cache=True, error_model="numpy")
def _grid(means: Array, spreads: Array, out: Array) -> None:
    """The maximum lies above the highest lower limit. The grid is as fine as that arm's spread
    near its mean, and widens from there to take in the vaguer arms."""
    centre, unit, top = means[0], spreads[0], -np.inf
    for arm in range(len(means)):
        top = max(top, means[arm] + _REACH * spreads[arm])
        if means[arm] - _REACH * spreads[arm] > centre - _REACH * unit:
            centre, unit = means[arm], spreads[arm]
    first, last = math.asinh(-_REACH), math.asinh((top - centre) / unit)
    power, ratio = math.exp(first), math.exp((last - first) / (len(out) - 1))
    for k in range(len(out)):
        out[k] = centre + unit * (power - 1 / power) / 2
        power *= ratio


@njit(cache=True, error_model="numpy")
def _integrate(cdfs: Array, out: Array) -> None:
    """From ``[arms, points]`` CDFs to the chances of being largest. Each cell's share of the
    maximum is split by how fast each arm's log-CDF rises in it. The last cell has no upper end."""
    arms, points = cdfs.shape
    rises, total = np.empty(arms), 0.0
    out[:] = 0.0
    for k in range(points):
        below_start, below_end, whole = 1.0, 1.0, 0.0
        for arm in range(arms):
            start = max(cdfs[arm, k], _LEAST)
            end = max(cdfs[arm, k + 1], _LEAST) if k + 1 < points else 1.0
            rises[arm] = max(math.log(end / start), _LEAST)
            below_start, below_end, whole = below_start * start, below_end * end, whole + rises[arm]
        mass = max(below_end - below_start, 0.0)
        total += mass
        for arm in range(arms):
            out[arm] += mass * (rises[arm] / whole)
    for arm in range(arms):
        out[arm] /= total
