"""Thompson sampling over many related bandits, one an episode."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from cdm_agents.bandits.chance_best import normal_chance_best
from cdm_agents.bandits.regressions import FITS_IN_MEMORY, add_weighted_rows, predict, untrained
from cdm_agents.bandits.tally import Tally
from cdm_agents.online.exploration import greedy
from cdm_agents.online.features import features
from cdm_agents.online.options import number
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.method import FINITE_ACTIONS, Agent, Need, Task, Transition
from cdm_envs.core.policy import Policy, Seen

_TASKS = "episodes of several pulls in one unchanging state"


@njit(cache=True, error_model="numpy")
def _posterior(
    priors: Array, spreads: Array, pulls: Array, sums: Array, noise: float
) -> tuple[Array, Array]:
    """The ``[tasks, arms]`` means and standard deviations."""
    means, errors = np.empty(pulls.shape), np.empty(pulls.shape)
    for cell in np.ndindex(pulls.shape):
        precision = 1 / spreads[cell] ** 2 + pulls[cell] / noise**2
        means[cell] = (priors[cell] / spreads[cell] ** 2 + sums[cell] / noise**2) / precision
        errors[cell] = 1 / math.sqrt(precision)
    return means, errors


@dataclass(kw_only=True)
class TaskAgent(Agent):
    """In each task an arm's mean is a shared linear function, plus a normal offset of its own."""

    noise: float = 1.0
    task_spread: float = 0.5
    prior_spread: float = 1.0

    needs = (
        FINITE_ACTIONS,
        Need(_TASKS, lambda t: t.horizon > 1 and t.spaces.states in (None, 1) and t.units == 1),
        FITS_IN_MEMORY,
    )
    assumes = frozenset({Assumption.STATIONARY})

    def __post_init__(self) -> None:
        for name in ("noise", "task_spread", "prior_spread"):
            setattr(self, name, number(name, getattr(self, name), positive=True))

    def start(self, task: Task) -> None:
        self.spaces, shape = task.spaces, (task.runs, task.spaces.actions)
        size = self.describe(np.zeros((1, *task.spaces.observation_shape), np.int64)).shape[1]
        self.inverses, self.coefficients = untrained(*shape, size, self.prior_spread**-2)
        self.priors, self.spreads = np.zeros(shape), np.zeros(shape)
        self.runs, self.tally = np.arange(task.runs), Tally(*shape)

    def describe(self, observations: Array) -> Array:
        """The features of each task."""
        return features(self.spaces, observations)

    def prior(self, run: int, means: Array, spreads: Array) -> tuple[Array, Array]:
        """A new task's prior, from the posterior of its shared part."""
        return means, np.hypot(spreads, self.task_spread)

    def act(self, seen: Seen) -> Array:
        (starting,), tally = (seen.t == 0).nonzero(), self.tally
        if len(starting):
            x = self.describe(seen.observations)
            means, spreads = predict(self.inverses, self.coefficients, x)
            for run in starting.tolist():
                self.priors[run], self.spreads[run] = self.prior(run, means[run], spreads[run])
        posterior = _posterior(self.priors, self.spreads, tally.pulls, tally.sums, self.noise)
        return normal_chance_best(*posterior)

    def update(self, step: Transition) -> None:
        over, tally = step.terminated | step.truncated, self.tally
        if np.count_nonzero((step.next_observations != step.observations).T & ~over):
            raise NotApplicable(f"{type(self).__name__} needs {_TASKS}")
        tally.add(self.runs, step.actions, step.rewards)
        if np.count_nonzero(over):
            # An arm's mean over a task errs by the task's offset and by noise. A task that goes on
            # has no weight yet.
            weights = tally.pulls / (tally.pulls * self.task_spread**2 + self.noise**2)
            arms = np.arange(weights.size) % self.spaces.actions
            x = self.describe(step.observations).repeat(self.spaces.actions, axis=0)
            rows = x, arms, tally.means().ravel(), (weights * over[:, None]).ravel()
            add_weighted_rows(self.inverses, self.coefficients, *rows)
            tally.pulls[over] = tally.sums[over] = 0

    def policy(self, run: int = 0) -> Policy:
        return GreedyInEachTask(self.coefficients[run].copy(), self.task_spread, self.noise)


@dataclass(repr=False, eq=False)
class GreedyInEachTask(Policy):
    """Starts each task from the learned prior, and plays the best posterior mean."""

    coefficients: Array
    task_spread: float
    noise: float
    timed = False

    def first_memory(self, n: int) -> Array:
        return np.zeros((n, 2, len(self.coefficients)))

    def remember(self, seen: Seen, actions: Array, rewards: Array) -> Array:
        memory, rows = seen.memory.copy(), np.arange(len(seen))
        memory[rows, 0, actions] += 1
        memory[rows, 1, actions] += rewards
        return memory

    def decide(self, seen: Seen) -> Array:
        x = features(seen.spaces, seen.observations)[:, : self.coefficients.shape[1]]
        pulls, sums = seen.memory[:, 0], seen.memory[:, 1]
        prior, spread = x @ self.coefficients.T, np.full(pulls.shape, self.task_spread)
        return greedy(_posterior(prior, spread, pulls, sums, self.noise)[0])


@dataclass(kw_only=True)
class MultiTaskThompson(TaskAgent):
    """Thompson sampling that learns from earlier tasks what their features say about a new one.

    This is the Gaussian linear mixed model of Wan, Ge and Song (2021), with independent arms and
    one task an episode. It plays from the exact posterior. The three standard deviations are taken
    as known: ``noise`` of rewards, ``task_spread`` of a task's offsets, and ``prior_spread`` of the
    shared coefficients, whose prior mean is 0.
    """

    assumes = TaskAgent.assumes | {Assumption.LINEAR}


@dataclass(kw_only=True)
class MetaThompson(TaskAgent):
    """Thompson sampling that learns its prior from earlier tasks.

    This is Gaussian MetaTS (Kveton et al., 2021), with one task an episode. Each task begins by
    drawing a prior from the meta-posterior, and propensities are given that draw. A task's
    features are ignored. The options are as in ``MultiTaskThompson``.
    """

    def start(self, task: Task) -> None:
        super().start(task)
        self.generators = [np.random.default_rng(seed) for seed in task.seeds]

    def describe(self, observations: Array) -> Array:
        return np.ones((len(observations), 1))

    def prior(self, run: int, means: Array, spreads: Array) -> tuple[Array, Array]:
        draws = self.generators[run].standard_normal(len(means))
        return means + spreads * draws, np.full(len(means), self.task_spread)
