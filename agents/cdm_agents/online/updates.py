"""The arithmetic that agents' kernels share. Estimates are changed in place."""

import math

import numpy as np
from numba import njit

from cdm_envs.core.arrays import Array
from cdm_envs.core.method import Task


def reaches(task: Task) -> Array:
    """For each stage, how many rewards a value adds up, counting the discount."""
    return np.cumsum(float(task.gamma) ** np.arange(task.horizon))[::-1][: task.stages]


@njit(cache=True, forceinline=True, fastmath={"reassoc", "contract"})
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@njit(cache=True, forceinline=True, error_model="numpy")
def move_towards(
    values: Array, visits: Array, action: int, target: float, step_size: float, reach: float
) -> None:
    """Count a visit and step an action's value towards a target.

    A ``step_size`` of 0 asks for ``reach / (reach + earlier visits)``, where ``reach`` is how many
    rewards a value adds up. That is the running mean for one reward, and for more it forgets early
    targets, which rest on values not yet learned (Jin et al., 2018; Wainwright, 2019).
    """
    rate = step_size if step_size else reach / (reach + visits[action])
    values[action] += rate * (target - values[action])
    visits[action] += 1


@njit(cache=True, forceinline=True, error_model="numpy")
def least_squares_step(
    inverse: Array, coefficients: Array, x: Array, y: float, scratch: Array
) -> None:
    """Add a row to a ridge regression, given the inverse of its Gram matrix (Sherman–Morrison)."""
    for i in range(len(x)):
        scratch[i] = dot(inverse[i], x)
    shrink, error = 1 / (1 + dot(scratch, x)), y - dot(coefficients, x)
    for i in range(len(x)):
        gain = shrink * scratch[i]
        coefficients[i] += gain * error
        for j in range(len(x)):
            inverse[i, j] -= gain * scratch[j]


@njit(cache=True, error_model="numpy", _nrt=False)
def cholesky(matrix: Array, root: Array) -> None:
    """Write the lower triangle of ``root``, which may be the matrix itself. A direction that
    rounding has left with no variance gets none. On a few rows, a call to LAPACK costs far more."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if i == j:
                root[i, j] = math.sqrt(max(rest, 0.0))
            else:
                root[i, j] = rest / root[j, j] if root[j, j] else 0.0


@njit(cache=True, error_model="numpy", _nrt=False)
def solve(root: Array, right: Array, out: Array) -> None:
    """Solve a system, given the ``cholesky`` root of its matrix."""
    for i in range(len(out)):
        out[i] = (right[i] - dot(root[i, :i], out)) / root[i, i] if root[i, i] else 0.0
    for i in range(len(out) - 1, -1, -1):
        out[i] = out[i] / root[i, i] if root[i, i] else 0.0
        for j in range(i):
            out[j] -= root[i, j] * out[i]
