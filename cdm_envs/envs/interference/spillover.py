"""Units on a network, each affected by its neighbours' treatments."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import model_validator
from scipy.special import ndtr

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.model import ROUND_MEANS, Horizon
from cdm_envs.core.noise import normal, uniform
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.question import Question
from cdm_envs.core.role import Role
from cdm_envs.envs import dials
from cdm_envs.envs.dials import drift_at
from cdm_envs.envs.interference.networks import NetworkModel
from cdm_envs.envs.interference.unit_effects import high_and_low, sum_of_arms

RISK, BENEFIT, REACH, LUCK, ACTION, CHANCE, REWARD, MEAN, BEST = range(9)


class Coefficients(NamedTuple):
    direct: float
    slope: float
    """How the direct effect grows with ``benefit``."""
    spillover: float
    reach: Array
    starts: Array
    """Where each unit's neighbours begin in ``neighbours``."""
    neighbours: Array


def _draw_covariates(state: Array, noise: int) -> None:
    for unit in range(len(state)):
        state[unit, RISK] = normal(noise, 3 * unit)
        state[unit, BENEFIT] = normal(noise, 3 * unit + 1)
        state[unit, LUCK] = normal(noise, 3 * unit + 2)


def _strength(t: Any, drift: float, change_point: int, horizon: int) -> Any:
    """What every effect is multiplied by at step ``t``."""
    return 1 - 2 * drift_at(t, drift, change_point, horizon)


