"""Exact values of finite models."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from cdm_envs.core import planning
from cdm_envs.core.arrays import Array
from cdm_envs.core.discounting import steps_that_matter
from cdm_envs.core.policies import LoggingPolicy
from cdm_envs.core.policy import Policy
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Tables
from cdm_envs.truth.histories import value_with_memory


def by_situation(model: FiniteModel, policy: Policy, t: int = 0) -> Array:
    """``[situation, action]`` probabilities of a policy without memory."""
    if isinstance(policy, LoggingPolicy):
        return model.tables.behaviour
    return policy.table(model.spaces, t)[model.tables.situations.observation]


def timed(policy: Policy) -> bool:
    return policy.timed and not isinstance(policy, LoggingPolicy)


def first_action_values(model: FiniteModel, policy: Policy, gamma: float, horizon: Any) -> Array:
    """``[situation, action]`` values of a first action, followed by a policy without memory."""
    tables, chances = model.tables, by_situation(model, policy)
    if horizon == math.inf and not timed(policy):
        chain = tables.settle @ planning.mixing(chances) @ tables.moves
        paid = tables.settle @ (chances * tables.rewards).sum(1)
        values = planning.chain_values(chain, paid, gamma)
        return planning.backup(tables.moves, tables.rewards, gamma, values)
    q, steps = tables.rewards, steps_that_matter(gamma, horizon)
    planning.require_affordable(steps, tables.moves.nnz + q.size)
    for t in range(steps - 1, 0, -1):
        chances = by_situation(model, policy, t) if timed(policy) else chances
        values = tables.settle @ (chances * q).sum(axis=1)
        q = planning.backup(tables.moves, tables.rewards, gamma, values)
    return q


def state_values(model: FiniteModel, policy: Policy, gamma: float, horizon: Any) -> Array:
    """Each Markov state's value at the first step, under a policy without memory."""
    q = first_action_values(model, policy, gamma, horizon)
    return model.tables.settle @ (by_situation(model, policy) * q).sum(axis=1)


def policy_value(model: FiniteModel, policy: Policy, gamma: float, horizon: Any) -> float | None:
    """None if the model is too large, or the policy's memory takes too many values to list."""
    if policy.has_memory:
        return value_with_memory(model, policy, gamma, horizon)
    try:
        return float(model.tables.initial @ state_values(model, policy, gamma, horizon))
    except planning.TooLarge:
        return None


def observation_is_enough(tables: Tables) -> bool:
    """Whether each observation reveals the Markov state, so that history adds nothing."""
    situations, possible = tables.situations, tables.situations.probability > 0
    observation, state = situations.observation[possible], situations.state[possible]
    implied = np.zeros(tables.observations, np.int64)
    implied[observation] = state
    return bool((implied[observation] == state).all())


def row_maxima(q: Array) -> Array:
    """Faster than ``q.max(axis=1)`` where rows are short."""
    return np.ascontiguousarray(q.T).max(axis=0)


@dataclass
class Planner:
    """The MDP of someone who sees the whole situation, or a part of it that reveals the state."""

    tables: Tables
    moves: sparse.csr_array
    """``[state of this MDP × action, next Markov state]``."""
    shows: sparse.csr_array
    """``[Markov state, state of this MDP]``. Kept apart, since its product with moves fills in."""
    rewards: Array
    of_situation: Array
    """The state of this MDP that each situation belongs to."""

    @classmethod
    def of_situations(cls, tables: Tables) -> "Planner":
        every = np.arange(len(tables.behaviour))
        return cls(tables, tables.moves, tables.settle, tables.rewards, every)

    @classmethod
    def of_observations(cls, tables: Tables) -> "Planner":
        """Right only where ``observation_is_enough``."""
        seen, chance = tables.situations.observation, tables.situations.probability
        if np.array_equal(seen, tables.situations.state) and len(seen) == tables.states:
            return cls.of_situations(tables)
        every, shape = np.arange(len(seen)), (tables.observations, len(seen))
        shows = tables.settle @ sparse.csr_array((np.ones(len(seen)), (seen, every)), shape).T
        posterior = situations_given_observation(tables, chance)
        averaged = sparse.kron(posterior, sparse.eye_array(tables.actions), "csr") @ tables.moves
        return cls(tables, averaged, shows.tocsr(), posterior @ tables.rewards, seen)

    def sweeps(self, gamma: float, steps: int) -> Iterator[Array]:
        """Optimal ``[state, action]`` values with 1, 2, ..., ``steps`` steps to go."""
        planning.require_affordable(steps, self.moves.nnz + self.rewards.size)
        q = self.rewards
        yield q
        for _ in range(steps - 1):
            q = planning.backup(self.moves, self.rewards, gamma, self.shows @ row_maxima(q))
            yield q

    def first_action_values(self, gamma: float, horizon: Any) -> Array:
        if horizon == math.inf:
            return planning.policy_iteration(self.moves, self.rewards, gamma, self.shows)
        return deque(self.sweeps(gamma, steps_that_matter(gamma, horizon)), maxlen=1).pop()

    def optimum(self, gamma: float, horizon: Any) -> float:
        best = self.first_action_values(gamma, horizon).max(axis=1)
        return float(self.tables.initial @ (self.shows @ best))

    def lookup(self, gamma: float, horizon: int) -> Callable[[Array, Array], Array]:
        """A function from situations and their steps to their optimal action values."""
        steps = steps_that_matter(gamma, horizon)
        fits = steps * self.rewards.size <= planning.MOST_CELLS
        table = np.array(list(self.sweeps(gamma, steps))) if fits else None
        return partial(self._look_up, table, gamma, horizon)

    def _look_up(
        self, table: Array | None, gamma: float, horizon: int, situations: Array, t: Array
    ) -> Array:
        steps = steps_that_matter(gamma, horizon)
        states, sweep = self.of_situation[situations], np.minimum(horizon - t, steps) - 1
        if table is not None:
            return table[sweep, states]
        # Too large to keep, so it is worked out again, a step at a time.
        order, found = np.argsort(sweep), np.empty((len(t), self.rewards.shape[1]))
        groups = np.split(order, np.searchsorted(sweep[order], np.arange(1, steps)))
        for rows, q in zip(groups, self.sweeps(gamma, steps), strict=True):
            found[rows] = q[states[rows]]
        return found


def situations_given_observation(tables: Tables, chance: Array) -> sparse.csr_array:
    """``[observation, situation]`` probabilities, from each situation's weight."""
    seen = tables.situations.observation
    share = chance / np.maximum(np.bincount(seen, chance)[seen], np.finfo(float).tiny)
    return sparse.csr_array((share, (seen, np.arange(len(seen)))), (tables.observations, len(seen)))
