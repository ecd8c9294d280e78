"""Truth given the first observation: conditional effects, state values and action values."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.discounting import steps_that_matter
from cdm_envs.core.effects import ActionValues, ConditionalEffect, StateValues
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.model import Model
from cdm_envs.core.planning import TooLarge
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.truth import exact
from cdm_envs.truth.answer import answer
from cdm_envs.truth.first_states import FirstStates, first_situations
from cdm_envs.truth.monte_carlo import (
    Sampling,
    action_values,
    begun,
    in_pieces,
    played_out,
    simulated_steps,
)

_STEPS_IN_ALL = 4_000_000
_FEWEST_MATCHES = 20


class _Asked(NamedTuple):
    contrast: list[tuple[float, Any]]
    """Weights and policies. ``None`` stands for the best."""
    by_action: bool
    gamma: float
    horizon: Any

    @property
    def optimal(self) -> bool:
        return self.contrast[0][1] is None

    def from_action_values(self, q: Array, chances: Array | None) -> Array:
        if self.by_action:
            return q
        return q.max(axis=1) if chances is None else (chances * q).sum(axis=1)


def first_chances(model: Model, policy: Policy, observations: Array) -> Array:
    """A policy's ``[observations, actions]`` probabilities at the first step."""
    n = len(observations)
    seen = Seen(model.spaces, observations, np.zeros(n, np.int64), policy.first_memory(n))
    return policy.probabilities(seen)


@answer.register
def _(
    question: ConditionalEffect | StateValues | ActionValues, model: Model, sampling: Sampling
) -> Estimate:
    kind, contrast = type(question).__name__, [(1.0, question.policy)]
    if isinstance(question, ConditionalEffect):
        contrast.append((-1.0, question.baseline))
    asked = _Asked(contrast, isinstance(question, ActionValues), *question.timing(model))
    if model.adjacency() is not None:
        raise NotApplicable(f"{kind} is not defined under interference")
    if asked.by_action and model.spaces.box:
        raise NotApplicable(f"{kind} needs a finite set of actions")
    observations = question.observations(model.spaces)
    if isinstance(model, FiniteModel):
        if asked.optimal:
            return Estimate.solved(_finite_optimum(model, asked, observations))
        if not any(policy.has_memory for _, policy in contrast):
            with contextlib.suppress(TooLarge):
                return Estimate.solved(_finite_contrast(model, asked, observations))
    if asked.optimal and not model.knows_action_values:
        raise NotApplicable(f"the optimal values of {type(model).__name__} are not known")
    return _from_equations(model, asked, observations, sampling)


def _finite_optimum(model: FiniteModel, asked: _Asked, observations: Array) -> Array:
    if not exact.observation_is_enough(model.tables):
        raise NotApplicable("optimal values by state need an observation that reveals the state")
    planner = exact.Planner.of_observations(model.tables)
    q = planner.first_action_values(asked.gamma, asked.horizon)[planner.of_situation]
    return asked.from_action_values(first_situations(model.tables, observations) @ q, None)


def _finite_contrast(model: FiniteModel, asked: _Asked, observations: Array) -> Array:
    posterior, parts = first_situations(model.tables, observations), []
    for weight, policy in asked.contrast:
        q = exact.first_action_values(model, policy, asked.gamma, asked.horizon)
        parts.append(weight * asked.from_action_values(q, exact.by_situation(model, policy)))
    return posterior @ np.sum(parts, axis=0)


def _from_equations(
    model: Model, asked: _Asked, observations: Array, sampling: Sampling
) -> Estimate:
    distinct, place = np.unique(observations, axis=0, return_inverse=True)
    starts, place = FirstStates(model, distinct), place.ravel()
    closed = model.knows_action_values and (asked.optimal or asked.horizon == 1)
    if closed and starts.only is not None:
        return Estimate.solved(_closed_terms(model, asked, starts.only)[place])

    steps = 1 if closed else simulated_steps(asked.gamma, asked.horizon)
    width = model.spaces.actions if asked.by_action else 1
    each = int(np.clip(_STEPS_IN_ALL // (steps * width * len(distinct)), 100, 100_000))
    episodes = (sampling.episodes or each) * len(distinct)
    counts, (sums, squares) = np.zeros(len(distinct)), np.zeros((2, len(distinct), width))
    for piece in in_pieces(model, episodes, 4):
        states, which = starts.draw(sampling.root, piece)
        if not len(states):
            continue
        if closed:
            terms = _closed_terms(model, asked, states)
        else:
            terms = _simulated_terms(model, asked, states, sampling.root, piece[: len(states)])
        counts += np.bincount(which, minlength=len(counts))
        np.add.at(sums, which, terms.reshape(-1, width))
        np.add.at(squares, which, terms.reshape(-1, width) ** 2)
    starts.require_enough(counts, _FEWEST_MATCHES)
    n = counts[:, None]
    stderr = np.sqrt(np.maximum(squares - sums**2 / n, 0) / (n - 1) / n)
    value, stderr, freedom = (
        part[place] if asked.by_action else part[place, 0] for part in (sums / n, stderr, n - 1)
    )
    return sampling.labelled(Estimate.around(value, stderr, freedom=freedom), int(counts.sum()))


def _closed_terms(model: Model, asked: _Asked, states: Array) -> Array:
    """From Q*, which is every policy's action value when there is one step."""
    steps = steps_that_matter(asked.gamma, asked.horizon)
    q = action_values(model, states, np.zeros(len(states)), asked.gamma, steps)
    if asked.optimal or asked.by_action:
        return asked.from_action_values(q, None)
    seen = _observed(model, states)
    chances = np.sum([w * first_chances(model, policy, seen) for w, policy in asked.contrast], 0)
    return asked.from_action_values(q, chances)


def _simulated_terms(
    model: Model, asked: _Asked, states: Array, root: int, episodes: range
) -> Array:
    def returns(policy: Policy, first: int | None) -> Array:
        batch = begun(model, root, episodes, simulated_steps(asked.gamma, asked.horizon))
        batch.lanes.states[:, 0], batch.observations[:] = states, _observed(model, states)
        return played_out(batch, policy, asked.gamma, first)

    firsts = range(model.spaces.actions) if asked.by_action else [None]
    return np.column_stack(
        [np.sum([w * returns(policy, a) for w, policy in asked.contrast], axis=0) for a in firsts]
    )


def _observed(model: Model, states: Array) -> Array:
    spaces = model.spaces
    shown = states[:, : len(spaces.observed)].reshape(-1, *spaces.observation_shape)
    return shown.astype(spaces.observation_dtype)
