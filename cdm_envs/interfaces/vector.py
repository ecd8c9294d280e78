"""A model as a natively batched Gymnasium vector environment."""

from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, whole_number
from cdm_envs.core.noise import key_from, seed_key
from cdm_envs.interfaces.view import NEEDS_RESET, View, action_space, observation_space


class ModelVectorEnv(View, VectorEnv[Any, Any, Any]):
    """One seed gives each copy an independent stream; a list gives each the stream of its seed.

    With Gymnasium's default, ``NEXT_STEP``, every second step of a one-stage model is filler. Pass
    ``autoreset_mode="SameStep"`` to avoid that.
    """

    def __init__(
        self,
        model: Any,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        reveal: bool = False,
        **parameters: Any,
    ) -> None:
        self.num_envs = whole_number("num_envs", num_envs, 1)
        self._open(model, parameters, self.num_envs, render_mode, reveal)
        self._mode = AutoresetMode(autoreset_mode)
        self.metadata = {"render_modes": ["ansi"], "render_fps": 4, "autoreset_mode": self._mode}
        spaces, units = self.model.spaces, self.model.unit_count
        self.single_observation_space = observation_space(spaces, units)
        self.single_action_space = action_space(spaces, units)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._shape = (self.num_envs,) if spaces.states else (self.num_envs, -1)
        self._begun = False

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        batch, mask = self._batch, (options or {}).get("reset_mask")
        if mask is not None and (seed is not None or not self._begun):
            raise InputError("a reset_mask cannot come with a seed, or on the first reset")
        if np.ndim(seed):
            if len(seed) != self.num_envs:
                raise InputError(f"expected one seed or {self.num_envs}, not {len(seed)}")
            batch.seed([key_from(self.np_random) if s is None else seed_key(s) for s in seed])
        elif seed is not None or not self._begun:
            super().reset(seed=None if seed is None else whole_number("seed", seed, 0))
            batch.seed(self.np_random.integers(2**63, size=self.num_envs))
        batch.restart(np.ones(self.num_envs, bool) if mask is None else mask)
        self._begun = True
        return self._observations(), self._info()

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        batch, lanes = self._batch, self._batch.lanes
        if not self._begun or (self._mode is AutoresetMode.DISABLED and lanes.over.any()):
            raise ResetNeeded(NEEDS_RESET)
        batch.step(actions, restart=self._mode is AutoresetMode.NEXT_STEP)
        info = self._info()
        if self._mode is AutoresetMode.SAME_STEP and lanes.over.any():
            over = lanes.over.copy()
            final = {"final_obs": self._observations(), "_final_obs": over}
            batch.restart()
            info = {**self._info(), **final, "final_info": info, "_final_info": over}
        rewards = batch.rewards.copy() if self.model.unit_count == 1 else lanes.rewards.mean(axis=1)
        return self._observations(), rewards, lanes.terminated.copy(), lanes.truncated.copy(), info

    def render(self) -> Any:
        return tuple(map(self._text, range(self.num_envs))) if self.render_mode else None

    def _observations(self) -> Array:
        return self._batch.observations.reshape(self._shape).copy()

    def _info(self) -> dict[str, Any]:
        info = {}
        for name, values in self._read_shown().items():
            info[name] = values if self.model.unit_count == 1 else values.reshape(self.num_envs, -1)
            info[f"_{name}"] = np.ones(self.num_envs, bool)
        return info
