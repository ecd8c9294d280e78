"""Agents that take each arm's mean reward to be linear in the context."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cdm_agents.bandits.chance_best import normal_chance_best
from cdm_agents.bandits.regressions import (
    FITS_IN_MEMORY,
    add_observed,
    add_weighted_rows,
    optimistic,
    predict,
    untrained,
)
from cdm_agents.bandits.warm import WarmAgent
from cdm_agents.online.exploration import greedy, mostly_greedy, with_floor
from cdm_agents.online.features import features, width
from cdm_agents.online.options import number, number_or_none
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError, NotApplicable, unknown
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, ONE_STAGE, Task, Transition
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.spaces import Spaces

PriorMean = Callable[[Array], Array]
_EVERY_RUN = slice(None)


class Rows(NamedTuple):
    observations: Array
    actions: Array
    rewards: Array
    propensities: Array | None


def _offsets(prior_mean: PriorMean, spaces: Spaces, observations: Array) -> Array:
    means, shape = np.array(prior_mean(observations), float), (len(observations), spaces.actions)
    if means.shape != shape or not np.isfinite(means).all():
        raise InputError(f"prior_mean must return finite means of shape {shape}, one for each arm")
    return means


@dataclass(repr=False, eq=False)
class BestLinearReward(Policy):
    """Takes the action whose ``[actions, features]`` coefficients predict the most."""

    coefficients: Array
    prior_mean: PriorMean | None = None
    timed = False

    def means(self, spaces: Spaces, observations: Array) -> Array:
        means = features(spaces, observations) @ self.coefficients.T
        if self.prior_mean is not None:
            means += _offsets(self.prior_mean, spaces, observations)
        return means

    def decide(self, seen: Seen) -> Array:
        return greedy(self.means(seen.spaces, seen.observations))


@dataclass(kw_only=True)
class LinearAgent(WarmAgent):
    """A ridge regression for each arm. A subclass writes ``act``."""

    ridge: float = 1.0
    prior_mean: PriorMean | None = None

    needs = (
        FINITE_ACTIONS,
        ONE_STAGE,
        FITS_IN_MEMORY,
    )
    assumes = frozenset({Assumption.LINEAR})

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ridge = number("ridge", self.ridge, positive=True)
        if not (self.prior_mean is None or callable(self.prior_mean)):
            raise InputError("prior_mean must be a function of a batch of observations")

    def forget(self, task: Task) -> None:
        shape = task.runs, task.spaces.actions, width(task.spaces)
        self.inverses, self.coefficients = untrained(*shape, self.ridge)

    def offsets(self, observations: Array) -> Array | None:
        if self.prior_mean is None:
            return None
        return _offsets(self.prior_mean, self.spaces, observations)

    def beliefs(self, observations: Array, runs: slice = _EVERY_RUN) -> tuple[Array, Array]:
        """``[rows, arms]`` means, and their standard errors if the noise is 1."""
        x, offsets = features(self.spaces, observations), self.offsets(observations)
        means, spreads = predict(self.inverses[runs], self.coefficients[runs], x)
        return means if offsets is None else means + offsets, spreads

    def residuals(self, observations: Array, actions: Array, targets: Array) -> Array:
        """What the prior mean leaves for the regressions to explain."""
        offsets = self.offsets(observations)
        return targets if offsets is None else targets - offsets[np.arange(len(actions)), actions]

    def learn(self, runs: slice, rows: Transition | Rows) -> None:
        y = self.residuals(rows.observations, rows.actions, rows.rewards)
        add_observed(
            self.inverses[runs], self.coefficients[runs], rows.observations, rows.actions, y
        )

    def read(self, run: int, log: Log) -> None:
        if (log.spaces.observed, log.spaces.states) != (self.spaces.observed, self.spaces.states):
            raise InputError(
                f"the log must observe what the agent does, {self.spaces.observed}, in the same "
                f"order and coding; it has {log.spaces.observed}"
            )
        # Writable copies, because Numba would compile every kernel again for read-only arrays.
        rows = Rows(
            log.observations.copy(), log.actions.copy(), log.rewards.copy(), log.propensities
        )
        self.learn(slice(run, run + 1), rows)

    def update(self, step: Transition) -> None:
        self.learn(_EVERY_RUN, step)

    def policy(self, run: int = 0) -> Policy:
        return BestLinearReward(self.coefficients[run].copy(), self.prior_mean)


@dataclass(kw_only=True)
class LinUCB(LinearAgent):
    """Plays the arm whose ridge regression has the highest upper confidence bound.

    This is Algorithm 1 of Li, Chu, Langford and Schapire (2010), with disjoint arms. It assumes
    that each arm's mean reward is linear in the observation. An intercept is added, a finite state
    is coded by indicators, and ties are broken at random. The units of a network share one set of
    regressions.

    ``alpha`` scales the bound, and should be near the rewards' standard deviation. ``ridge`` is
    the penalty on the coefficients.

    ``log`` or ``logged_episodes`` gives a warm start, which assumes that the log is unconfounded.
    ``prior_mean`` is another, a function from n observations to ``[n, actions]`` mean rewards: the
    regressions then learn its error, and a larger ``ridge`` trusts it for longer.
    """

    alpha: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.alpha = number("alpha", self.alpha)

    def act(self, seen: Seen) -> Array:
        offsets = self.offsets(seen.observations)
        return optimistic(self.inverses, self.coefficients, seen.observations, offsets, self.alpha)


@dataclass(kw_only=True)
class LinTS(LinearAgent):
    """Plays each arm with its probability of being best, under Bayesian linear regressions.

    This is Agrawal and Goyal (2013) with disjoint arms. Their scale v is ``alpha``, which should
    be near the rewards' standard deviation. Propensities and ``epsilon`` are as in ``Thompson``,
    and the other options and assumptions as in ``LinUCB``.
    """

    alpha: float = 1.0
    epsilon: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.alpha = number("alpha", self.alpha, positive=True)
        self.epsilon = number("epsilon", self.epsilon, 1)

    def act(self, seen: Seen) -> Array:
        means, spreads = self.beliefs(seen.observations)
        return with_floor(normal_chance_best(means, self.alpha * spreads), self.epsilon)


@dataclass(kw_only=True)
class LinearGreedy(LinearAgent):
    """Epsilon-greedy on linear regressions, with plain, weighted or doubly robust updates.

    An agent sees each arm mostly where it likes it, which bends a regression whose form is wrong.
    ``weighting="ipw"`` undoes that with inverse propensities (Chen, Lu and Song, 2021). ``"dr"``
    regresses every arm, in every round, on its doubly robust score (Dudík, Langford and Li, 2011),
    imputed by the unweighted regressions. Both tend to the best linear fit over all contexts.

    Left unset, ``epsilon`` falls with the square root of the number of pulls. The other options
    are as in ``LinUCB``.
    """

    weighting: Literal["none", "ipw", "dr"] = "none"
    epsilon: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weighting not in ("none", "ipw", "dr"):
            raise unknown("weighting", self.weighting, ("none", "ipw", "dr"))
        self.epsilon = number_or_none("epsilon", self.epsilon, 1, positive=self.weighting != "none")

    def forget(self, task: Task) -> None:
        super().forget(task)
        self.pulls = np.zeros((task.runs, task.spaces.actions))
        if self.weighting == "dr":
            self.imputer = LinearAgent(ridge=self.ridge, prior_mean=self.prior_mean)
            self.imputer.start(task)

    def act(self, seen: Seen) -> Array:
        means, _ = self.beliefs(seen.observations)
        return mostly_greedy(means, self.pulls[self.run_of_row], self.epsilon)

    def learn(self, runs: slice, rows: Transition | Rows) -> None:
        pulls = self.pulls[runs]
        np.add.at(pulls, (np.arange(len(pulls))[:, None], rows.actions.reshape(len(pulls), -1)), 1)
        if self.weighting == "none":
            return super().learn(runs, rows)
        if rows.propensities is None:
            raise NotApplicable(f"weighting={self.weighting!r} needs the log's propensities")
        observations, arms, y = rows.observations, rows.actions, rows.rewards
        weights = 1 / rows.propensities
        if self.weighting == "dr":
            scores, played = self.imputer.beliefs(observations, runs)[0], (np.arange(len(y)), arms)
            scores[played] += weights * (y - scores[played])
            self.imputer.learn(runs, rows)
            observations = observations.repeat(self.spaces.actions, axis=0)
            arms = np.tile(np.arange(self.spaces.actions), len(y))
            y, weights = scores.ravel(), np.ones(scores.size)
        x, y = features(self.spaces, observations), self.residuals(observations, arms, y)
        return add_weighted_rows(self.inverses[runs], self.coefficients[runs], x, arms, y, weights)
