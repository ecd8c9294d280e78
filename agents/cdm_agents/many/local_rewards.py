"""Regressions of each unit's reward on its group's joint action and its own observation."""

import math

import numpy as np
from numba import njit

from cdm_agents.many.coordination import CoordinationGraph
from cdm_agents.online.updates import cholesky, dot, solve
from cdm_envs.core.arrays import Array

_Fit = tuple[Array, Array, Array, Array, Array]


class LocalRewards:
    """One run's regressions. A unit's reward is a level for its group's arm, plus slopes in its
    observation that depend on its own action. Slopes are fitted within arms, which makes their
    errors independent of the arms' means."""

    def __init__(self, graph: CoordinationGraph, inputs: int) -> None:
        self.graph, self.steps, self.noise = graph, 0, 1.0
        self.pulls = np.zeros(graph.arms)
        # By arm: the mean inputs, then the mean reward.
        self.means = np.zeros((graph.arms, inputs + 1))
        # By unit and own action: the slopes, and their covariance if the noise is 1. That is 0
        # until the action is first taken, as its arms come first anyway.
        self.slopes = np.zeros((graph.units, graph.actions, inputs))
        inverses = np.zeros((*self.slopes.shape, inputs))
        self._scatters = np.zeros((graph.units, graph.actions, inputs + 1, inputs + 1))
        self.squares = np.zeros((graph.units, graph.actions))
        self._fit = graph.firsts, self.pulls, self.means, self.slopes, inverses

    def add(self, x: Array, actions: Array, rewards: Array) -> None:
        arms, units = self.graph.arms_of(actions[None])[0], self.graph.units
        _add(self._fit, self._scatters, self.squares, x, arms, actions, rewards)
        self.steps, tried = self.steps + 1, self.means[:, -1][self.pulls > 0]
        # The spread between arms counts as one residual a unit, until there are real ones.
        squares = self.squares.sum() + units * (tried.var() or 1.0)
        self.noise = math.sqrt(max(squares, 0) / ((self.steps + 1) * units - len(tried)))

    def predict(self, x: Array, slopes: Array) -> Array:
        """``[n, arms]`` mean rewards at ``[n, units, inputs]`` observations."""
        return _predict(self._fit, x, slopes)

    def variances(self, x: Array) -> Array:
        """Those of the arms' predictions at ``[units, inputs]`` observations, if the noise is 1."""
        return _variances(self._fit, x)

    def draw(self, x: Array, rng: np.random.Generator) -> Array:
        """The arms' mean rewards, from their posterior."""
        normals = self.noise * rng.standard_normal(self.slopes.shape)
        errors = self.noise * rng.standard_normal(len(self.pulls))
        means = self.predict(x[None], _drawn_slopes(self._fit, normals))
        return means + errors / np.sqrt(np.maximum(self.pulls, 1))

    def best(self, scores: Array, untried: float) -> Array:
        """Arms never pulled come before all others if ``untried`` is 1, and after if it is -1."""
        beyond = 2 * self.graph.units * np.abs(scores).max(axis=1, keepdims=True) + 1
        return self.graph.best(scores + untried * beyond * (self.pulls == 0))


@njit(cache=True, error_model="numpy")
def _add(
    fit: _Fit, scatters: Array, squares: Array, x: Array, arms: Array, actions: Array, y: Array
) -> None:
    """Update the means and scatters, then each unit's regression and its residual ``squares``."""
    _, pulls, means, slopes, inverses = fit
    inputs = x.shape[1]
    gaps, root, identity = np.empty(inputs + 1), np.empty((inputs, inputs)), np.eye(inputs)
    for unit, arm in enumerate(arms):
        own = unit, actions[unit]
        scatter = scatters[own]
        pulls[arm] += 1
        for i in range(inputs + 1):
            gaps[i] = (x[unit, i] if i < inputs else y[unit]) - means[arm, i]
            means[arm, i] += gaps[i] / pulls[arm]
            for j in range(i + 1):
                scatter[i, j] += gaps[i] * gaps[j] * (1 - 1 / pulls[arm])
                if i < inputs:
                    root[i, j] = scatter[i, j] + identity[i, j]
        cholesky(root, root)
        solve(root, scatter[-1], slopes[own])
        for i in range(inputs):
            solve(root, identity[i], inverses[own][i])
        squares[own] = scatter[-1, -1] - dot(slopes[own], scatter[-1])


@njit(cache=True, error_model="numpy")
def _predict(fit: _Fit, x: Array, slopes: Array) -> Array:
    firsts, _, means, _, _ = fit
    (units, actions, inputs), out = slopes.shape, np.empty((len(x), len(means)))
    for row, unit, action in np.ndindex(len(x), units, actions):
        for arm in range(firsts[unit] + action, firsts[unit + 1], actions):
            total = 0.0
            for j in range(inputs):
                total += (x[row, unit, j] - means[arm, j]) * slopes[unit, action, j]
            out[row, arm] = means[arm, inputs] + total
    return out


@njit(cache=True, error_model="numpy")
def _variances(fit: _Fit, x: Array) -> Array:
    firsts, pulls, means, slopes, inverses = fit
    (units, actions, inputs), out = slopes.shape, np.empty(len(means))
    for unit, action in np.ndindex(units, actions):
        for arm in range(firsts[unit] + action, firsts[unit + 1], actions):
            total = 0.0
            for i in range(inputs):
                for j in range(inputs):
                    product = (x[unit, i] - means[arm, i]) * (x[unit, j] - means[arm, j])
                    total += inverses[unit, action, i, j] * product
            out[arm] = 1 / max(pulls[arm], 1) + max(total, 0.0)
    return out


@njit(cache=True)
def _drawn_slopes(fit: _Fit, normals: Array) -> Array:
    _, _, _, slopes, inverses = fit
    drawn, root = slopes.copy(), np.zeros(inverses.shape[2:])
    for own in np.ndindex(slopes.shape[:2]):
        cholesky(inverses[own], root)
        for j in range(len(root)):
            drawn[own][j] += dot(root[j], normals[own])
    return drawn
