"""The optimal value of a finite model whose state is hidden.

A *sight* is a Markov state together with the observation that it showed. A belief is a distribution
over the sights of one observation. The beliefs that can be reached form an MDP, which is solved as
it stands if it is small enough. Beliefs left unexpanded are valued twice: from above as if the
state were shown from the next step on (Littman, Cassandra and Kaelbling, 1995), and from below by
policies without memory.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from cdm_envs.core.arrays import Array
from cdm_envs.core.discounting import steps_that_matter
from cdm_envs.core.estimate import Estimate
from cdm_envs.envs.tables import Tables
from cdm_envs.truth.exact import Planner, row_maxima

_MOST_ENTRIES = 3_000_000
_MOST_WORK = 40_000_000
"""Entries times sweeps. A long horizon gets fewer entries, down to ``_FEWEST_ENTRIES``."""
_FEWEST_ENTRIES = 10_000
_RESOLUTION = 2.0**40
"""Beliefs that agree to one part in this many are the same."""


def optimal_value(tables: Tables, gamma: float, horizon: Any) -> Estimate:
    """The best value of a policy that sees observations and rewards: exact, or else as bounds."""
    steps, sights = steps_that_matter(gamma, horizon), _Sights(tables)
    if sights.are_known:
        informed = Planner(tables, sights.moves, sights.shows, sights.rewards, sights.of_situation)
        return Estimate.solved(informed.optimum(gamma, horizon))
    told, coarse = sights.reward_signals()
    lower, upper = _Beliefs(sights, told, steps).bounds(gamma)
    why = "there are too many reachable beliefs to list"
    if coarse is not None:
        lower, _ = _Beliefs(sights, coarse, steps).bounds(gamma)
        why = "noisy rewards tell of the hidden state, so beliefs form a continuum"
    if upper - lower <= 1e-10 * max(abs(upper), np.abs(sights.rewards).max()):
        return Estimate.solved(upper)
    return Estimate.bounded(lower, upper, why)


def _numbered(*keys: Array) -> tuple[Array, Array]:
    """The first entry with each distinct combination of keys, and each entry's combination."""
    combined = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        levels, level = np.unique(key, return_inverse=True)
        _, first, combined = np.unique(
            combined * len(levels) + level, return_index=True, return_inverse=True
        )
    return first, combined


class _Sights:
    """The tables, averaged over whatever in a situation is neither state nor observation."""

    def __init__(self, tables: Tables) -> None:
        situations, outcomes, self.tables = tables.situations, tables.outcomes, tables
        # What an agent is sure to recall counts as observed.
        _, known = _numbered(situations.observation, situations.recalled)
        first, sight = _numbered(known, situations.state)
        self.observation, self.of_situation, count = known[first], sight, len(first)
        chance = np.bincount(sight, situations.probability)
        self.are_known = np.bincount(self.observation[chance > 0]).max() == 1
        self.shows = sparse.csr_array(
            (chance, (situations.state[first], np.arange(count))), (tables.states, count)
        )
        self.shows.eliminate_zeros()
        share = situations.probability / np.maximum(chance, np.finfo(float).tiny)[sight]
        averaging = sparse.csr_array((share, (sight, np.arange(len(sight)))))
        self.rewards = averaging @ tables.rewards
        self.moves = sparse.kron(averaging, sparse.eye_array(tables.actions), "csr") @ tables.moves

        chances = share[outcomes.situation] * outcomes.probability
        self.going = np.flatnonzero((outcomes.terminated == 0) & (chances > 0))
        self.source, self.chances = sight[outcomes.situation[self.going]], chances[self.going]

    def reward_signals(self) -> tuple[sparse.coo_array, sparse.coo_array | None]:
        """``[sight, signal × next state]`` chances, where a signal is what a reward tells.

        The first agent is told each reward's mean and spread. If that is more than a reward shows,
        there is a second, which learns only whether a noisy reward was high or low.
        """
        outcomes, going = self.tables.outcomes, self.going
        mean, spread = outcomes.reward[going], outcomes.reward_sd[going]
        noisy, action = spread > 0, outcomes.action[going]
        _, kind = _numbered(mean, spread)
        _, group = _numbered(self.observation[self.source], action, noisy)
        told = self._kernel(kind, self.chances)
        if len(_numbered(group[noisy], kind[noisy])[0]) == len(np.unique(group[noisy])):
            return told, None
        middle = (np.bincount(group, self.chances * mean) / np.bincount(group, self.chances))[group]
        high = noisy * ndtr((mean - middle) / np.where(noisy, spread, 1))
        low = self._kernel(np.where(noisy, 0, kind + 2), self.chances * (1 - high), kind.max() + 3)
        above = self._kernel(np.ones_like(kind), self.chances * high, kind.max() + 3)
        return told, (low + above).tocoo()

    def _kernel(self, signal: Array, chances: Array, signals: int = 0) -> sparse.coo_array:
        tables, going = self.tables, self.going
        event = signal * tables.actions + tables.outcomes.action[going]
        width = int(signals or signal.max(initial=0) + 1) * tables.actions * tables.states
        column = event * tables.states + tables.outcomes.next_state[going]
        kernel = sparse.coo_array((chances, (self.source, column)), (len(self.rewards), width))
        kernel.sum_duplicates()
        kernel.eliminate_zeros()
        return kernel

    def action_values(self, gamma: float, values: Array) -> Array:
        """``[sight, action]`` values, given those of the next sights."""
        following = self.moves @ (self.shows @ values)
        return self.rewards + gamma * following.reshape(self.rewards.shape)


