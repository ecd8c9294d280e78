"""The exact value, on a finite model, of a policy with memory."""

from typing import Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.discounting import steps_that_matter
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.envs.finite import FiniteModel

_MOST_CELLS = 5_000_000
_MOST_WORK = 30_000_000
_STEP_OVERHEAD = 1_000


def _entries_of(rows: Array, wanted: Array) -> tuple[Array, Array]:
    """For entries sorted by row: each entry of each wanted row, after that row's position."""
    first = np.searchsorted(rows, wanted)
    sizes = np.searchsorted(rows, wanted, "right") - first
    owner = np.repeat(np.arange(len(wanted)), sizes)
    return owner, np.arange(len(owner)) + (first - np.cumsum(sizes) + sizes)[owner]


def value_with_memory(
    model: FiniteModel, policy: Policy, gamma: float, horizon: Any
) -> float | None:
    """Carries the joint law of state and memory forward. None if it grows too large."""
    tables = model.tables
    situations, outcomes = tables.situations, tables.outcomes
    state: Array = np.flatnonzero(tables.initial)
    mass: Array = tables.initial[state]
    memory = policy.first_memory(len(state))
    assert memory is not None
    branches = np.bincount(situations.state[outcomes.situation])
    value, steps = 0.0, steps_that_matter(gamma, horizon)
    work = steps * _STEP_OVERHEAD
    for t in range(steps):
        cells = branches[state].sum() * (memory[0].size + 1)
        work += cells
        if cells > _MOST_CELLS or work > _MOST_WORK:
            return None
        owner, situation = _entries_of(situations.state, state)
        seen = Seen(
            model.spaces, situations.observation[situation], np.full(len(owner), t), memory[owner]
        )
        chances = (
            policy.probabilities(seen) * (mass[owner] * situations.probability[situation])[:, None]
        )
        value += gamma**t * (chances * tables.rewards[situation]).sum()

        row, action = np.nonzero(chances)
        owner, outcome = _entries_of(tables.rows, situation[row] * tables.actions + action)
        going = outcomes.terminated[outcome] == 0
        row, action, outcome = row[owner][going], action[owner][going], outcome[going]
        if t + 1 == horizon or not len(row):
            break
        seen = Seen(model.spaces, seen.observations[row], seen.t[row], seen.memory[row])
        rewards, spread = outcomes.reward[outcome] * 1.0, outcomes.reward_sd[outcome]
        memory = policy.remember(seen, action, rewards)
        # Noisy rewards cannot be enumerated, so the memory must not depend on them.
        if spread.any() and not _ignores_rewards(policy, seen, action, rewards, spread, memory):
            return None
        keys = np.column_stack([outcomes.next_state[outcome], memory.reshape(len(row), -1)])
        _, first, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        mass = np.bincount(group, chances[row, action] * outcomes.probability[outcome])
        state, memory = outcomes.next_state[outcome][first], memory[first]
    return float(value)


def _ignores_rewards(
    policy: Policy, seen: Seen, actions: Array, rewards: Array, spread: Array, memory: Array
) -> bool:
    return all(
        np.array_equal(memory, policy.remember(seen, actions, rewards + shift * spread))
        for shift in (-9, -1, -0.1, 0.1, 1, 9)
    )
