"""Copies of a model stepped in lockstep. Every interface is a view of this."""

from collections.abc import Collection
from functools import cached_property, partial
from typing import Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import Model
from cdm_envs.engine.compiler import kernel, program_of
from cdm_envs.engine.lanes import EPISODE, ROOT, TIME, Lanes, fill_policy_uniforms


class Batch:
    """Lane i runs episodes 0, 1, 2, ... of its own root key. Arrays are overwritten in place.

    ``observations``, ``actions`` and ``rewards`` have one row for each unit of each lane.
    """

    def __init__(self, model: Model, size: int, horizon: int | None = None) -> None:
        self.model, self.size, self.horizon = model, size, horizon or model.horizon
        spaces, units = model.spaces, model.unit_count
        self.lanes = Lanes(
            clocks=np.zeros((size, 4), np.int64),
            states=np.zeros((size, units, len(model.variables()))),
            observations=np.zeros((size, units, len(spaces.observed)), spaces.observation_dtype),
            rewards=np.zeros((size, units)),
            terminated=np.zeros(size, bool),
            truncated=np.zeros(size, bool),
            over=np.ones(size, bool),
        )
        self._connect()

    def _connect(self) -> None:
        """Make the views and kernels, which copying and pickling cannot carry."""
        lanes, spaces, rows = self.lanes, self.model.spaces, self.size * self.model.unit_count
        bounds = spaces.action_bounds
        shape = (self.size, self.model.unit_count, bounds.shape[1])
        self._actions: Array = np.zeros(shape, spaces.action_dtype)
        self._uniforms = np.zeros((self.size, shape[1] * shape[2]))
        self.actions = self._actions.reshape(rows, *spaces.action_shape)
        self.observations = lanes.observations.reshape(rows, *spaces.observation_shape)
        self.rewards = lanes.rewards.reshape(rows)
        self.t = lanes.clocks[:, TIME]
        self.episode = lanes.clocks[:, EPISODE]
        self._restart = kernel(self.model, "restart_lanes", lanes, lanes.over)
        fixed = (lanes, self._actions, bounds, self.horizon)
        # These add no Python call to the kernels, which counts when stepping a single copy.
        self.restart_finished = partial(self._restart, lanes, lanes.over)
        self.step_lanes = partial(kernel(self.model, "step_lanes", *fixed, True), *fixed)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("model", "size", "horizon", "lanes")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Unpickled arrays can be read-only memory maps.
        self.lanes = Lanes(*(np.array(array) for array in self.lanes))
        self._connect()

    def seed(self, roots: Any, first_episodes: Any = 0) -> None:
        """Give the lanes their root keys, and the episodes that they next begin."""
        self.lanes.clocks[:, ROOT] = roots
        self.episode[:] = np.subtract(first_episodes, 1)
        self.lanes.over[:] = True

    def restart(self, which: Array | None = None) -> None:
        """Begin the next episode in the chosen lanes; by default, in those that are over."""
        if which is None:
            self.restart_finished()
        elif np.shape(which) == (self.size,):
            self._restart(self.lanes, np.ascontiguousarray(which, dtype=bool))
        else:
            raise InputError(f"a reset mask needs shape ({self.size},), not {np.shape(which)}")

    def step(self, actions: Any, restart: bool = False) -> None:
        """Step every running lane. Those that are over rest, or restart if asked."""
        given = np.asarray(actions)
        if given.size != self.actions.size:
            raise InputError(f"expected actions of shape {self.actions.shape}, not {given.shape}")
        if given.shape != self.actions.shape:
            given = given.reshape(self.actions.shape)
        # The kernel checks the range, but casting would first round a fraction away.
        kind = given.dtype.kind
        castable = kind in "bi" or kind == self.actions.dtype.kind
        self.actions[...] = given if castable else self.model.spaces.checked_actions(given)
        self.advance(restart)

    def advance(self, restart: bool = False) -> None:
        """Step on what has been written into ``actions``."""
        if not self.step_lanes(restart):
            self.model.spaces.checked_actions(self._actions[~self.lanes.over])

    def policy_uniforms(self) -> Array:
        """``[rows, action width]`` draws for the policy, fixed by the episode and the step."""
        fill_policy_uniforms(self.lanes.clocks, self._uniforms)
        return self._uniforms.reshape(len(self.actions), -1)

    def logging_choice(self, lane: int = 0) -> tuple[Array, Array]:
        """What the logging policy would do now in one lane: actions and chances, by unit."""
        actions, chances = np.empty_like(self._actions[lane]), np.empty(self.model.unit_count)
        _, _, key, t = self.lanes.clocks[lane].tolist()
        self._choose(self.lanes.states[lane], t, key, actions, chances)
        return actions.reshape(-1, *self.model.spaces.action_shape), chances

    @cached_property
    def _choose(self) -> Any:
        return program_of(self.model).plain(self.model, "choose")

    def read(self, names: Collection[str]) -> dict[str, Array]:
        """The named variables now, one value a row."""
        states = self.lanes.states.reshape(len(self.actions), -1)
        return self.model.read(names, states, states)
