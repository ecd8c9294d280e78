"""The tiger problem."""

from typing import Any, ClassVar

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.model import Gamma, Horizon, parameter
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.role import Role
from cdm_envs.envs.dials import mdp_assumptions, overlap_among, with_overlap
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Outcomes, Situations, Tables

LEFT, RIGHT = range(2)
LISTEN = NOTHING = 2
_HASTY = np.array([RIGHT, LEFT, LISTEN])


class Patient(Policy):
    """Listens until one side has been heard twice more than the other, and opens the other."""

    timed = False

    def first_memory(self, n: int) -> Array:
        return np.zeros(n, np.int64)

    def remember(self, seen: Seen, actions: Array, rewards: Array) -> Array:
        return np.where(actions == LISTEN, self._lead(seen), 0)

    def decide(self, seen: Seen) -> Array:
        lead = self._lead(seen)
        return np.select([lead >= 2, lead <= -2], [RIGHT, LEFT], LISTEN)

    def _lead(self, seen: Seen) -> Array:
        return seen.memory + (seen.observations == LEFT) - (seen.observations == RIGHT)


class Tiger(FiniteModel):
    """A tiger behind one of two doors, which can be heard but not for certain.

    The problem of Kaelbling, Littman and Cassandra, "Planning and acting in partially observable
    stochastic domains" (1998). Actions 0 and 1 open the left and the right door, which pays 10, or
    -100 at the tiger. The tiger is then placed afresh and play goes on. Action 2 listens, and
    costs 1. The observation is the side just heard, 0 or 1, or else 2. The paper has a random side
    in place of that 2, which tells as little and gives the same optimal values.

    One hearing is too little to act on, so a good policy needs memory. ``patient`` waits until one
    side leads by two, which is best at the defaults and an infinite horizon. ``hasty`` acts on the
    first hearing. The logging policy leans towards ``hasty``, and sees nothing hidden.

    Values are exact. So is the optimal value, which is solved over the reachable beliefs.
    """

    observed: ClassVar[str] = "heard"

    accuracy: float = parameter(0.85, "Chance that listening names the right side.", 0.5, 1)
    overlap: float = overlap_among(3, default=0.25)
    horizon: Horizon = 10
    gamma: Gamma = 0.95

    def build_tables(self) -> Tables:
        # The Markov state is the tiger's side and what was just heard.
        side, heard = np.indices((2, 3))
        situations = Situations(state=3 * side + heard, observation=heard, columns={"tiger": side})
        initial = (heard == NOTHING).ravel() / 2
        side, heard, action, next_side, next_heard = np.indices((2, 3, 3, 2, 3), sparse=True)
        hears = np.where(next_heard == side, self.accuracy, 1 - self.accuracy)
        outcomes = Outcomes(
            situation=3 * side + heard,
            action=action,
            next_state=3 * next_side + next_heard,
            probability=np.where(
                action == LISTEN,
                hears * (next_side == side) * (next_heard != NOTHING),
                (next_heard == NOTHING) / 2,
            ),
            reward=np.where(action == LISTEN, -1.0, np.where(action == side, -100, 10)),
        )
        behaviour = with_overlap(np.eye(3)[_HASTY[situations.observation]], self.overlap)
        return Tables(initial, behaviour, outcomes, situations)

    def roles(self) -> dict[str, Role]:
        return {"tiger": Role.HIDDEN}

    def policies(self) -> dict[str, Any]:
        return {"patient": Patient(), "hasty": _HASTY}

    def assumptions(self) -> frozenset[Assumption]:
        # Earlier hearings add nothing if the last one tells all, or if none tells anything.
        return mdp_assumptions(self.overlap, 3, self.horizon, memory=0.5 < self.accuracy < 1)

    def graph(self) -> list[tuple[str, str]]:
        effects = ("reward", "next_tiger", "next_heard")
        edges = [(cause, to) for cause in ("tiger", "action") for to in effects]
        return [("tiger", "heard"), ("heard", "action"), *edges]
