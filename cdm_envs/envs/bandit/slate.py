"""A bandit whose action is a list of items."""

import math
from functools import cached_property
from itertools import combinations
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import ROUND_MEANS, Instance, parameter
from cdm_envs.core.noise import uniform
from cdm_envs.core.policies import Always
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.core.sampling import pick
from cdm_envs.core.spaces import ActionBox, Spaces
from cdm_envs.envs.bandit.rounds import Rounds, towards_next
from cdm_envs.envs.bandit.shared import bandit_assumptions, edges, fixed_action
from cdm_envs.envs.dials import checked_overlap, drift_at, with_overlap

CASCADE, SEMI_BANDIT, LOGIT = range(3)


class Items(NamedTuple):
    form: int
    appeals: Array
    """The attractions. Under that name each length of the parameter would be compiled anew."""
    prices: Array


def _attraction(items: Items, slate: Array, slot: int, drifted: float) -> float:
    """That of the item in this slot, or 0 if it was shown in an earlier one."""
    item, fresh = slate[slot], True
    for earlier in range(slot):
        fresh &= slate[earlier] != item
    own, following = items.appeals[item], items.appeals[(item + 1) % len(items.prices)]
    return fresh * (own + drifted * (following - own))


def _mean_reward(items: Items, slate: Array, drifted: float) -> float:
    total, takings, unclicked = 0.0, 0.0, 1.0
    for slot in range(len(slate)):
        attraction = _attraction(items, slate, slot, drifted)
        total += attraction
        takings += attraction * items.prices[slate[slot]]
        unclicked *= 1 - attraction
    if items.form == CASCADE:
        return 1 - unclicked
    return total if items.form == SEMI_BANDIT else takings / (1 + total)


