"""True natural direct and indirect effects (Pearl, 2001), in one stage and over time.

Both come from a *crossed* value: one policy acts, while at each step the mediators respond to the
action of another. Two policies that both randomise share one draw.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from cdm_envs.core import planning
from cdm_envs.core.arrays import Array
from cdm_envs.core.discounting import steps_that_matter
from cdm_envs.core.effects import NaturalDirectEffect, NaturalIndirectEffect
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.model import Horizon, Model
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.role import Role
from cdm_envs.core.spaces import Spaces
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Tables
from cdm_envs.truth.answer import answer
from cdm_envs.truth.exact import by_situation, timed
from cdm_envs.truth.monte_carlo import Sampling, simulated_contrast


@answer.register
def _(
    question: NaturalDirectEffect | NaturalIndirectEffect, model: Model, sampling: Sampling
) -> Estimate:
    (gamma, horizon), policy, baseline = question.timing(model), question.policy, question.baseline
    if model.spaces.box or model.adjacency() is not None:
        raise NotApplicable("natural effects need one unit and a finite set of actions")
    if policy.has_memory or baseline.has_memory:
        raise NotApplicable("natural effects need policies without memory")
    if isinstance(question, NaturalDirectEffect):
        contrast = [(1.0, (policy, baseline)), (-1.0, (baseline, baseline))]
    else:
        contrast = [(1.0, (policy, policy)), (-1.0, (policy, baseline))]
    if isinstance(model, FiniteModel):
        value = _CrossedTables(model).value
        return Estimate.solved(sum(w * value(*pair, gamma, horizon) for w, pair in contrast))
    if type(model).crossed_step is Model.crossed_step:
        raise NotApplicable(f"natural effects need a crossed_step; {type(model).__name__} has none")
    crossed = _crossed(type(model), model.spaces.actions)(
        inner=model, horizon=model.horizon, gamma=model.gamma
    )
    pairs = [(weight, _Pair(*pair, model.spaces)) for weight, pair in contrast]
    return simulated_contrast(crossed, pairs, gamma, horizon, sampling)


class _CrossedTables:
    """Reads an outcome as two draws: the mediators, and then the rest given them."""

    def __init__(self, model: FiniteModel) -> None:
        self.model, outcomes, roles = model, model.tables.outcomes, model.roles()
        role_of = {name: roles.get(name, Role.HIDDEN) for name in outcomes.columns}
        mediators = [v for name, v in outcomes.columns.items() if role_of[name] == Role.MEDIATOR]
        if not mediators:
            raise NotApplicable(f"natural effects need a mediator; {type(model).__name__} has none")
        if Role.HIDDEN in role_of.values():
            raise NotApplicable("a hidden variable after the action may confound the mediator")
        self.group = outcomes.situation
        for values in mediators:
            levels, level = np.unique(values, return_inverse=True)
            self.group = np.unique(self.group * len(levels) + level, return_inverse=True)[1]
        # The law of the mediators, as [situation and mediators, action].
        cells = (self.group, outcomes.action)
        self.law = sparse.csr_array((outcomes.probability * 1.0, cells)).tocsc()
        self.rest = outcomes.probability / self.law.tocsr()[cells]

    def value(self, acting: Policy, mediating: Policy, gamma: float, horizon: Any) -> float:
        tables, varies = self.model.tables, timed(acting) or timed(mediating)
        values = _chain_values(
            tables, lambda t: self._chances(acting, mediating, t), varies, gamma, horizon
        )
        return float(tables.initial @ values)

    def _chances(self, acting: Policy, mediating: Policy, t: int) -> Array:
        """Each outcome's chance in its situation."""
        tables, outcomes = self.model.tables, self.model.tables.outcomes
        own, other = (by_situation(self.model, policy, t) for policy in (acting, mediating))
        taken = (outcomes.situation, outcomes.action)
        top, other_top = own.cumsum(axis=1)[taken], other.cumsum(axis=1)
        chances = np.zeros(len(top))
        for action in np.flatnonzero(other.any(axis=0)):
            high = other_top[outcomes.situation, action]
            low = np.maximum(top - own[taken], high - other[outcomes.situation, action])
            both = np.maximum(np.minimum(top, high) - low, 0)
            chances += both * self.law[:, [action]].toarray()[self.group, 0] * self.rest
        lost = abs(np.bincount(outcomes.situation, chances) - 1) > 1e-7
        for situation in np.flatnonzero(lost & (tables.situations.probability > 0))[:1]:
            raise NotApplicable(
                f"in state {tables.situations.state[situation]} the baseline gives the mediator a "
                "value that the policy never does, so the tables do not say what would follow"
            )
        return chances


def _chain_values(
    tables: Tables, weights: Callable[[int], Array], varies: bool, gamma: float, horizon: Any
) -> Array:
    """Each Markov state's value at the first step, where ``weights(t)`` gives each outcome's chance
    in its situation."""
    outcomes, situations = tables.outcomes, tables.situations
    state, reached = (
        situations.state[outcomes.situation],
        situations.probability[outcomes.situation],
    )

    def step(t: int) -> tuple[sparse.csr_array, Array]:
        chance = weights(t) * reached
        going = (chance * (outcomes.terminated == 0), (state, outcomes.next_state))
        paid = np.bincount(state, chance * outcomes.reward, tables.states)
        return sparse.csr_array(going, (tables.states, tables.states)), paid

    chain, paid = step(0)
    if horizon == math.inf and not varies:
        return planning.chain_values(chain, paid, gamma)
    values, steps = np.zeros(tables.states), steps_that_matter(gamma, horizon)
    planning.require_affordable(steps * (30 if varies else 1), len(state))
    for t in reversed(range(steps)):
        chain, paid = step(t) if varies else (chain, paid)
        values = paid + gamma * (chain @ values)
    return values


@dataclass(repr=False)
class _Pair(Policy):
    """Two policies' actions as the two digits of one."""

    acting: Policy
    mediating: Policy
    spaces: Spaces

    def sample(self, seen: Seen, uniforms: Array) -> tuple[Array, Array]:
        spaces = self.spaces
        shown = seen.observations.reshape(-1, *spaces.observation_shape)
        seen = Seen(spaces, shown.astype(spaces.observation_dtype, copy=False), seen.t)
        action, chance = self.acting.sample(seen, uniforms)
        return action * self.spaces.actions + self.mediating.sample(seen, uniforms)[0], chance


class _Crossed(Model):
    """A model whose action is a ``_Pair``'s. Its equations read the inner model's constants."""

    inner: Any
    horizon: Horizon = 2

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["inner"], name)

    def variables(self) -> dict[str, Role]:
        return self.inner.variables()

    def action_set(self) -> int:
        return self.inner.spaces.actions**2


@cache
def _crossed(kind: type[Model], actions: int) -> type[_Crossed]:
    crossed_step = kind.crossed_step

    def step(self: Any, state: Array, pair: int, t: int, noise: int) -> tuple[float, bool]:
        return crossed_step(self, state, pair // actions, pair % actions, t, noise)

    # Compiled code is linked by name.
    step.__qualname__ = f"crossed_{kind.__name__}_{actions}"
    equations = {"start": kind.start, "step": step, "__module__": __name__}
    return type(f"Crossed{kind.__name__}", (_Crossed,), equations)
