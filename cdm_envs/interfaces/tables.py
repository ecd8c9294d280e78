"""Gymnasium environments from the user's own tables."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from cdm_envs.core.errors import InputError
from cdm_envs.envs.tabular import TabularMDP, outcomes_of, tabular_mdp
from cdm_envs.interfaces.foreign import time_limit
from cdm_envs.interfaces.registration import ENTRY_POINT, altering_wrapper


def from_tables(
    transitions: Any,
    rewards: Any,
    initial: Any,
    horizon: int = 100,
    gamma: float = 1.0,
    terminal: Any = None,
    logging_policy: Any = None,
) -> gymnasium.Env[Any, Any]:
    """A finite MDP as a Gymnasium environment, with logs, exact truth and replay.

    Args:
        transitions: Probabilities ``[s, a, s']``. Sparse ones, which stay sparse, are a 3-D array,
            a list with one ``[a, s']`` matrix a state, or a matrix with row ``s * actions + a``.
        rewards: ``[s, a]``, or ``[s, a, s']`` in any of those forms.
        initial: The probabilities of the first state, or that state.
        horizon: The step at which an episode is truncated.
        gamma: The discount.
        terminal: States whose entry ends an episode. Their own rows are not read.
        logging_policy: A table ``[s, a]`` or any policy of the state; uniform by default.
    """
    outcomes, size = outcomes_of(transitions, rewards, terminal)
    return _made(tabular_mdp(outcomes, size, initial, logging_policy, horizon=horizon, gamma=gamma))


def from_toy_text(
    env: Any, horizon: int | None = None, gamma: float = 1.0, logging_policy: Any = None
) -> gymnasium.Env[Any, Any]:
    """``from_tables`` for a Gymnasium toy-text environment or id, such as FrozenLake.

    The horizon is by default its time limit, or 100 if it has none.
    """
    env = gymnasium.make(env) if isinstance(env, str) else env
    base, limit = getattr(env, "unwrapped", None), time_limit(env)
    if not hasattr(base, "P") or not hasattr(base, "initial_state_distrib"):
        raise InputError(f"{env} has no tables P and initial_state_distrib to convert")
    if wrapper := altering_wrapper(env, limit):
        raise InputError(f"the wrapper {wrapper} changes {base}, and its tables do not show how")
    if getattr(base, "fickle_passenger", False):
        raise InputError("the tables of Taxi leave out its fickle passenger")
    outcomes = [
        (state, action, following, chance, reward, terminated)
        for state, by_action in env.unwrapped.P.items()
        for action, listed in by_action.items()
        for chance, following, reward, terminated in listed
    ]
    if horizon is None:
        horizon = 100 if limit == math.inf else int(limit)
    size = int(env.observation_space.n), int(env.action_space.n)
    tables = np.array(outcomes, np.float64), size, env.unwrapped.initial_state_distrib
    return _made(tabular_mdp(*tables, logging_policy, horizon=horizon, gamma=gamma))


def _made(model: TabularMDP) -> gymnasium.Env[Any, Any]:
    return gymnasium.make(EnvSpec("TabularMDP", ENTRY_POINT, kwargs={"model": model}))
