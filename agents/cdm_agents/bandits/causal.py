"""Bandits that use what is known of confounding: bounds, intentions and instruments."""

from dataclasses import dataclass

import numpy as np

from cdm_agents.bandits.arms import UCB, EpsilonGreedy, FixedChances, Thompson
from cdm_agents.bandits.tally import Tally
from cdm_agents.online.exploration import greedy, mostly_greedy
from cdm_agents.online.options import at_most, number
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, ONE_STAGE, Need, Task, Transition
from cdm_envs.core.policies import TablePolicy
from cdm_envs.core.policy import Policy


@dataclass(kw_only=True)
class BoundedUCB(UCB):
    """UCB whose bounds are clipped by what a confounded log says that each arm could pay.

    After Zhang and Bareinboim (2017), with ``UCB``'s index in place of their kl-UCB. Rewards must
    lie from 0 to 1. However the log is confounded, an arm pays at most what it would if it paid 1
    wherever it was not chosen. An arm whose ceiling is below the best mean is seldom played, and
    if there is none, the log is of little help.

    The paper takes the ceilings as known. Here Hoeffding's inequality raises them, so that each is
    too low with probability at most ``risk``. The log is ``log``, or else ``logged_episodes`` of
    the logging policy. Its episodes must be independent, and from the same population.
    """

    logged_episodes: int = 2000
    risk: float = 0.001

    needs = (FINITE_ACTIONS, ONE_STAGE)
    assumes_of_log = frozenset()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.risk = number("risk", self.risk, 1, positive=True)

    def forget(self, task: Task) -> None:
        super().forget(task)
        self.ceilings = np.full(self.tally.pulls.shape, np.inf)

    def read(self, run: int, log: Log) -> None:
        if log.rewards.min() < 0 or log.rewards.max() > 1:
            raise NotApplicable("BoundedUCB needs rewards from 0 to 1")
        forgone = np.bincount(log.actions, 1 - log.rewards, self.spaces.actions) / len(log)
        self.ceilings[run] = 1 - forgone + np.sqrt(-np.log(self.risk) / (2 * log.episodes))

    def bounds(self) -> Array:
        return np.minimum(super().bounds(), self.ceilings)


@dataclass(kw_only=True)
class IntentThompson(Thompson):
    """Thompson sampling given the arm that the player was inclined to pull.

    This is the regret decision criterion of Bareinboim, Forney and Pearl (2015). The observation
    must be the intended arm, which carries news of the hidden confounders, and each intent has its
    own posteriors. A log, if given, seeds them. Where it records no intent, its players are taken
    to have followed theirs. The paper's further reweighting of the draws is left out.
    """

    needs = (
        FINITE_ACTIONS,
        ONE_STAGE,
        Need(
            "the intended action as its observation", lambda t: t.spaces.states == t.spaces.actions
        ),
        at_most(100, "the actions", lambda task: task.spaces.actions),
    )
    assumes_of_log = frozenset()

    def forget(self, task: Task) -> None:
        self.tally = Tally(task.runs * task.spaces.actions, task.spaces.actions)

    def read(self, run: int, log: Log) -> None:
        if log.spaces.states not in (1, self.spaces.states):
            raise InputError("the log must observe the intended action, or nothing")
        intents = log.actions if log.spaces.states == 1 else log.observations
        self.tally.add(run * self.spaces.actions + intents, log.actions, log.rewards)

    def groups(self, observations: Array) -> Array:
        return self.run_of_row * self.spaces.actions + observations

    def policy(self, run: int = 0) -> Policy:
        arms = self.spaces.actions
        return TablePolicy(greedy(self.posterior_means().reshape(-1, arms, arms)[run]))


@dataclass(kw_only=True)
class InstrumentBandit(EpsilonGreedy):
    """Assigns the treatment that seems best to take, using its own assignments as the instrument.

    This is epsilon-greedy on two-stage least squares, after Kallus (2018), with the schedule of
    ``EpsilonGreedy``. The feedback ``treatment`` says what was taken. It assumes that an
    assignment acts only through that, moves it, and that compliance is unrelated to the gain. Any
    context is ignored. It seeks the best treatment, which with more than two arms, or with
    defiers, need not be the best assignment; and regret is scored on assignments.
    """

    needs = (
        FINITE_ACTIONS,
        ONE_STAGE,
        Need("the treatment taken, as feedback", lambda task: "treatment" in task.feedback),
        at_most(100, "the actions", lambda task: task.spaces.actions),
    )

    def forget(self, task: Task) -> None:
        super().forget(task)
        self.taken = np.zeros((*self.tally.pulls.shape, task.spaces.actions))

    def read(self, run: int, log: Log) -> None:
        if "treatment" not in log.columns:
            raise InputError("the log must have the treatment taken, in a column named treatment")
        super().read(run, log)
        shares = np.zeros(self.taken.shape[1:])
        treatments = self.spaces.checked_actions(log.columns["treatment"])
        weights = 1 if log.propensities is None else 1 / log.propensities
        np.add.at(shares, (log.actions, treatments), weights)
        totals = np.maximum(shares.sum(axis=1), 1)
        self.taken[run] = shares * (self.tally.pulls[run] / totals)[:, None]

    def treatment_means(self) -> Array:
        """``[runs, treatments]`` estimates of the mean reward if everyone took each treatment."""
        uptake = self.taken / np.maximum(self.tally.pulls, 1)[..., None]
        return (np.linalg.pinv(uptake) * self.tally.means()[:, None]).sum(axis=2)

    def chances(self) -> Array:
        scores = np.where(self.tally.pulls > 0, self.treatment_means().round(12), np.inf)
        return mostly_greedy(scores, self.tally.pulls, self.epsilon)

    def update(self, step: Transition) -> None:
        super().update(step)
        treatments = self.spaces.checked_actions(step.feedback["treatment"])
        np.add.at(self.taken, (self.run_of_row, step.actions, treatments), 1)

    def policy(self, run: int = 0) -> Policy:
        return FixedChances(greedy(self.treatment_means()[run]))
