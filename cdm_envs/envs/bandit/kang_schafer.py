"""Kang and Schafer's test of double robustness."""

import math
from typing import Literal

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.effects import ConditionalEffect, EffectOnTreated
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import Model, parameter
from cdm_envs.core.noise import normal
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Question
from cdm_envs.core.role import Role
from cdm_envs.envs.bandit.shared import bandit_assumptions, edges
from cdm_envs.envs.coins import clipped, toss
from cdm_envs.envs.dials import Overlap

_MEAN = 210.0
_Z = ("z1", "z2", "z3", "z4")


def _mean_outcome(z: Array) -> float:
    return _MEAN + 27.4 * z[0] + 13.7 * (z[1] + z[2] + z[3])


class KangSchafer(Model):
    """Kang and Schafer's (2007) survey, in which those who respond have lower outcomes.

    Four independent standard normals give the outcome, 210 + 27.4 z1 + 13.7 (z2 + z3 + z4) plus
    standard normal noise, and the chance of responding, expit(-z1 + z2/2 - z3/4 - z4/10).
    Responding is action 1. The population's mean, `Value(Always(1))`, is 210; the respondents' is
    200. The log holds the others' outcomes too, so that the action can be read as a treatment
    with no effect and a crude difference of -20.

    With `features="wrong"` the z are hidden, and the analyst sees x1 = exp(z1/2),
    x2 = 10 + z2/(1 + exp z1), x3 = (0.6 + z1 z3/25)³ and x4 = (20 + z2 + z4)². These determine the
    z, so nothing is confounded, but linear and logistic models in them are both wrong.

    The published design has `overlap=0`; a larger value clips the chance of responding. Every
    policy's value is exactly 210.
    """

    features: Literal["right", "wrong"] = parameter(
        "right", "Whether the analyst sees the z, or the transformed x."
    )
    overlap: Overlap = 0.0

    @property
    def transformed(self) -> bool:
        return self.features == "wrong"

    def variables(self) -> dict[str, Role]:
        if not self.transformed:
            return dict.fromkeys(_Z, Role.OBSERVED)
        return {f"x{j}": Role.OBSERVED for j in range(1, 5)} | dict.fromkeys(_Z, Role.HIDDEN)

    def start(self, state: Array, noise: int) -> None:
        z = state[-4:]
        for j in range(4):
            z[j] = normal(noise, j)
        if self.transformed:
            state[0] = math.exp(z[0] / 2)
            state[1] = 10 + z[1] / (1 + state[0] ** 2)
            state[2] = (0.6 + z[0] * z[2] / 25) ** 3
            state[3] = (20 + z[1] + z[3]) ** 2

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array:
        if not self.transformed:
            return states
        x1, x2, x3, x4 = states[:, :4].T
        if not ((x1 > 0) & (x1 != 1) & (x4 >= 0)).all():
            raise InputError("states must have x1 positive and not 1, and x4 not negative")
        z1, z2 = 2 * np.log(x1), (x2 - 10) * (1 + x1**2)
        z3, z4 = 25 * (np.cbrt(x3) - 0.6) / z1, np.sqrt(x4) - 20 - z2
        return np.column_stack([x1, x2, x3, x4, z1, z2, z3, z4])

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        z = state[-4:]
        chance = 1 / (1 + math.exp(z[0] - 0.5 * z[1] + 0.25 * z[2] + 0.1 * z[3]))
        return toss(noise, clipped(chance, self.overlap))

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        return _mean_outcome(state[-4:]) + normal(noise, 0), True

    def assumptions(self) -> frozenset[Assumption]:
        return bandit_assumptions(randomised=self.overlap == 0.5, linear=not self.transformed)

    def graph(self) -> list[tuple[str, str]]:
        graph = edges(_Z, "reward") + (edges(_Z, "action") if self.overlap < 0.5 else [])
        if self.transformed:
            graph += edges(["z1"], "x1", "x2", "x3") + edges(["z2"], "x2", "x4")
            graph += [("z3", "x3"), ("z4", "x4")]
        return graph

    def exact_answer(self, question: Question) -> float | Array | None:
        if isinstance(question, ConditionalEffect):
            return np.zeros(len(question.observations(self.spaces)))
        return 0.0 if isinstance(question, EffectOnTreated) else None

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float:
        policy.constant_probabilities(self.spaces)  # Refuses an action that does not exist.
        return _MEAN

    def exact_optimum(self, gamma: float, horizon: float) -> float:
        return _MEAN

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        return _mean_outcome(state[-4:])
