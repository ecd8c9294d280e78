"""Agents that show a list of items, and learn from which slots are clicked."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cdm_agents.bandits.tally import Tally
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STEADY, Assumption
from cdm_envs.core.errors import unknown
from cdm_envs.core.method import Agent, Need, Task, Transition
from cdm_envs.core.policies import Always
from cdm_envs.core.policy import Policy, Seen


def _is_slate(task: Task) -> bool:
    box = task.spaces.box
    if not (box and box.integer and set(box.low) == {0} and len(set(box.high)) == 1):
        return False
    clicks = {f"click{slot}" for slot in range(len(box.low))}
    return task.units == 1 and len(clicks) <= box.high[0] + 1 and clicks <= set(task.feedback)


def _top(scores: Array, size: int) -> Array:
    return np.argsort(-scores, axis=-1, kind="stable")[..., :size]


@dataclass(kw_only=True)
class SlateAgent(Agent):
    """Tallies the items. Lists are actions in a box, so its history has no propensities."""

    rule: Literal["ucb", "thompson"] = "thompson"

    needs = (Need("lists of items as actions, with feedback click0, click1, ...", _is_slate),)
    assumes = STEADY

    def __post_init__(self) -> None:
        if self.rule not in ("ucb", "thompson"):
            raise unknown("rule", self.rule, ("ucb", "thompson"))

    def start(self, task: Task) -> None:
        (self.size,), self.rounds = task.spaces.action_shape, 0
        self.tally = Tally(task.runs, int(task.spaces.action_bounds[1, 0]) + 1)
        self.generators = [np.random.default_rng(seed) for seed in task.seeds]

    def clicks(self, step: Transition) -> Array:
        return np.column_stack([step.feedback[f"click{slot}"] for slot in range(self.size)])


@dataclass(kw_only=True)
class CombinatorialBandit(SlateAgent):
    """Shows the items that seem likeliest to be clicked, and learns from every slot.

    ``rule="ucb"`` is CombUCB1 (Kveton, Wen, Ashkan and Szepesvári, 2015), and ``"thompson"`` is
    combinatorial Thompson sampling (Wang and Chen, 2018), both for choosing the best few items.
    They assume semi-bandit feedback: an item's clicks do not depend on the rest of the list. Under
    UCB unseen items come first.
    """

    assumes = STEADY | {Assumption.SEMI_BANDIT}

    def act(self, seen: Seen) -> Array:
        tally = self.tally
        if self.rule == "ucb":
            reach = np.sqrt(1.5 * np.log(max(self.rounds, 1)))
            return _top(tally.means(np.inf) + reach * tally.errors(1.0), self.size)
        posteriors = zip(self.generators, 1 + tally.sums, 1 + tally.pulls - tally.sums, strict=True)
        return _top(np.array([rng.beta(a, b) for rng, a, b in posteriors]), self.size)

    def examined(self, clicks: Array) -> Array:
        return np.ones(clicks.shape, bool)

    def update(self, step: Transition) -> None:
        clicks = self.clicks(step)
        runs, slots = np.nonzero(self.examined(clicks))
        self.tally.add(runs, step.actions[runs, slots], clicks[runs, slots])
        self.rounds += 1

    def policy(self, run: int = 0) -> Policy:
        return Always(_top((1 + self.tally.sums[run]) / (2 + self.tally.pulls[run]), self.size))


@dataclass(kw_only=True)
class CascadeBandit(CombinatorialBandit):
    """Shows the items that seem likeliest to be clicked, and learns down to the first click.

    ``rule="ucb"`` is CascadeUCB1 (Kveton, Szepesvári, Wen and Ashkan, 2015), and ``"thompson"``
    draws from Beta posteriors in place of its bounds. They assume that the user reads down the
    list and stops at the first click. Under UCB unseen items come first.
    """

    assumes = STEADY | {Assumption.CASCADE}

    def examined(self, clicks: Array) -> Array:
        return clicks.cumsum(axis=1) == clicks


def best_assortment(attractions: Array, prices: Array, size: int) -> Array:
    """The list with the highest takings under a logit. Spare slots repeat its first item."""
    takings = 0.0
    while True:
        # Dinkelbach's iteration. At least one item is shown, as an empty list teaches nothing.
        gains = attractions * (prices - takings)
        ranked = _top(gains, size)
        shown = ranked[: max(1, np.count_nonzero(gains[ranked] > 0))]
        better = attractions[shown] @ prices[shown] / (1 + attractions[shown].sum())
        if better <= takings + 1e-12:
            ranked[len(shown) :] = ranked[0]
            return ranked
        takings = better


@dataclass(kw_only=True)
class MultinomialLogitBandit(SlateAgent):
    """Chooses an assortment to sell, and repeats it until a customer buys nothing.

    Over such an epoch, an item's mean sales are its attraction, whatever else is shown.
    ``rule="ucb"`` has the bounds of Agrawal, Avadhanula, Goyal and Zeevi (2019), but with 1 for
    their constant 48, and so without their guarantee. ``"thompson"`` has the independent Beta
    posteriors of the same authors (2017, Algorithm 1). Both assume multinomial-logit choices, with
    attractions of at most 1. The papers take prices as known. Here one is learned at the item's
    first sale, and until then is taken to be twice the highest seen.
    """

    assumes = STEADY | {Assumption.LOGIT_CHOICE}

    def start(self, task: Task) -> None:
        super().start(task)
        self.prices, self.sales = np.full(self.tally.pulls.shape, np.nan), 0 * self.tally.pulls
        self.epochs = np.zeros(task.runs, np.int64)
        self.slates = np.array([self._choose(run) for run in range(task.runs)])

    def _choose(self, run: int) -> Array:
        epochs, sales, prices = self.tally.pulls[run], self.tally.sums[run], self.prices[run]
        if self.rule == "ucb":
            counted = np.maximum(epochs, 1)
            slack = np.log(np.sqrt(len(epochs)) * self.epochs[run] + 1) / counted
            bounds = sales / counted + np.sqrt(sales / counted * slack) + slack
            attractions = np.where(epochs > 0, np.minimum(bounds, 1), 1.0)
        else:
            attractions = 1 / self.generators[run].beta(1 + epochs, 1 + sales) - 1
        hoped = 2 * np.fmax.reduce(prices, initial=0) or 1.0
        return best_assortment(attractions, np.where(np.isnan(prices), hoped, prices), self.size)

    def act(self, seen: Seen) -> Array:
        return self.slates.copy()

    def update(self, step: Transition) -> None:
        clicks = self.clicks(step)
        runs, slots = np.nonzero(clicks)
        sold = runs, step.actions[runs, slots]
        self.sales[sold] += 1
        self.prices[sold] = step.rewards[runs]
        for run in np.flatnonzero(~clicks.any(axis=1)).tolist():
            shown = np.unique(step.actions[run])
            self.tally.add(np.full(len(shown), run), shown, self.sales[run, shown])
            self.sales[run] = 0
            self.epochs[run] += 1
            self.slates[run] = self._choose(run)

    def policy(self, run: int = 0) -> Policy:
        # Cheap items are seldom shown, so a standard error is taken off what may be a lucky mean.
        means, epochs = self.tally.means()[run], np.maximum(self.tally.pulls[run], 1)
        cautious = np.maximum(means - np.sqrt(means * (1 + means) / epochs), 0)
        return Always(best_assortment(cautious, np.nan_to_num(self.prices[run]), self.size))
