"""A random finite MDP."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import Gamma, Horizon, Instance, parameter
from cdm_envs.envs.dials import (
    ChangePoint,
    Drift,
    Memory,
    check_change_point,
    checked_overlap,
    mdp_assumptions,
    mdp_graph,
    optional_overlap,
    with_overlap,
)
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.table_dials import MOST_ENTRIES, with_drift, with_memory
from cdm_envs.envs.tables import Outcomes, Tables


class RandomMDP(FiniteModel):
    """A continuing problem with random transitions and rewards, cut at the horizon.

    Each state and action leads to a few successors, drawn at random with Dirichlet probabilities.
    The mean reward is the sum of a part for the state and a part for the action there, so where an
    action leads matters as much as what it pays. The logging policy favours the action that pays
    most at once, which makes its mean return a poor guide to another policy's.

    With chance ``memory`` an action pays and leads as it would have from the previous state, which
    makes the process Markov of order two. ``drift`` moves transitions and mean rewards towards
    those of a second random problem, while the logging policy stays as it was.

    Truth is exact, by dynamic programming. The optimal policy may use the step and the past.
    """

    states: int = parameter(8, "Number of states.", 2, 1_000_000)
    actions: int = parameter(3, "Number of actions.", 2, 1000)
    branching: int = parameter(3, "Successors drawn for each state and action.", 1, 10_000)
    noise: float = parameter(0.5, "Standard deviation of rewards.", 0, 1000)
    overlap: float | None = optional_overlap("0.6/actions")
    memory: Memory = 0.0
    drift: Drift = 0.0
    change_point: ChangePoint = 0
    horizon: Horizon = 10
    gamma: Gamma = 0.9
    instance: Instance = 0

    @model_validator(mode="after")
    def _fits(self) -> Self:
        checked_overlap(self.least_chance, self.actions)
        check_change_point(self.change_point, self.horizon)
        if self.states * self.actions * self.branching > MOST_ENTRIES:
            raise InputError(f"states × actions × branching may be at most {MOST_ENTRIES:,}")
        return self

    @property
    def least_chance(self) -> float:
        return 0.6 / self.actions if self.overlap is None else self.overlap

    def build_tables(self) -> Tables:
        return with_drift(self._tables_at, self.drift, self.change_point, self.horizon)

    def _tables_at(self, gone: float) -> Tables:
        rng = np.random.default_rng(self.instance)
        outcomes = first = self._draw(rng)
        if gone:
            last = self._draw(rng)
            reward = (1 - gone) * first.reward + gone * last.reward
            outcomes = Outcomes.joined(
                [
                    replace(end, probability=share * end.probability, reward=reward)
                    for end, share in ((first, 1 - gone), (last, gone))
                ]
            )
        short_sighted = np.eye(self.actions)[first.reward[..., 0].argmax(axis=1)]
        initial = np.full(self.states, 1 / self.states)
        tables = Tables(initial, with_overlap(short_sighted, self.least_chance), outcomes)
        return with_memory(tables, self.memory)

    def _draw(self, rng: np.random.Generator) -> Outcomes:
        shape = (self.states, self.actions)
        rewards = rng.normal(0, 1, (self.states, 1)) + rng.normal(0, 0.5, shape)
        return Outcomes(
            situation=np.arange(self.states)[:, None, None],
            action=np.arange(self.actions)[:, None],
            next_state=np.sort(rng.integers(self.states, size=(*shape, self.branching))),
            probability=rng.dirichlet(np.ones(self.branching), shape),
            reward=rewards[..., None],
            reward_sd=self.noise,
        )

    def assumptions(self) -> frozenset[Assumption]:
        return mdp_assumptions(
            self.least_chance, self.actions, self.horizon, self.memory, self.drift
        )

    def graph(self) -> list[tuple[str, str]]:
        return mdp_graph(self.memory, self.drift)
