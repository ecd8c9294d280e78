"""Filling the library's rollout buffers from our loop."""

import math
from typing import Any, NamedTuple

import numpy as np

from cdm_agents.deep.actor import Layer, RecurrentActor, lstm_step
from cdm_agents.deep.base import Run
from cdm_agents.deep.library import as_array, deep, isolated, linear_layers
from cdm_agents.online.exploration import softmax
from cdm_envs.core.arrays import Array
from cdm_envs.core.method import Transition
from cdm_envs.core.policy import Seen


class _Steps(NamedTuple):
    """One run's rows of a transition or, stacked, of a rollout."""

    observations: Array
    t: Array
    actions: Array
    log_chances: Array
    rewards: Array
    next_observations: Array
    terminated: Array
    truncated: Array


class RolloutRun(Run):
    """An actor and critic, and the steps that they have not yet learned from."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.steps: list[_Steps] = []

    def copy_network(self) -> None:
        network = self.model.policy
        self.actor.layers = linear_layers(
            [*network.mlp_extractor.policy_net[::2], network.action_net]
        )

    def outputs(self, seen: Seen) -> Array:
        return self.actor.outputs(seen)

    def act(self, seen: Seen) -> Array:
        outputs = self.outputs(seen)
        if not seen.spaces.box:
            return softmax(outputs)
        # The update needs the draw as it was before clipping.
        z, log_std = self.rng.standard_normal(outputs.shape), self.model.policy.log_std.tolist()
        log_density = -(z**2 + math.log(2 * math.pi)) / 2 - log_std
        self.drawn = outputs + np.exp(log_std) * z, log_density.sum(axis=1)
        return self.actor.into_box(self.drawn[0])

    def update(self, step: Transition) -> None:
        choice = self.drawn if self.task.spaces.box else (step.actions, np.log(step.propensities))
        outcome = step.rewards, step.next_observations, step.terminated, step.truncated
        self.steps.append(_Steps._make([step.observations, step.t, *choice, *outcome]))
        if len(self.steps) == self.model.n_steps:
            rollout = _Steps(*map(np.concatenate, zip(*self.steps, strict=True)))
            with isolated(self.rng) as torch:
                with torch.no_grad():
                    self._fill_buffer(rollout)
                self.model.train()
            self.steps.clear()
            self.copy_network()

    def criticise(self, both: Array, starts: Array) -> Any:
        """The values of ``[2, rows, width]`` inputs, from before and after each step."""
        return self.model.policy.predict_values(deep("torch").tensor(both).flatten(0, 1))

    def _fill_buffer(self, rollout: _Steps) -> None:
        """What the library's ``collect_rollouts`` does, with one pass of the critic for all."""
        actor, buffer = self.actor, self.model.rollout_buffer
        self.fix_scales(rollout.observations, rollout.rewards)
        inputs = actor.inputs(rollout.observations, rollout.t)
        both = np.stack([inputs, actor.inputs(rollout.next_observations, rollout.t + 1)])
        buffer.reset()
        values, next_values = self.criticise(both, rollout.t == 0).numpy().reshape(2, -1)
        cut_short = rollout.truncated & (not self.task.staged)
        rewards = rollout.rewards / (self.reward_scale or 1.0)
        over, units = rollout.terminated | rollout.truncated, self.task.units
        for column, content in (
            (buffer.observations, inputs),
            (buffer.actions, rollout.actions),
            (buffer.rewards, rewards + self.task.gamma * cut_short * next_values),
            (buffer.episode_starts, rollout.t == 0),
            (buffer.values, values),
            (buffer.log_probs, rollout.log_chances),
        ):
            column[...] = content.reshape(column.shape)
        buffer.pos, buffer.full = buffer.buffer_size, True
        last_values = deep("torch").tensor(next_values[-units:])
        buffer.compute_returns_and_advantage(last_values, over[-units:])


class RecurrentRun(RolloutRun):
    """The actor's memory is kept as it plays, and the critic's is caught up at each update."""

    actor: RecurrentActor

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.memory = self.critic_memory = self.actor.first_memory(self.task.units)
        self.memories: list[Array] = []

    def copy_network(self) -> None:
        super().copy_network()
        self.actor.lstm = _as_layer(self.model.policy.lstm_actor)

    def outputs(self, seen: Seen) -> Array:
        actor, before = self.actor, self.memory * (seen.t > 0)[:, None, None]
        self.memories.append(before)
        self.memory = lstm_step(actor.lstm, actor.inputs(seen.observations, seen.t), before)
        return actor.forward(self.memory[:, 0])

    def criticise(self, both: Array, starts: Array) -> Any:
        network, buffer, torch = self.model.policy, self.model.rollout_buffer, deep("torch")
        lstm, shape = _as_layer(network.lstm_critic), (len(self.memories), self.task.units)
        critic = np.empty((2, *np.shape(self.memories)))
        for step, x in enumerate(both[0].reshape(*shape, -1)):
            critic[0, step] = self.critic_memory * ~starts.reshape(shape)[step, :, None, None]
            critic[1, step] = self.critic_memory = lstm_step(lstm, x, critic[0, step])
        for states, outputs, cells in (
            (np.array(self.memories), buffer.hidden_states_pi, buffer.cell_states_pi),
            (critic[0], buffer.hidden_states_vf, buffer.cell_states_vf),
        ):
            outputs[:, 0], cells[:, 0] = states[:, :, 0], states[:, :, 1]
        self.memories.clear()
        x = torch.tensor(both).flatten(0, 1)
        states = torch.tensor(critic).float().flatten(0, 2).transpose(0, 1)[:, None].contiguous()
        return network.predict_values(x, tuple(states), torch.zeros(len(x)))


def _as_layer(lstm: Any) -> Layer:
    weights = np.hstack([as_array(lstm.weight_ih_l0), as_array(lstm.weight_hh_l0)])
    return weights.T, as_array(lstm.bias_ih_l0 + lstm.bias_hh_l0)
