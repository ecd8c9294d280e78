"""A two-stage vaccine trial in clusters, with herd effects."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import model_validator
from scipy.sparse import csr_array
from scipy.special import comb

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import ROUND_MEANS, Model, parameter
from cdm_envs.core.noise import uniform
from cdm_envs.core.policies import LoggingPolicy, as_policy
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.question import Question
from cdm_envs.core.role import Role
from cdm_envs.envs import dials
from cdm_envs.envs.interference.networks import cliques
from cdm_envs.envs.interference.unit_effects import high_and_low, sum_of_arms

FRAIL, SIZE, CLUSTER, COVERAGE, CAUTIOUS, ACTION, CHANCE, REWARD, MEAN, BEST = range(10)
_RISKS = np.array([0.25, 0.65])
"""The chance of infection for the robust and the frail, where no one is vaccinated."""
_FRAIL_SHARE = 0.4
_SHARES = np.array([1 - _FRAIL_SHARE, _FRAIL_SHARE])
_HERD = 1.5
_MOST_LINKS = 50_000_000


def _passed_on(interference: float, size: Any) -> Any:
    """What each vaccinated person multiplies the risk of the cluster's others by."""
    return np.exp(-_HERD * interference / np.maximum(size - 1, 1))


def frail(observations: Array) -> Array:
    return observations[:, FRAIL].astype(np.int64)


