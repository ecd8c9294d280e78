"""Gymnasium wrappers that add history or time to the observation, or shape the reward."""

import dataclasses
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from cdm_envs.core.errors import InputError, fraction, whole_number
from cdm_envs.core.spaces import Spaces
from cdm_envs.interfaces.foreign import flat, model_within, spaces_of, time_limit
from cdm_envs.interfaces.view import observation_space

Env = gymnasium.Env[Any, Any]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]


class _Wrapper(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    def __init__(self, env: Env, **arguments: Any) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{type(self).__name__} wraps one Gymnasium environment, not {env!r}")
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments)
        gymnasium.Wrapper.__init__(self, env)


def _as_columns(spaces: Spaces) -> Spaces:
    """A finite state as one categorical column."""
    if not spaces.states:
        return spaces
    levels = {spaces.observed[0]: tuple(range(spaces.states))}
    return dataclasses.replace(spaces, states=None, factors={}, categories=levels)


class WithTime(_Wrapper):
    """Adds ``time``, the number of steps taken, as the observation's last column.

    A finite state under a time limit stays finite: it becomes ``state * (limit + 1) + time``.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        inner, limit = spaces_of(env), time_limit(env)
        if "time" in (*inner.observed, *inner.factors):
            raise InputError("the observation already has a column named time")
        self._t, self._times = 0, 0 if limit == math.inf or not inner.states else int(limit) + 1
        if inner.states and self._times:
            factors = {**(inner.factors or {inner.observed[0]: inner.states}), "time": self._times}
            count = inner.states * self._times
            self.spaces = Spaces(("timed_state",), states=count, factors=factors)
        else:
            self.spaces = dataclasses.replace(
                _as_columns(inner), observed=(*inner.observed, "time")
            )
        self.observation_space = observation_space(self.spaces)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._t = 0
        return self._timed(observation), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._t += 1
        return self._timed(observation), reward, terminated, truncated, info

    def _timed(self, observation: Any) -> Any:
        if self._times:
            return int(observation) * self._times + self._t
        return np.append(flat(self.env.observation_space, observation), self._t)


class WithHistory(_Wrapper):
    """Follows the observation with the last ``steps`` observations, actions and rewards.

    Their columns end in ``_lag1``, ``_lag2`` and so on, latest first. Before the episode began a
    number is 0, and a category holds one position past its last, whose level is -1.
    """

    def __init__(self, env: Env, steps: int = 1) -> None:
        super().__init__(env, steps=steps)
        inner = _as_columns(spaces_of(env))
        names, levels = [*inner.observed, *inner.action_names, "reward"], dict(inner.categories)
        self._first_action = inner.labels[0] if inner.labels else 0
        past = levels | ({} if inner.box else {"action": inner.labels or (*range(inner.actions),)})
        observed, blank = list(inner.observed), [len(past.get(name, ())) for name in names]
        for lag in range(1, whole_number("steps", steps, 1) + 1):
            observed += [f"{name}_lag{lag}" for name in names]
            levels |= {f"{name}_lag{lag}": (*v, min(0, *v) - 1) for name, v in past.items()}
        if len(set(observed)) < len(observed):
            raise InputError("the observation already has a history; use one with more steps")
        self.spaces = Spaces(tuple(observed), categories=levels)
        self.observation_space = observation_space(self.spaces)
        self._blank, self._width = np.tile(blank, int(steps)), len(inner.observed)
        self._seen = np.zeros(len(observed))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._seen = np.concatenate([flat(self.env.observation_space, observation), self._blank])
        return self._seen.copy(), info

    def step(self, action: Any) -> Step:
        taken = flat(self.action_space, action) - self._first_action
        observation, reward, terminated, truncated, info = self.env.step(action)
        now = flat(self.env.observation_space, observation)
        before, earlier = np.split(self._seen, [self._width])
        history = np.concatenate([now, before, taken, [float(reward)], earlier])
        self._seen = history[: len(self._seen)]
        return self._seen.copy(), reward, terminated, truncated, info


class ShapedReward(_Wrapper):
    """Adds ``gamma * potential(next) - potential(now)`` to rewards (Ng, Harada and Russell, 1999).

    ``potential`` is a function of one observation, or a table by state. It counts as 0 once the
    episode is over, for either reason (Grześ, 2017), so every return at this ``gamma`` falls by
    exactly the first potential and no effect changes. A learner that bootstraps through a time
    limit should add ``gamma * potential(next)`` back there. ``gamma`` is by default the model's
    own, or 1.
    """

    def __init__(self, env: Env, potential: Any, gamma: float | None = None) -> None:
        super().__init__(env, potential=potential, gamma=gamma)
        if not callable(potential) and np.shape(potential) != (spaces_of(env).states,):
            raise InputError("potential must be a function of an observation, or one value a state")
        model = model_within(env)
        usual = 1.0 if model is None else model.gamma
        self._gamma = usual if gamma is None else fraction("gamma", gamma)
        self._potential, self._last = potential, 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = self._at(observation)
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._last = self._last, 0.0 if terminated or truncated else self._at(observation)
        shaped = float(reward) + self._gamma * self._last - before
        return observation, shaped, terminated, truncated, info

    def _at(self, observation: Any) -> float:
        potential = self._potential
        value = float(potential(observation) if callable(potential) else potential[observation])
        if not math.isfinite(value):
            raise InputError(f"the potential of {observation} is {value}")
        return value
