"""Bandits that may be played for several rounds an episode, and drift as they go."""

from typing import Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import Model, parameter
from cdm_envs.core.role import Role
from cdm_envs.envs.dials import ChangePoint, Drift, check_change_point, drift_phases


class Rounds(Model):
    """Episodes must stay independent, so drift runs its course within each one."""

    horizon: int = parameter(1, "Rounds in an episode.", 1, 100_000)
    drift: Drift = 0.0
    change_point: ChangePoint = 0

    @model_validator(mode="after")
    def _drift_has_room(self) -> Self:
        if self.drift and self.horizon == 1:
            raise InputError("drift needs several rounds an episode: set horizon above 1")
        check_change_point(self.change_point, self.horizon)
        return self

    @property
    def knows_action_values(self) -> bool:
        # Over several rounds, the mean reward is not Q*.
        return self.horizon == 1 and super().knows_action_values

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array | None:
        return states if Role.HIDDEN in self.variables().values() else None

    def phases(self, gamma: float, horizon: float) -> list[tuple[float, float]]:
        """Each extent of drift that a question meets, with its rounds' discounted count."""
        return list(zip(*drift_phases(self, gamma, horizon), strict=True))

    def drift_edges(self) -> list[tuple[str, str]]:
        return [("t", "reward")] if self.drift else []


def towards_next(by_action: Array, drifted: float) -> Array:
    """Each action's entry, moved this far towards the next action's."""
    return by_action + drifted * (np.roll(by_action, -1, axis=0) - by_action)
