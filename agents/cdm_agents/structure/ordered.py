"""Learners that find a causal order from the form of the equations, and then prune."""

from dataclasses import dataclass

import networkx as nx
import numpy as np

from cdm_agents.columns import standardised
from cdm_agents.nuisance import Basis
from cdm_agents.structure.base import SUFFICIENT, GraphLearner, require_numbers, require_share
from cdm_agents.structure.fits import Fits
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import import_extra
from cdm_envs.core.patterns import Knowledge, reached


def _stretches(knowledge: Knowledge) -> list[list[int]]:
    """The smallest groups of nodes such that each comes wholly before the next."""
    unordered = nx.Graph(~(knowledge.before | knowledge.before.T))
    groups = map(sorted, nx.connected_components(unordered))
    return sorted(groups, key=lambda group: knowledge.before[:, group[0]].sum())


@dataclass(kw_only=True)
class LiNGAM(GraphLearner):
    """DirectLiNGAM: one DAG, for linear equations whose noise is not Gaussian.

    Shimizu and others (2011), with the measure of Hyvärinen and Smith (2013). causal-learn orders
    the columns of each tier, once earlier tiers are regressed out. Edges are then pruned by
    backward tests, in place of the adaptive lasso. With Gaussian noise the order is arbitrary.
    """

    assumes = SUFFICIENT | {Assumption.LINEAR_EQUATIONS, Assumption.NON_GAUSSIAN}

    alpha: float = 0.001
    """The level at which an edge is kept."""

    def search(self, blocks: list[Array], knowledge: Knowledge) -> Array:
        require_share("alpha", self.alpha)
        library = import_extra("causallearn.search.FCMBased.lingam", "causal")
        order: list[int] = []
        for group in _stretches(knowledge):
            within = knowledge.among(group)
            if within.allowed.any() and len(group) > 1:
                require_numbers(self, [blocks[node] for node in group])
                rest = np.hstack([blocks[node] for node in group])
                if order:
                    earlier = np.hstack([blocks[node] for node in order])
                    rest = rest - earlier @ np.linalg.lstsq(earlier, rest)[0]
                paths = np.where(within.before.T, 1, -1) if within.before.any() else None
                fitted = library.DirectLiNGAM(prior_knowledge=paths).fit(standardised(rest))
                group = [group[place] for place in fitted.causal_order_]
            order += group
        return Fits(blocks).pruned(order, knowledge, self.alpha)


@dataclass(kw_only=True)
class AdditiveNoise(GraphLearner):
    """Causal additive model: one DAG, where each column is a sum of curves of its causes and noise.

    Bühlmann, Peters and Ernest (2014). Edges are added greedily by their gain in Gaussian
    likelihood until they fix an order, and are then pruned by tests. The curves are regression
    splines, and there is no preliminary selection of neighbours. The order is also improved by
    moving one column at a time. Where equations are linear the order is arbitrary.
    """

    assumes = SUFFICIENT | {Assumption.CURVED_EQUATIONS}

    alpha: float = 0.001
    """The level at which an edge is kept."""

    def search(self, blocks: list[Array], knowledge: Knowledge) -> Array:
        require_share("alpha", self.alpha)
        # All the curves together take at most a fifth of the rows' degrees of freedom.
        rows = 2 * len(blocks[0]) / len(blocks)
        curves = [b if b.shape[1] > 1 else standardised(Basis(b, rows)(b)[:, 1:]) for b in blocks]
        fits = Fits(blocks, curves)
        order = _improved(_greedy_order(fits, knowledge), fits, knowledge)
        return fits.pruned(order, knowledge, self.alpha)


def _greedy_order(fits: Fits, knowledge: Knowledge) -> list[int]:
    graph, precedes = knowledge.required.copy(), knowledge.before.copy()
    gains, stale = np.zeros(graph.shape), range(len(graph))
    while (unused := knowledge.allowed & ~graph & ~precedes.T).any():
        for effect in stale:
            causes = set(np.flatnonzero(graph[:, effect]).tolist())
            for cause in np.flatnonzero(unused[:, effect]).tolist():
                with_it = fits.deviance(effect, {*causes, cause})
                gains[cause, effect] = fits.deviance(effect, causes) - with_it
        cause, effect = divmod(int(np.where(unused, gains, -np.inf).argmax()), len(graph))
        graph[cause, effect], stale = True, range(effect, effect + 1)
        precedes |= np.outer(reached(precedes.T, cause), reached(precedes, effect))
    return np.argsort(precedes.sum(axis=0), kind="stable").tolist()


def _improved(order: list[int], fits: Fits, knowledge: Knowledge) -> list[int]:
    """Move single nodes to other places, while that raises the likelihood."""
    allowed = [set(np.flatnonzero(column).tolist()) for column in knowledge.allowed.T]

    def cost(nodes: list[int]) -> float:
        if np.tril(knowledge.before[np.ix_(nodes, nodes)]).any():
            return np.inf
        return sum(fits.deviance(y, allowed[y] & {*nodes[:at]}) for at, y in enumerate(nodes))

    last = np.inf
    while (now := cost(order)) < last - 1e-6:
        last = now
        for node in [node for node in order if allowed[node]]:
            rest = [other for other in order if other != node]
            order = min(([*rest[:at], node, *rest[at:]] for at in range(len(order))), key=cost)
    return order
