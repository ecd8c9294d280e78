"""A finite MDP whose logging policy follows a hidden variable."""

import math
from typing import Self

import numpy as np
from pydantic import model_validator

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.model import Gamma, Horizon, Instance, parameter
from cdm_envs.core.role import Role
from cdm_envs.envs.confounded.routes import (
    MEDIATOR_AGREES,
    PROXY_AGREES,
    RouteModel,
    chance_of_treating,
)
from cdm_envs.envs.dials import ChangePoint, Drift, Memory, check_change_point
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.table_dials import with_drift
from cdm_envs.envs.tables import Outcomes, Situations, Tables


def _agrees(first: Array, second: Array, chance: float) -> Array:
    """The law of one binary variable that equals another with this chance."""
    return np.where(first == second, chance, 1 - chance)


class ConfoundedMDP(RouteModel, FiniteModel):
    """Treatment helps on the whole, but goes to those who are secretly unwell.

    The state is a level of health, which moves by at most one a step. Action 1 treats. It acts only
    by making a binary *mediator* likely, which lifts the next state, and raises the reward in all
    but the top third of states, where it lowers it. A hidden binary *confounder*, drawn afresh each
    step, lowers the reward and the next state, and makes the logging policy treat. At
    ``confounding=1`` treatment therefore looks harmful. At 0 the logging policy ignores it.

    The log offers three ways to the truth. Each can be ``"valid"``, ``"invalid"`` or ``"off"``, and
    no choice changes any true value of a policy that an agent could follow.

    - ``instrument``: a fair coin that nudges the logging policy. The confounder adds to outcomes
      and does not modify the effect, so the Wald formula is exact in each state. If invalid, the
      coin leans towards the confounder, in proportion to ``confounding``.
    - ``mediator``: if invalid, three quarters of the action's effect go round it.
    - ``proxies``: two readings of the confounder with independent errors. If invalid, the outcome
      proxy is often a copy of the action proxy.

    With chance ``memory`` the confounder keeps its last value. The state is then no longer Markov,
    and no route's state-by-state formula is exact. ``drift`` wears the mediator's effect on the
    reward away, and at 1 reverses it. ``odds_ratio_bound`` gives the confounder's strength, for
    sensitivity analyses.

    Truth is exact, by dynamic programming. With ``memory``, rewards tell an agent of the
    confounder, and only bounds on the optimal value may be known.
    """

    states: int = parameter(4, "Number of states.", 2, 10_000)
    memory: Memory = 0.0
    drift: Drift = 0.0
    change_point: ChangePoint = 0
    noise: float = parameter(0.5, "Standard deviation of the noise on rewards.", 0, 1000)
    horizon: Horizon = 10
    gamma: Gamma = 0.9
    instance: Instance = 0

    @model_validator(mode="after")
    def _change_point_fits(self) -> Self:
        check_change_point(self.change_point, self.horizon)
        return self

    @property
    def _pasts(self) -> int:
        """With memory, a Markov state is a level of health and the last confounder."""
        return 2 if self.memory else 1

    def build_tables(self) -> Tables:
        return with_drift(self._tables_at, self.drift, self.change_point, self.horizon)

    def _tables_at(self, gone: float) -> Tables:
        rng, count = np.random.default_rng(self.instance), self.states * self._pasts
        situations, behaviour = self._before_the_action(rng.permutation(self.states) % 2 * 2 - 1)
        outcomes = self._after_the_action(rng, potency=1 - 2 * gone)
        return Tables(np.full(count, 1 / count), behaviour, outcomes, situations)

    def _before_the_action(self, habit: Array) -> tuple[Situations, Array]:
        state, past, hidden, coin, z, w = np.indices((self.states, self._pasts, 2, 2, 2, 2))
        situations = Situations(
            state=state * self._pasts + past,
            observation=state,
            probability=_agrees(hidden, past, 0.5 + self.memory / 2)
            * _agrees(coin, hidden, 0.5 + self.assignment.lean)
            * _agrees(z, hidden, PROXY_AGREES)
            * ((1 - self.copied) * _agrees(w, hidden, PROXY_AGREES) + self.copied * (w == z)),
            columns={
                "confounder": hidden,
                "instrument": coin,
                "action_proxy": z,
                "outcome_proxy": w,
            },
        )
        treats = chance_of_treating(self.assignment, hidden, coin, habit[state])
        treats = np.clip(treats, self.overlap, 1 - self.overlap)
        return situations, np.stack([1 - treats, treats], axis=-1)

    def _after_the_action(self, rng: np.random.Generator, potency: float) -> Outcomes:
        level, pasts, bypass = np.arange(self.states), self._pasts, self.bypass
        health = (level + rng.uniform(-0.2, 0.2, self.states)) / (self.states - 1)
        harmed = level >= self.states - max(1, self.states // 3)
        gain = potency * np.where(harmed, -0.6, 1.7) * rng.uniform(0.85, 1.15, self.states)

        # `acting` is what really carries the effect. A valid mediator is the same variable.
        shape = (self.states, pasts, 2, 8, 2, 2, 2, 3)
        state, past, hidden, rest, action, mediator, acting, move = np.indices(shape, sparse=True)
        carried = (1 - bypass) * (acting == mediator)
        up = 0.4 * acting + 0.4 * (1 - hidden)
        return Outcomes(
            situation=((state * pasts + past) * 2 + hidden) * 8 + rest,
            action=action,
            probability=_agrees(mediator, action, MEDIATOR_AGREES)
            * (carried + bypass * _agrees(acting, action, MEDIATOR_AGREES))
            * np.choose(move, [0.8 - up, 0.2, up]),
            next_state=np.clip(state + move - 1, 0, self.states - 1) * pasts + hidden % pasts,
            reward=health[state] + gain[state] * acting - 1.5 * (2 * hidden - 1),
            reward_sd=self.noise,
            columns={"mediator": mediator},
        )

    @property
    def odds_ratio_bound(self) -> float:
        """With ``memory`` the past shifts the confounder's law, so the bound is the ratio between
        the odds at its two values, which holds given any history of states and actions."""
        if not self.memory or not self.assignment.confounded:
            return super().odds_ratio_bound
        hidden, coin = np.indices((2, 2))
        chances = chance_of_treating(self.assignment, hidden, coin, -1)
        low, high = (_agrees(coin, hidden, 0.5 + self.assignment.lean) * chances).sum(axis=1)
        return high * (1 - low) / (low * (1 - high)) if low > 0 and high < 1 else math.inf

    def roles(self) -> dict[str, Role]:
        return {name: role for name, role in self.route_variables().items() if role != Role.SCRATCH}

    def holds(self) -> dict[Assumption, bool]:
        holds = super().holds()
        if self.memory:
            routes = (Assumption.INSTRUMENT, Assumption.MEDIATOR, Assumption.PROXIES)
            holds |= dict.fromkeys((Assumption.MARKOV, *routes), False)
        return holds | {
            Assumption.STATIONARY: not self.drift,
            Assumption.LINEAR: self.horizon == 1 and self.states == 2,
        }

    def graph(self) -> list[tuple[str, str]]:
        causes = ["state", "confounder", *self.carriers()]
        edges = self.route_edges("state")
        edges += [("confounder", "next_confounder")] * bool(self.memory)
        edges += [("t", "reward")] * bool(self.drift)
        return edges + [(cause, to) for cause in causes for to in ("reward", "next_state")]
