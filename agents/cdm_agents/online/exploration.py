"""Rules that turn the scores of actions into the probabilities to play them with."""

import math

import numpy as np
from numba import njit

from cdm_envs.core.arrays import Array


@njit(cache=True, forceinline=True)
def largest(scores: Array) -> float:
    best = scores[0]
    for action in range(1, len(scores)):
        best = max(best, scores[action])
    return best


@njit(cache=True, forceinline=True, error_model="numpy")
def epsilon_greedy(scores: Array, epsilon: float, out: Array) -> None:
    """Share ``epsilon`` among all actions, and the rest among those tied for the best score."""
    best, ties = largest(scores), 0
    for action in range(len(scores)):
        ties += scores[action] == best
    floor, share = epsilon / len(scores), (1 - epsilon) / ties
    for action in range(len(scores)):
        out[action] = floor + share * (scores[action] == best)


@njit(cache=True, forceinline=True, error_model="numpy")
def fading_epsilon(visits: Array) -> float:
    """An epsilon for a state, from how often each action was tried there.

    It falls to 0 slowly enough that every action is tried for ever (Singh et al., 2000).
    """
    total = 0
    for action in range(len(visits)):
        total += visits[action]
    return math.sqrt(len(visits) / (len(visits) + total))


def greedy(scores: Array) -> Array:
    """Probabilities that share each row of ``[..., actions]`` scores among its best."""
    best = scores == np.max(scores, axis=-1, keepdims=True)
    return best / best.sum(axis=-1, keepdims=True)


@njit(cache=True, error_model="numpy")
def mostly_greedy(scores: Array, pulls: Array, epsilon: float | None) -> Array:
    """Epsilon-greedy in each row. With no ``epsilon``, it fades as the row's pulls add up."""
    out = np.empty_like(scores)
    for row in range(len(scores)):
        chance = fading_epsilon(pulls[row]) if epsilon is None else epsilon
        epsilon_greedy(scores[row], chance, out[row])
    return out


@njit(cache=True, error_model="numpy")
def softmax(scores: Array) -> Array:
    """Probabilities in proportion to the exponentials of ``[rows, actions]`` scores."""
    odds = np.empty(scores.shape)
    for row in range(len(scores)):
        most, total = largest(scores[row]), 0.0
        for action in range(scores.shape[1]):
            odds[row, action] = math.exp(scores[row, action] - most)
            total += odds[row, action]
        for action in range(scores.shape[1]):
            odds[row, action] /= total
    return odds


def with_floor(chances: Array, epsilon: Array | float) -> Array:
    """Share ``epsilon`` equally among the actions."""
    return (1 - epsilon) * chances + epsilon / chances.shape[-1]