class Slate(Rounds):
    """Show a list of `size` items, and see which of them are clicked.

    The action holds one item number for each slot. A repeated item counts only where it first
    appears and leaves its later slots blank, which is also how to show a shorter list. Each item
    has an attraction, and `feedback` says how the user responds:

    - `"cascade"` (Kveton et al., 2015): the user reads down the list, clicks each item with its
      attraction as the probability, and stops at the first click. The reward is 1 for a click.
    - `"semi-bandit"`: every item is clicked or not, independently. The reward counts the clicks.
    - `"multinomial-logit"` (Agrawal et al., 2019): the user buys one item, with odds against
      buying nothing that equal its attraction. The reward is its price. Attractive items are
      cheap, so the best list may be short.

    The feedback variables `click0`, `click1`, ... are 1 at the slots clicked or bought from. The
    logging policy fills each slot independently, leaning towards attractive items; the propensity
    is that of the whole list. With `drift` each item's attraction moves towards the next item's.

    Truth is exact for fixed lists and for the optimum, and otherwise Monte Carlo. The policy
    `best` shows the list that is best before any drift.
    """

    feedback: Literal["cascade", "semi-bandit", "multinomial-logit"] = parameter(
        "cascade", "How the user responds to a list."
    )
    items: int = parameter(10, "Number of items.", 2, 1000)
    size: int = parameter(3, "Slots in a list.", 1, 20)
    attractions: tuple[float, ...] | None = parameter(
        None, "Each item's attraction, from 0 to 1; drawn by `instance` if unset."
    )
    overlap: float | None = parameter(
        None,
        "Smallest probability that the logging policy puts an item in a slot; 0.5/items if unset.",
        0,
        0.5,
    )
    instance: Instance = 0

    @model_validator(mode="after")
    def _parameters_fit(self) -> Self:
        checked_overlap(self.least_chance, self.items)
        if self.size > self.items:
            raise InputError(f"size={self.size} is more than the {self.items} items")
        given = self.attractions
        if given is not None and not (
            len(given) == self.items and 0 <= min(given) <= max(given) <= 1
        ):
            raise InputError(f"attractions must be {self.items} numbers from 0 to 1, one an item")
        return self

    @property
    def least_chance(self) -> float:
        return 0.5 / self.items if self.overlap is None else self.overlap

    @cached_property
    def stock(self) -> Items:
        rng = np.random.default_rng(self.instance)
        attractions = np.array(self.attractions or rng.uniform(0.02, 0.6, self.items))
        prices = (1 - 0.8 * attractions) * rng.uniform(0.5, 1, self.items)
        form = ("cascade", "semi-bandit", "multinomial-logit").index(self.feedback)
        return Items(form, attractions, prices)

    @cached_property
    def chances(self) -> Array:
        """The logging policy's probability of each item, in any slot."""
        attractions = self.stock.appeals
        liking = np.square(attractions - attractions.min()) + 1e-12
        return with_overlap(liking / liking.sum(), self.least_chance)

    def best_slate(self, drifted: float = 0.0) -> Array:
        attractions = towards_next(self.stock.appeals, drifted)
        if self.stock.form != LOGIT:
            return np.argsort(-attractions)[: self.size]
        # Dinkelbach's iteration: keep the items that add most beyond the takings so far.
        takings = 0.0
        while True:
            gains = attractions * (self.stock.prices - takings)
            slate = np.argsort(-gains)[: self.size]
            slate[gains[slate] <= 0] = slate[0]
            takings, before = _mean_reward(self.stock, slate, drifted), takings
            if takings <= before + 1e-14:
                return slate

    @cached_property
    def best_means(self) -> Array:
        """The best list's mean reward in each round."""
        drifted = drift_at(np.arange(self.horizon), self.drift, self.change_point, self.horizon)
        extents, phase = np.unique(drifted, return_inverse=True)
        return np.array([_mean_reward(self.stock, self.best_slate(w), w) for w in extents])[phase]

    def variables(self) -> dict[str, Role]:
        clicks = {f"click{slot}": Role.FEEDBACK for slot in range(self.size)}
        picks = {f"pick{slot}": Role.SCRATCH for slot in range(self.size)}
        return {"state": Role.OBSERVED} | clicks | picks | ROUND_MEANS

    def action_set(self) -> ActionBox:
        return ActionBox((0,) * self.size, (self.items - 1,) * self.size, integer=True)

    @cached_property
    def spaces(self) -> Spaces:
        return Spaces(("state",), states=1, box=self.action_set())

    def start(self, state: Array, noise: int) -> None:
        pass

    def behave(self, state: Array, t: int, noise: int) -> tuple[Array, float]:
        slate, chance = state[1 + self.size : -2], 1.0
        for slot in range(self.size):
            item = pick(self.chances, uniform(noise, slot))
            slate[slot] = item
            chance *= self.chances[item]
        return slate, chance

    def step(self, state: Array, action: Array, t: int, noise: int) -> tuple[float, bool]:
        items, reward = self.stock, 0.0
        drifted = drift_at(t, self.drift, self.change_point, self.horizon) if self.drift else 0.0
        state[-2] = _mean_reward(items, action, drifted)
        state[-1] = self.best_means[min(t, self.horizon - 1)]
        # Luck belongs to the item and not the slot, so it is the same user under another list.
        # Under the logit each option has an exponential clock, and the first to ring is chosen.
        soonest = -math.log(1 - uniform(noise, self.items)) if items.form == LOGIT else 0.0
        bought = -1
        for slot in range(self.size):
            attraction, luck = (
                _attraction(items, action, slot, drifted),
                uniform(noise, action[slot]),
            )
            if items.form == LOGIT:
                state[1 + slot], wait = 0.0, -math.log(1 - luck)
                if wait < soonest * attraction:
                    soonest, bought = wait / attraction, slot
            else:
                reading = (items.form == SEMI_BANDIT) | (reward == 0)
                state[1 + slot] = reading & (luck < attraction)
                reward += state[1 + slot]
        if bought >= 0:
            state[1 + bought], reward = 1.0, items.prices[action[bought]]
        return reward, False

    def assumptions(self) -> frozenset[Assumption]:
        responses = {Assumption.LOGIT_CHOICE if self.stock.form == LOGIT else Assumption.CASCADE}
        if self.stock.form == SEMI_BANDIT or (self.stock.form == CASCADE and self.size == 1):
            responses.add(Assumption.SEMI_BANDIT)
        held = bandit_assumptions(
            randomised=self.horizon == 1,
            linear=not self.drift,
            overlap=self.least_chance > 0,
            drifting=self.drift > 0,
        )
        return held | responses

    def graph(self) -> list[tuple[str, str]]:
        clicks = [f"click{slot}" for slot in range(self.size)]
        graph = edges(["action", "t"] if self.drift else ["action"], *clicks)
        if self.stock.form != SEMI_BANDIT:
            graph += combinations(clicks, 2)
        return graph + edges(clicks + ["action"] * (self.stock.form == LOGIT), "reward")

    def policies(self) -> dict[str, object]:
        return {"best": Always(self.best_slate())}

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        if not isinstance(policy, Always):
            return None
        slate = fixed_action(policy, self.spaces)
        return sum(n * _mean_reward(self.stock, slate, w) for w, n in self.phases(gamma, horizon))

    def exact_optimum(self, gamma: float, horizon: float) -> float:
        phases = self.phases(gamma, horizon)
        return sum(n * _mean_reward(self.stock, self.best_slate(w), w) for w, n in phases)
