"""The sepsis simulator, with part of the patient out of view."""

from functools import cache
from typing import Any, Literal

import numpy as np

from cdm_envs.core import planning
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.model import Gamma, Horizon, parameter
from cdm_envs.core.role import Role
from cdm_envs.envs.dials import mdp_assumptions, overlap_among, with_overlap
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.mdp import sepsis
from cdm_envs.envs.mdp.sepsis import ACTIONS
from cdm_envs.envs.tables import Tables

_HIDDEN = {144: ("diabetic", "glucose"), 720: ("diabetic",)}
_ROUNDS, _GAMMA = 8, 0.95


@cache
def _physician(observations: int) -> Array:
    """``[observation, action]`` indicators of a good policy without memory.

    This is policy iteration, with action values averaged over the patients who look alike. Hidden
    states can make that cycle, so each round moves only part of the way.
    """
    tables, seen = sepsis.Sepsis().tables, sepsis.charts(_HIDDEN[observations])
    chances = np.full((observations, ACTIONS), 1 / ACTIONS)
    for _ in range(_ROUNDS):
        chain = planning.mixing(chances[seen]) @ tables.moves
        values = planning.chain_values(chain, (chances[seen] * tables.rewards).sum(axis=1), _GAMMA)
        # A little weight everywhere keeps rounding from choosing for patients who never come.
        visits = planning.chain_values(chain.T.tocsr(), tables.initial, _GAMMA) + 1e-6
        q = planning.backup(tables.moves, tables.rewards, _GAMMA, values)
        totals = np.zeros(chances.shape)
        np.add.at(totals, seen, (visits / np.bincount(seen, visits)[seen])[:, None] * q)
        best = np.eye(ACTIONS)[planning.greedy(totals)]
        chances = (chances + best) / 2
    return best


class SepsisPOMDP(FiniteModel):
    """The sepsis patient, with diabetes and glucose hidden from agent and clinician alike.

    The dynamics are those of ``cdm/Sepsis-v0``, from Oberst and Sontag (ICML 2019). The observation
    is their projection to 144 states, or with ``observations=720`` all but diabetes. Glucose still
    counts towards death and discharge, so the past tells more than the present observation does.

    Unlike the paper's, the logging policy sees only the observation: the log is not Markov, but it
    is not confounded, and it has its propensities. That policy mostly follows ``physician``, a
    good policy without memory that is found by policy iteration over the observations.

    Policies' values are exact. The optimal value is over policies that remember, and is given as
    bounds unless the horizon is very short.
    """

    observations: Literal[144, 720] = parameter(
        144, "144 hides glucose and diabetes; 720, diabetes."
    )
    overlap: float = overlap_among(ACTIONS, default=0.05 / 7)
    horizon: Horizon = 20
    gamma: Gamma = 1.0

    def observed_factors(self) -> dict[str, int]:
        return sepsis.charted(_HIDDEN[self.observations])

    def build_tables(self) -> Tables:
        hidden, chances = _HIDDEN[self.observations], _physician(self.observations)
        behaviour = with_overlap(chances, self.overlap)[sepsis.charts(hidden)]
        return sepsis.tables_hiding(hidden, behaviour)

    def roles(self) -> dict[str, Role]:
        return dict.fromkeys(_HIDDEN[self.observations], Role.HIDDEN)

    def policies(self) -> dict[str, Any]:
        return {"physician": _physician(self.observations)}

    def assumptions(self) -> frozenset[Assumption]:
        return mdp_assumptions(self.overlap, ACTIONS, self.horizon) - {Assumption.MARKOV}

    def graph(self) -> list[tuple[str, str]]:
        unseen = {(name, "action") for name in _HIDDEN[self.observations]}
        return [edge for edge in sepsis.Sepsis().graph() if edge not in unseen]
