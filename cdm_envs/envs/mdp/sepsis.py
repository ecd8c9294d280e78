"""The sepsis simulator of Oberst and Sontag (2019)."""

from functools import cache, reduce
from typing import Any, ClassVar

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.model import Gamma, Horizon
from cdm_envs.core.planning import greedy, policy_iteration
from cdm_envs.envs.dials import mdp_assumptions, overlap_among, with_overlap
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Outcomes, Situations, Tables

FACTORS = {
    "diabetic": 2,
    "heart_rate": 3,
    "blood_pressure": 3,
    "oxygen": 2,
    "glucose": 5,
    "antibiotics": 2,
    "vasopressors": 2,
    "ventilation": 2,
}
STATES, VITALS, ACTIONS = 1440, 90, 8
LEVELS = dict(zip(FACTORS, np.unravel_index(np.arange(STATES), [*FACTORS.values()]), strict=True))
NORMAL_LEVELS = {"heart_rate": 1, "blood_pressure": 1, "oxygen": 1, "glucose": 2}
ABNORMAL = np.sum([LEVELS[vital] != level for vital, level in NORMAL_LEVELS.items()], axis=0)
DEAD = ABNORMAL >= 3
DISCHARGED = (ABNORMAL == 0) & (np.arange(STATES) % ACTIONS == 0)
GIVEN, WITHDRAWN, IDLE = range(3)


def _moves(levels: int, chances: dict[tuple[int, int], float]) -> Array:
    """A vital's transition matrix, from the chances of its (from, to) moves."""
    matrix = np.zeros((levels, levels))
    for move, chance in chances.items():
        matrix[move] = chance
    return matrix + np.diag(1 - matrix.sum(axis=1))


def _walk(levels: int, down: float = 0, up: float = 0) -> Array:
    downs = {(level + 1, level): down for level in range(levels - 1)}
    return _moves(levels, downs | {(level, level + 1): up for level in range(levels - 1)})


@cache
def _vitals(diabetic: int, antibiotics: int, vasopressors: int, ventilation: int) -> Array:
    """``[vitals, next vitals]`` probabilities, given each treatment's mode."""
    steady, drift = np.eye(3), _walk(3, 0.1, 0.1)
    on_antibiotics = (_moves(3, {(2, 1): 0.5}), _moves(3, {(1, 2): 0.1}), steady)[antibiotics]
    raised = _moves(3, {(0, 1): 0.5, (0, 2): 0.4, (1, 2): 0.9}) if diabetic else _walk(3, up=0.7)
    on_vasopressors = (raised, _walk(3, down=0.05 if diabetic else 0.1), steady)[vasopressors]

    heart_rate = drift if antibiotics == IDLE else on_antibiotics
    pressure = drift if antibiotics == vasopressors == IDLE else on_antibiotics @ on_vasopressors
    oxygen = (_walk(2, up=0.7), _walk(2, down=0.1), _walk(2, 0.1, 0.1))[ventilation]
    swing = 0.3 if diabetic else 0.1
    glucose = _walk(5, up=0.5 * diabetic) if vasopressors == GIVEN else _walk(5, swing, swing)
    return reduce(np.kron, [heart_rate, pressure, oxygen, glucose])


@cache
def outcomes() -> Outcomes:
    """The dynamics over the 1,440 states, as flat arrays."""
    # Actions count antibiotics, ventilation, vasopressors; the state's flags swap the last two.
    flags_after = np.array([0, 2, 1, 3, 4, 6, 5, 7])
    chances: Array = np.empty((2, VITALS, ACTIONS, ACTIONS, VITALS))
    for diabetic, flags, action in np.ndindex(2, ACTIONS, ACTIONS):
        modes = [
            GIVEN if flags_after[action] & bit else WITHDRAWN if flags & bit else IDLE
            for bit in (4, 2, 1)
        ]
        chances[diabetic, :, flags, action] = _vitals(diabetic, *modes)
    chances = chances.reshape(STATES, ACTIONS, VITALS)
    # No step starts from an ending; its rows only have to be proper.
    ended = DEAD | DISCHARGED
    chances[ended] = np.eye(VITALS)[0]
    state, action, vitals = np.nonzero(chances)
    reached = (LEVELS["diabetic"][state] * VITALS + vitals) * ACTIONS + flags_after[action]
    reached = np.where(ended[state], state, reached)
    return Outcomes(
        situation=state,
        action=action,
        probability=chances[state, action, vitals],
        next_state=reached,
        reward=np.where(ended[state], 0, 1.0 * DISCHARGED[reached] - DEAD[reached]),
        terminated=ended[reached],
    )


