"""The two simulations of Shi, Zhu, Ye, Luo, Zhu and Song (2024)."""

import math
from typing import Any

import numpy as np
from scipy import special

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.model import Gamma, Horizon, Model, parameter
from cdm_envs.core.noise import normal
from cdm_envs.core.role import Role
from cdm_envs.envs.closed_forms import expit
from cdm_envs.envs.coins import coin, toss
from cdm_envs.envs.dials import Confounding
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Outcomes, Situations, Tables

CONFOUNDER, MEDIATOR = -2, -1
ROLES = {"confounder": Role.HIDDEN, "mediator": Role.MEDIATOR}


def _action_logit(level: Any, confounder: Any, confounding: float) -> Any:
    return 0.1 * level + 0.9 * confounding * confounder


def _mediator_logit(level: Any, action: Any) -> Any:
    return 0.1 * level + 0.9 * (action - 0.5)


def _response(level: Any, mediator: Any, confounder: Any) -> Any:
    return 0.5 * (confounder == 1) * (level + mediator) - 0.1 * level


def _level(state: Array, features: int) -> float:
    total = 0.0
    for j in range(features):
        total += state[j]
    return total


def _respond(state: Array, features: int, action: int, noise: int) -> float:
    """Moves the continuous state on, and returns the reward. The action moves only the mediator."""
    level, hidden = _level(state, features), state[CONFOUNDER]
    mediator = coin(noise, 5, expit(_mediator_logit(level, action)))
    for j in range(features):
        state[j] = _response(state[j], mediator, hidden) + math.sqrt(0.1) * normal(noise, j)
    state[CONFOUNDER], state[MEDIATOR] = 2 * coin(noise, 0, 0.5) - 1, mediator
    return _response(level, mediator, hidden) + 0.1 * normal(noise, features)


def target(observations: Array) -> Array:
    """The paper's target policy."""
    treats = special.expit(0.3 * observations.reshape(len(observations), -1).sum(axis=1))
    return np.column_stack([1 - treats, treats])


def two_coins(chance: Array, paid: Array, reached: Array) -> Array:
    """The chance of a reward and a next state that are independent coins with the same bias."""
    return np.where(paid, chance, 1 - chance) * np.where(reached, chance, 1 - chance)


class _MediatorToy(Model):
    confounding: Confounding = 1.0
    horizon: Horizon = 20
    gamma: Gamma = 0.9

    def policies(self) -> dict[str, Any]:
        return {"target": target}

    def assumptions(self) -> frozenset[Assumption]:
        held = STANDARD | {Assumption.MEDIATOR}
        held |= {Assumption.UNCONFOUNDED_MEDIATOR, Assumption.MEDIATOR_OVERLAP}
        return held - {Assumption.UNCONFOUNDED} if self.confounding else held

    def graph(self) -> list[tuple[str, str]]:
        edges = [("state", "action"), ("state", "mediator"), ("action", "mediator")]
        edges += [("confounder", "action")] * bool(self.confounding)
        causes = ("state", "confounder", "mediator")
        return edges + [(cause, to) for cause in causes for to in ("reward", "next_state")]


class MediatorToy(_MediatorToy, FiniteModel):
    """Shi et al.'s two-state confounded MDP, in which a mediator identifies every value.

    From Shi, Zhu, Ye, Luo, Zhu and Song (2024), "Off-policy confidence interval estimation with
    confounded Markov decision process". A hidden U is a fair ±1, drawn afresh each step. The log's
    action is 1 with chance expit(0.1 S + 0.9 U), where ``confounding`` scales the 0.9, and the
    mediator M is 1 with chance expit(0.1 S + 0.9 (A - ½)). The reward is 10, and independently the
    next state is 1, with chance expit(½ [U = 1] (S + M) - 0.1 S).

    ``target`` is the paper's policy, which takes action 1 with chance expit(0.3 S). Its published
    value, 55.0559, is for ``horizon=math.inf``. Constant policies show the bias far better.

    Truth is exact, by dynamic programming.
    """

    def build_tables(self) -> Tables:
        state, hidden = np.indices((2, 2))
        columns = {"confounder": 2 * hidden - 1}
        situations = Situations(state=state, observation=state, probability=0.5, columns=columns)
        treats = special.expit(_action_logit(state, 2 * hidden - 1, self.confounding))

        state, hidden, action, mediator, paid, reached = np.indices((2,) * 6)
        mediated = special.expit((2 * mediator - 1) * _mediator_logit(state, action))
        chance = special.expit(_response(state, mediator, 2 * hidden - 1))
        outcomes = Outcomes(
            situation=2 * state + hidden,
            action=action,
            probability=mediated * two_coins(chance, paid, reached),
            next_state=reached,
            reward=10.0 * paid,
            columns={"mediator": mediator},
        )
        return Tables(np.full(2, 0.5), np.stack([1 - treats, treats], -1), outcomes, situations)

    def roles(self) -> dict[str, Role]:
        return dict(ROLES)


class ContinuousMediatorToy(_MediatorToy):
    """Shi et al.'s confounded MDP with a continuous state and a valid mediator.

    The action, the mediator M, the hidden U and ``target`` are those of ``MediatorToy``, with the
    sum z of the state's entries in place of S. With h = ½ [U = 1], the reward has mean
    h (z + M) - 0.1 z and standard deviation 0.1. Each entry S moves to h (S + M) - 0.1 S, plus
    normal noise of variance 0.1. Entries start normal with standard deviation 0.1. The paper's
    values are for ``horizon=math.inf``, with 1 and 3 features.

    Truth is Monte Carlo.
    """

    features: int = parameter(1, "Length of the state.", 1, 100)

    def variables(self) -> dict[str, Role]:
        return {f"s{j}": Role.OBSERVED for j in range(self.features)} | ROLES

    def start(self, state: Array, noise: int) -> None:
        for j in range(self.features):
            state[j] = 0.1 * normal(noise, j)
        state[CONFOUNDER] = 2 * coin(noise, 0, 0.5) - 1

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array:
        return states

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        level = _level(state, self.features)
        return toss(noise, expit(_action_logit(level, state[CONFOUNDER], self.confounding)))

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        return _respond(state, self.features, action, noise), False

    def crossed_step(
        self, state: Array, action: int, mediated: int, t: int, noise: int
    ) -> tuple[float, bool]:
        return _respond(state, self.features, mediated, noise), False
