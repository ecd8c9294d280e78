"""The loops that call a model's equations.

This module is a template. ``compiler`` loads one copy for each model, fills in the names below and
compiles it. All arrays have an axis for units and one for the action's width, so that one loop
serves every kind of model.
"""

from typing import Any

from cdm_envs.core.arrays import Array
from cdm_envs.core.noise import fork
from cdm_envs.engine.lanes import EPISODE, KEY, ROOT, TIME, Lanes, Record, policy_noise, step_noise

start: Any = None
behave: Any = None
step: Any = None
optimal_action_value: Any = None
NETWORKED = False
VECTOR_ACTIONS = False
ENDS_AT_HORIZON = False


def _begin(model: Any, state: Array, key: int) -> None:
    for unit in range(state.shape[0] if NETWORKED else 1):
        for slot in range(state.shape[1]):
            state[unit, slot] = 0.0
    if NETWORKED:
        start(model, state, fork(key, 0))
    else:
        start(model, state[0], fork(key, 0))


def choose(model: Any, state: Array, t: int, key: int, actions: Array, chances: Array) -> None:
    """Write the logging policy's actions and their probabilities."""
    if NETWORKED:
        chosen, chance = behave(model, state, t, policy_noise(key, t))
        for unit in range(state.shape[0]):
            actions[unit, 0], chances[unit] = chosen[unit], chance[unit]
    elif VECTOR_ACTIONS:
        chosen, chances[0] = behave(model, state[0], t, policy_noise(key, t))
        for j in range(actions.shape[1]):
            actions[0, j] = chosen[j]
    else:
        actions[0, 0], chances[0] = behave(model, state[0], t, policy_noise(key, t))


def _advance(
    model: Any, state: Array, actions: Array, t: int, key: int, horizon: int, rewards: Array
) -> bool:
    """Take one step. Returns whether the episode terminated."""
    if NETWORKED:
        paid, _ = step(model, state, actions[:, 0], t, step_noise(key, t))
        for unit in range(state.shape[0]):
            rewards[unit] = paid[unit]
        terminated = False
    elif VECTOR_ACTIONS:
        rewards[0], terminated = step(model, state[0], actions[0], t, step_noise(key, t))
    else:
        rewards[0], terminated = step(model, state[0], actions[0, 0], t, step_noise(key, t))
    return bool(terminated) | (ENDS_AT_HORIZON & (t + 1 >= horizon))


def _copy(state: Array, out: Array) -> None:
    """Copy the first variables of each unit's state: as many as ``out`` has room for."""
    for unit in range(state.shape[0] if NETWORKED else 1):
        for slot in range(out.shape[1]):
            out[unit, slot] = state[unit, slot]


def _restart(model: Any, lanes: Lanes, lane: int) -> None:
    clock = lanes.clocks[lane]
    clock[EPISODE] += 1
    clock[KEY], clock[TIME] = fork(clock[ROOT], clock[EPISODE]), 0
    _begin(model, lanes.states[lane], clock[KEY])
    _copy(lanes.states[lane], lanes.observations[lane])
    lanes.over[lane] = False


def restart_lanes(model: Any, lanes: Lanes, which: Array) -> None:
    """Begin the next episode in the chosen lanes."""
    for lane in range(len(which)):
        if which[lane]:
            _restart(model, lanes, lane)


def step_lanes(
    model: Any, lanes: Lanes, actions: Array, bounds: Array, horizon: int, restart: bool
) -> bool:
    """Step each running lane; the others rest, or restart if asked.

    Returns False, with nothing changed, if an action is out of bounds.
    """
    valid = True
    for lane in range(len(actions)):
        for unit in range(actions.shape[1] if NETWORKED else 1):
            for j in range(actions.shape[2] if VECTOR_ACTIONS else 1):
                action = actions[lane, unit, j]
                valid &= ((action >= bounds[0, j]) & (action <= bounds[1, j])) | lanes.over[lane]
    if not valid:
        return False
    for lane in range(len(actions)):
        terminated = truncated = False
        if lanes.over[lane]:
            for unit in range(actions.shape[1] if NETWORKED else 1):
                lanes.rewards[lane, unit] = 0.0
            if restart:
                _restart(model, lanes, lane)
        else:
            state, t, key = lanes.states[lane], lanes.clocks[lane, TIME], lanes.clocks[lane, KEY]
            terminated = _advance(model, state, actions[lane], t, key, horizon, lanes.rewards[lane])
            truncated = (t + 1 >= horizon) & (not terminated)
            _copy(state, lanes.observations[lane])
            lanes.clocks[lane, TIME] = t + 1
            lanes.over[lane] = terminated | truncated
        lanes.terminated[lane], lanes.truncated[lane] = terminated, truncated
    return True


def record_episodes(
    model: Any, out: Record, state: Array, root: int, first: int, horizon: int, given: bool
) -> int:
    """Run whole episodes, on the actions already in ``out`` if ``given``, else on the logging
    policy's. Returns the number of steps, or -1 if the given actions ran out."""
    row = 0
    for episode in range(len(out.lengths)):
        key = fork(root, first + episode)
        _begin(model, state, key)
        t, terminated = 0, False
        while t < horizon and not terminated:
            if row == len(out.actions):
                return -1
            _copy(state, out.observations[row])
            if not given:
                choose(model, state, t, key, out.actions[row], out.propensities[row])
            _copy(state, out.before[row])
            terminated = _advance(model, state, out.actions[row], t, key, horizon, out.rewards[row])
            _copy(state, out.after[row])
            row, t = row + 1, t + 1
        out.lengths[episode], out.ended[episode] = t, terminated
        _copy(state, out.final_observations[episode])
    return row


def fill_action_values(
    model: Any, states: Array, t: Array, gamma: float, horizon: int, out: Array
) -> None:
    """Q* for every action at ``[n, variables]`` states."""
    for row in range(out.shape[0]):
        for action in range(out.shape[1]):
            out[row, action] = optimal_action_value(
                model, states[row], action, t[row], gamma, horizon
            )