class Interference(NetworkModel):
    """Units on a network, where treating one costs it something and helps its neighbours.

    A unit's reward is ``risk + action * (direct + slope * benefit) + spillover * share`` plus
    standard normal ``luck``, where ``share`` is the share of its neighbours that are treated (0 if
    it has none). ``instance`` draws the network and the coefficients: ``direct`` is near -0.5,
    ``slope`` near 1, and ``spillover`` near ``interference``. So at the defaults, treating everyone
    helps, while a method that ignores the network finds the direct effect and says that it harms.

    Each unit sees its ``risk`` and ``benefit``, standard normals that are drawn afresh at every
    step, and its ``reach``: the total that treating it adds to other units' shares. Its ``luck`` is
    hidden, and nothing carries over between steps or episodes but the network. The logging policy
    treats units independently, more often at high risk and, under ``confounding``, in good luck.
    Over a longer horizon, ``drift`` shrinks every effect: to nothing at 0.5, and to its opposite
    at 1.

    The built-in networks are a ``ring`` (2 neighbours), a square ``lattice`` (up to 4), ``random``
    links (3 on average), a ``small-world`` (4 on average), ``clusters`` (cliques of 4 units) and a
    ``scale-free`` tree (2 on average, with hubs). In your own matrix, dense or sparse, a 1 at
    ``[i, j]`` means that j affects i. A networkx graph's units are its nodes in order; an arrow
    points at the unit affected, and edge weights are not read.

    Values are means over units. They are in closed form for policies that ignore what they see,
    such as ``high`` and ``low`` (70% and 30% treated), and otherwise Monte Carlo; so are direct,
    spillover and total effects. The optimum and regret are exact. The policy ``best`` attains the
    optimum by treating where ``direct + slope * benefit + spillover * reach``, after any drift, is
    positive, and an agent that sees every unit can do no better. ``selfish`` drops the last term.
    """

    interference: dials.Interference = 1.0
    overlap: dials.Overlap = 0.3
    confounding: dials.Confounding = 0.0
    drift: dials.Drift = 0.0
    change_point: dials.ChangePoint = 0
    horizon: Horizon = 1

    @model_validator(mode="after")
    def _check_drift(self) -> Self:
        dials.check_change_point(self.change_point, self.horizon)
        return self

    @cached_property
    def coefficients(self) -> Coefficients:
        network = self.adjacency()
        direct, slope, spillover = np.random.default_rng(self.instance).uniform(0.9, 1.1, 3)
        return Coefficients(
            direct=-direct / 2,
            slope=slope,
            spillover=spillover * self.interference,
            reach=network.T @ (1 / np.maximum(np.diff(network.indptr), 1)),
            starts=network.indptr,
            neighbours=network.indices,
        )

    def variables(self) -> dict[str, Role]:
        observed = dict.fromkeys(("risk", "benefit", "reach"), Role.OBSERVED)
        scratch = dict.fromkeys(("chosen", "chance", "paid"), Role.SCRATCH)
        return observed | {"luck": Role.HIDDEN} | scratch | ROUND_MEANS

    def start(self, state: Array, noise: int) -> None:
        _draw_covariates(state, noise)
        for unit in range(len(state)):
            state[unit, REACH] = self.coefficients.reach[unit]

    def behave(self, state: Array, t: int, noise: int) -> tuple[Array, Array]:
        for unit in range(len(state)):
            score = state[unit, RISK] + self.confounding * state[unit, LUCK]
            chance = self.overlap + (1 - 2 * self.overlap) / (1 + math.exp(-2 * score))
            treated = uniform(noise, unit) >= 1 - chance
            state[unit, ACTION] = treated
            state[unit, CHANCE] = chance if treated else 1 - chance
        return state[:, ACTION], state[:, CHANCE]

    def step(self, state: Array, action: Array, t: int, noise: int) -> tuple[Array, bool]:
        c = self.coefficients
        strength = _strength(t, self.drift, self.change_point, self.horizon)
        for unit in range(len(state)):
            first, last, treated = c.starts[unit], c.starts[unit + 1], 0
            for link in range(first, last):
                treated += action[c.neighbours[link]]
            own = c.direct + c.slope * state[unit, BENEFIT]
            effect = action[unit] * own + c.spillover * treated / max(last - first, 1)
            state[unit, REWARD] = state[unit, RISK] + strength * effect + state[unit, LUCK]
            # Crediting each spillover to the unit that caused it leaves the total as it is.
            gain = strength * (own + c.spillover * c.reach[unit])
            state[unit, MEAN] = state[unit, RISK] + action[unit] * gain
            state[unit, BEST] = state[unit, RISK] + max(gain, 0.0)
        _draw_covariates(state, noise)
        return state[:, REWARD], False

    def assumptions(self) -> frozenset[Assumption]:
        interferes = self.interference > 0 and self.adjacency().nnz > 0
        drifts = self.drift > 0 and self.horizon > 1
        holds = {
            Assumption.UNCONFOUNDED: self.confounding == 0 or self.overlap == 0.5,
            Assumption.OVERLAP: self.overlap > 0,
            Assumption.MARKOV: not drifts,
            Assumption.NETWORK_MARKOV: not drifts,
            Assumption.STATIONARY: not drifts,
            Assumption.NO_INTERFERENCE: not interferes,
            Assumption.LINEAR: not (interferes or drifts),
            Assumption.EXPOSURE: True,
            Assumption.MEAN_FIELD: True,
            Assumption.PARTIAL_INTERFERENCE: self.is_cliques,
            Assumption.INDEPENDENT_ASSIGNMENT: True,
        }
        return frozenset(assumption for assumption, held in holds.items() if held)

    def graph(self) -> list[tuple[str, str]]:
        edges = [(cause, "reward") for cause in ("risk", "benefit", "luck", "action")]
        others = [("neighbours' actions", "reward")]
        if self.overlap < 0.5:
            edges += [("risk", "action")] + [("luck", "action")] * (self.confounding > 0)
            others += [("neighbours' risk", "neighbours' actions")]
        return edges + others if self.interference else edges

    def policies(self) -> dict[str, Any]:
        c, timing = self.coefficients, (self.drift, self.change_point, self.horizon)
        return {
            "best": Threshold(c.direct, c.slope, c.spillover, timing),
            "selfish": Threshold(c.direct, c.slope, 0.0, timing),
            **high_and_low(),
        }

    def _discounted_strengths(self, gamma: float, horizon: float) -> Array:
        """The strength in each phase of the drift, times its steps' discounted count."""
        extents, counts = dials.drift_phases(self, gamma, horizon)
        return counts * (1 - 2 * extents)

    def _value(self, policy: Policy, own: int | None, gamma: float, horizon: float) -> float | None:
        """The policy's value, or that of taking action ``own`` among units that follow it."""
        chances, c = policy.constant_probabilities(self.spaces), self.coefficients
        if chances is None:
            return None
        direct = c.direct * (chances[1] if own is None else own)
        gain = direct + chances[1] * c.spillover * c.reach.mean()
        return float(gain * self._discounted_strengths(gamma, horizon).sum())

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        return self._value(policy, None, gamma, horizon)

    def exact_answer(self, question: Question) -> float | None:
        return sum_of_arms(
            question, lambda others, own: self._value(others, own, *question.timing(self))
        )

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        # The total reward is a sum of each treated unit's gain, which is normal. Take each gain's
        # positive part, or its negative part where drift has reversed it.
        c, strengths = self.coefficients, self._discounted_strengths(gamma, horizon)
        z = (c.direct + c.spillover * c.reach) / c.slope
        positive = c.slope * np.mean(z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
        negative = c.slope * z.mean() - positive
        return float(np.maximum(strengths * positive, strengths * negative).sum())


@dataclass(repr=False)
class Threshold(Policy):
    """Treats the units whose gain, by these coefficients, is positive."""

    direct: float
    slope: float
    spillover: float
    timing: tuple[float, int, int]
    """The model's drift, change point and horizon."""

    def decide(self, seen: Seen) -> Array:
        gain = self.direct + self.slope * seen["benefit"] + self.spillover * seen["reach"]
        return (gain * _strength(seen.t, *self.timing) > 0).astype(np.int64)