class Vaccination(Model):
    """A two-stage vaccine trial in clusters, where the vaccinated shield those around them.

    People live in clusters of ``cluster_size``, in order; the last may be smaller. Each sees their
    cluster's ``size`` and whether they are ``frail``, as 40% are. With no one vaccinated, the frail
    are infected with chance 0.65 and the rest with 0.25. A person's own dose removes a share
    ``efficacy`` of that risk. Others' doses multiply it by ``exp(-1.5 * interference * share)``,
    where ``share`` is the share of them who are vaccinated. The reward is 1 for staying well, less
    ``cost`` for a dose. Half of all people are ``cautious``, which is hidden: it halves their risk,
    and the rest bear half as much again.

    The trial has two stages (Hudgens and Halloran, 2008). A fair coin gives each cluster a
    ``coverage`` of ``overlap`` or ``1 - overlap``. Each person is then vaccinated with that chance,
    independently, where the paper fixes the number of doses. The log holds each person's
    ``cluster`` and ``coverage``, and the propensity given that coverage. A cluster's propensities
    multiply to the chance of its actions given its coverage, though the actions are dependent
    without it. Under ``confounding``, people stray from the trial: the cautious towards the higher
    coverage and the rest towards the lower.

    Values, and direct, spillover and total effects, are in closed form for every policy without
    memory. ``high`` and ``low`` vaccinate 70% and 30%, and ``frail`` the frail. The optimum and
    regret are exact, and are those of a planner who sees the whole cluster. People who each see
    only themselves cannot always match it.
    """

    units: int = parameter(40, "Number of people.", 2, 10**7)
    cluster_size: int = parameter(4, "People in each cluster.", 2, 1000)
    efficacy: float = parameter(0.6, "Share of a person's own risk that a dose removes.", 0, 1)
    cost: float = parameter(0.15, "Cost of a dose, where an infection costs 1.", 0)
    interference: dials.Interference = 1.0
    overlap: dials.Overlap = 0.3
    confounding: dials.Confounding = 0.0

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.units * self.cluster_size > _MOST_LINKS:
            raise InputError(f"units times cluster_size must be at most {_MOST_LINKS:,}")
        return self

    @cached_property
    def _links(self) -> csr_array:
        return cliques(self.units, self.cluster_size)

    def adjacency(self) -> csr_array:
        return self._links

    def variables(self) -> dict[str, Role]:
        return {
            **dict.fromkeys(("frail", "size"), Role.OBSERVED),
            **dict.fromkeys(("cluster", "coverage"), Role.COVARIATE),
            "cautious": Role.HIDDEN,
            **dict.fromkeys(("chosen", "chance", "paid"), Role.SCRATCH),
            **ROUND_MEANS,
        }

    def start(self, state: Array, noise: int) -> None:
        for unit in range(len(state)):
            cluster = unit // self.cluster_size
            high = uniform(noise, 3 * cluster) < 0.5
            state[unit, CLUSTER] = cluster
            state[unit, SIZE] = min(self.cluster_size, len(state) - cluster * self.cluster_size)
            state[unit, COVERAGE] = 1 - self.overlap if high else self.overlap
            state[unit, FRAIL] = uniform(noise, 3 * unit + 1) < _FRAIL_SHARE
            state[unit, CAUTIOUS] = uniform(noise, 3 * unit + 2) < 0.5

    def behave(self, state: Array, t: int, noise: int) -> tuple[Array, Array]:
        for unit in range(len(state)):
            wish = 1 - self.overlap if state[unit, CAUTIOUS] else self.overlap
            chance = state[unit, COVERAGE] + self.confounding * (wish - state[unit, COVERAGE])
            treated = uniform(noise, unit) >= 1 - chance
            state[unit, ACTION] = treated
            state[unit, CHANCE] = chance if treated else 1 - chance
        return state[:, ACTION], state[:, CHANCE]

    def step(self, state: Array, action: Array, t: int, noise: int) -> tuple[Array, bool]:
        for first in range(0, len(state), self.cluster_size):
            last, doses, frail = min(first + self.cluster_size, len(state)), 0, 0
            for unit in range(first, last):
                doses, frail = doses + action[unit], frail + int(state[unit, FRAIL])
            passed = _passed_on(self.interference, last - first)
            undosed = passed**doses
            dosed = (1 - self.efficacy) * undosed / passed
            best = self.best_rewards[int(last - first < self.cluster_size), frail]
            for unit in range(first, last):
                risk = _RISKS[int(state[unit, FRAIL])] * (dosed if action[unit] else undosed)
                well = uniform(noise, unit) >= risk * (1.5 - state[unit, CAUTIOUS])
                state[unit, REWARD] = well - self.cost * action[unit]
                state[unit, MEAN], state[unit, BEST] = 1 - risk - self.cost * action[unit], best
        return state[:, REWARD], True

    def assumptions(self) -> frozenset[Assumption]:
        unconfounded = self.confounding == 0 or self.overlap == 0.5
        holds = {
            Assumption.UNCONFOUNDED: unconfounded,
            Assumption.RANDOMISED: unconfounded,
            Assumption.OVERLAP: self.overlap > 0,
            Assumption.MARKOV: True,
            Assumption.NETWORK_MARKOV: True,
            Assumption.STATIONARY: True,
            Assumption.NO_INTERFERENCE: self.interference == 0,
            Assumption.LINEAR: self.interference == 0,
            Assumption.EXPOSURE: True,
            Assumption.PARTIAL_INTERFERENCE: True,
            Assumption.INDEPENDENT_ASSIGNMENT: self.overlap == 0.5 or self.confounding == 1,
        }
        return frozenset(assumption for assumption, held in holds.items() if held)

    def graph(self) -> list[tuple[str, str]]:
        edges = [(cause, "reward") for cause in ("frail", "cautious", "action")]
        if self.overlap < 0.5 and self.confounding < 1:
            edges += [("coverage", "action"), ("coverage", "others' actions")]
        edges += [("cautious", "action")] * (self.overlap < 0.5 and self.confounding > 0)
        return edges + [("others' actions", "reward")] * (self.interference > 0)

    def policies(self) -> dict[str, Any]:
        return {**high_and_low(), "frail": as_policy(frail)}

    @property
    def _sizes(self) -> list[tuple[int, float]]:
        """For the full clusters, and any smaller one: their size and share of all people."""
        rest = self.units % self.cluster_size
        full = [(self.cluster_size, 1 - rest / self.units)]
        return [*full, (rest, rest / self.units)] if rest else full

    def _value(self, policy: Policy, own: int | None = None) -> float | None:
        """The policy's value, or that of taking action ``own`` among people who follow it."""
        if policy.has_memory or isinstance(policy, LoggingPolicy):
            return None
        loss = 0.0
        for size, share in self._sizes:
            kinds: Array = np.array([[0, size], [1, size]], self.spaces.observation_dtype)
            chances = policy.probabilities(Seen(self.spaces, kinds, np.zeros(2, np.int64)))[:, 1]
            coverage, dosed = _SHARES @ chances, chances if own is None else own
            herd = (1 - coverage + coverage * _passed_on(self.interference, size)) ** (size - 1)
            loss += (
                share * _SHARES @ (herd * _RISKS * (1 - self.efficacy * dosed) + self.cost * dosed)
            )
        return float(1 - loss)

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        return self._value(policy)

    def exact_answer(self, question: Question) -> float | None:
        return sum_of_arms(question, self._value)

    @cached_property
    def best_rewards(self) -> Array:
        """The best mean reward in a cluster of each of ``_sizes``, by how many in it are frail."""
        best = np.zeros((len(self._sizes), self.cluster_size + 1))
        for row, (size, _) in enumerate(self._sizes):
            frail, doses = np.ogrid[: size + 1, : size + 1]
            # Infections are linear in the frail's doses, so the most or the fewest is best.
            ends = np.array([np.minimum(doses, frail), np.maximum(doses - (size - frail), 0)])
            everyone = _RISKS[0] * (size - frail) + _RISKS[1] * frail
            dosed = _RISKS[0] * (doses - ends) + _RISKS[1] * ends
            passed = _passed_on(self.interference, size)
            infections = passed**doses * (everyone - dosed + dosed * (1 - self.efficacy) / passed)
            best[row, : size + 1] = 1 - (infections + self.cost * doses).min(axis=(0, 2)) / size
        return best

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        value = 0.0
        for (size, share), best in zip(self._sizes, self.best_rewards, strict=True):
            frail = np.arange(size + 1)
            chances = comb(size, frail) * _FRAIL_SHARE**frail * (1 - _FRAIL_SHARE) ** (size - frail)
            value += share * chances @ best[frail]
        return float(value)
