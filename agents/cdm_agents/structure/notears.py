"""Structure from continuous optimisation."""

from dataclasses import dataclass

import numpy as np

from cdm_agents.structure.base import SUFFICIENT, GraphLearner, require_numbers, require_share
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.patterns import Knowledge, reached

_ACYCLIC = 1e-6
"""A cycle this faint has an edge far below any useful threshold."""


@dataclass(kw_only=True)
class NOTEARS(GraphLearner):
    """NOTEARS: sparse least squares under a smooth constraint that there be no cycle.

    Zheng, Aragam, Ravikumar and Xing (2018), by their augmented Lagrangian, with the polynomial
    constraint of Yu and others (2019). Least squares picks the right directions when all noises
    have one variance, which standardised columns seldom do (Reisach, Seiler and Weichwald, 2021).
    So it is here as a baseline: trust only those directions that prior knowledge fixes.
    """

    assumes = SUFFICIENT | {Assumption.LINEAR_EQUATIONS, Assumption.EQUAL_NOISE}

    penalty: float = 0.03
    """The weight of the coefficients' absolute sum."""
    threshold: float = 0.1
    """The least standardised coefficient that counts as an edge."""

    def search(self, blocks: list[Array], knowledge: Knowledge) -> Array:
        require_share("penalty", self.penalty)
        require_share("threshold", self.threshold)
        require_numbers(self, blocks)
        values = np.hstack(blocks)
        sizes = np.abs(self._weights(values.T @ values / len(values), knowledge))
        graph = knowledge.required.copy()
        for place in np.argsort(-sizes, axis=None)[: (sizes >= self.threshold).sum()]:
            cause, effect = divmod(place, len(graph))
            graph[cause, effect] |= not reached(graph, effect)[cause]
        return graph

    def _weights(self, gram: Array, knowledge: Knowledge) -> Array:
        from scipy.optimize import Bounds, minimize

        free, identity = knowledge.allowed, np.eye(len(gram))
        prices = np.tile(self.penalty * ~knowledge.required[free], 2)

        def unpacked(parts: Array) -> Array:
            # Positive and negative parts make the absolute sum smooth.
            weights = np.zeros_like(gram)
            weights[free] = np.subtract(*parts.reshape(2, -1))
            return weights

        def cyclicity(weights: Array) -> tuple[float, Array]:
            """Also what each weight is multiplied by to give the slope in it."""
            step = identity + (weights * weights + knowledge.required) / len(gram)
            walks = np.linalg.matrix_power(step, len(gram) - 1).T
            return float(np.vdot(walks, step)) - len(gram), 2 * walks

        def loss(scaled: Array, units: Array) -> tuple[float, Array]:
            weights = unpacked(scaled * units)
            pull, (cyclic, walks) = gram @ (weights - identity), cyclicity(weights)
            value = np.vdot(weights - identity, pull) / 2 + prices @ (scaled * units)
            gradient = (pull + (stiffness * cyclic + multiplier) * walks * weights)[free]
            value += (stiffness * cyclic / 2 + multiplier) * cyclic
            return value, (np.concatenate([gradient, -gradient]) + prices) * units

        parts, stiffness, multiplier, last = np.zeros(len(prices)), 1.0, 0.0, np.inf
        while free.any() and last > _ACYCLIC and stiffness < 1e16:
            # The loss curves far more in an edge that would close a cycle. Units that even this
            # out leave the problem as it is, and save nine steps in ten.
            cyclic, walks = cyclicity(unpacked(parts))
            curvature = gram.diagonal()[:, None] + (stiffness * cyclic + multiplier) * walks
            units = np.tile(curvature[free], 2) ** -0.5
            best = minimize(loss, parts / units, units, "L-BFGS-B", True, bounds=Bounds(0, np.inf))
            cyclic = cyclicity(unpacked(best.x * units))[0]
            if cyclic > last / 4:
                stiffness *= 10
            else:
                parts, last, multiplier = best.x * units, cyclic, multiplier + stiffness * cyclic
        return unpacked(parts)
