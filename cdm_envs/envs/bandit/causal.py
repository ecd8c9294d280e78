"""A bandit whose arms are interventions on a causal diagram."""

import re
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import Instance, Model, parameter
from cdm_envs.core.noise import uniform
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.core.spaces import Spaces
from cdm_envs.envs.bandit.shared import bandit_assumptions, blind_probabilities, edges, favour
from cdm_envs.envs.dials import checked_overlap, optional_overlap

_MOST_VARIABLES = 6
_EDGE = re.compile(r"\s*([A-Za-z][A-Za-z0-9]*)\s*(->|<->)\s*([A-Za-z][A-Za-z0-9]*)\s*")
_TAKEN = {"diagram", "episode", "unit", "t", "action", "terminated", "truncated", "propensity"}


class Diagram(NamedTuple):
    settable: list[str]
    """The variables but the reward, causes first."""
    confounders: list[str]
    arrows: list[tuple[str, str]]
    """Those from the confounders too."""
    text: str


def parse(text: str) -> Diagram:
    written: dict[tuple[str, ...], None] = {}
    for part in text.split(","):
        match = _EDGE.fullmatch(part)
        if not match or match[1] == match[3]:
            raise InputError(f"cannot read the edge {part.strip()!r}; write 'a -> b' or 'a <-> b'")
        written[match.groups()] = None
    parents: dict[str, list[str]] = {name: [] for edge in written for name in edge[::2]}
    arrows, confounders = [], []
    for first, arrow, second in written:
        if arrow == "->":
            parents[second].append(first)
            arrows.append((first, second))
        else:
            confounders.append(f"u_{first}_{second}")
            arrows += edges(confounders[-1:], first, second)
    if taken := _TAKEN & parents.keys():
        raise InputError(f"the diagram cannot use the name {min(taken)!r}, which logs reserve")
    if "reward" not in parents or any(cause == "reward" for cause, _ in arrows):
        raise InputError("the diagram needs a variable named reward, which causes nothing")
    if len(parents) - 1 > _MOST_VARIABLES:
        raise InputError(f"the diagram can have at most {_MOST_VARIABLES} variables and the reward")
    try:
        settable = [name for name in TopologicalSorter(parents).static_order() if name != "reward"]
    except CycleError as error:
        raise InputError(f"the diagram has a cycle: {' -> '.join(error.args[1])}") from None
    return Diagram(settable, confounders, arrows, ", ".join(map(" ".join, written)))


class Mechanisms(NamedTuple):
    """Over the nodes in order: the confounders, the settable variables and the reward."""

    parents: Array
    """For each node, a bit for each of its parents."""
    flips: Array
    settings: Array
    """``[actions, nodes]``: the value that is forced, or -1."""


def _parity(bits: int) -> int:
    for shift in (32, 16, 8, 4, 2, 1):
        bits ^= bits >> shift
    return bits & 1


