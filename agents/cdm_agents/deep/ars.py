"""Random search over a policy's weights, which needs no gradients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.deep.actor import Actor
from cdm_agents.deep.base import DeepAgent, Run
from cdm_agents.deep.library import as_array, deep, isolated, linear_layers
from cdm_agents.online.exploration import greedy
from cdm_agents.online.options import number
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import whole_number
from cdm_envs.core.method import Task, Transition
from cdm_envs.core.policy import Seen


class SearchRun(Run):
    """Plays each candidate in turn.

    The library draws, plays and updates in one call. So it is called twice from one seed: with no
    returns, which shows the candidates and moves nothing, and again once they have been played.
    """

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        running = deep("stable_baselines3.common.running_mean_std").RunningMeanStd
        self.moments = running(epsilon=0, shape=self.task.spaces.observation_shape)
        self.observed: list[Array] = []

    def copy_network(self) -> None:
        """Also begins a round of search about these weights."""
        self.layers = linear_layers(self.model.policy.action_net[::2])
        self.round_seed, self.episodes = int(self.rng.integers(2**32)), 0
        self.returns = np.zeros(self.model.pop_size)
        self._search()
        self._take_candidate()

    def act(self, seen: Seen) -> Array:
        outputs = self.actor.outputs(seen)
        return self.actor.into_box(outputs) if seen.spaces.box else greedy(outputs)

    def update(self, step: Transition) -> None:
        self.returns[self.playing] += self.task.gamma ** step.t[0] * step.rewards.mean()
        self.observed.append(step.observations)
        if step.terminated[0] or step.truncated[0]:
            self.episodes += 1
            if self.episodes < len(self.returns) * self.model.n_eval_episodes:
                self._take_candidate()
            else:
                self._search()
                self._rescale()
                self.copy_network()

    def policy(self) -> Actor:
        actor = super().policy()
        actor.layers = self.layers
        return actor

    def _search(self) -> None:
        def evaluate(candidates: Any, *unused: Any) -> Any:
            self.candidates = as_array(candidates)
            return candidates.new_tensor(self.returns)

        self.model.evaluate_candidates = evaluate
        with isolated(np.random.default_rng(self.round_seed)):
            self.model._do_one_update(None, None)
        del self.model.evaluate_candidates

    def _take_candidate(self) -> None:
        self.playing = self.episodes % len(self.returns)
        rest, self.actor.layers = self.candidates[self.playing], []
        for weights, biases in self.layers:
            own, rest = np.split(rest, [weights.size])
            if len(self.layers) > 1:
                biases, rest = np.split(rest, [biases.size])
            self.actor.layers.append((own.reshape(weights.T.shape).T, biases))

    def _rescale(self) -> None:
        """Scales that imitation fixed are kept, since its weights rest on them."""
        if not self.actor.scaled:
            self.moments.update(np.concatenate(self.observed))
            mean, spread = self.moments.mean, np.sqrt(self.moments.var)
            self.actor.centre = mean
            self.actor.scale = np.where(spread > 1e-9 * np.abs(mean), spread, 1.0)
        self.observed.clear()


@dataclass(kw_only=True)
class ARS(DeepAgent):
    """Augmented random search of a linear policy's weights, with no gradients, on sb3-contrib.

    This is ARS V2 of Mania, Guy and Recht (2018), by the library's own update, on discounted
    returns. Each round tries both signs of some random ``directions`` of size ``noise``, for
    ``repeats`` episodes each, and steps along them all: in a noisy problem, the best few are
    mostly the luckiest. Observations are standardised as they come. ``hidden`` adds layers. A
    candidate does not randomise, so its actions' probabilities are 1. It needs several times the
    episodes that ``ppo`` does, and has its stages, ``start_from`` and ``sb3_model``.
    """

    learning_rate: float = 0.05
    hidden: tuple[int, ...] = ()
    directions: int = 8
    noise: float = 0.2
    repeats: int = 1

    run_kind = SearchRun

    def __post_init__(self) -> None:
        super().__post_init__()
        self.directions = whole_number("directions", self.directions, 1)
        self.repeats = whole_number("repeats", self.repeats, 1)
        self.noise = number("noise", self.noise, positive=True)

    def build(self, task: Task, copies: int, **given: Any) -> Any:
        tanh = deep("torch").nn.Tanh
        network = {"net_arch": list(self.hidden), "activation_fn": tanh, "squash_output": False}
        # Our inputs, and indicators of states, span a constant. A bias beside them would be half of
        # each perturbation, and would push every state towards one action.
        raw_inputs = given["env"] is not None and not task.spaces.states
        network["with_bias"] = bool(self.hidden) or raw_inputs
        return deep("sb3_contrib").ARS(
            "MlpPolicy",
            n_delta=self.directions,
            learning_rate=self.learning_rate,
            delta_std=self.noise,
            zero_policy=not self.hidden,
            n_eval_episodes=self.repeats * (1 if given["env"] is None else copies),
            policy_kwargs=network,
            **given,
        )

    def outputs(self, network: Any, observations: Any, sequences: int) -> Any:
        features = network.extract_features(observations, network.features_extractor)
        return network.action_net(features)

    def after_imitation(self, model: Any) -> None:
        model.weights = deep("torch").tensor(model.policy.parameters_to_vector())
