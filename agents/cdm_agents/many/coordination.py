"""The best joint action for a sum of local rewards, by variable elimination."""

import heapq

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable

_MOST_TERMS = 10**7


class CoordinationGraph:
    """A unit's group is itself and its neighbours, and an arm is one joint action of a group.

    Arms are numbered unit by unit. A unit's own action is the last digit of its arms' numbers.
    """

    def __init__(self, links: csr_array, actions: int) -> None:
        self.actions, self.units = actions, links.shape[0]
        others = np.split(links.indices, links.indptr[1:-1])
        groups = [[unit, *own.tolist()] for unit, own in enumerate(others)]
        self._terms = 0
        for group in groups:
            self._afford(actions ** len(group))
        sizes = [actions ** len(group) for group in groups]
        self.firsts, self.unit_of_arm = np.cumsum([0, *sizes]), np.arange(self.units).repeat(sizes)
        self.arms = int(self.firsts[-1])
        self._members, self._starts = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
        self._plan(groups)

    def arms_of(self, joint: Array) -> Array:
        """The ``[n, units]`` arms that ``[n, units]`` actions pull."""
        return _arms(joint, self.actions, self.firsts, self._members, self._starts)

    def best(self, scores: Array) -> Array:
        """The ``[n, units]`` actions whose arms have the largest sum of ``[n, arms]`` scores."""
        joint = np.empty((len(scores), self.units), np.int64)
        _eliminate(scores, self.actions, self._steps, self._sources, self._scopes, joint)
        return joint

    def _afford(self, terms: int) -> None:
        self._terms += terms
        if self._terms > _MOST_TERMS:
            raise NotApplicable(
                f"the network is too densely linked: finding the best joint action would take over "
                f"{_MOST_TERMS:,} terms; give a sparser network="
            )

    def _plan(self, groups: list[list[int]]) -> None:
        """Work out once which entries each elimination adds up. Tables are kept by where they
        begin, and the next unit to go is the one that is tied to the fewest others."""
        tables = dict(zip(self.firsts[:-1].tolist(), groups, strict=True))
        within: list[set[int]] = [set() for _ in groups]
        for first, scope in tables.items():
            for unit in scope:
                within[unit].add(first)

        def tied(unit: int) -> list[int]:
            return sorted({other for first in within[unit] for other in tables[first]} - {unit})

        queue = sorted((len(tied(unit)), unit) for unit in range(self.units))
        steps, sources, scopes, end = [], [], [], self.arms
        while queue:
            count, unit = heapq.heappop(queue)
            if not within[unit] or count != len(scope := tied(unit)):
                continue
            added, size = sorted(within[unit]), self.actions**count
            self._afford(size * self.actions * len(added))
            cells = np.arange(size * self.actions)
            digit = {
                member: cells // self.actions**place % self.actions
                for place, member in enumerate([unit, *scope])
            }
            entries = [
                first + sum(digit[m] * self.actions**k for k, m in enumerate(tables[first]))
                for first in added
            ]
            by_table = np.array(entries, np.uint32).reshape(len(added), size, self.actions)
            sources.append(by_table.transpose(2, 0, 1).ravel())
            steps.append((unit, len(added), end, size, count))
            scopes += scope
            within[unit], tables[end] = set(), scope
            for other in scope:
                within[other] = within[other].difference(added) | {end}
                heapq.heappush(queue, (len(tied(other)), other))
            end += size
        self._steps, self._scopes = np.array(steps), np.array(scopes, np.int64)
        self._sources = np.concatenate(sources)


@njit(cache=True, forceinline=True, _nrt=False)
def _numbered(joint: Array, members: Array, actions: int) -> int:
    """The members' actions as the digits of a number. The first member's is the last digit."""
    number = 0
    for place in range(len(members) - 1, -1, -1):
        number = number * actions + joint[members[place]]
    return number


@njit(cache=True)
def _arms(joint: Array, actions: int, firsts: Array, members: Array, starts: Array) -> Array:
    arms = np.empty(joint.shape, np.int64)
    for row, unit in np.ndindex(joint.shape):
        group = members[starts[unit] : starts[unit + 1]]
        arms[row, unit] = firsts[unit] + _numbered(joint[row], group, actions)
    return arms


@njit(cache=True, fastmath={"nnan", "nsz"})
def _eliminate(
    scores: Array, actions: int, steps: Array, sources: Array, scopes: Array, joint: Array
) -> None:
    """Each step's ``sources`` are by action, table and cell, so that inner loops are long and have
    no branches. Only the way back asks which action was best, and only of one cell."""
    entries = np.empty(steps[-1, 2] + steps[-1, 3])
    totals = np.empty(len(entries))
    for row in range(len(scores)):
        for arm in range(scores.shape[1]):
            entries[arm] = scores[row, arm]
        at = 0
        for step in range(len(steps)):
            _, tables, first, size, _ = steps[step]
            best = entries[first : first + size]
            for action in range(actions):
                sums = totals[:size] if action else best
                sums[:] = 0.0
                for _ in range(tables):
                    places, at = sources[at : at + size], at + size
                    for cell in range(size):
                        sums[cell] += entries[places[cell]]
                for cell in range(size if action else 0):
                    best[cell] = max(best[cell], sums[cell])
        end = len(scopes)
        for step in range(len(steps) - 1, -1, -1):
            unit, tables, first, size, tied = steps[step]
            at, end = at - actions * tables * size, end - tied
            cell = _numbered(joint[row], scopes[end : end + tied], actions)
            for action in range(actions - 1, -1, -1):
                total = 0.0
                for table in range(tables):
                    total += entries[sources[at + (action * tables + table) * size + cell]]
                if total == entries[first + cell] or action == actions - 1:
                    joint[row, unit] = action
