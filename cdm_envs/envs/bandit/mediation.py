"""A treatment that works directly and through a random graph of mediators."""

import math
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.effects import (
    ConditionalEffect,
    EffectOnTreated,
    NaturalDirectEffect,
    NaturalIndirectEffect,
)
from cdm_envs.core.model import Instance, Model, parameter
from cdm_envs.core.noise import normal, uniform
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Question
from cdm_envs.core.role import Role
from cdm_envs.envs.bandit.shared import (
    bandit_assumptions,
    change_of_action,
    conditional_effects,
    edges,
)
from cdm_envs.envs.coins import clipped, toss
from cdm_envs.envs.dials import Confounding, Overlap

_PILOT_ROWS = 20_000
_USUAL_OVERLAP = 0.1
_UNIT_UNIFORM_WIDTH = math.sqrt(12)


class Equations(NamedTuple):
    """Rows are the nodes: the confounders, the mediators as they are named, and the reward."""

    linear: bool
    gaussian: bool
    order: Array
    """The mediators' nodes, causes first."""
    weights: Array
    """``[effect, cause]``."""
    doses: Array
    """The action's coefficient."""
    intercepts: Array
    spreads: Array
    steering: Array
    """The confounders' coefficients in the logging policy's logit."""


def _bend(x: Any) -> Any:
    """Bounded, so that long chains keep light tails, and neither odd nor even."""
    return (1.5 * x + 2) / (1 + x * x)


def _shock(e: Equations, noise: int, node: int) -> float:
    return normal(noise, node) if e.gaussian else _UNIT_UNIFORM_WIDTH * (uniform(noise, node) - 0.5)


def _value(e: Equations, state: Array, node: int, action: int, shock: float) -> float:
    value = e.intercepts[node] + e.doses[node] * action + e.spreads[node] * shock
    for cause in range(len(e.doses) - 1):
        value += e.weights[node, cause] * (state[cause] if e.linear else _bend(state[cause]))
    return value


def _respond(e: Equations, state: Array, action: int, mediated: int, noise: int) -> float:
    for node in e.order:
        state[node] = _value(e, state, node, mediated, _shock(e, noise, node))
    return _value(e, state, len(e.doses) - 1, action, state[-1])


