"""Gradient ascent on a softmax policy with one preference for each state and action."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from cdm_agents.online.exploration import largest, softmax
from cdm_agents.online.options import number_or_none
from cdm_agents.online.updates import move_towards
from cdm_agents.tabular.monte_carlo import ACTION, CELL, RETURN, Trails
from cdm_agents.tabular.table import NOWHERE, Table, TabularAgent
from cdm_agents.tabular.temporal_difference import bootstrap
from cdm_envs.core.arrays import Array
from cdm_envs.core.method import Task, Transition
from cdm_envs.core.policy import Seen

_STEP = 0.1


@dataclass(kw_only=True)
class _Softmax(TabularAgent):
    """Its table holds preferences, and its critic the states' values."""

    step_size: float | None = None

    def __post_init__(self) -> None:
        self.step_size = number_or_none("step_size", self.step_size, positive=True)

    def start(self, task: Task) -> None:
        super().start(task)
        self.critic = Table(task, by_action=False)
        # For each run: how many signals it has had, and the sum of their squares.
        self.signals = np.zeros((task.runs, 2))

    def act(self, seen: Seen) -> Array:
        return softmax(self.table.values[self.table.cells(seen)])

    @property
    def _actor(self) -> "_Actor":
        return self.table.values, self.signals, self.table.gamma, self.step_size or 0.0


@dataclass(kw_only=True)
class Reinforce(_Softmax):
    """After each episode, makes its actions likelier in proportion to the returns that followed.

    REINFORCE (Williams, 1992) with a softmax table, as in sections 13.3 and 13.4 of Sutton and
    Barto (2018). With ``baseline``, each return is less its state's learned value, which lowers the
    variance. Either way, that value stands in for what a truncation cuts off. Stages are as in
    ``q-learning``, and the learned policy takes the likeliest action.

    Left unset, ``step_size`` is 0.1 over the root mean square of the signals so far, so that the
    rewards' units do not matter.
    """

    baseline: bool = True

    def start(self, task: Task) -> None:
        super().start(task)
        self.trails = Trails(task)

    def update(self, step: Transition) -> None:
        critic, lengths = self.critic, self.trails.add(self.critic, step, step.actions, 0.0)
        learned = critic.values, critic.visits, critic.reach
        _reinforce(self._actor, learned, self.trails.steps, lengths, bool(self.baseline))


@dataclass(kw_only=True)
class ActorCritic(_Softmax):
    """After each step, makes the action likelier in proportion to its critic's surprise.

    One-step actor-critic with a softmax table and a TD(0) critic, section 13.5 of Sutton and Barto
    (2018). ``step_size`` is the actor's, as in ``reinforce``. The critic's steps, stages and
    truncation are as in ``q-learning``. The learned policy takes the likeliest action.
    """

    def update(self, step: Transition) -> None:
        (cells, following), values = self.critic.moves(step), self.critic.values[:, 0]
        rest = values[following] * (following != NOWHERE)
        errors = step.rewards + self.critic.gamma * rest - values[cells]
        _ascend_each(self._actor, cells, step.actions, step.t, errors)
        bootstrap(self.critic, step, np.zeros_like(cells), None)


_Actor = tuple[Array, Array, float, float]


@njit(cache=True, error_model="numpy", _nrt=False)
def _ascend(actor: _Actor, cell: int, action: int, t: int, signal: float) -> None:
    """One step along ``gamma**t × signal × ∇ log π(action)``."""
    table, signals, gamma, step_size = actor
    preferences, own = table[cell], signals[cell // (len(table) // len(signals))]
    own[0] += 1
    own[1] += signal**2
    if own[1] == 0:
        return
    push = gamma**t * signal * (step_size if step_size else _STEP * math.sqrt(own[0] / own[1]))
    most, total = largest(preferences), 0.0
    for other in range(len(preferences)):
        total += math.exp(preferences[other] - most)
    for other in range(len(preferences)):
        chance = math.exp(preferences[other] - most) / total
        preferences[other] += push * ((other == action) - chance)


@njit(cache=True, _nrt=False)
def _ascend_each(actor: _Actor, cells: Array, actions: Array, t: Array, signals: Array) -> None:
    for row in range(len(cells)):
        _ascend(actor, cells[row], actions[row], t[row], signals[row])


@njit(cache=True, error_model="numpy", _nrt=False)
def _reinforce(
    actor: _Actor, critic: tuple[Array, Array, Array], trails: Array, lengths: Array, baseline: bool
) -> None:
    values, visits, reach = critic
    for row in range(len(lengths)):
        for t in range(lengths[row]):
            cell, earned = int(trails[row, t, CELL]), trails[row, t, RETURN]
            signal = earned - baseline * values[cell, 0]
            _ascend(actor, cell, int(trails[row, t, ACTION]), t, signal)
        # Only now, so that no baseline has seen the return that it is taken from.
        for t in range(lengths[row]):
            cell, earned = int(trails[row, t, CELL]), trails[row, t, RETURN]
            move_towards(values[cell], visits[cell], 0, earned, 0.0, reach[cell])