def initial() -> Array:
    """The first state's probabilities. A patient who would be dead or well is drawn again."""
    glucose = np.array([[0.05, 0.15, 0.6, 0.15, 0.05], [0.01, 0.05, 0.15, 0.6, 0.19]])
    chances = (
        np.array([0.8, 0.2])[LEVELS["diabetic"]]
        * np.array([0.25, 0.5, 0.25])[LEVELS["heart_rate"]]
        * np.array([0.25, 0.5, 0.25])[LEVELS["blood_pressure"]]
        * np.array([0.2, 0.8])[LEVELS["oxygen"]]
        * glucose[LEVELS["diabetic"], LEVELS["glucose"]]
        * (np.arange(STATES) % ACTIONS == 0)
        * ~(DEAD | DISCHARGED)
    )
    return chances / chances.sum()


def charted(hidden: tuple[str, ...]) -> dict[str, int]:
    """The factors of an observation that leaves these out."""
    return {name: size for name, size in FACTORS.items() if name not in hidden}


def charts(hidden: tuple[str, ...]) -> Array:
    """Each state's observation, with these factors left out."""
    shown = charted(hidden)
    return np.ravel_multi_index([LEVELS[name] for name in shown], [*shown.values()])


def tables_hiding(hidden: tuple[str, ...], behaviour: Array) -> Tables:
    columns = {name: LEVELS[name] for name in hidden}
    situations = Situations(state=np.arange(STATES), observation=charts(hidden), columns=columns)
    return Tables(initial(), behaviour, outcomes(), situations)


@cache
def physician() -> Array:
    """The best action in each state at a discount of 0.99, as ``[state, action]`` indicators."""
    tables = Tables(initial(), np.full((STATES, ACTIONS), 1 / ACTIONS), outcomes())
    return np.eye(ACTIONS)[greedy(policy_iteration(tables.moves, tables.rewards, 0.99))]


class Sepsis(FiniteModel):
    """A patient with four vital signs and three treatments, fully observed.

    The dynamics are those of Oberst and Sontag, "Counterfactual off-policy evaluation with
    Gumbel-max structural causal models" (ICML 2019), as corrected in the authors' ``sim-v2``. Death
    pays -1 and discharge +1. An action is 4 × antibiotics + 2 × ventilation + vasopressors. The
    state's digits are diabetic, heart rate, blood pressure, oxygen, glucose, and the antibiotics,
    vasopressors and ventilation last given.

    The logging policy mostly takes the action that is best at a discount of 0.99; ``physician``
    always does. Two departures: the paper solves for that action on an estimated table, not the
    exact one, and its counterfactuals use Gumbel-max noise, where these use one uniform draw.

    Truth is exact, by dynamic programming.
    """

    overlap: float = overlap_among(ACTIONS, default=0.05 / 7)
    horizon: Horizon = 20
    gamma: Gamma = 1.0

    factors: ClassVar[dict[str, int]] = FACTORS

    def build_tables(self) -> Tables:
        return Tables(initial(), with_overlap(physician(), self.overlap), outcomes())

    def policies(self) -> dict[str, Any]:
        return {"physician": physician()}

    def assumptions(self) -> frozenset[Assumption]:
        return mdp_assumptions(self.overlap, ACTIONS, self.horizon)

    def graph(self) -> list[tuple[str, str]]:
        treatment_of = {
            "heart_rate": ["antibiotics"],
            "blood_pressure": ["antibiotics", "vasopressors", "diabetic"],
            "oxygen": ["ventilation"],
            "glucose": ["diabetic"],
        }
        edges = [(name, "action") for name in FACTORS] + [("action", "reward")]
        for vital, causes in treatment_of.items():
            edges += [(cause, f"next_{vital}") for cause in (vital, "action", *causes)]
            edges.append((f"next_{vital}", "reward"))
        flags = ("antibiotics", "vasopressors", "ventilation")
        return [
            *edges,
            *(("action", f"next_{flag}") for flag in flags),
            ("diabetic", "next_diabetic"),
        ]
