"""Deep Q-learning, online."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.deep.actor import Actor
from cdm_agents.deep.base import FEW_INPUTS, DeepAgent, Run, layer_sizes
from cdm_agents.deep.library import as_array, deep, isolated
from cdm_agents.online.exploration import greedy, with_floor
from cdm_agents.online.features import width
from cdm_agents.online.options import number
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, whole_number
from cdm_envs.core.method import FINITE_ACTIONS, Task, Transition
from cdm_envs.core.policy import Seen

_MOST_CELLS = 2 * 10**7
"""Of inputs in one run's replay buffer."""


def q_model(**options: Any) -> Any:
    deep("stable_baselines3")
    from cdm_agents.deep.q_model import QModel

    return QModel(device="cpu", **options)


def copy_values(model: Any, actor: Actor) -> None:
    actor.relu = True
    actor.layers = [(as_array(w), as_array(b)) for w, b in model.q_net.layers()]


def match_target(model: Any) -> None:
    model.q_net_target.load_state_dict(model.q_net.state_dict())


class ReplayRun(Run):
    """Steps wait until the scales are fixed, and then go to the library's buffer."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.waiting: list[Transition] = []
        self.episodes = 0
        self.model.exploration_rate = self.model.exploration_initial_eps
        self.beliefs = np.ones((self.model.policy.heads, self.task.units))

    def copy_network(self) -> None:
        copy_values(self.model, self.actor)

    def act(self, seen: Seen) -> Array:
        # To draw a head for the episode is to play the heads' mixture, weighted by how well each
        # explains the episode's actions so far. That gives the probabilities exactly.
        model = self.model
        warming = model.num_timesteps < model.learning_starts
        epsilon = warming or model.exploration_rate
        self.by_head = with_floor(greedy(self.actor.outputs(seen)), epsilon)
        self.beliefs[:, seen.t == 0] = 1
        self.beliefs /= self.beliefs.sum(axis=0)
        return (self.beliefs[..., None] * self.by_head).sum(axis=0)

    def update(self, step: Transition) -> None:
        model, units = self.model, self.task.units
        self.beliefs *= self.by_head[:, np.arange(units), step.actions]
        self.waiting.append(step)
        self.episodes += bool(step.terminated[0] or step.truncated[0])
        model.num_timesteps += units
        model._current_progress_remaining = max(1 - self.episodes / self.task.episodes, 0)
        model._on_step()
        enough = model.num_timesteps >= model.batch_size
        if enough and len(self.waiting) >= model.train_freq.frequency:
            self._store()
            with isolated(self.rng):
                model.train(model.gradient_steps, model.batch_size)
            self.copy_network()

    def _store(self) -> None:
        actor, rewards = self.actor, np.concatenate([step.rewards for step in self.waiting])
        self.fix_scales(np.concatenate([step.observations for step in self.waiting]), rewards)
        for step in self.waiting:
            self.model.replay_buffer.add(
                actor.inputs(step.observations, step.t),
                actor.inputs(step.next_observations, step.t + 1),
                step.actions,
                step.rewards / (self.reward_scale or 1.0),
                step.terminated | (step.truncated & self.task.staged),
                [{}] * self.task.units,
            )
        self.waiting.clear()


@dataclass(kw_only=True)
class DQN(DeepAgent):
    """Deep Q-learning with replay and a target network: plain, double, dueling or bootstrapped.

    The method of Mnih et al. (2015), on Stable-Baselines3's model and buffer. Its error is squared,
    because their clipped one does not fit the mean of a skewed reward. The options combine:

    - ``double`` chooses the next action with the current network (van Hasselt et al., 2016).
    - ``dueling`` adds centred advantages to a state's value (Wang et al., 2016).
    - ``heads`` above 1 is bootstrapped DQN (Osband et al., 2016). Each head learns from a random
      half of the steps, and one is followed for each episode. Propensities average over the heads,
      given the episode so far. The learned policy takes their mean value, where the paper votes.

    The chance of a random action falls from 1 to ``epsilon`` over the first ``exploring`` share of
    training, or is ``epsilon`` throughout after ``start_from``. There is a gradient step on
    ``batch_size`` of the last ``replay`` steps for every ``train_every`` played, and the target is
    renewed every ``target_every``. Stages, scales and ``sb3_model`` are as for ``ppo``. Imitation
    only ranks the actions, and learning their values may disturb that for a while.
    """

    double: bool = False
    dueling: bool = False
    heads: int = 1
    epsilon: float = 0.05
    exploring: float = 0.2
    batch_size: int = 128
    replay: int = 100_000
    train_every: int = 8
    target_every: int = 128
    learning_rate: float = 2e-3

    needs = (FINITE_ACTIONS, FEW_INPUTS)
    run_kind = ReplayRun

    def __post_init__(self) -> None:
        super().__post_init__()
        self.hidden = layer_sizes(self.hidden, 1)
        self.epsilon = number("epsilon", self.epsilon, 1)
        self.exploring = number("exploring", self.exploring, 1)
        for name in ("heads", "batch_size", "replay", "train_every", "target_every"):
            setattr(self, name, whole_number(name, getattr(self, name), 1))
        for name in ("double", "dueling"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}")

    def build(self, task: Task, copies: int, **given: Any) -> Any:
        # Gradient steps come in pairs or more, which halves the cost of entering torch.
        steps, warm = math.ceil(2 * self.train_every / copies), self.start_from is not None
        network = {"net_arch": list(self.hidden), "heads": self.heads, "dueling": self.dueling}
        return q_model(
            double=self.double,
            policy_kwargs=network,
            gamma=task.gamma,
            learning_rate=self.learning_rate,
            buffer_size=min(self.replay, _MOST_CELLS // width(task.spaces)),
            batch_size=self.batch_size,
            learning_starts=0 if warm else self.batch_size,
            train_freq=steps,
            gradient_steps=round(steps * copies / self.train_every),
            target_update_interval=max(self.target_every, copies),
            exploration_initial_eps=1.0 if self.exploring and not warm else self.epsilon,
            exploration_final_eps=self.epsilon,
            exploration_fraction=self.exploring or 1.0,
            **given,
        )

    def outputs(self, network: Any, observations: Any, sequences: int) -> Any:
        return network.q_net.by_head(observations)

    def after_imitation(self, model: Any) -> None:
        match_target(model)
