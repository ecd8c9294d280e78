"""The table that the tabular agents learn, and epsilon-greedy play from it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numba import njit

from cdm_agents.online.exploration import epsilon_greedy, fading_epsilon, greedy, largest
from cdm_agents.online.options import at_most, number_or_none
from cdm_agents.online.updates import reaches
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STEADY
from cdm_envs.core.method import FINITE_ACTIONS, FINITE_STATES, Agent, Need, Task, Transition
from cdm_envs.core.policies import TablePolicy
from cdm_envs.core.policy import Policy, Seen

NOWHERE = -1
"""The cell that follows a step when nothing is left to earn."""
FADING = -1.0
"""An epsilon that is left to ``fading_epsilon``."""
_LONGEST_REACH = 100


class Table:
    """``values`` and ``visits`` by ``[cell, action]``. A cell is one run's state at one stage.

    An action that a state lacks is worth minus infinity. A table of states' values has one action.
    """

    def __init__(self, task: Task, by_action: bool = True) -> None:
        states, actions = task.spaces.states, task.spaces.actions if by_action else 1
        assert states is not None
        self.shape = (task.runs, task.stages, states, actions)
        self.gamma, self.staged = float(task.gamma), task.staged
        choices = (task.spaces.choices if by_action else None) or (actions,) * states
        self.choices = np.tile(choices, task.runs * task.stages)
        self.values = np.where(np.arange(actions) < self.choices[:, None], 0.0, -np.inf)
        self.visits = np.zeros(self.values.shape, np.int64)
        reach = reaches(task)
        if self.gamma == 1 and not task.staged:
            # The horizon is then only a bound on an episode's length, and may be a very loose one.
            reach = np.minimum(reach, _LONGEST_REACH)
        self.reach = np.tile(reach.repeat(states), task.runs)
        self._firsts = np.arange(task.rows) // task.units * task.stages * states
        self._cells, self._following = np.empty((2, task.rows), np.int64)

    def cells(self, seen: Seen) -> Array:
        _locate(self._firsts, seen.observations, seen.t, self.shape[2] * self.staged, self._cells)
        return self._cells

    def moves(self, step: Transition) -> tuple[Array, Array]:
        """Each row's cell before the step and after it."""
        _locate_both(
            self._firsts,
            step.observations,
            step.t,
            step.next_observations,
            step.terminated,
            self.shape[2] * self.staged,
            self.shape[1],
            self._cells,
            self._following,
        )
        return self._cells, self._following

    def play(self, seen: Seen, epsilon: float) -> Array:
        out = np.empty((len(seen.t), self.shape[3]))
        _play(self.values, self.visits, self.choices, self.cells(seen), epsilon, out)
        return out

    def of_run(self, run: int) -> Array:
        """A view of a run's ``[stage, state, action]`` values."""
        return self.values.reshape(self.shape)[run]


def greedy_policy(values: Array) -> Policy:
    """The best actions of ``[stage, state, action]`` values."""
    return TablePolicy(greedy(values if len(values) > 1 else values[0]))


def _table_size(task: Task) -> int:
    return task.stages * (task.spaces.states or 0) * task.spaces.actions


@dataclass(kw_only=True)
class TabularAgent(Agent):
    """Keeps one table, and its policy is greedy in it."""

    needs: ClassVar[tuple[Need, ...]] = (
        FINITE_ACTIONS,
        FINITE_STATES,
        at_most(2 * 10**7, "stages × states × actions", _table_size),
    )
    assumes = STEADY

    def start(self, task: Task) -> None:
        self.table = Table(task)

    @property
    def values(self) -> Array:
        """``[run, stage, state, action]``."""
        return self.table.values.reshape(self.table.shape)

    def policy(self, run: int = 0) -> Policy:
        return greedy_policy(self.table.of_run(run))


@dataclass(kw_only=True)
class EpsilonGreedyTable(TabularAgent):
    """Plays epsilon-greedily on its table. A subclass writes ``update``."""

    epsilon: float | None = None

    def __post_init__(self) -> None:
        self.epsilon = number_or_none("epsilon", self.epsilon, 1)

    @property
    def _epsilon(self) -> float:
        return FADING if self.epsilon is None else self.epsilon

    def act(self, seen: Seen) -> Array:
        return self.table.play(seen, self._epsilon)


@njit(cache=True, _nrt=False)
def _locate(firsts: Array, states: Array, t: Array, stride: int, out: Array) -> None:
    for row in range(len(out)):
        out[row] = firsts[row] + t[row] * stride + states[row]


@njit(cache=True, _nrt=False)
def _locate_both(
    firsts: Array,
    states: Array,
    t: Array,
    next_states: Array,
    terminated: Array,
    stride: int,
    stages: int,
    cells: Array,
    following: Array,
) -> None:
    _locate(firsts, states, t, stride, cells)
    for row in range(len(cells)):
        over = terminated[row] | ((stride > 0) & (t[row] + 1 >= stages))
        reached = firsts[row] + (t[row] + 1) * stride + next_states[row]
        following[row] = NOWHERE if over else reached


@njit(cache=True, error_model="numpy", _nrt=False)
def _play(
    values: Array, visits: Array, choices: Array, cells: Array, epsilon: float, out: Array
) -> None:
    for row in range(len(cells)):
        cell = cells[row]
        n = choices[cell]
        chance = fading_epsilon(visits[cell, :n]) if epsilon == FADING else epsilon
        epsilon_greedy(values[cell, :n], chance, out[row])
        for action in range(n, out.shape[1]):
            out[row, action] = 0.0


@njit(cache=True, error_model="numpy", _nrt=False)
def value_of_play(values: Array, visits: Array, choices: Array, cell: int, epsilon: float) -> float:
    """A cell's mean value under epsilon-greedy play."""
    if cell == NOWHERE:
        return 0.0
    n, total = choices[cell], 0.0
    for action in range(n):
        total += values[cell, action]
    chance = fading_epsilon(visits[cell, :n]) if epsilon == FADING else epsilon
    return (1 - chance) * largest(values[cell]) + chance * total / n