class Mediation(Model):
    """A binary treatment that moves the reward directly, and through a random graph of mediators.

    Independent confounders cause the treatment, the mediators and the reward. The mediators cause
    one another in an order that their names do not show. Each edge is present with probability
    `density`, but there is always a confounder of treatment and reward, a direct effect, and a
    path through a mediator. Each variable is a weighted sum of its causes plus noise. With
    `linear=False` each cause but the treatment first passes through (1.5 x + 2)/(1 + x²).

    Under the default logging policy every variable but the treatment has mean 0 and variance 1,
    to about 0.02, so scales do not give the causal order away (Reisach, Seiler and Weichwald,
    2021). Coefficients do not change with the dials. With `confounding` the logging policy also
    follows the reward's noise, the hidden `luck`; `overlap` clips its probabilities.

    Natural effects move all the mediators together. The direct effect is always in closed form.
    When linear, so are the indirect effect and the values of fixed treatments; the rest is Monte
    Carlo.
    """

    confounders: int = parameter(2, "Number of observed confounders.", 1, 50)
    mediators: int = parameter(4, "Number of mediators.", 1, 100)
    density: float = parameter(0.4, "Probability of each possible edge.", 0, 1)
    linear: bool = parameter(True, "Whether each variable is linear in its causes.")
    noise: Literal["gaussian", "uniform"] = parameter("gaussian", "The noises' distribution.")
    overlap: Overlap = _USUAL_OVERLAP
    confounding: Confounding = 0.0
    instance: Instance = 0

    @cached_property
    def equations(self) -> Equations:
        rng, first = np.random.default_rng(self.instance), self.confounders
        nodes = first + self.mediators + 1

        def coefficients(*shape: int) -> Array:
            present = rng.random(shape) < self.density
            return present * rng.choice([-1, 1], shape) * rng.uniform(0.5, 1, shape)

        order = first + rng.permutation(self.mediators)
        rank = np.argsort([*range(first), *order, nodes - 1])
        weights = coefficients(nodes, nodes) * (rank[:, None] > rank)
        doses, steering = 2 * coefficients(nodes), coefficients(first)
        weights[:first], doses[:first] = 0, 0
        carrier = rng.choice(order)
        steering[0], weights[-1, 0], weights[-1, carrier] = rng.uniform(0.5, 1, 3)
        doses[carrier], doses[-1] = rng.uniform(1, 2, 2)
        steering /= np.linalg.norm(steering)
        gaussian, blank = self.noise == "gaussian", (np.zeros(nodes), np.ones(nodes))
        equations = Equations(self.linear, gaussian, order, weights, doses, *blank, steering)
        _standardise(equations, rng)
        return equations

    @cached_property
    def reduced_form(self) -> Array:
        """When linear: the total effect on the reward of adding 1 to each node."""
        weights = self.equations.weights
        return np.linalg.inv(np.eye(len(weights)) - weights)[-1]

    @cached_property
    def total_effect(self) -> float:
        return float(self.reduced_form @ self.equations.doses)

    @cached_property
    def untreated_mean(self) -> float:
        return float(self.reduced_form @ self.equations.intercepts)

    def variables(self) -> dict[str, Role]:
        confounders = {f"x{j}": Role.OBSERVED for j in range(self.confounders)}
        mediators = {f"m{j}": Role.MEDIATOR for j in range(self.mediators)}
        return confounders | mediators | {"luck": Role.HIDDEN if self.confounding else Role.SCRATCH}

    def start(self, state: Array, noise: int) -> None:
        for node in range(self.confounders):
            state[node] = _shock(self.equations, noise, node)
        state[-1] = _shock(self.equations, noise, self.confounders)

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array:
        return states

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        logit = 0.0
        for node in range(self.confounders):
            logit += self.equations.steering[node] * state[node]
        logit += self.confounding * (2 * state[-1] - logit)
        return toss(noise, clipped(1 / (1 + math.exp(-logit)), self.overlap))

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        return _respond(self.equations, state, action, action, noise), True

    def crossed_step(
        self, state: Array, action: int, mediated: int, t: int, noise: int
    ) -> tuple[float, bool]:
        return _respond(self.equations, state, action, mediated, noise), True

    def hides_propensity(self) -> bool:
        return self.confounding > 0 and self.overlap < 0.5

    def assumptions(self) -> frozenset[Assumption]:
        holds = {
            Assumption.UNCONFOUNDED_MEDIATOR: True,
            Assumption.MEDIATOR_OVERLAP: self.noise == "gaussian",
            Assumption.CAUSALLY_SUFFICIENT: not self.hides_propensity(),
            Assumption.LINEAR_EQUATIONS: self.linear,
            Assumption.CURVED_EQUATIONS: not self.linear,
            Assumption.NON_GAUSSIAN: self.noise != "gaussian",
        }
        return frozenset(name for name, held in holds.items() if held) | bandit_assumptions(
            randomised=self.overlap == 0.5, linear=self.linear, confounded=self.hides_propensity()
        )

    def graph(self) -> list[tuple[str, str]]:
        e, names = self.equations, [*list(self.variables())[:-1], "reward"]
        graph = [(names[cause], names[effect]) for effect, cause in np.argwhere(e.weights)]
        graph += [("action", names[node]) for node in np.flatnonzero(e.doses)]
        if self.overlap < 0.5 and self.confounding < 1:
            graph += [(names[node], "action") for node in np.flatnonzero(e.steering)]
        return graph + (edges(["luck"], "action", "reward") if self.hides_propensity() else [])

    def exact_answer(self, question: Question) -> float | Array | None:
        if isinstance(question, ConditionalEffect) and self.linear:
            return conditional_effects(self, question)
        if not isinstance(question, NaturalDirectEffect | NaturalIndirectEffect | EffectOnTreated):
            return None
        change, direct = change_of_action(question, self.spaces), self.equations.doses[-1]
        if change is None:
            return None
        if isinstance(question, NaturalDirectEffect):
            return change * direct
        if not self.linear:
            return None
        return change * (self.total_effect - direct * isinstance(question, NaturalIndirectEffect))

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances = policy.constant_probabilities(self.spaces) if self.linear else None
        return None if chances is None else self.untreated_mean + chances[1] * self.total_effect

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        return self.untreated_mean + max(self.total_effect, 0) if self.linear else None

    @property
    def knows_action_values(self) -> bool:
        return self.linear

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        mean = self.untreated_mean + action * self.total_effect
        for node in range(self.confounders):
            mean += self.reduced_form[node] * state[node]
        return mean


def _standardise(e: Equations, rng: np.random.Generator) -> None:
    """Shift and scale each equation in turn, by a pilot sample's mean and standard deviation."""
    shape, confounders = (len(e.doses), _PILOT_ROWS), len(e.steering)
    flat = _UNIT_UNIFORM_WIDTH / 2
    shocks = rng.normal(size=shape) if e.gaussian else rng.uniform(-flat, flat, shape)
    chances = 1 / (1 + np.exp(-e.steering @ shocks[:confounders]))
    actions = rng.random(_PILOT_ROWS) < chances.clip(_USUAL_OVERLAP, 1 - _USUAL_OVERLAP)
    causes = shocks.copy() if e.linear else _bend(shocks)
    for node in (*e.order, -1):
        values = e.weights[node] @ causes + e.doses[node] * actions + shocks[node]
        mean, spread = values.mean(), values.std()
        e.weights[node] /= spread
        e.doses[node] /= spread
        e.intercepts[node], e.spreads[node] = -mean / spread, 1 / spread
        values = (values - mean) / spread
        causes[node] = values if e.linear else _bend(values)
