"""What the dials make of a fit."""

from typing import NamedTuple

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError
from cdm_envs.envs.dials import checked_overlap
from cdm_envs.envs.fitted.tables import Fit, Moves
from cdm_envs.envs.lottery import Lottery, lottery


class Laws(NamedTuple):
    """A fit with the dials applied, as the equations read it."""

    observations: Array
    first_states: Array
    initial: Lottery
    behaviour: Array
    """``[states, 2, actions]``: given bad luck, and given good."""
    levels: Array
    level_chances: Array
    shifts: Array
    mean_rewards: Array
    moves: Moves
    shares: Array
    obeyed: float
    """The chance that the move follows the action taken, and not one drawn by ``shares``."""


def laws_of(fit: Fit, assignment: Array, effect: float, confounding: float) -> Laws:
    # Luck tilts the choice towards later actions, and leaves its law given the state alone.
    ranks = np.linspace(0, 1, assignment.shape[1])
    tilt = confounding * assignment * (ranks - (assignment @ ranks)[:, None])
    level_chances = np.maximum(_scaled(fit.level_chances, fit.shares, effect), 0)
    level_chances /= level_chances.sum(axis=2, keepdims=True)
    shifts, firsts = _scaled(fit.shifts, fit.shares, effect), np.flatnonzero(fit.initial)
    return Laws(
        observations=fit.observations,
        first_states=firsts,
        initial=lottery(np.zeros(len(firsts), np.int64), fit.initial[firsts]),
        behaviour=np.stack([assignment - tilt, assignment + tilt], axis=1),
        levels=fit.levels,
        level_chances=level_chances,
        shifts=shifts,
        mean_rewards=shifts + level_chances @ fit.levels,
        moves=fit.moves,
        shares=fit.shares,
        obeyed=min(effect, 1.0),
    )


def _scaled(by_action: Array, shares: Array, factor: float) -> Array:
    """With the differences between actions multiplied, about their mean by ``shares``."""
    average = np.average(by_action, axis=1, weights=shares, keepdims=True)
    return np.ascontiguousarray(average + factor * (by_action - average))


def mean_next_values(laws: Laws, values: Array, rows: slice) -> Array:
    """``[rows, actions]`` means of the next state's value, which is 0 after an ending."""
    moves, level_chances = laws.moves, laws.level_chances[rows]
    each = level_chances[0].size
    starts = moves.starts[rows.start * each : rows.stop * each + 1]
    outcomes = slice(starts[0], starts[-1])
    reached = values[moves.successors[outcomes]] * ~moves.ended[outcomes]
    by_cell = np.add.reduceat(reached, starts[:-1] - starts[0]) / np.diff(starts)
    mixed = _scaled(by_cell.reshape(level_chances.shape), laws.shares, laws.obeyed)
    return (level_chances * mixed).sum(axis=2)


def tempered(chances: Array, overlap: float) -> Array:
    """The chances raised to the power that makes the least of them ``overlap``. Zeros stay."""
    from scipy.optimize import brentq

    if checked_overlap(overlap, chances.shape[1]) == 0:
        return np.eye(chances.shape[1])[chances.argmax(axis=1)]
    ratios, possible = chances / chances.max(axis=1, keepdims=True), chances > 0

    def raised(power: float) -> Array:
        weights = possible * ratios**power
        return weights / weights.sum(axis=1, keepdims=True)

    def excess(power: float) -> float:
        return raised(power)[possible].min() - overlap

    if excess(0) <= 1e-12:
        return raised(0)
    if excess(1e6) > 0:
        raise InputError("the logging policy favours no action, so its overlap cannot be lowered")
    return raised(brentq(excess, 0, 1e6, xtol=1e-14, maxiter=500))
