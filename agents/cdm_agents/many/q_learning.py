"""Q-learning by each unit of a network, with values that are linear in what it sees."""

from dataclasses import dataclass

import numpy as np

from cdm_agents.interference.neighbours import across, averaging
from cdm_agents.many.base import OnNetwork, UnitPolicy, when_cooperating, with_neighbours
from cdm_agents.many.least_squares import predict, refit
from cdm_agents.online.exploration import greedy, mostly_greedy, softmax
from cdm_agents.online.features import features, width
from cdm_agents.online.options import at_most, number, number_or_none
from cdm_agents.online.updates import reaches
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STEADY
from cdm_envs.core.method import FINITE_ACTIONS, NETWORK, Agent, Task, Transition
from cdm_envs.core.policy import Policy, Seen

_FURTHEST = 10
"""A limit on how much faster than a running mean old targets are forgotten."""


def _size(task: Task) -> int:
    actions = task.spaces.actions
    return task.units * task.stages * actions * (width(task.spaces) + actions) ** 2


@dataclass(repr=False, eq=False)
class BestOwnValue(UnitPolicy):
    """Greedy in ``[unit, stage, action]`` values: linear in the observation, plus an offset."""

    coefficients: Array
    offsets: Array

    def __post_init__(self) -> None:
        self.units, self.timed = len(self.offsets), self.offsets.shape[1] > 1

    def decide(self, seen: Seen) -> Array:
        here = seen.memory, np.minimum(seen.t, self.offsets.shape[1] - 1)
        x = features(seen.spaces, seen.observations)
        return greedy((self.coefficients[here] @ x[..., None])[..., 0] + self.offsets[here])


@dataclass(kw_only=True)
class LinearQAgent(Agent, OnNetwork):
    """Least squares on one-step targets, for each learner, stage and action."""

    cooperation: float = 0.0

    needs = (
        NETWORK,
        FINITE_ACTIONS,
        at_most(200, "the states or features", lambda task: width(task.spaces)),
        at_most(2 * 10**7, "units × stages × actions × features²", _size),
    )
    assumes = STEADY

    def __post_init__(self) -> None:
        self.cooperation = number("cooperation", self.cooperation, 1)
        self.assumes = when_cooperating(self.assumes, self.cooperation)  # type: ignore[misc]

    def prepare(self, task: Task, learner_of_row: Array, inputs: int) -> None:
        self.task, self.neighbours, self.learner_of_row = task, self.links(task), learner_of_row
        shape = learner_of_row[-1] + 1, task.stages, task.spaces.actions
        self.visits = np.zeros(shape, np.int64)
        self.grams = np.zeros((*shape, inputs, inputs))
        self.moments, self.coefficients = np.zeros((*shape, inputs)), np.zeros((*shape, inputs))
        self.reach = np.minimum(reaches(task), _FURTHEST)

    def place(self, t: Array) -> tuple[Array, Array]:
        return self.learner_of_row, np.minimum(t, self.task.stages - 1)

    def values(self, x: Array, t: Array) -> Array:
        return predict(self.coefficients, *self.place(t), x)

    def learn(self, x: Array, step: Transition, next_values: Array) -> None:
        over = step.terminated | (step.truncated & self.task.staged)
        rewards = with_neighbours(step.rewards, self.neighbours, self.cooperation)
        targets = rewards + self.task.gamma * ~over * next_values
        fit = self.visits, self.grams, self.moments, self.coefficients
        refit(fit, self.reach, *self.place(step.t), step.actions, x, targets)


