"""Structure from a greedy search over equivalence classes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from cdm_agents.online.options import number
from cdm_agents.structure.base import SUFFICIENT, GraphLearner
from cdm_agents.structure.fits import Fits
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.patterns import Knowledge, completed, equivalence_class, members, reached

Nodes = frozenset[int]
Move = tuple[float, int, int, Nodes]
"""The change in cost, the cause, the effect, and the neighbours that become its causes."""


@dataclass(kw_only=True)
class GES(GraphLearner):
    """Greedy equivalence search: the class with the best BIC, by adding and then removing edges.

    Chickering (2002), with the linear Gaussian likelihood. Moves against the prior knowledge are
    left out, and the two phases repeat until neither helps. Every edge must show as a dependence.
    """

    assumes = SUFFICIENT | {Assumption.LINEAR_EQUATIONS}
    finds_class = True

    penalty: float = 1.0
    """Multiplies the BIC's price of a coefficient."""

    def search(self, blocks: list[Array], knowledge: Knowledge) -> Array:
        fits = Fits(blocks)
        price = number("penalty", self.penalty, positive=True) * math.log(fits.rows)

        @cache
        def cost(effect: int, causes: Nodes) -> float:
            return fits.deviance(effect, causes) + price * fits.freedom(effect, causes)

        search, last = _Search(cost, knowledge), math.inf
        while search.total < last:
            last = search.total
            for moves in (search.insertions, search.deletions):
                while any(map(search.take, sorted(moves(), key=lambda move: move[:3]))):
                    pass
        return search.graph


def _sets(graph: Array) -> list[Nodes]:
    """The nodes marked in each column."""
    return [frozenset(np.flatnonzero(column).tolist()) for column in graph.T]


class _Search:
    def __init__(self, cost: Callable[[int, Nodes], float], knowledge: Knowledge) -> None:
        self.cost, self.knowledge, self.total = cost, knowledge, math.inf
        self.allowed, self.required = _sets(knowledge.allowed), _sets(knowledge.required)
        self._adopt(knowledge.required)

    def insertions(self) -> Iterator[Move]:
        for y, parents in enumerate(self.parents):
            for x in self.allowed[y] - self.adjacent[y]:
                shared = self.loose[y] & self.adjacent[x]
                if all(shared - {node} <= self.adjacent[node] for node in shared):
                    for kept in self._cliques(shared, sorted(self.loose[y] - shared)):
                        change = self.cost(y, parents | kept | {x}) - self.cost(y, parents | kept)
                        if change < 0:
                            yield change, x, y, kept

    def deletions(self) -> Iterator[Move]:
        for y, parents in enumerate(self.parents):
            for x in (parents | self.loose[y]) - self.required[y]:
                for kept in self._cliques(frozenset(), sorted(self.loose[y] & self.adjacent[x])):
                    causes = parents | kept
                    change = self.cost(y, causes - {x}) - self.cost(y, causes | {x})
                    if change < 0:
                        yield change, x, y, kept

    def take(self, move: Move) -> bool:
        """Make the move if it is valid, and say whether it was."""
        _, x, y, kept = move
        graph = self.graph.copy()
        if x in self.adjacent[y]:
            graph[x, y] = graph[y, x] = False
            for node in (self.loose[y] & self.adjacent[x]) - kept:
                graph[node, y] = False
                graph[node, x] &= not graph[x, node]
        else:
            unblocked = graph.copy()
            unblocked[:, list(kept)] = False
            if reached(unblocked, y)[x]:
                return False
            graph[x, y], graph[y, list(kept - self.adjacent[x])] = True, False
        return self._adopt(graph)

    def _adopt(self, graph: Array) -> bool:
        # With prior knowledge a move may not gain what it promised, so the whole is costed.
        dag = next(members(completed(graph)), None)
        if dag is None or np.linalg.matrix_power(dag, len(dag)).any():
            return False
        total = sum(self.cost(y, causes) for y, causes in enumerate(_sets(dag)))
        if total >= self.total - 1e-9:
            return False
        self.total, self.graph = total, equivalence_class(dag, self.knowledge)
        found = self.graph
        self.parents, self.loose = _sets(found & ~found.T), _sets(found & found.T)
        self.adjacent = _sets(found | found.T)
        return True

    def _cliques(self, clique: Nodes, others: list[int]) -> Iterator[Nodes]:
        """A clique, and every larger one made with some of the others."""
        yield clique
        for place, node in enumerate(others):
            if clique <= self.adjacent[node]:
                yield from self._cliques(clique | {node}, others[place + 1 :])
