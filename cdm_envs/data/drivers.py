"""Playing episodes through each outside interface: Gymnasium, its vectors, and PettingZoo's two.

A driver resets with the seed of each episode, and yields that episode's trajectories.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError
from cdm_envs.core.noise import fork, uniform
from cdm_envs.core.policies import LoggingPolicy, Uniform
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.spaces import Spaces
from cdm_envs.engine.batch import Batch
from cdm_envs.interfaces.foreign import flat

MOST_STEPS = 100_000


@dataclass
class Trajectory:
    """One agent's episode so far. It has one more observation than it has rewards."""

    episode: int
    key: int
    observations: list[Any]
    memory: Any
    actions: list[Any] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    states: list[tuple[Array, Array]] = field(default_factory=list)
    """Of the cdm model within, if there is one, on each side of every step."""
    ended: bool = False
    truncated: bool = False
    over: bool = False


@dataclass
class Actor:
    """A policy at work in an outside environment. ``cut`` ends trajectories early."""

    policy: Policy
    spaces: Spaces
    observation_space: Any
    action_space: Any
    root: int
    cut: float
    batch: Batch | None

    def seed(self, episode: int) -> int:
        # Consecutive, as a vector environment seeds its copies, and small enough for any library.
        return self.root % 2**30 + episode

    def begin(self, episode: int, unit: int, observation: Any) -> Trajectory:
        key, memory = fork(fork(self.root, episode), unit), self.policy.first_memory(unit + 1)
        # The unit's own row, since a policy may begin with a different memory for each.
        memory = None if memory is None else memory[unit:].copy()
        return Trajectory(episode, key, [self._coded(observation)], memory)

    def _coded(self, observation: Any) -> Any:
        return int(observation) if self.spaces.states else flat(self.observation_space, observation)

    def act(self, trajectories: list[Trajectory], masks: list[Any] | None = None) -> list[Any]:
        """An action for each, as the environment takes it."""
        slots = range(self.spaces.action_shape[0] if self.spaces.box else 1)
        keys = [fork(each.key, len(each.rewards)) for each in trajectories]
        uniforms = np.array([[uniform(key, slot) for slot in slots] for key in keys])
        policy = self.policy
        if isinstance(policy, LoggingPolicy):
            policy = Uniform() if masks is None or self.spaces.box else _Legal(masks)
        if isinstance(self.policy, LoggingPolicy) and self.batch:
            actions, chances = self.batch.logging_choice()
        else:
            actions, chances = policy.sample(self._seen(trajectories), uniforms)
        for each, action, chance in zip(trajectories, actions, chances, strict=True):
            each.actions.append(action.copy())
            each.chances.append(chance)
        space = self.action_space
        if self.spaces.box:
            return [action.astype(space.dtype).reshape(space.shape) for action in actions]
        return (actions + space.start).tolist()

    def _seen(self, trajectories: list[Trajectory]) -> Seen:
        observations = np.array([each.observations[-1] for each in trajectories])
        t = np.array([len(each.rewards) for each in trajectories])
        memories = [each.memory for each in trajectories]
        memory = None if memories[0] is None else np.concatenate(memories)
        return Seen(self.spaces, observations, t, memory)

    def record(
        self, each: Trajectory, observation: Any, reward: Any, terminated: Any, truncated: Any
    ) -> None:
        """What followed the last action. If both flags are set, termination wins."""
        reward, coded, t = float(reward), self._coded(observation), len(each.rewards)
        if not np.isfinite(reward):
            raise InputError(f"the reward is {reward} at episode {each.episode}, step {t}")
        if each.memory is not None:
            step = np.array(each.actions[-1:]), np.array([reward])
            each.memory = self.policy.remember(self._seen([each]), *step)
        each.observations.append(coded)
        each.rewards.append(reward)
        each.ended, each.truncated = bool(terminated), bool(truncated and not terminated)
        each.over = each.ended or each.truncated or t + 1 >= self.cut
        if t + 1 >= MOST_STEPS and not each.over:
            raise InputError(
                f"episode {each.episode} has not ended after {MOST_STEPS:,} steps; "
                "give the environment a time limit"
            )


@dataclass
class _Legal(Policy):
    """Uniform over the actions that each mask allows."""

    masks: list[Any]

    def decide(self, seen: Seen) -> Array:
        every = np.ones(seen.spaces.actions)
        allowed = np.array([every if mask is None else mask for mask in self.masks], np.float64)
        return allowed / allowed.sum(axis=1, keepdims=True)


