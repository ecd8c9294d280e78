"""Sutton and Barto's example of maximisation bias."""

import dataclasses
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import Gamma, Horizon, parameter
from cdm_envs.core.spaces import Spaces
from cdm_envs.envs.dials import checked_overlap, mdp_assumptions, optional_overlap, with_overlap
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Outcomes, Tables


class MaximizationBias(FiniteModel):
    """Many noisy actions that all lose a little, so that the best of them looks like a gain.

    Example 6.7 of Sutton and Barto, "Reinforcement learning: an introduction" (2018). From state
    0, going right ends the episode with nothing, and going left leads to state 1. There every
    action ends it, with a normal reward of mean -0.1. Right is best, but a learner that takes the
    largest of its estimates goes left.

    State 0 has two actions, as in the book: 0 goes left and 1 right. ``spaces.choices`` says so,
    and the tabular agents keep to them. For anything else the further actions are legal there, and
    the even ones go left. The logging policy favours action 0.

    Truth is exact, by dynamic programming.
    """

    actions: int = parameter(10, "Number of actions, which must be even.", 2, 1000)
    noise: float = parameter(1.0, "Standard deviation of the reward in state 1.", 0, 1000)
    overlap: float | None = optional_overlap("0.5/actions")
    horizon: Horizon = 2
    gamma: Gamma = 1.0

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.actions % 2:
            raise InputError(f"actions must be even, so that half go left, not {self.actions}")
        checked_overlap(self.least_chance, self.actions)
        return self

    @property
    def least_chance(self) -> float:
        return 0.5 / self.actions if self.overlap is None else self.overlap

    @cached_property
    def spaces(self) -> Spaces:
        return dataclasses.replace(super().spaces, choices=(2, self.actions))

    def build_tables(self) -> Tables:
        state, action = np.indices((2, self.actions))
        left = (state == 0) & (action % 2 == 0)
        outcomes = Outcomes(
            situation=state,
            action=action,
            next_state=state | left,
            reward=np.where(state, -0.1, 0),
            reward_sd=self.noise * state,
            terminated=~left,
        )
        return Tables(np.array([1, 0]), with_overlap(action == 0, self.least_chance), outcomes)

    def assumptions(self) -> frozenset[Assumption]:
        return mdp_assumptions(self.least_chance, self.actions, self.horizon)

    def graph(self) -> list[tuple[str, str]]:
        return [("state", "reward"), ("state", "next_state"), ("action", "next_state")]
