"""Planning on known tables: policy evaluation, value iteration and policy iteration."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_envs.core import planning
from cdm_envs.core.arrays import Array
from cdm_envs.core.discounting import steps_that_matter
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.policies import LoggingPolicy, TablePolicy, as_policy
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import OptimalValue
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tabular import outcomes_of, tabular_mdp
from cdm_envs.interfaces.registration import model_of
from cdm_envs.truth import exact


@dataclass(frozen=True, eq=False)
class Solution:
    """A policy, with its ``values[state]`` and ``action_values[state, action]`` at step 0."""

    values: Array
    action_values: Array
    policy: Policy


def policy_evaluation(
    env: Any, policy: Any, gamma: float | None = None, horizon: float | None = None
) -> Solution:
    """The exact value of each state and action under a policy without memory.

    ``env`` and the timing are as in ``value_iteration``.
    """
    model, gamma, horizon = _posed(env, gamma, horizon)
    policy = as_policy(policy)
    if policy.has_memory or isinstance(policy, LoggingPolicy):
        raise NotApplicable(f"{policy!r} may read more than the state; cdm.truth can value it")
    tables = model.tables
    within = exact.situations_given_observation(tables, tables.situations.probability)
    q = within @ exact.first_action_values(model, policy, gamma, horizon)
    return Solution((policy.table(model.spaces) * q).sum(axis=1), q, policy)


def value_iteration(env: Any, gamma: float | None = None, horizon: float | None = None) -> Solution:
    """The optimal values and policy, by repeated backups.

    ``env`` is a finite environment whose state is observed, its id, or a tuple of arrays as
    ``from_tables`` takes them: ``(transitions, rewards)`` or ``(transitions, rewards, terminal)``.
    ``gamma`` and ``horizon`` default to the environment's, and for arrays to 1 and ``math.inf``.
    An infinite horizon needs gamma below 1. At a finite one the policy depends on the step.
    """
    model, gamma, horizon = _posed(env, gamma, horizon)
    planner = exact.Planner.of_observations(model.tables)
    if horizon < math.inf and horizon * planner.rewards.size > planning.MOST_CELLS:
        raise planning.TooLarge(f"a policy for each of {horizon:,} steps is too large to keep")
    best = []
    for q in planner.sweeps(gamma, steps_that_matter(gamma, horizon)):
        if horizon < math.inf:
            best.append(planning.greedy(q))
    if horizon == math.inf:
        return _greedy(q)
    by_step = best[-1:] * (horizon - len(best)) + best[::-1]
    table = np.array(by_step)[..., None] == np.arange(q.shape[1])
    return Solution(q.max(axis=1), q, TablePolicy(table))


def policy_iteration(env: Any, gamma: float | None = None) -> Solution:
    """The optimal values and policy over an infinite horizon, by evaluating and improving in turn.

    ``env`` and ``gamma`` are as in ``value_iteration``.
    """
    model, gamma, horizon = _posed(env, gamma, math.inf)
    if horizon < math.inf:
        raise NotApplicable(f"{type(model).__name__} ends at step {horizon}; use value_iteration")
    return _greedy(exact.Planner.of_observations(model.tables).first_action_values(gamma, horizon))


def _greedy(q: Array) -> Solution:
    return Solution(q.max(axis=1), q, TablePolicy(np.eye(q.shape[1])[planning.greedy(q)]))


def _posed(env: Any, gamma: float | None, horizon: Any) -> tuple[FiniteModel, float, Any]:
    if isinstance(env, tuple):
        if len(env) not in (2, 3):
            raise InputError("give (transitions, rewards) or (transitions, rewards, terminal)")
        env = tabular_mdp(*outcomes_of(*(*env, None)[:3]), initial=0, logging_policy=None)
        horizon = math.inf if horizon is None else horizon
    model = model_of(env)
    if not (isinstance(model, FiniteModel) and exact.observation_is_enough(model.tables)):
        raise NotApplicable(
            f"planning needs finite states that are observed, which {type(model).__name__} lacks"
        )
    return model, *OptimalValue(gamma=gamma, horizon=horizon).timing(model)
