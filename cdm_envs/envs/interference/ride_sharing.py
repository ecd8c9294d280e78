"""A city's regions over time, competing for the same drivers."""

import math
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import Horizon, parameter
from cdm_envs.core.noise import normal, uniform
from cdm_envs.core.policies import as_policy
from cdm_envs.core.role import Role
from cdm_envs.envs import dials
from cdm_envs.envs.dials import drift_at
from cdm_envs.envs.interference.networks import NETWORKS, NetworkModel
from cdm_envs.envs.interference.unit_effects import high_and_low

DRIVERS, RIDERS, APPEAL, GROUP, EVENT, HELD, SUPPLY, DEMAND, ACTION, CHANCE, REWARD = range(11)
_NEW_DRIVERS, _NEW_RIDERS = 4.0, 6.0
_SPREAD = 0.3
"""The standard deviation of the logarithm of arrivals."""


class City(NamedTuple):
    appeal: Array
    starts: Array
    """Where each region's neighbours begin in ``neighbours``."""
    neighbours: Array
    roads: Array
    """Each link's weight: the same both ways, and at most 1 in all for any region."""
    group: int
    """How many regions, in order, share a coin."""
    hold: int
    """How many steps a toss holds for."""


def _arrive(state: Array, unit: int, growth: float, noise: int) -> None:
    state[unit, EVENT] = normal(noise, 3 * unit + 1)
    usual = _NEW_RIDERS * state[unit, APPEAL] * growth
    state[unit, RIDERS] += usual * math.exp(_SPREAD * normal(noise, 3 * unit))
    state[unit, DRIVERS] += _NEW_DRIVERS * math.exp(_SPREAD * normal(noise, 3 * unit + 2))


