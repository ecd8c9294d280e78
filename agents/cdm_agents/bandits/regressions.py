"""One ridge regression for each arm of each run, updated a row at a time.

``inverses`` is ``[runs, arms, features, features]``, and holds inverse Gram matrices. The rows of a
batch come run by run, with equally many for each.
"""

import math

import numpy as np
from numba import njit

from cdm_agents.online.exploration import epsilon_greedy
from cdm_agents.online.features import width
from cdm_agents.online.options import at_most
from cdm_agents.online.updates import dot, least_squares_step
from cdm_envs.core.arrays import Array

FITS_IN_MEMORY = at_most(
    10**7, "actions × features²", lambda t: t.spaces.actions * width(t.spaces) ** 2
)


def untrained(runs: int, arms: int, size: int, ridge: float) -> tuple[Array, Array]:
    """The inverses and coefficients before any data."""
    return np.tile(np.eye(size) / ridge, (runs, arms, 1, 1)), np.zeros((runs, arms, size))


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def predict(inverses: Array, coefficients: Array, x: Array) -> tuple[Array, Array]:
    """``[rows, arms]`` means, and their standard errors if the noise is 1."""
    runs, arms, size = coefficients.shape
    # As one long dot product with x xᵀ, the quadratic form fills the processor's vector lanes.
    flat, products = inverses.reshape(runs, arms, size * size), np.empty(size * size)
    means, spreads, units = np.empty((len(x), arms)), np.empty((len(x), arms)), len(x) // runs
    for row in range(len(x)):
        run = row // units
        for i in range(size):
            for j in range(size):
                products[i * size + j] = x[row, i] * x[row, j]
        for arm in range(arms):
            means[row, arm] = dot(coefficients[run, arm], x[row])
            spreads[row, arm] = math.sqrt(max(dot(flat[run, arm], products), 0.0))
    return means, spreads


@njit(cache=True, forceinline=True)
def _features(observations: Array, size: int) -> Array:
    """``features``, compiled: for one run, NumPy's overhead would be a quarter of a round."""
    x = np.zeros((len(observations), size))
    for row in range(len(x)):
        if observations.ndim == 1:
            x[row, observations[row]] = 1.0
        else:
            x[row, 0] = 1.0
            for j in range(1, size):
                x[row, j] = observations[row, j - 1]
    return x


@njit(cache=True, error_model="numpy")
def optimistic(
    inverses: Array, coefficients: Array, observations: Array, offsets: Array | None, alpha: float
) -> Array:
    """Probabilities that share each row among the arms with the highest upper bound."""
    x = _features(observations, coefficients.shape[2])
    bounds, out = predict(inverses, coefficients, x)
    for row in range(len(x)):
        for arm in range(out.shape[1]):
            bounds[row, arm] += alpha * out[row, arm]
            if offsets is not None:
                bounds[row, arm] += offsets[row, arm]
        epsilon_greedy(bounds[row], 0.0, out[row])
    return out


@njit(cache=True, error_model="numpy")
def _add_rows(inverses: Array, coefficients: Array, x: Array, arms: Array, y: Array) -> None:
    scratch, units = np.empty(x.shape[1]), len(x) // len(inverses)
    for row in range(len(x)):
        arm = row // units, arms[row]
        least_squares_step(inverses[arm], coefficients[arm], x[row], y[row], scratch)


@njit(cache=True)
def add_observed(
    inverses: Array, coefficients: Array, observations: Array, arms: Array, y: Array
) -> None:
    _add_rows(inverses, coefficients, _features(observations, coefficients.shape[2]), arms, y)


def add_weighted_rows(
    inverses: Array, coefficients: Array, x: Array, arms: Array, y: Array, weights: Array
) -> None:
    roots = np.sqrt(weights)
    _add_rows(inverses, coefficients, x * roots[:, None], arms, y * roots)