class _Beliefs:
    """The reachable beliefs, found breadth first. If not all fit, the likeliest are expanded."""

    def __init__(self, sights: _Sights, kernel: sparse.coo_array, steps: int) -> None:
        self.sights, self.steps, tables = sights, steps, sights.tables
        # Only the columns in use are kept, since a product takes memory for each.
        self.events, column = np.unique(kernel.col, return_inverse=True)
        self.kernel = sparse.csr_array(
            (kernel.data, (kernel.row, column)), (kernel.shape[0], len(self.events))
        )
        fan_out = np.diff(sights.shows.indptr)[kernel.col % tables.states]
        cost = np.bincount(kernel.row, fan_out, kernel.shape[0])
        self.salt = np.random.default_rng(0).integers(2**64, size=len(cost), dtype=np.uint64)
        budget = np.clip(_MOST_WORK // steps, _FEWEST_ENTRIES, _MOST_ENTRIES)

        _, self.initial, layer = self._observe(sparse.csr_array(tables.initial[None]))
        layers, keys, reach = [layer], self._keys(layer), self.initial
        nothing = np.zeros(0, np.int64)
        expanded, edges = [nothing], [(np.zeros(0), nothing, nothing)]
        for _ in range(steps - 1):
            order = np.argsort(-reach, kind="stable")
            spent = np.cumsum(((layer != 0) @ cost)[order])
            # Half is held back from a layer that does not fit, to go deeper.
            chosen = order if spent[-1] <= budget else order[spent <= budget / 2]
            if not len(chosen):
                break
            budget -= spent[len(chosen) - 1]
            known, offset = len(keys), len(keys) - layer.shape[0]
            parent, action, chance, children = self._successors(layer[chosen])
            keys, child, fresh = _merge(keys, self._keys(children))
            expanded.append(offset + chosen)
            edges.append((chance, (offset + chosen[parent]) * tables.actions + action, child))
            if not len(fresh):
                break
            reach = np.bincount(child, reach[chosen][parent] * chance)[known:]
            layer = children[fresh]
            layers.append(layer)

        self.beliefs, self.expanded = sparse.vstack(layers, "csr"), np.concatenate(expanded)
        chance, row, child = map(np.concatenate, zip(*edges, strict=True))
        moves = sparse.csr_array((chance, (row, child)), (len(keys) * tables.actions, len(keys)))
        rows = self.expanded[:, None] * tables.actions + np.arange(tables.actions)
        self.moves = moves[rows.ravel()]

    def _keys(self, beliefs: sparse.csr_array) -> Array:
        digits = np.rint(beliefs.data * _RESOLUTION).astype(np.uint64)
        # Without the fold, round probabilities would leave a hash's low bits all zero.
        digits ^= digits >> np.uint64(21)
        return np.add.reduceat(digits * self.salt[beliefs.indices], beliefs.indptr[:-1])

    def _observe(self, masses: sparse.csr_array) -> tuple[Array, Array, sparse.csr_array]:
        """Split rows of mass on states by observation: each part's row, mass and belief."""
        joint = masses @ self.sights.shows
        row, starts = _runs(joint, self.sights.observation)
        mass = np.add.reduceat(joint.data, starts[:-1])
        entries = (joint.data / mass.repeat(np.diff(starts)), joint.indices, starts)
        return row, mass, sparse.csr_array(entries, (len(mass), joint.shape[1]))

    def _successors(
        self, beliefs: sparse.csr_array
    ) -> tuple[Array, Array, Array, sparse.csr_array]:
        """For each belief that can follow: its parent, the action, its chance, and itself."""
        tables, joint = self.sights.tables, beliefs @ self.kernel
        event, state = np.divmod(self.events, tables.states)
        parent, starts = _runs(joint, event)
        action = event[joint.indices[starts[:-1]]] % tables.actions
        entries = (joint.data, state[joint.indices], starts)
        row, mass, found = self._observe(sparse.csr_array(entries, (len(parent), tables.states)))
        return parent[row], action[row], mass, found

    def bounds(self, gamma: float) -> tuple[float, float]:
        sights, beliefs = self.sights, self.beliefs
        count, actions = sights.rewards.shape
        every = np.arange(count)
        typical = sparse.csr_array((beliefs.sum(axis=0) + 1e-9, (sights.observation, every)))
        rewards = beliefs[self.expanded] @ sights.rewards
        leaves = np.delete(np.arange(beliefs.shape[0]), self.expanded)
        frontier = beliefs[leaves]
        values = np.zeros((beliefs.shape[0], 2))
        informed, reactive, stubborn = np.zeros(count), np.zeros(count), np.zeros((count, actions))
        for _ in range(self.steps):
            following = (self.moves @ values).reshape(-1, actions, 2)
            values[self.expanded] = (rewards[..., None] + gamma * following).max(axis=1)
            if not len(leaves):
                continue
            above, below = (sights.action_values(gamma, v) for v in (informed, reactive))
            stubborn = np.column_stack(
                [sights.action_values(gamma, stubborn[:, a])[:, a] for a in range(actions)]
            )
            values[leaves, 0] = row_maxima(frontier @ np.hstack([below, stubborn]))
            values[leaves, 1] = row_maxima(frontier @ above)
            informed = above.max(axis=1)
            reactive = below[every, (typical @ below).argmax(axis=1)[sights.observation]]
        lower, upper = self.initial @ values[: len(self.initial)]
        return lower, upper


def _runs(matrix: sparse.csr_array, label: Array) -> tuple[Array, Array]:
    """Cut rows where their columns' sorted label changes: each run's row, and where runs start."""
    matrix.eliminate_zeros()
    matrix.sort_indices()
    row = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    changes = np.diff(row, prepend=-1) | np.diff(label[matrix.indices], prepend=-1)
    starts = np.flatnonzero(changes)
    return row[starts], np.append(starts, matrix.nnz)


def _merge(known: Array, keys: Array) -> tuple[Array, Array, Array]:
    """The known keys with new ones appended, each key's place among them, and the new ones."""
    both = np.concatenate([known, keys])
    _, first, group = np.unique(both, return_index=True, return_inverse=True)
    kept = np.sort(first)
    place = np.searchsorted(kept, first)[group[len(known) :]]
    return both[kept], place, kept[len(known) :] - len(known)