class CausalBandit(Model):
    """Each arm sets some variables of a causal diagram, after Lee and Bareinboim (2018).

    Variables are 0 or 1. Left alone, each is the exclusive-or of its parents, of the hidden coin
    on each `<->` edge that touches it, and of a biased coin of its own. Setting a variable cuts it
    off from all of these. Setting the reward's parents can then be worse than setting something
    further back: in the default diagram, x cancels the hidden coin in the reward only if it is
    left free to follow that coin.

    An agent is told the diagram, and not the coins. The one observation, `diagram`, is a category
    whose only level is the text of the edges: `spaces.categories["diagram"][0]`. The variables'
    values come back as feedback, causes first. In that order, digit j of the action in base 3,
    `action // 3**j % 3`, is 0 to leave variable j alone, 1 to set it to 0, and 2 to set it to 1.
    So action 0 only watches, and the logging policy favours it.

    Truth is in closed form.
    """

    diagram: str = parameter(
        "z -> x, x -> reward, x <-> reward",
        "Edges among the reward and at most six variables; `<->` is a hidden common cause.",
    )
    overlap: float | None = optional_overlap("0.5/actions")
    instance: Instance = 0

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        checked_overlap(self.least_chance, self.actions)
        return self

    @cached_property
    def structure(self) -> Diagram:
        return parse(self.diagram)

    @property
    def actions(self) -> int:
        return 3 ** len(self.structure.settable)

    @property
    def least_chance(self) -> float:
        return 0.5 / self.actions if self.overlap is None else self.overlap

    @property
    def hidden_count(self) -> int:
        return len(self.structure.confounders)

    @cached_property
    def mechanisms(self) -> Mechanisms:
        settable, confounders, arrows, _ = self.structure
        nodes, rng = [*confounders, *settable, "reward"], np.random.default_rng(self.instance)
        parents = np.zeros(len(nodes), np.int64)
        for cause, effect in arrows:
            parents[nodes.index(effect)] |= 1 << nodes.index(cause)
        # Roots are near fair and the rest near certain, so that effects survive a long path.
        faithful = np.abs(rng.integers(2, size=len(nodes)) - rng.uniform(0.05, 0.15, len(nodes)))
        flips = np.where(parents == 0, rng.uniform(0.35, 0.65, len(nodes)), faithful)
        settings = np.full((self.actions, len(nodes)), -1)
        digits = np.arange(self.actions)[:, None] // 3 ** np.arange(len(settable)) % 3
        settings[:, len(confounders) : -1] = digits - 1
        return Mechanisms(parents, flips, settings)

    @cached_property
    def mean_rewards(self) -> Array:
        """The reward is the parity of the coins and settings with an odd number of paths to it."""
        parents, flips, settings = self.mechanisms
        odd = np.zeros(settings.shape, bool)
        odd[:, -1] = True
        for node in reversed(range(len(flips))):
            passes = odd[:, node] & (settings[:, node] < 0)
            odd ^= np.outer(passes, parents[node] >> np.arange(len(flips)) & 1).astype(bool)
        chances = np.where(settings < 0, flips, settings)
        return (1 - np.prod(1 - 2 * chances * odd, axis=1)) / 2

    def variables(self) -> dict[str, Role]:
        hidden = dict.fromkeys(self.structure.confounders, Role.HIDDEN)
        seen = dict.fromkeys(self.structure.settable, Role.FEEDBACK)
        return {"diagram": Role.OBSERVED} | hidden | seen

    @cached_property
    def spaces(self) -> Spaces:
        categories = {"diagram": (self.structure.text,)}
        return Spaces(("diagram",), self.actions, states=1, categories=categories)

    def start(self, state: Array, noise: int) -> None:
        for node in range(self.hidden_count):
            state[1 + node] = uniform(noise, node) < self.mechanisms.flips[node]

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array:
        return states

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        action = favour(0, self.actions, self.least_chance, uniform(noise, 0))
        return action, self.least_chance + (action == 0) * (1 - self.actions * self.least_chance)

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        parents, flips, settings = self.mechanisms
        values, value = 0, 0
        for node in range(self.hidden_count):
            values |= int(state[1 + node]) << node
        for node in range(self.hidden_count, len(flips)):
            natural = _parity(values & parents[node]) ^ (uniform(noise, node) < flips[node])
            value = natural if settings[action, node] < 0 else settings[action, node]
            values |= value << node
            if node < len(flips) - 1:
                state[1 + node] = value
        return 1.0 * value, True

    def assumptions(self) -> frozenset[Assumption]:
        return bandit_assumptions(
            randomised=True, linear=True, logistic=True, overlap=self.least_chance > 0
        )

    def graph(self) -> list[tuple[str, str]]:
        return edges(["action"], *self.structure.settable) + self.structure.arrows

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances = blind_probabilities(policy, self.spaces)
        return None if chances is None else float(chances @ self.mean_rewards)

    def exact_optimum(self, gamma: float, horizon: float) -> float:
        return self.mean_rewards.max()

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        return self.mean_rewards[action]
