"""Nie and Wager's four set-ups for conditional effects."""

import math
from functools import cached_property
from typing import Literal

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.effects import ConditionalEffect, EffectOnTreated
from cdm_envs.core.model import Model, parameter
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
from cdm_envs.envs.closed_forms import mean_positive_part, normal_cdf, normal_quadrature
from cdm_envs.envs.coins import clipped, toss
from cdm_envs.envs.dials import Confounding, Overlap

A, B, C, D = range(4)
_STEERING = (("x1", "x2"), (), ("x2", "x3"), ("x1", "x2"))


def _propensity(setup: int, x: Array) -> float:
    if setup == A:
        return min(max(math.sin(math.pi * x[0] * x[1]), 0.1), 0.9)
    if setup == B:
        return 0.5
    if setup == C:
        return 1 / (1 + math.exp(x[1] + x[2]))
    return 1 / (1 + math.exp(-x[0]) + math.exp(-x[1]))


def _mean_reward(setup: int, x: Array, action: int) -> float:
    if setup == A:
        base = math.sin(math.pi * x[0] * x[1]) + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2
        effect = (x[0] + x[1]) / 2
    elif setup == B:
        base = max(0.0, x[0] + x[1], x[2]) + max(0.0, x[3] + x[4])
        effect = x[0] + math.log(1 + math.exp(x[1]))
    elif setup == C:
        base, effect = 2 * math.log(1 + math.exp(x[0] + x[1] + x[2])), 1.0
    else:
        treated, untreated = max(0.0, x[0] + x[1] + x[2]), max(0.0, x[3] + x[4])
        base, effect = (treated + untreated) / 2, treated - untreated
    return base + (action - 0.5) * effect


def _mean_of_largest(first: float, second: float) -> float:
    """E max(0, X, Y) for independent centred normals with these variances."""
    return sum(map(math.sqrt, (first, second, first + second))) / math.sqrt(8 * math.pi)


class NieWager(Model):
    """The four set-ups of Nie and Wager (2021), for learners of conditional effects.

    Treatment has probability e(x), and the reward is b(x) + (action - ½) τ(x) plus normal noise.
    Features are uniform on [0, 1] in A and standard normal otherwise; those after x5 do nothing.

    | setup | what is hard | e | τ |
    |---|---|---|---|
    | A | b and e | sin(π x1 x2), clipped to [0.1, 0.9] | (x1 + x2)/2 |
    | B | b and τ, in a trial | ½ | x1 + log(1 + exp x2) |
    | C | b, with strong confounding | expit(-x2 - x3) | 1 |
    | D | unrelated arms | 1/(1 + exp(-x1) + exp(-x2)) | (x1 + x2 + x3)₊ - (x4 + x5)₊ |

    The published designs have both dials at 0. With `confounding` the logging policy also follows
    the reward's noise, the hidden `luck`; `overlap` clips its probabilities.

    Truth is in closed form for conditional effects, the optimum and policies that ignore the
    features, and otherwise Monte Carlo over features, free of reward noise.
    """

    setup: Literal["A", "B", "C", "D"] = parameter("A", "Which of the paper's set-ups.")
    features: int = parameter(6, "Number of features; the paper has 6 and 12.", 5, 1000)
    noise: float = parameter(1.0, "Standard deviation of the reward's noise.", 0, 1000)
    overlap: Overlap = 0.0
    confounding: Confounding = 0.0

    @property
    def design(self) -> int:
        return "ABCD".index(self.setup)

    def variables(self) -> dict[str, Role]:
        observed = {f"x{j + 1}": Role.OBSERVED for j in range(self.features)}
        return observed | {"luck": Role.HIDDEN if self.confounding else Role.SCRATCH}

    def start(self, state: Array, noise: int) -> None:
        for j in range(self.features):
            state[j] = uniform(noise, j) if self.design == A else normal(noise, j)
        state[-1] = normal(noise, self.features)

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array:
        return states

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        chance = _propensity(self.design, state)
        if self.confounding:
            chance += self.confounding * (normal_cdf(state[-1]) - chance)
        return toss(noise, clipped(chance, self.overlap))

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        return _mean_reward(self.design, state, action) + self.noise * state[-1], True

    def hides_propensity(self) -> bool:
        return self.confounding > 0 and self.overlap < 0.5

    def assumptions(self) -> frozenset[Assumption]:
        return bandit_assumptions(
            randomised=self.overlap == 0.5 or (self.design == B and not self.confounding),
            linear=False,
            confounded=self.hides_propensity() and self.noise > 0,
        )

    def graph(self) -> list[tuple[str, str]]:
        graph = edges([*self.spaces.observed[: 3 if self.design == C else 5], "action"], "reward")
        if self.overlap < 0.5 and self.confounding < 1:
            graph += edges(_STEERING[self.design], "action")
        return graph + (edges(["luck"], "action", "reward") if self.hides_propensity() else [])

    @cached_property
    def _means(self) -> tuple[float, float, float]:
        """The means of b, of τ and of τ's positive part."""
        from scipy.special import sici

        z, weights = normal_quadrature()
        half_normal = 1 / math.sqrt(2 * math.pi)
        if self.design == A:
            sine = (np.euler_gamma + math.log(math.pi) - sici(math.pi)[1]) / math.pi
            return sine + 1 / 6 + 3 / 4, 0.5, 0.5
        if self.design == B:
            softplus = np.logaddexp(0, z)
            gains = [mean_positive_part(mean, 1) for mean in softplus]
            base = _mean_of_largest(2, 1) + math.sqrt(2) * half_normal
            return base, float(weights @ softplus), float(weights @ gains)
        if self.design == C:
            return 2 * weights @ np.logaddexp(0, math.sqrt(3) * z), 1.0, 1.0
        treated, untreated = math.sqrt(3) * half_normal, math.sqrt(2) * half_normal
        return (treated + untreated) / 2, treated - untreated, _mean_of_largest(3, 2) - untreated

    def exact_answer(self, question: Question) -> float | Array | None:
        if isinstance(question, ConditionalEffect):
            return conditional_effects(self, question)
        typical = self.design == C or Assumption.RANDOMISED in self.assumptions()
        if not (isinstance(question, EffectOnTreated) and typical):
            return None
        change = change_of_action(question, self.spaces)
        return None if change is None else change * self._means[1]

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances, (base, effect, _) = policy.constant_probabilities(self.spaces), self._means
        return None if chances is None else base + (chances[1] - 0.5) * effect

    def exact_optimum(self, gamma: float, horizon: float) -> float:
        base, effect, gain = self._means
        return base - effect / 2 + gain

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        return _mean_reward(self.design, state, action)