def _mask(observation: Any, info: Any) -> Any:
    within = observation.get("action_mask") if isinstance(observation, Mapping) else None
    return (info or {}).get("action_mask") if within is None else within


Episodes = Iterator[list[Trajectory]]


def single(env: Any, actor: Actor, episodes: int) -> Episodes:
    batch = actor.batch
    for episode in range(episodes):
        each = actor.begin(episode, 0, env.reset(seed=actor.seed(episode))[0])
        while not each.over:
            (action,) = actor.act([each])
            before = batch.lanes.states[0, 0].copy() if batch else None
            actor.record(each, *env.step(action)[:4])
            if batch and before is not None:
                each.states.append((before, batch.lanes.states[0, 0].copy()))
        yield [each]


def vector(env: Any, actor: Actor, episodes: int) -> Episodes:
    """In waves of one episode a copy, so that short episodes are not favoured."""
    stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))
    for first in range(0, episodes, env.num_envs):
        seen = iterate(env.observation_space, env.reset(seed=actor.seed(first))[0])
        wave = [actor.begin(first + copy, 0, observation) for copy, observation in enumerate(seen)]
        # A copy that has finished repeats its last action, and is not recorded.
        actions: dict[int, Any] = {}
        while running := [copy for copy, each in enumerate(wave) if not each.over]:
            actions.update(zip(running, actor.act([wave[copy] for copy in running]), strict=True))
            room: Any = create_empty_array(actor.action_space, env.num_envs)
            joint = concatenate(actor.action_space, list(actions.values()), room)
            observations, rewards, terminated, truncated, info = env.step(joint)
            following = list(iterate(env.observation_space, observations))
            done = np.logical_or(terminated, truncated)
            for copy in running:
                replaced = done[copy] and mode is AutoresetMode.SAME_STEP
                observation = info["final_obs"][copy] if replaced else following[copy]
                flags = terminated[copy], truncated[copy]
                actor.record(wave[copy], observation, rewards[copy], *flags)
            if mode is AutoresetMode.DISABLED and done.any():
                env.reset(options={"reset_mask": done})
        yield from ([each] for each in wave[: episodes - first])


def parallel(env: Any, actor: Actor, episodes: int) -> Episodes:
    units = {agent: unit for unit, agent in enumerate(env.possible_agents)}
    for episode in range(episodes):
        observations, infos = env.reset(seed=actor.seed(episode))
        played: dict[Any, Trajectory] = {}
        while agents := list(env.agents):
            for agent in agents:
                if agent not in played:
                    played[agent] = actor.begin(episode, units[agent], observations[agent])
            if any(played[agent].over for agent in agents):
                _require_all_over(played, agents, episode)
                break
            masks = [_mask(observations[agent], infos.get(agent)) for agent in agents]
            actions = actor.act([played[agent] for agent in agents], masks)
            observations, *results, infos = env.step(dict(zip(agents, actions, strict=True)))
            for agent in agents:
                actor.record(played[agent], observations[agent], *(r[agent] for r in results))
        yield _by_unit(played, units, episode)


def _require_all_over(played: dict[Any, Trajectory], agents: list[Any], episode: int) -> None:
    if not all(played[agent].over for agent in agents):
        raise InputError(f"in episode {episode} an agent goes on acting after its trajectory's end")


def turns(env: Any, actor: Actor, episodes: int) -> Episodes:
    """An agent's step runs from one of its turns to the next, and is paid all that falls between.

    What it is paid before its first turn goes to its first step.
    """
    units = {agent: unit for unit, agent in enumerate(env.possible_agents)}
    for episode in range(episodes):
        env.reset(seed=actor.seed(episode))
        played: dict[Any, Trajectory] = {}
        early: dict[Any, float] = {}
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, info = env.last()
            if agent not in played:
                played[agent] = actor.begin(episode, units[agent], observation)
                early[agent] = reward
            else:
                reward += early.pop(agent, 0)
                actor.record(played[agent], observation, reward, terminated, truncated)
            if terminated or truncated:
                env.step(None)
            else:
                env.step(actor.act([played[agent]], [_mask(observation, info)])[0])
            if all(agent in played and played[agent].over for agent in units):
                break
        yield _by_unit(played, units, episode)


def _by_unit(played: dict[Any, Trajectory], units: Any, episode: int) -> list[Trajectory]:
    for agent in units:
        if agent not in played or not played[agent].rewards:
            raise InputError(f"{agent} never acts in episode {episode}, and every agent must")
    return [played[agent] for agent in units]
