"""A multinomial logit in which each row gives a mass to every class."""

import itertools
from typing import Any

import numpy as np

from cdm_agents.learners.terms import require_few
from cdm_envs.core.arrays import Array


def weighted_logit(design: Array, masses: Array, penalties: Any = 0.0) -> Array:
    """``[columns, classes]`` coefficients that best explain ``[rows, classes]`` masses.

    Newton's method, with half of ``penalties`` on each squared coefficient, about their mean.
    """
    from scipy.special import log_softmax

    width, classes = design.shape[1], masses.shape[1]
    require_few(width * (classes - 1))
    totals, found = masses.sum(axis=1), np.zeros((classes, width))
    spread = (np.eye(classes) - 1 / classes)[1:, 1:]
    # The least of ridges keeps separated classes finite.
    ridge = np.kron(spread, np.diag(penalties + np.full(width, 1e-10 * totals.sum() + 1e-300)))

    def at(coefficients: Array) -> tuple[float, Array]:
        logs, free = log_softmax(coefficients @ design.T, axis=0), coefficients[1:].ravel()
        return free @ ridge @ free / 2 - (masses.T * logs).sum(), np.exp(logs[1:])

    loss, chances = at(found)
    for _ in range(50 if classes > 1 else 0):
        slope = ((chances * totals - masses.T[1:]) @ design).ravel() + ridge @ found[1:].ravel()
        curve = ridge.copy().reshape(classes - 1, width, classes - 1, width)
        for a, b in itertools.combinations_with_replacement(range(classes - 1), 2):
            curve[a, :, b] += design.T * (totals * chances[a] * ((a == b) - chances[b])) @ design
            curve[b, :, a] = curve[a, :, b]
        step = np.linalg.solve(curve.reshape(ridge.shape), slope)
        gain, move = slope @ step, np.vstack([np.zeros(width), step.reshape(-1, width)])
        if gain <= 1e-9 * totals.sum():
            return (found - move).T
        while (trial := at(found - move))[0] > loss:
            move /= 2
        found, (loss, chances) = found - move, trial
    return found.T
