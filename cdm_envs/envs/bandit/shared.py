"""What several bandits have in common."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.effects import ConditionalEffect
from cdm_envs.core.model import Model
from cdm_envs.core.policies import Always
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.spaces import Spaces


def bandit_assumptions(
    *,
    randomised: bool,
    linear: bool,
    logistic: bool = False,
    overlap: bool = True,
    confounded: bool = False,
    drifting: bool = False,
    markov: bool = True,
) -> frozenset[Assumption]:
    holds = dict.fromkeys(STANDARD, True) | {
        Assumption.RANDOMISED: randomised,
        Assumption.LINEAR: linear,
        Assumption.LOGISTIC: logistic,
        Assumption.OVERLAP: overlap,
        Assumption.UNCONFOUNDED: not confounded,
        Assumption.STATIONARY: not drifting,
        Assumption.MARKOV: markov,
    }
    return frozenset(assumption for assumption, held in holds.items() if held)


def edges(causes: Sequence[str], *effects: str) -> list[tuple[str, str]]:
    """An edge from each cause to each effect."""
    return [(cause, effect) for cause in causes for effect in effects]


def fixed_action(policy: Always, spaces: Spaces) -> Array:
    """The point of the action box that the policy takes, checked."""
    anything: Array = np.zeros((1, *spaces.observation_shape), spaces.observation_dtype)
    seen = Seen(spaces, anything, np.zeros(1, np.int64))
    return policy.sample(seen, np.zeros((1, *spaces.action_shape)))[0][0]


def conditional_effects(model: Model, question: ConditionalEffect) -> Array:
    """For one round, where Q* reads only the observed variables."""
    states = question.observations(model.spaces)
    seen = Seen(model.spaces, states, np.zeros(len(states), np.int64))
    weights = np.zeros((len(states), model.spaces.actions))
    for sign, policy in ((1, question.policy), (-1, question.baseline)):
        weights += sign * policy.probabilities(replace(seen, memory=policy.first_memory(len(seen))))
    for row, action in np.argwhere(weights):
        weights[row, action] *= model.optimal_action_value(states[row], action, 0, 1.0, 1)
    return weights.sum(axis=1)


def change_of_action(question: Any, spaces: Spaces) -> int | None:
    """A question's action less its baseline's, if both are fixed."""
    policy, baseline = question.policy, question.baseline
    if not (isinstance(policy, Always) and isinstance(baseline, Always)):
        return None
    treated, untreated = spaces.checked_actions([policy.action, baseline.action])
    return int(treated - untreated)


def favour(favourite: int, actions: int, overlap: float, draw: float) -> int:
    """Each action with probability ``overlap``, and the favourite with all that is left."""
    return min(int(draw / overlap), actions - 1) if draw < actions * overlap else favourite


def blind_probabilities(policy: Policy, spaces: Spaces) -> Array | None:
    """``[actions]`` probabilities, if the policy ignores what it sees or has nothing to see."""
    if spaces.states == 1 and not (policy.timed or policy.has_memory):
        return policy.table(spaces)[0]
    return policy.constant_probabilities(spaces)
