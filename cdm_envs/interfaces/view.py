"""What the interfaces have in common: spaces, infos and rendering."""

from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from cdm_envs.core.arrays import Array
from cdm_envs.core.model import Model
from cdm_envs.core.role import Role
from cdm_envs.core.spaces import Spaces
from cdm_envs.engine.batch import Batch
from cdm_envs.interfaces.registration import build_model

NEEDS_RESET = "the episode is over, or has not begun: call reset() before step()"
# Infinite bounds draw warnings from the checkers.
_UNBOUNDED = float(np.finfo(np.float32).max)
_UNITS_RENDERED = 10


def observation_space(spaces: Spaces, units: int = 1) -> gym_spaces.Space[Any]:
    """One unit's observations, or several units' end to end."""
    if spaces.states:
        return gym_spaces.Discrete(spaces.states)
    return gym_spaces.Box(-_UNBOUNDED, _UNBOUNDED, (units * len(spaces.observed),), np.float64)


def action_space(spaces: Spaces, units: int = 1) -> gym_spaces.Space[Any]:
    if units > 1:
        return gym_spaces.MultiDiscrete(np.full(units, spaces.actions))
    if not spaces.box:
        return gym_spaces.Discrete(spaces.actions)
    low, high = spaces.action_bounds
    if spaces.box.integer:
        return gym_spaces.MultiDiscrete((high - low + 1).astype(int), start=low.astype(int))
    return gym_spaces.Box(_rounded_towards(low, high), _rounded_towards(high, low))


def _rounded_towards(bound: Array, other: Array) -> Array:
    """In single precision and never outside the range, so that a clipped action is valid."""
    rounded = bound.astype(np.float32)
    outside = (rounded - bound) * (other - bound) < 0
    return np.where(outside, np.nextafter(rounded, other.astype(np.float32)), rounded)


class View:
    """Base of the interfaces: a model, a batch of its copies, and what ``info`` may show."""

    render_mode: str | None

    def _open(
        self,
        model: Any,
        parameters: dict[str, Any],
        copies: int,
        render_mode: str | None,
        reveal: bool,
    ) -> None:
        self.model: Model = build_model(model, parameters)
        self.render_mode = render_mode
        self._batch = Batch(self.model, copies)
        shown = {Role.FEEDBACK, Role.HIDDEN} if reveal else {Role.FEEDBACK}
        self._shown = [name for name, role in self.model.roles().items() if role in shown]

    @property
    def horizon(self) -> int:
        return self.model.horizon

    @property
    def gamma(self) -> float:
        return self.model.gamma

    @property
    def assumptions(self) -> frozenset[str]:
        return self.model.assumptions()

    def _read_shown(self) -> dict[str, Array]:
        return self._batch.read(self._shown) if self._shown else {}

    def _text(self, lane: int = 0) -> str | None:
        if self.render_mode != "ansi":
            return None
        batch, units = self._batch, self.model.unit_count
        lines = [f"{type(self.model).__name__}, step {batch.t[lane]} of {self.horizon}"]
        for row in range(lane * units, lane * units + min(units, _UNITS_RENDERED)):
            line = self.model.describe(batch.observations[row, ...])
            if batch.t[lane]:
                line += f"  (after action {batch.actions[row]}, reward {batch.rewards[row]:.4g})"
            lines.append(line if units == 1 else f"unit_{row % units}: {line}")
        if units > _UNITS_RENDERED:
            lines.append(f"and {units - _UNITS_RENDERED:,} more units")
        return "\n".join(lines) + "\n"
