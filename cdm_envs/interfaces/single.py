"""A model as a Gymnasium environment."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from cdm_envs.core.arrays import Array
from cdm_envs.core.noise import key_from
from cdm_envs.engine.batch import Batch
from cdm_envs.interfaces.view import NEEDS_RESET, View, action_space, observation_space


class ModelEnv(View, gymnasium.Env[Any, Any]):
    """After ``reset(seed=s)``, episodes have the noise of those of ``cdm.collect(seed=s)``.

    Under interference the action is joint, the observation is every unit's end to end, and the
    reward is the units' mean. With ``reveal=True``, ``info`` holds the hidden variables of the
    state just reached.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, model: Any, render_mode: str | None = None, reveal: bool = False, **parameters: Any
    ) -> None:
        self._open(model, parameters, 1, render_mode, reveal)
        spaces, self._units = self.model.spaces, self.model.unit_count
        self.observation_space = observation_space(spaces, self._units)
        self.action_space = action_space(spaces, self._units)
        self._plain_actions = spaces.actions if self._units == 1 else 0
        self._box_shape = spaces.action_shape if spaces.box else None
        self._keyed_by: np.random.Generator | None = None
        self._over = True
        self._shortcuts = _Shortcuts.of(self._batch, self._shown)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_shortcuts": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shortcuts = _Shortcuts.of(self._batch, self._shown)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        batch, shortcuts = self._batch, self._shortcuts
        if seed is not None:
            super().reset(seed=int(seed) if isinstance(seed, np.integer) else seed)
        if self._keyed_by is not self._np_random or self._keyed_by is None:
            self._keyed_by = self.np_random
            batch.seed(key_from(self._keyed_by))
        if not self._over:
            batch.lanes.over[0] = True
        batch.restart_finished()
        self._over = False
        return shortcuts.observe(), shortcuts.info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise ResetNeeded(NEEDS_RESET)
        chosen, advance, observe, reward, terminated, truncated, info = self._shortcuts
        if isinstance(action, _INTEGERS) and 0 <= action < self._plain_actions:
            chosen[0] = action
            advance()
        elif (
            type(action) is np.ndarray
            and action.shape == self._box_shape
            and action.dtype.kind == chosen.dtype.kind
        ):
            chosen[...] = action
            self._batch.advance()
        else:
            self._batch.step(action)
        self._over = terminated[0] or truncated[0]
        return observe(), reward(), terminated[0], truncated[0], info()

    def render(self) -> Any:
        return self._text()


_INTEGERS = (int, np.integer)


class _Shortcuts(NamedTuple):
    """The quickest ways in and out of a batch of one. A step costs little more than these."""

    action: Array
    advance: Callable[[], bool]
    """For an action known to be in range, as it explains no refusal."""
    observe: Callable[[], Any]
    reward: Callable[[], float]
    terminated: Any
    truncated: Any
    info: Callable[[], dict[str, Any]]

    @classmethod
    def of(cls, batch: Batch, shown: list[str]) -> "_Shortcuts":
        model, observations = batch.model, batch.observations.reshape(-1)
        alone = model.unit_count == 1
        return cls(
            action=batch.actions.reshape(-1),
            advance=partial(batch.step_lanes, False),
            observe=observations.item if model.spaces.states else observations.copy,
            reward=batch.rewards.item if alone else lambda: float(batch.rewards.mean()),
            terminated=batch.lanes.terminated.data,
            truncated=batch.lanes.truncated.data,
            info=(_reader(batch, shown) if alone else partial(batch.read, shown))
            if shown
            else dict,
        )


def _reader(batch: Batch, shown: list[str]) -> Callable[[], dict[str, Any]]:
    """Gives the shown variables of a single unit as Python numbers."""
    state: Any = batch.lanes.states.reshape(-1).data
    places = [(name, place) for name, place in batch.model.places.items() if name in shown]
    if places[0][1].table is None:
        slots = [(name, place.slot) for name, place in places]
        return lambda: {name: state[slot] for name, slot in slots}
    tables = [
        (name, place.slot, place.table.tolist())
        for name, place in places
        if place.table is not None
    ]
    return lambda: {name: table[int(state[slot])] for name, slot, table in tables}
