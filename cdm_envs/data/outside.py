"""Logs from environments that no model describes: third-party ones, and ours under wrappers."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from scipy import sparse

from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.noise import seed_key
from cdm_envs.core.policies import LoggingPolicy, Uniform
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import by_role
from cdm_envs.data import drivers
from cdm_envs.data.collect import logged_roles
from cdm_envs.interfaces.foreign import layers, model_within, spaces_from, spaces_of, time_limit
from cdm_envs.interfaces.single import ModelEnv


class Outside:
    """An environment that can only be reset and stepped."""

    def __init__(self, env: Any) -> None:
        self.env, self.units, self.batch = env, 1, None
        if isinstance(env, gymnasium.Env):
            self._drive = drivers.single
            self.gym_spaces = env.observation_space, env.action_space
        elif isinstance(env, gymnasium.vector.VectorEnv):
            self._drive = drivers.vector
            self.gym_spaces = env.single_observation_space, env.single_action_space
        elif isinstance(env, pettingzoo.ParallelEnv | pettingzoo.AECEnv):
            self._drive = drivers.turns if isinstance(env, pettingzoo.AECEnv) else drivers.parallel
            self.gym_spaces, self.units = _shared_spaces(env), len(env.possible_agents)
        else:
            raise InputError(f"{env!r} is not a Gymnasium or PettingZoo environment")
        single = isinstance(env, gymnasium.Env)
        self.spaces = spaces_of(env) if single else spaces_from(*self.gym_spaces)
        self.model, self.limit = model_within(env), time_limit(env)
        self.gamma = 1.0 if self.model is None else self.model.gamma
        base = env.unwrapped
        if isinstance(base, ModelEnv) and base.model.unit_count == 1:
            self.batch = base._batch

    def play(
        self, policy: Policy, root: int, episodes: int, cut: float = math.inf
    ) -> drivers.Episodes:
        """Each episode's trajectories. The same root gives every policy the same seeds."""
        logging = isinstance(policy, LoggingPolicy)
        if logging and self.model is not None:
            changed = self.batch is None or self.env.action_space != self.env.unwrapped.action_space
            if changed or any(isinstance(e, gymnasium.ActionWrapper) for e in layers(self.env)):
                raise NotApplicable(
                    f"the logging policy of {type(self.model).__name__} cannot act through "
                    f"{type(self.env).__name__}; give a policy"
                )
        unbounded = not np.isfinite(self.spaces.action_bounds).all()
        if unbounded and (logging or isinstance(policy, Uniform)):
            raise NotApplicable("unbounded actions have no uniform policy; give another")
        actor = drivers.Actor(policy, self.spaces, *self.gym_spaces, root, cut, self.batch)
        return self._drive(self.env, actor, episodes)

    def hides_propensity(self) -> bool:
        """A wrapper that rewrites observations may conceal what a model's logging policy saw."""
        model = self.model
        if model is None or not model.has_behave:
            return False
        rewritten = any(isinstance(e, gymnasium.ObservationWrapper) for e in layers(self.env))
        return rewritten or model.hides_propensity()

    def network(self) -> sparse.csr_array | None:
        """Unless a model says otherwise, any agent may affect any other."""
        if self.units == 1:
            return None
        known = None if self.model is None else self.model.adjacency()
        return sparse.csr_array(1 - np.eye(self.units)) if known is None else known


def _shared_spaces(env: Any) -> tuple[Any, Any]:
    first, *others = env.possible_agents
    spaces = env.observation_space(first), env.action_space(first)
    for agent in others:
        if (env.observation_space(agent), env.action_space(agent)) != spaces:
            raise InputError(f"{agent} and {first} have different spaces, and a log has one")
    return spaces


@contextmanager
def opened(env: Any) -> Iterator[Outside]:
    """An environment made here from an id is closed again."""
    if isinstance(env, str):
        with gymnasium.make(env) as made:
            yield Outside(made)
    else:
        yield Outside(env)


def outside_log(env: Any, episodes: int, seed: int, policy: Policy, reveal: bool) -> Log:
    with opened(env) as outside:
        played = [each for e in outside.play(policy, seed_key(seed), episodes) for each in e]
    spaces, model = outside.spaces, outside.model
    lengths, ended = [len(each.rewards) for each in played], [each.ended for each in played]
    horizon = max(lengths) if outside.limit == math.inf else max(int(outside.limit), *lengths)
    if model is None:
        staged = horizon == 1 and all(ended)
    else:
        staged = model.ends_at_horizon and horizon == model.horizon
    chances = np.array([chance for each in played for chance in each.chances])
    hidden = isinstance(policy, LoggingPolicy) and outside.hides_propensity()
    roles = logged_roles(model, reveal) if model is not None and outside.batch else {}
    columns = {}
    if model is not None and roles:
        before, after = np.array([pair for each in played for pair in each.states]).swapaxes(0, 1)
        columns = model.read(roles, before, after)
        # A role may belong to the observation, which a wrapper may have renamed.
        present = {*columns, *spaces.observed, *spaces.factors}
        roles = {name: role for name, role in roles.items() if name in present}
    finals = np.array([each.observations[-1] for each in played])
    return Log(
        spaces=spaces,
        starts=np.cumsum([0, *lengths]),
        observations=np.array([row for each in played for row in each.observations[:-1]]),
        actions=np.array([a for each in played for a in each.actions], spaces.action_dtype),
        rewards=np.array([reward for each in played for reward in each.rewards]),
        propensities=None if (hidden and not reveal) or np.isnan(chances).any() else chances,
        ended=np.array(ended),
        final_observations=None if staged and horizon == 1 else finals,
        columns=columns,
        roles=by_role(roles),
        horizon=horizon,
        gamma=outside.gamma,
        ends_at_horizon=staged,
        network=outside.network(),
        provenance={
            "env": env if isinstance(env, str) else str(env),
            "parameters": {},
            "seed": int(seed),
            "policy": repr(policy),
            "reveal": reveal,
        },
    )
