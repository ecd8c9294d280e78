"""What the POMDPs with a sighted logging policy share."""

from typing import ClassVar, NamedTuple

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.model import parameter
from cdm_envs.core.role import Role
from cdm_envs.envs.dials import Confounding, with_overlap
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Outcomes, Situations, Tables


class HiddenChain(NamedTuple):
    """The MDP behind the observations."""

    prior: Array
    """The law of the state one step before the first."""
    moves: Array
    """``[state, action, next state]`` probabilities."""
    rewards: Array
    """``[state, action, kind]`` rewards, which come with ``reward_chances``."""
    reward_chances: Array
    favoured: Array
    """The action that the logging policy favours in each state."""
    overlap: float


class ProxiedPOMDP(FiniteModel):
    """A hidden chain behind noisy observations, whose log has the previous step as a proxy."""

    observed: ClassVar[str] = "observation"
    logs_previous_action: ClassVar[bool] = False

    observation_noise: float = parameter(0.2, "Chance that an observation is wrong.", 0, 0.5)
    confounding: Confounding = 1.0

    def chain(self) -> HiddenChain:
        raise NotImplementedError

    def build_tables(self) -> Tables:
        chain = self.chain()
        n, actions, kinds = chain.reward_chances.shape
        shows = np.where(np.eye(n), 1 - self.observation_noise, self.observation_noise / (n - 1))
        best = np.eye(actions)[chain.favoured]
        favoured = self.confounding * best + (1 - self.confounding) * np.eye(actions)[0]
        behaviour = with_overlap(favoured, chain.overlap)

        # The Markov state is the hidden state and what is logged of the previous step.
        kept = actions if self.logs_previous_action else 1
        pasts = n * kept
        initial = np.einsum("s,sz,sa,san->nza", chain.prior, shows, behaviour, chain.moves)
        initial = initial.reshape(n, pasts, -1).sum(axis=2)
        hidden, past, seen = np.indices((n, pasts, n))
        columns = {"hidden_state": hidden, "previous_observation": past // kept}
        situations = Situations(
            state=hidden * pasts + past,
            observation=seen,
            probability=shows[hidden, seen],
            columns=columns | ({"previous_action": past % kept} if kept > 1 else {}),
        )
        by_situation = behaviour[hidden]
        shape = (n, pasts, n, actions, n, kinds)
        hidden, past, seen, action, following, kind = np.indices(shape, sparse=True)
        outcomes = Outcomes(
            situation=(hidden * pasts + past) * n + seen,
            action=action,
            next_state=following * pasts + seen * kept + action % kept,
            reward=chain.rewards[hidden, action, kind],
            probability=chain.moves[hidden, action, following]
            * chain.reward_chances[hidden, action, kind],
        )
        return Tables(initial.ravel(), by_situation, outcomes, situations)

    def roles(self) -> dict[str, Role]:
        return {
            "hidden_state": Role.HIDDEN,
            "previous_observation": Role.ACTION_PROXY,
            **({"previous_action": Role.ACTION_PROXY} if self.logs_previous_action else {}),
            "observation": Role.OUTCOME_PROXY,
        }

    def assumptions(self) -> frozenset[Assumption]:
        chain, noise = self.chain(), self.observation_noise
        (states, actions, _), overlap = chain.moves.shape, chain.overlap
        follows = self.confounding > 0 and overlap * actions < 1 - 1e-12
        confounded = follows and noise > 0
        # Noise then shows each action beside each observation, if every state can be reached.
        mixed = confounded and len(set(chain.favoured)) == actions and chain.moves.all()
        holds = {
            Assumption.STATIONARY: True,
            Assumption.NO_INTERFERENCE: True,
            Assumption.MARKOV: noise == 0,
            Assumption.UNCONFOUNDED: not confounded,
            Assumption.RANDOMISED: self.horizon == 1 and overlap > 0 and not follows,
            Assumption.OVERLAP: overlap > 0 or mixed,
            Assumption.PROXIES: overlap > 0 and noise < 1 - 1 / states,
        }
        return frozenset(assumption for assumption, true in holds.items() if true)

    def graph(self) -> list[tuple[str, str]]:
        effects = ("reward", "next_hidden_state")
        edges = [
            ("previous_hidden_state", "previous_observation"),
            ("previous_hidden_state", "hidden_state"),
            ("hidden_state", "observation"),
            ("next_hidden_state", "next_observation"),
            *([("hidden_state", "action")] if self.confounding else []),
            *((cause, to) for cause in ("hidden_state", "action") for to in effects),
        ]
        if self.logs_previous_action:
            edges += [("previous_action", "hidden_state")]
            edges += [("previous_hidden_state", "previous_action")] * (self.confounding > 0)
        return edges
