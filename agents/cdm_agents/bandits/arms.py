"""Agents that keep one estimate for each arm, and ignore any context."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cdm_agents.bandits.chance_best import beta_chance_best, normal_chance_best
from cdm_agents.bandits.tally import Tally
from cdm_agents.bandits.warm import WarmAgent
from cdm_agents.online.exploration import greedy, mostly_greedy, softmax, with_floor
from cdm_agents.online.options import number, number_or_none
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STEADY
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, Agent, Need, Task, Transition
from cdm_envs.core.policy import Policy, Seen

BANDIT = Need(
    "one decision an episode, or a single state",
    lambda task: task.horizon == 1 or task.spaces.states == 1,
)


@dataclass(repr=False, eq=False)
class FixedChances(Policy):
    """The same probabilities whatever is seen."""

    chances: Array
    timed = False
    constant = True

    def decide(self, seen: Seen) -> Array:
        return np.tile(self.chances, (len(seen), 1))


@dataclass(kw_only=True)
class ArmAgent(WarmAgent):
    """Tallies each arm's rewards. A subclass writes ``chances``."""

    needs: ClassVar[tuple[Need, ...]] = (FINITE_ACTIONS, BANDIT)
    assumes = STEADY

    def forget(self, task: Task) -> None:
        self.tally = Tally(task.runs, task.spaces.actions)

    def read(self, run: int, log: Log) -> None:
        weights = None
        if log.propensities is not None:
            # Each arm gets its inverse-propensity mean, and counts for its effective sample size.
            inverse = 1 / log.propensities
            totals, squares = (np.bincount(log.actions, inverse**k)[log.actions] for k in (1, 2))
            weights = inverse * totals / squares
        elif (log.observations != log.observations[0]).any():
            raise NotApplicable(
                f"{type(self).__name__} ignores the context, which may have steered the logged "
                "actions, so it needs the log's propensities"
            )
        self.tally.add(np.full(len(log), run), log.actions, log.rewards, weights)

    def chances(self) -> Array:
        """``[groups, arms]`` probabilities."""
        raise NotImplementedError

    def groups(self, observations: Array) -> Array:
        return self.run_of_row

    def act(self, seen: Seen) -> Array:
        return self.chances().take(self.groups(seen.observations), axis=0)

    def update(self, step: Transition) -> None:
        self.tally.add(self.groups(step.observations), step.actions, step.rewards)

    def policy(self, run: int = 0) -> Policy:
        return FixedChances(greedy(self.tally.means(-np.inf)[run]))


@dataclass(kw_only=True)
class EpsilonGreedy(ArmAgent):
    """Plays the arm with the best mean so far, and with probability epsilon any arm.

    See Sutton and Barto (2018, section 2.2). Unplayed arms count as best. Left unset, ``epsilon``
    falls with the square root of the number of pulls. Any context is ignored. ``log`` or
    ``logged_episodes`` gives a warm start, which assumes that the log is unconfounded.
    """

    epsilon: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.epsilon = number_or_none("epsilon", self.epsilon, 1)

    def chances(self) -> Array:
        return mostly_greedy(self.tally.means(np.inf), self.tally.pulls, self.epsilon)


@dataclass(kw_only=True)
class NoisyArmAgent(ArmAgent):
    noise: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.noise = number_or_none("noise", self.noise, positive=True)


@dataclass(kw_only=True)
class UCB(NoisyArmAgent):
    """Plays the arm whose mean reward has the highest upper confidence bound.

    After t pulls, an arm with n of them has the bound ``mean + noise × sqrt(2 log t / n)``.
    ``noise=1`` is UCB1 (Auer, Cesa-Bianchi and Fischer, 2002). Left unset, it is Hoeffding's 1/2
    while all rewards are 0 or 1, and is otherwise estimated. Unplayed arms come first, ties are
    broken at random, and any context is ignored. ``log`` or ``logged_episodes`` gives a warm start
    (Shivaswamy and Joachims, 2012), which assumes that the log is unconfounded.
    """

    def bounds(self) -> Array:
        return self.tally.upper_bounds(self.noise)

    def chances(self) -> Array:
        return mostly_greedy(self.bounds(), self.tally.pulls, 0.0)


@dataclass(kw_only=True)
class Thompson(NoisyArmAgent):
    """Plays each arm with its posterior probability of being the best.

    This is Thompson (1933). While all rewards are 0 or 1, the posteriors are Beta, from uniform
    priors. Otherwise, or if ``noise`` gives the rewards' standard deviation, they are normal, from
    flat priors: unplayed arms come first, and an unknown noise is estimated.

    The probabilities are integrated numerically and the arm is drawn from the result, so logged
    propensities are exact. They can be tiny; ``epsilon`` is a share of play that is spread evenly,
    for a history that is to be reweighted. Any context is ignored. ``log`` or ``logged_episodes``
    gives a warm start, which assumes that the log is unconfounded.
    """

    epsilon: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.epsilon = number("epsilon", self.epsilon, 1)

    def chances(self) -> Array:
        tally = self.tally
        (beta,) = (tally.binary & (self.noise is None)).nonzero()
        if len(beta) < len(tally.pulls):
            chances = normal_chance_best(tally.means(np.inf), tally.errors(self.noise))
        else:
            chances = np.empty(tally.pulls.shape)
        if len(beta):
            wins = tally.sums[beta]
            chances[beta] = beta_chance_best(1 + wins, 1 + tally.pulls[beta] - wins)
        return with_floor(chances, self.epsilon)

    def policy(self, run: int = 0) -> Policy:
        return FixedChances(greedy(self.posterior_means()[run]))

    def posterior_means(self) -> Array:
        tally = self.tally
        beta = tally.binary[:, None] & (self.noise is None)
        return np.where(beta, (1 + tally.sums) / (2 + tally.pulls), tally.means(-np.inf))


@dataclass(kw_only=True)
class GradientBandit(Agent):
    """Plays a softmax of preferences, which climb the gradient of the mean reward.

    This is section 2.8 of Sutton and Barto (2018), with the mean of earlier rewards as the
    baseline; the first reward is its own. ``step_size`` suits rewards whose spread is near 1. Any
    context is ignored.
    """

    step_size: float = 0.1

    needs = (FINITE_ACTIONS, BANDIT)
    assumes = STEADY

    def __post_init__(self) -> None:
        self.step_size = number("step_size", self.step_size, positive=True)

    def start(self, task: Task) -> None:
        self.units, self.rounds = task.units, 0
        self.preferences = np.zeros((task.runs, task.spaces.actions))
        self.baselines = np.zeros((task.runs, 1))

    def act(self, seen: Seen) -> Array:
        return softmax(self.preferences).repeat(self.units, axis=0)

    def update(self, step: Transition) -> None:
        surprises = step.rewards.reshape(-1, self.units) - self.baselines
        if self.rounds:
            moves = self.step_size * surprises / self.units
            self.preferences -= moves.sum(axis=1, keepdims=True) * softmax(self.preferences)
            played = np.arange(len(moves))[:, None], step.actions.reshape(moves.shape)
            np.add.at(self.preferences, played, moves)
        self.rounds += 1
        self.baselines += surprises.mean(axis=1, keepdims=True) / self.rounds

    def policy(self, run: int = 0) -> Policy:
        return FixedChances(greedy(self.preferences[run]))