@dataclass(kw_only=True)
class IndependentQ(LinearQAgent):
    """Each unit runs Q-learning of its own, and takes the others for part of its environment.

    Independent Q-learning (Tan, 1993). Values are linear in the unit's observation, or a table for
    finite states, and are fitted by least squares on the one-step targets. Play is epsilon-greedy,
    and left unset, ``epsilon`` fades. A unit maximises its own reward, plus ``cooperation`` times
    the rewards of those that it affects. At the default of 0 it is selfish, as in the paper, and
    need not reach the team's optimum, by which regret is measured.
    """

    epsilon: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.epsilon = number_or_none("epsilon", self.epsilon, 1)

    def start(self, task: Task) -> None:
        self.prepare(task, np.arange(task.rows), width(task.spaces))

    def act(self, seen: Seen) -> Array:
        values = self.values(features(seen.spaces, seen.observations), seen.t)
        return mostly_greedy(values, self.visits[self.place(seen.t)], self.epsilon)

    def update(self, step: Transition) -> None:
        spaces = self.task.spaces
        ahead = self.values(features(spaces, step.next_observations), step.t + 1)
        self.learn(features(spaces, step.observations), step, ahead.max(axis=1))

    def policy(self, run: int = 0) -> Policy:
        own = self.coefficients[run * self.task.units : (run + 1) * self.task.units]
        return BestOwnValue(own.copy(), np.zeros(own.shape[:-1]))


@dataclass(kw_only=True)
class MeanFieldQ(LinearQAgent):
    """Q-learning in which a unit's value depends on the mean of its neighbours' actions.

    MF-Q (Yang et al., 2018), with values that all units share, and that are linear in the
    observation and the mean action where the paper has a network. A unit plays the Boltzmann policy
    against its neighbours' last mean action, and bootstraps from that policy's mean value. The
    temperature is ``temperature`` standard deviations of the reward, over the root of the steps
    played. The learned policy is greedy against each unit's recent mean actions.

    It seeks an equilibrium of selfish units, as the paper does, and not the team's optimum, by
    which regret is measured. ``cooperation`` adds that share of the rewards of those it affects.
    """

    temperature: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.temperature = number("temperature", self.temperature, positive=True)

    def start(self, task: Task) -> None:
        others = task.spaces.actions - 1
        self.prepare(task, np.arange(task.rows) // task.units, width(task.spaces) + others)
        self.mean_over = averaging(self.neighbours)
        # The neighbours' shares of each action but the first, at the last step and of late.
        self.field = np.full((task.rows, others), 1 / task.spaces.actions)
        self.usual = self.field.copy()
        self.steps, self.sums = 0, np.zeros((2, task.runs))
        self.heat = np.full(task.runs, self.temperature)

    def act(self, seen: Seen) -> Array:
        return self._boltzmann(self.values(self._inputs(seen.observations), seen.t))

    def update(self, step: Transition) -> None:
        task = self.task
        taken = 1.0 * (step.actions[:, None] == np.arange(1, task.spaces.actions))
        self.field, self.steps = across(self.mean_over, taken, task.runs), self.steps + 1
        self.usual += (self.field - self.usual) * 3 / (self.steps + 2)
        rewards = step.rewards.reshape(task.runs, -1)
        self.sums += np.array([rewards, rewards**2]).sum(axis=2) / task.units
        means, squares = self.sums / self.steps
        variance = squares - means**2
        self.heat = self.temperature * np.sqrt(np.where(variance > 0, variance, 1) / self.steps)
        ahead = self.values(self._inputs(step.next_observations), step.t + 1)
        expected = (self._boltzmann(ahead) * ahead).sum(axis=1)
        self.learn(self._inputs(step.observations), step, expected)

    def policy(self, run: int = 0) -> Policy:
        units = self.task.units
        own, social = np.split(self.coefficients[run].copy(), [width(self.task.spaces)], axis=2)
        offsets = np.einsum("sak,uk->usa", social, self.usual[run * units : (run + 1) * units])
        return BestOwnValue(np.broadcast_to(own, (units, *own.shape)), offsets)

    def _inputs(self, observations: Array) -> Array:
        return np.concatenate([features(self.task.spaces, observations), self.field], axis=1)

    def _boltzmann(self, values: Array) -> Array:
        return softmax(values / self.heat.repeat(self.task.units)[:, None])
