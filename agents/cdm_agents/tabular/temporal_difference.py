"""Control by one-step targets: Q-learning, double Q-learning and SARSA."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from cdm_agents.online.exploration import epsilon_greedy, largest
from cdm_agents.online.options import number_or_none
from cdm_agents.online.updates import move_towards
from cdm_agents.tabular.table import (
    NOWHERE,
    EpsilonGreedyTable,
    Table,
    value_of_play,
)
from cdm_envs.core.arrays import Array
from cdm_envs.core.method import Task, Transition
from cdm_envs.core.noise import fork, uniform
from cdm_envs.core.sampling import pick


@dataclass(kw_only=True)
class _OneStep(EpsilonGreedyTable):
    step_size: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.step_size = number_or_none("step_size", self.step_size, 1, positive=True)


@dataclass(kw_only=True)
class QLearning(_OneStep):
    """Moves each action's value towards its reward plus the best value of the next state.

    This is Q-learning (Watkins and Dayan, 1992) with epsilon-greedy play and random tie-breaks. It
    assumes that the observation is a Markov state. Where the horizon is part of the problem, or is
    all that keeps values finite, each stage has its own table; otherwise a truncated episode is
    bootstrapped from its last state. The units of a network share their tables.

    Left unset, ``epsilon`` falls with the square root of the visits to a state and ``step_size``
    with the visits to an action, as convergence requires. A number holds either one fixed.
    """

    def update(self, step: Transition) -> None:
        bootstrap(self.table, step, step.actions, self.step_size)


@dataclass(kw_only=True)
class DoubleQLearning(_OneStep):
    """Q-learning with two tables: one picks the next action, and the other values it.

    After van Hasselt (2010). A coin chooses the table to update, and play is epsilon-greedy on
    their mean. The split removes the upward bias of taking the largest of noisy estimates. Stages,
    truncation and options are as in ``q-learning``.
    """

    def start(self, task: Task) -> None:
        super().start(task)
        self.halves = np.stack([self.table.values] * 2)
        self.half_visits = np.zeros(self.halves.shape, np.int64)
        units = range(task.units)
        self.keys = np.array([fork(seed, unit) for seed in task.seeds for unit in units])

    def update(self, step: Transition) -> None:
        table = self.table
        _double(
            (table.values, table.visits, table.reach, table.gamma, self.step_size or 0.0),
            (*table.moves(step), step.actions, step.rewards),
            self.halves,
            self.half_visits,
            self.keys,
        )


@dataclass(kw_only=True)
class SARSA(_OneStep):
    """Moves each action's value towards its reward plus the value of the action taken next.

    After Rummery and Niranjan (1994). It learns the values of its own epsilon-greedy play, and so
    allows for the cost of exploring. At a truncation there is no next action, so the mean over
    its choices stands in. Stages and options are as in ``q-learning``.
    """

    def start(self, task: Task) -> None:
        super().start(task)
        # The cell, action and reward of each row's last step, until the next action is known.
        self.waiting = np.full(task.rows, NOWHERE), np.zeros(task.rows, int), np.zeros(task.rows)

    def update(self, step: Transition) -> None:
        table = self.table
        _sarsa(
            (table.values, table.visits, table.reach, table.gamma, self.step_size or 0.0),
            (*table.moves(step), step.actions, step.rewards),
            self.waiting,
            step.truncated,
            table.choices,
            self._epsilon,
        )


def bootstrap(table: Table, step: Transition, actions: Array, step_size: float | None) -> None:
    """Q-learning's update. On a table with one action it is TD(0)."""
    cells, following = table.moves(step)
    _q_learning(
        table.values,
        table.visits,
        table.reach,
        table.gamma,
        step_size or 0.0,
        cells,
        following,
        actions,
        step.rewards,
    )


_Learning = tuple[Array, Array, Array, float, float]
_Steps = tuple[Array, Array, Array, Array]


@njit(cache=True, error_model="numpy", _nrt=False)
def _q_learning(
    values: Array,
    visits: Array,
    reach: Array,
    gamma: float,
    step_size: float,
    cells: Array,
    following: Array,
    actions: Array,
    rewards: Array,
) -> None:
    for row in range(len(cells)):
        cell, target = cells[row], rewards[row]
        if following[row] != NOWHERE:
            target += gamma * largest(values[following[row]])
        move_towards(values[cell], visits[cell], actions[row], target, step_size, reach[cell])


@njit(cache=True, error_model="numpy")
def _double(learning: _Learning, steps: _Steps, halves: Array, counts: Array, keys: Array) -> None:
    values, visits, reach, gamma, step_size = learning
    cells, following, actions, rewards = steps
    best = np.empty(values.shape[1])
    for row in range(len(cells)):
        cell, action, target = cells[row], actions[row], rewards[row]
        keys[row] = fork(keys[row], 0)
        own = int(uniform(keys[row], 0) < 0.5)
        if following[row] != NOWHERE:
            epsilon_greedy(halves[own, following[row]], 0.0, best)
            target += gamma * halves[1 - own, following[row], pick(best, uniform(keys[row], 1))]
        move_towards(halves[own, cell], counts[own, cell], action, target, step_size, reach[cell])
        values[cell, action] = (halves[0, cell, action] + halves[1, cell, action]) / 2
        visits[cell, action] += 1


@njit(cache=True, error_model="numpy", _nrt=False)
def _sarsa(
    learning: _Learning,
    steps: _Steps,
    waiting: tuple[Array, Array, Array],
    truncated: Array,
    choices: Array,
    epsilon: float,
) -> None:
    values, visits, reach, gamma, step_size = learning
    cells, following, actions, rewards = steps
    last_cells, last_actions, last_rewards = waiting
    for row in range(len(cells)):
        cell, action, last = cells[row], actions[row], last_cells[row]
        if last != NOWHERE:
            target = last_rewards[row] + gamma * values[cell, action]
            taken = last_actions[row]
            move_towards(values[last], visits[last], taken, target, step_size, reach[last])
        last_cells[row], last_actions[row], last_rewards[row] = cell, action, rewards[row]
        if following[row] == NOWHERE or truncated[row]:
            rest = value_of_play(values, visits, choices, following[row], epsilon)
            target = rewards[row] + gamma * rest
            move_towards(values[cell], visits[cell], action, target, step_size, reach[cell])
            last_cells[row] = NOWHERE