class RideSharing(NetworkModel):
    """Regions of a city over time, where a bonus for drivers draws them from next door.

    Each region sees its waiting ``drivers`` and ``riders`` and its fixed ``appeal``, which
    ``instance`` draws. The action is whether to offer drivers a bonus. Then, in each step:

    1. People move along the network, which must be symmetric. Up to a tenth of a region's drivers
       and riders wander next door, and up to 70% of its drivers if the bonus is paid there. All of
       these shares are multiplied by ``interference``.
    2. A bonus brings out 10% more drivers, and a hidden ``event`` scales the demand.
    3. The rides are the lesser of supply and demand. Each pays 1, less ``cost`` under a bonus, and
       that is the reward.
    4. Half of the drivers stay on, and half of the unserved riders keep waiting. New ones arrive,
       about 4 drivers and ``6 * appeal`` riders. A full ``drift`` halves the new riders.

    One region's bonus pays because it takes its neighbours' drivers, so an experiment on single
    regions favours a bonus that loses money when the whole city offers it.

    ``design`` says who shares a coin: each ``unit`` has its own, a ``cluster`` is ``cluster_size``
    regions in order (a row of the default lattice), and a ``switchback`` has one for the city. The
    log's ``group`` column names the coin. It is tossed every ``period`` steps, and favours a bonus
    where the group's riders outnumber its drivers and, under ``confounding``, during events.
    ``overlap=0.5`` makes it fair.

    A propensity is that of one region's action, given the whole city's logged past. It is 1 between
    tosses, so overlap fails if ``period`` is above 1. Within a group, propensities are one chance
    repeated and must not be multiplied: mixed actions never occur there. The logs still support
    policies that are constant within groups and periods, such as ``Always(1)``.

    Values are means over regions. They, and direct, spillover and total effects, are Monte Carlo.
    The optimum is not known, so compare agents by their values. ``shortage`` pays the bonus where
    riders outnumber drivers two to one; ``high`` and ``low`` pay it with chance 0.7 and 0.3.
    """

    units: int = parameter(36, "Number of regions; a network of your own sets it.", 2, 10**7)
    network: Any = parameter("lattice", NETWORKS)
    design: Literal["unit", "cluster", "switchback"] = parameter(
        "unit", "Who shares a coin: unit, cluster or switchback."
    )
    cluster_size: int = parameter(6, "Regions in each group of the cluster design.", 1, 10**7)
    period: int | None = parameter(
        None, "Steps between tosses; by design 1, the whole episode, or 2 for a switchback.", 1
    )
    cost: float = parameter(0.2, "Share of each fare that a bonus costs.", 0, 1)
    interference: dials.Interference = 1.0
    overlap: dials.Overlap = 0.3
    confounding: dials.Confounding = 0.0
    drift: dials.Drift = 0.0
    change_point: dials.ChangePoint = 0
    horizon: Horizon = 4

    @model_validator(mode="after")
    def _check_city(self) -> Self:
        dials.check_change_point(self.change_point, self.horizon)
        network = self.adjacency()
        rows, columns = (network > network.T).nonzero()
        if len(rows):
            raise InputError(
                f"roads run both ways, but network[{rows[0]}, {columns[0]}] is 1 "
                f"and network[{columns[0]}, {rows[0]}] is 0"
            )
        return self

    @cached_property
    def city(self) -> City:
        network = self.adjacency()
        degrees = np.diff(network.indptr)
        group, period = {
            "unit": (1, 1),
            "cluster": (self.cluster_size, self.horizon),
            "switchback": (self.units, 2),
        }[self.design]
        return City(
            appeal=np.random.default_rng(self.instance).uniform(0.7, 1.6, self.units),
            starts=network.indptr,
            neighbours=network.indices,
            roads=1 / np.maximum(degrees.repeat(degrees), degrees[network.indices]),
            group=group,
            hold=self.period or period,
        )

    def variables(self) -> dict[str, Role]:
        scratch = ("held", "supply", "demand", "chosen", "chance", "paid")
        return {
            **dict.fromkeys(("drivers", "riders", "appeal"), Role.OBSERVED),
            "group": Role.COVARIATE,
            "event": Role.HIDDEN,
            **dict.fromkeys(scratch, Role.SCRATCH),
        }

    def start(self, state: Array, noise: int) -> None:
        for unit in range(len(state)):
            state[unit, APPEAL], state[unit, GROUP] = (
                self.city.appeal[unit],
                unit // self.city.group,
            )
            state[unit, DRIVERS] = _NEW_DRIVERS / 2
            _arrive(state, unit, 1.0, noise)

    def behave(self, state: Array, t: int, noise: int) -> tuple[Array, Array]:
        city = self.city
        if t % city.hold:
            for unit in range(len(state)):
                state[unit, CHANCE] = 1.0
            return state[:, HELD], state[:, CHANCE]
        for first in range(0, len(state), city.group):
            last, riders, drivers, events = min(first + city.group, len(state)), 0.0, 0.0, 0.0
            for unit in range(first, last):
                riders += state[unit, RIDERS]
                drivers += state[unit, DRIVERS]
                events += state[unit, EVENT]
            hunch = self.confounding * events / math.sqrt(last - first)
            odds_against = (drivers / riders * math.exp(-hunch)) ** 2
            chance = self.overlap + (1 - 2 * self.overlap) / (1 + odds_against)
            treated = uniform(noise, first) >= 1 - chance
            for unit in range(first, last):
                state[unit, ACTION] = treated
                state[unit, CHANCE] = chance if treated else 1 - chance
        return state[:, ACTION], state[:, CHANCE]

    def step(self, state: Array, action: Array, t: int, noise: int) -> tuple[Array, bool]:
        city = self.city
        for unit in range(len(state)):
            supply, demand = state[unit, DRIVERS], state[unit, RIDERS]
            for link in range(city.starts[unit], city.starts[unit + 1]):
                other, road = city.neighbours[link], self.interference * city.roads[link]
                supply += road * state[other, DRIVERS] * (0.1 + 0.6 * action[unit])
                supply -= road * state[unit, DRIVERS] * (0.1 + 0.6 * action[other])
                demand += road * 0.1 * (state[other, RIDERS] - state[unit, RIDERS])
            state[unit, SUPPLY] = supply * (1 + 0.1 * action[unit])
            state[unit, DEMAND] = demand * math.exp(_SPREAD * state[unit, EVENT])
        growth = 1 - drift_at(t + 1, self.drift, self.change_point, self.horizon) / 2
        for unit in range(len(state)):
            rides = min(state[unit, SUPPLY], state[unit, DEMAND])
            state[unit, REWARD] = rides * (1 - self.cost * action[unit])
            state[unit, DRIVERS] = state[unit, SUPPLY] / 2
            state[unit, RIDERS] = (state[unit, DEMAND] - rides) / 2
            state[unit, HELD] = action[unit]
            _arrive(state, unit, growth, noise)
        return state[:, REWARD], False

    def assumptions(self) -> frozenset[Assumption]:
        alone = self.interference == 0 or self.adjacency().nnz == 0
        steady = self.drift == 0 or self.horizon == 1
        independent = self.city.group == 1
        holds = {
            Assumption.UNCONFOUNDED: self.confounding == 0 or self.overlap == 0.5,
            Assumption.OVERLAP: (
                self.overlap > 0
                and min(self.city.hold, self.horizon) == 1
                and (independent or alone)
            ),
            Assumption.MARKOV: alone and steady,
            Assumption.NETWORK_MARKOV: steady,
            Assumption.STATIONARY: steady,
            Assumption.NO_INTERFERENCE: alone,
            Assumption.MEAN_FIELD: alone or self.horizon == 1,
            # Drivers pass through a neighbour, so with time an action reaches further.
            Assumption.EXPOSURE: alone or self.horizon == 1 or self.is_cliques,
            Assumption.PARTIAL_INTERFERENCE: self.is_cliques and independent,
            Assumption.INDEPENDENT_ASSIGNMENT: independent,
        }
        return frozenset(assumption for assumption, held in holds.items() if held)

    def graph(self) -> list[tuple[str, str]]:
        steering = ["drivers", "riders", *["event"] * (self.confounding > 0)] * (self.overlap < 0.5)
        edges = [(cause, "action") for cause in steering]
        edges += [("appeal", "next_riders"), ("appeal", "next_appeal")]
        edges += [("drivers", "supply"), ("action", "supply"), ("action", "reward")]
        edges += [("riders", "demand"), ("event", "demand"), ("supply", "next_drivers")]
        edges += [(side, end) for side in ("supply", "demand") for end in ("reward", "next_riders")]
        others = [("neighbours' actions", "supply"), ("neighbours' drivers", "supply")]
        return edges + [*others, ("neighbours' riders", "demand")] * (self.interference > 0)

    def policies(self) -> dict[str, Any]:
        return {"shortage": as_policy(shortage), **high_and_low()}


def shortage(observations: Array) -> Array:
    return (observations[:, RIDERS] > 2 * observations[:, DRIVERS]).astype(np.int64)
