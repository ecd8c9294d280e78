"""Learning a multi-stage treatment regime while treating."""

import math
from dataclasses import dataclass

import numpy as np

from cdm_agents.online.exploration import greedy, with_floor
from cdm_agents.online.features import features, width
from cdm_agents.online.options import at_most, number_or_none
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.method import FINITE_ACTIONS, Agent, Need, Task, Transition
from cdm_envs.core.policy import Policy, Seen

_GROWTH = 1.1
"""How much the history grows between fits, which keeps their total cost linear in it."""
_RIDGE = 1e-3


def _coefficients(task: Task) -> int:
    return task.spaces.actions * width(task.spaces)


@dataclass(kw_only=True)
class OnlineALearning(Agent):
    """Treats epsilon-greedily on each stage's linear contrasts, which it refits as cases come in.

    The fit is A-learning (Murphy, 2003; Robins, 2004), from the last stage back: the outcome, with
    later losses added back, is regressed on the observation and on its products with the action
    less that action's probability. The agent knows those probabilities, so the contrasts are
    consistent whatever the outcome's main effect is. It assumes that the observation sums up the
    history, and that the contrasts are linear in it.

    It refits whenever its history has grown by a tenth. Left unset, ``epsilon`` is √(k/episodes),
    where k is the number of coefficients at a stage. ``contrasts[run, stage, action]`` holds each
    action's gain over action 0: an intercept and slopes, or one number for each finite state.
    """

    epsilon: float | None = None

    needs = (
        FINITE_ACTIONS,
        Need("a fixed number of stages", lambda task: task.staged),
        Need("a single unit", lambda task: task.units == 1),
        at_most(500, "actions × features", _coefficients),
        at_most(100, "the stages", lambda task: task.horizon),
    )
    assumes = frozenset({Assumption.MARKOV})

    def __post_init__(self) -> None:
        self.epsilon = number_or_none("epsilon", self.epsilon, 1, positive=True)

    def start(self, task: Task) -> None:
        spaces, self.task, self.runs = task.spaces, task, np.arange(task.runs)
        self.contrasts = np.zeros((task.runs, task.horizon, spaces.actions, width(spaces)))
        # The spare episode takes the steps of a run that plays on past its quota.
        shape = (task.runs, task.episodes + 1, task.horizon)
        self.observations: Array = np.zeros(
            shape + spaces.observation_shape, spaces.observation_dtype
        )
        self.chances = np.zeros((*shape, spaces.actions))
        self.actions, self.rewards = np.full(shape, -1), np.zeros(shape)
        self.played = np.zeros(task.runs, np.int64)
        self.due = np.full(task.runs, _coefficients(task))

    def act(self, seen: Seen) -> Array:
        fading = np.sqrt(_coefficients(self.task) / (self.played[:, None] + 1))
        epsilon = self.epsilon or np.minimum(fading, 1)
        best = _best(self.contrasts[self.runs, seen.t], seen)
        chances = with_floor(best, epsilon)
        self.chances[self.runs, self.played, seen.t] = chances
        return chances

    def update(self, step: Transition) -> None:
        now = self.runs, self.played, step.t
        self.observations[now], self.actions[now] = step.observations, step.actions
        self.rewards[now] = step.rewards
        self.played += (step.terminated | step.truncated) & (self.played < self.task.episodes)
        for run in np.flatnonzero(self.played == self.due).tolist():
            self.contrasts[run] = self._fit(run)
            self.due[run] = math.ceil(self.due[run] * _GROWTH)

    def policy(self, run: int = 0) -> Policy:
        return BestContrast(self._fit(run))

    def _fit(self, run: int) -> Array:
        spaces, count = self.task.spaces, self.played[run]
        contrasts, outcomes = np.zeros_like(self.contrasts[run]), np.zeros(count)
        for t in reversed(range(self.task.horizon)):
            (reached,) = np.nonzero(self.actions[run, :count, t] >= 0)
            if not len(reached):
                continue
            rows = run, reached, t
            x, actions = features(spaces, self.observations[rows]), self.actions[rows]
            y = self.rewards[rows] + self.task.gamma * outcomes[reached]
            surprises = (actions[:, None] == np.arange(spaces.actions)) - self.chances[rows]
            contrasts[t, 1:] = _regress(x, surprises[:, 1:], y, standardise=not spaces.states)
            gains = x @ contrasts[t].T
            outcomes[reached] = y + gains.max(axis=1) - gains[np.arange(len(y)), actions]
        return contrasts


def _regress(x: Array, surprises: Array, y: Array, standardise: bool) -> Array:
    """The coefficients of each column of ``surprises`` times ``x``, beside a main effect of x."""
    change = np.eye(x.shape[1])
    if standardise:
        varies = np.ptp(x, axis=0) > 0
        scales = varies / np.where(varies, x.std(axis=0), 1)
        change *= scales
        change[0], change[0, 0] = -x.mean(axis=0) * scales, 1
    factors = np.column_stack([np.ones(len(y)), surprises])
    design = (factors[:, :, None] * (x @ change)[:, None]).reshape(len(y), -1)
    gram = design.T @ design + _RIDGE * np.eye(design.shape[1])
    solved = np.linalg.solve(gram, design.T @ (y - y.mean()))
    return solved.reshape(-1, x.shape[1])[1:] @ change.T


def _best(contrasts: Array, seen: Seen) -> Array:
    """Greedy probabilities, from each row's ``[action, feature]`` contrasts."""
    return greedy((contrasts * features(seen.spaces, seen.observations)[:, None]).sum(axis=2))


@dataclass(repr=False, eq=False)
class BestContrast(Policy):
    """Takes the action whose ``[stage, action, feature]`` contrasts promise the most."""

    contrasts: Array

    def decide(self, seen: Seen) -> Array:
        return _best(self.contrasts[seen.t], seen)
