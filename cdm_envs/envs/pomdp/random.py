"""A random finite POMDP."""

from typing import Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.model import Gamma, Horizon, Instance, parameter
from cdm_envs.envs.dials import checked_overlap, optional_overlap
from cdm_envs.envs.pomdp.proxied import HiddenChain, ProxiedPOMDP

# Above a half, which keeps the chain's matrix invertible and so the past a complete proxy.
_PERSISTENCE = 0.75


class RandomPOMDP(ProxiedPOMDP):
    """A hidden state behind noisy observations, logged by someone who could see it.

    The hidden state tends to persist; otherwise it jumps, by random probabilities that depend on
    the action. The observation names it, but is wrong with chance ``observation_noise``. Rewards
    are 0 or 1, and each hidden state has one action that is likelier to pay. The logging policy
    favours that action as far as ``confounding`` says, and otherwise action 0, so in the log every
    action looks better than it is.

    The previous observation is logged as the action proxy, and the observation is the outcome
    proxy. One unscored step of the logging policy comes before each episode, so that the first row
    has a previous observation too. Agents do not see that one.

    Policies' values are exact. The optimal value is over policies that remember observations and
    rewards. It is exact while the reachable beliefs can be listed, as at the defaults, and is
    otherwise given as bounds.
    """

    states: int = parameter(3, "Number of hidden states, and of observations.", 2, 20)
    actions: int = parameter(2, "Number of actions.", 2, 10)
    overlap: float | None = optional_overlap("0.4/actions")
    horizon: Horizon = 5
    gamma: Gamma = 0.9
    instance: Instance = 0

    @model_validator(mode="after")
    def _fits(self) -> Self:
        checked_overlap(self.least_chance, self.actions)
        return self

    @property
    def least_chance(self) -> float:
        return 0.4 / self.actions if self.overlap is None else self.overlap

    def chain(self) -> HiddenChain:
        rng, n, actions = np.random.default_rng(self.instance), self.states, self.actions
        jumps = rng.dirichlet(np.ones(n), (n, actions))
        best = np.arange(n) % actions
        pays = 0.15 + 0.7 * np.eye(actions)[best] + rng.uniform(-0.1, 0.1, (n, actions))
        return HiddenChain(
            prior=np.full(n, 1 / n),
            moves=_PERSISTENCE * np.eye(n)[:, None] + (1 - _PERSISTENCE) * jumps,
            rewards=np.broadcast_to([0.0, 1.0], (n, actions, 2)),
            reward_chances=np.stack([1 - pays, pays], axis=-1),
            favoured=best,
            overlap=self.least_chance,
        )
