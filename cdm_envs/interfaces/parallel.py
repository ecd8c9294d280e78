"""A model with a network as a PettingZoo environment: one agent for each unit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Space
from pettingzoo import ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec_wrapper

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, unknown
from cdm_envs.core.noise import key_from, seed_key
from cdm_envs.interfaces.view import NEEDS_RESET, View, action_space, observation_space

ByAgent = dict[str, Any]


class ModelParallelEnv(View, ParallelEnv[str, Any, Any]):
    """Agents ``unit_0``, ``unit_1``, ... each see their own observation and get their own reward.

    After ``reset(seed=s)``, episodes have the noise of those of ``cdm.collect(seed=s)`` and of the
    joint-action environment, whose observation is this one's ``state()``.
    """

    def __init__(
        self, model: Any, render_mode: str | None = None, reveal: bool = False, **parameters: Any
    ) -> None:
        self._open(model, parameters, 1, render_mode, reveal)
        name, spaces, units = type(self.model).__name__, self.model.spaces, self.model.unit_count
        if self.model.adjacency() is None:
            raise InputError(f"{name} has no network of units: make it with gymnasium.make")
        self.metadata = {"name": name, "render_modes": ["ansi"], "is_parallelizable": True}
        self.possible_agents = [f"unit_{unit}" for unit in range(units)]
        self.agents: list[str] = []
        self.state_space = observation_space(spaces, units)
        self._known = frozenset(self.possible_agents)
        # Each agent has its own spaces, to seed apart. They are slow to make, so they wait for use.
        self._observation_spaces: ByAgent = {}
        self._action_spaces: ByAgent = {}
        self._batch.seed(key_from(np.random.default_rng()))

    def observation_space(self, agent: str) -> Space[Any]:
        if agent not in self._observation_spaces:
            self._observation_spaces[self._checked(agent)] = observation_space(self.model.spaces)
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        if agent not in self._action_spaces:
            self._action_spaces[self._checked(agent)] = action_space(self.model.spaces)
        return self._action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._batch.seed(seed_key(seed))
        self._batch.restart(np.ones(1, bool))
        self.agents = self.possible_agents.copy()
        return self._by_agent(self._batch.observations.copy()), self._infos()

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise ResetNeeded(NEEDS_RESET)
        batch = self._batch
        batch.step(self._joint(actions))
        if batch.lanes.over[0]:
            self.agents = []
        return (
            self._by_agent(batch.observations.copy()),
            self._by_agent(batch.rewards.tolist()),
            dict.fromkeys(self.possible_agents, batch.lanes.terminated.item()),
            dict.fromkeys(self.possible_agents, batch.lanes.truncated.item()),
            self._infos(),
        )

    def state(self) -> Array:
        """Every unit's observation, end to end."""
        return self._batch.observations.flatten()

    def render(self) -> str | None:
        return self._text()

    def check_action(self, agent: str, action: Any) -> None:
        """Raise an error that names the agent, unless this is one of its actions."""
        spaces = self.model.spaces
        try:
            if spaces.checked_actions(action).shape != spaces.action_shape:
                raise spaces.bad_action(action)
        except ValueError:
            raise InputError(f"{agent}: {spaces.bad_action(action)}") from None

    def _checked(self, agent: str) -> str:
        if agent not in self._known:
            # Only a few names are compared, since there may be very many.
            raise unknown("agent", agent, [*self.possible_agents[:100], self.possible_agents[-1]])
        return agent

    def _joint(self, actions: ByAgent) -> Array:
        if not isinstance(actions, Mapping):
            raise InputError(f"expected a dict of actions by agent, not {type(actions).__name__}")
        if actions.keys() != self._known:
            for agent in actions:
                self._checked(agent)
            missing = next(agent for agent in self.possible_agents if agent not in actions)
            raise InputError(f"no action was given for {missing}; every agent needs one")
        ordered = [actions[agent] for agent in self.possible_agents]
        try:
            return self.model.spaces.checked_actions(ordered).reshape(self._batch.actions.shape)
        except ValueError:
            for agent, action in actions.items():
                self.check_action(agent, action)
            raise

    def _by_agent(self, values: Any) -> ByAgent:
        return dict(zip(self.possible_agents, values, strict=True))

    def _infos(self) -> ByAgent:
        infos: list[dict[str, Any]] = [{} for _ in self.possible_agents]
        for name, values in self._read_shown().items():
            for info, value in zip(infos, values.tolist(), strict=True):
                info[name] = value
        return self._by_agent(infos)


class ModelTurnEnv(parallel_to_aec_wrapper[str, Any, Any]):
    """Agents choose in turn, and the model steps when the last has chosen.

    PettingZoo's bookkeeping visits every agent at every turn, so large networks need the parallel
    interface.
    """

    def step(self, action: Any) -> None:
        if not self.unwrapped.agents and not getattr(self, "agents", None):
            raise ResetNeeded(NEEDS_RESET)
        if self.unwrapped.agents:
            self.unwrapped.check_action(self.agent_selection, action)
        super().step(action)


def turn_based(model: Any, **options: Any) -> ModelTurnEnv:
    """What ``pettingzoo.make("aec", id)`` calls."""
    return ModelTurnEnv(ModelParallelEnv(model, **options))
