"""Linear Q-values by learner, stage and action. A learner's rows share a stage."""

import numpy as np
from numba import njit

from cdm_agents.online.updates import cholesky, dot, solve
from cdm_envs.core.arrays import Array

_RIDGE = 0.01


@njit(cache=True)
def predict(coefficients: Array, learners: Array, stages: Array, x: Array) -> Array:
    values = np.empty((len(x), coefficients.shape[2]))
    for row, action in np.ndindex(values.shape):
        values[row, action] = dot(coefficients[learners[row], stages[row], action], x[row])
    return values


@njit(cache=True, error_model="numpy")
def refit(
    fit: tuple[Array, Array, Array, Array],
    reach: Array,
    learners: Array,
    stages: Array,
    actions: Array,
    x: Array,
    targets: Array,
) -> None:
    """Add one step's rows, and solve each regression they reach.

    Only the lower triangles of the Gram matrices are kept.
    """
    visits, grams, moments, coefficients = fit
    size, root = x.shape[1], np.empty(grams.shape[3:])
    met = np.zeros((len(visits), visits.shape[2]), np.bool_)
    for row in range(len(x)):
        here = learners[row], stages[row], actions[row]
        kept, gram, moment = 1.0, grams[here], moments[here]
        if not met[learners[row], actions[row]]:
            # Early targets rest on values not yet learned. They fade as in ``move_towards``.
            kept = visits[here] / max(visits[here] + reach[stages[row]] - 1, 1)
            met[learners[row], actions[row]] = True
            visits[here] += 1
        for i in range(size):
            moment[i] = kept * moment[i] + x[row, i] * targets[row]
            for j in range(i + 1):
                gram[i, j] = kept * gram[i, j] + x[row, i] * x[row, j]
    for row in range(len(x)):
        if met[learners[row], actions[row]]:
            met[learners[row], actions[row]] = False
            here = learners[row], stages[row], actions[row]
            # A penalty that shrinks as fast as the data grow keeps the first fits from exploding.
            share = 1 / float(visits[here]) ** 2 + 1e-9
            for i in range(size):
                for j in range(i + 1):
                    root[i, j] = grams[here][i, j]
                root[i, i] += share * root[i, i] + _RIDGE
            cholesky(root, root)
            solve(root, moments[here], coefficients[here])
