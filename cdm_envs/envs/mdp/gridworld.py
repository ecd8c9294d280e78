"""The gridworld of Sutton and Barto."""

from functools import cache
from typing import Any, ClassVar

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.model import Gamma, Horizon
from cdm_envs.core.planning import greedy, policy_iteration
from cdm_envs.envs.dials import (
    ChangePoint,
    Drift,
    mdp_assumptions,
    mdp_graph,
    overlap_among,
    with_overlap,
)
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.table_dials import with_drift
from cdm_envs.envs.tables import Outcomes, Tables

SIDE, CELLS, ACTIONS = 5, 25, 4


def _tables(behaviour: Array, gone: float) -> Tables:
    cell, action = np.indices((CELLS, ACTIONS))
    row = cell // SIDE + np.array([-1, 1, 0, 0])
    column = cell % SIDE + np.array([0, 0, -1, 1])
    inside = (row >= 0) & (row < SIDE) & (column >= 0) & (column < SIDE)
    reached, reward = np.where(inside, row * SIDE + column, cell), inside - 1.0
    reached[1], reward[1] = 4 * SIDE + 1, 10 - 5 * gone
    reached[3], reward[3] = 2 * SIDE + 3, 5 + 5 * gone
    outcomes = Outcomes(situation=cell, action=action, next_state=reached, reward=reward)
    return Tables(np.full(CELLS, 1 / CELLS), behaviour, outcomes)


@cache
def _expert() -> Array:
    tables = _tables(np.full((CELLS, ACTIONS), 1 / ACTIONS), 0)
    return np.eye(ACTIONS)[greedy(policy_iteration(tables.moves, tables.rewards, 0.9))]


class Gridworld(FiniteModel):
    """A five by five grid with two cells that pay a prize and throw the agent back.

    Example 3.5 of Sutton and Barto, "Reinforcement learning: an introduction" (2018). Actions 0 to
    3 move up, down, left and right. Any move from row 0, column 1 pays 10 and lands in row 4; any
    move from row 0, column 3 pays 5 and lands in row 2. A move off the edge pays -1 and goes
    nowhere. Play never ends, so the book's values are those at an infinite horizon. The book names
    no first cell; here it is drawn uniformly.

    The logging policy leans towards ``expert``, the book's optimal policy. ``drift`` makes the two
    prizes trade places.

    Truth is exact, by dynamic programming.
    """

    overlap: float = overlap_among(ACTIONS, default=0.2)
    drift: Drift = 0.0
    change_point: ChangePoint = 0
    horizon: Horizon = 20
    gamma: Gamma = 0.9

    factors: ClassVar[dict[str, int]] = {"row": SIDE, "column": SIDE}

    def build_tables(self) -> Tables:
        behaviour = with_overlap(_expert(), self.overlap)
        return with_drift(
            lambda gone: _tables(behaviour, gone), self.drift, self.change_point, self.horizon
        )

    def policies(self) -> dict[str, Any]:
        return {"expert": _expert()}

    def assumptions(self) -> frozenset[Assumption]:
        return mdp_assumptions(self.overlap, ACTIONS, self.horizon, drift=self.drift)

    def graph(self) -> list[tuple[str, str]]:
        return [edge for edge in mdp_graph(drift=self.drift) if edge != ("t", "next_state")]
