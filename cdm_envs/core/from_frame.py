"""A log from the user's own long table. pandas is imported only once there is a table."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, fraction, unknown
from cdm_envs.core.finite_states import looks_finite, with_finite_states
from cdm_envs.core.role import LOGGED_ROLES, Role
from cdm_envs.core.spaces import ActionBox, Spaces

if TYPE_CHECKING:
    import pandas as pd

    from cdm_envs.core.log import Log

Columns = str | Sequence[str]


def from_frame(
    frame: "pd.DataFrame",
    *,
    action: Columns,
    reward: str,
    state: Columns = (),
    episode: str | None = None,
    time: str | None = None,
    unit: str | None = None,
    propensity: str | None = None,
    instrument: Columns = (),
    mediator: Columns = (),
    action_proxy: Columns = (),
    outcome_proxy: Columns = (),
    surrogate: Columns = (),
    covariate: Columns = (),
    truncated: str | None = None,
    next_state: Columns = (),
    categorical: Columns = (),
    keep_missing: Columns = (),
    actions: Sequence[Any] | ActionBox | None = None,
    finite: bool | None = None,
    network: Any = None,
    gamma: float = 1.0,
    **other_roles: Columns,
) -> "Log":
    """A log from a long table, one row a step. No row is dropped; a bad cell is an error.

    Args:
        frame: The table. Errors name rows by its index.
        action: Numbers, text or booleans, which stay the labels in questions and results. Many
            different fractions, or several columns, make a continuous action.
        reward: The outcome of each step.
        state: What was known before the action: methods adjust for it and policies see it.
        episode: Tells independent episodes, such as patients, apart. Without it each row is one.
        time: Numbers or dates that order an episode. Without it the rows' own order does.
        unit: Under interference, the node of ``network`` that each row is about.
        propensity: The logging policy's probability of the logged action. Estimated if absent.
        instrument, mediator, action_proxy, outcome_proxy, surrogate, covariate: See ``Role``.
        truncated: Marks a last step that is a cut in a continuing problem, and not an ending.
        next_state: What followed such a step, one column for each of ``state``. A table that has
            ``next_`` columns for these, as ``to_frame`` writes, needs neither argument.
        categorical: Columns whose values are levels, whatever they look like. Text is by default.
        keep_missing: Columns whose missing values stay as NaN, for the methods that handle them.
        actions: The possible actions, or the box of a continuous one; by default, those seen.
        finite: Whether each combination of ``state`` values is one of finitely many states. By
            default that holds for a single column called ``state`` or ``observation`` and, given
            several steps, a mediator or a proxy, for one of text or numbered from 0 or 1 to 99.
        network: A two-column table of mutual links between units, a networkx graph on them, or a
            matrix whose row i marks those who affect the i-th unit in sorted order.
        gamma: The discount that questions use by default.
        other_roles: Columns for any other ``Role`` that a log can have, such as ``experiment``.
    """
    from cdm_envs.core import cells, ordering
    from cdm_envs.core.log import Log

    check_table(frame)
    chosen, states, declared = names(action), names(state), names(categorical)
    for name in other_roles.keys() - set(LOGGED_ROLES):
        raise unknown("argument", name, [*inspect.signature(from_frame).parameters, *LOGGED_ROLES])
    given = {
        Role.INSTRUMENT: instrument,
        Role.MEDIATOR: mediator,
        Role.ACTION_PROXY: action_proxy,
        Role.OUTCOME_PROXY: outcome_proxy,
        Role.SURROGATE: surrogate,
        Role.COVARIATE: covariate,
    } | {Role(role): columns for role, columns in other_roles.items()}
    roles = {role: names(columns) for role, columns in given.items() if names(columns)}
    extras = tuple(dict.fromkeys(n for group in roles.values() for n in group if n not in states))
    following = names(next_state)
    if not following and episode is not None and states:
        written = tuple(f"next_{name}" for name in states)
        if {*written, truncated or "truncated"} <= set(frame.columns):
            following, truncated = written, truncated or "truncated"
    keys = [name for name in (episode, unit, time, propensity, truncated) if name is not None]
    _check_names(chosen, reward, (*states, *extras), (episode, unit, time))
    kept = (*names(keep_missing), *roles.get(Role.VALIDATION, ()), *roles.get(Role.REPLICATE, ()))
    _check_cells(frame, [*chosen, *keys], [reward, *states, *extras], kept)
    for name in (*following, *declared):
        cells.column_of(frame, name)
    for key in {episode, unit} - {None, *declared}:
        cells.require_one_spelling(frame[key], "name the column in categorical= if they differ")
    if (unit is None) != (network is None):
        raise InputError("unit= and network= go together; for independent units use episode=")
    gamma = fraction("gamma", gamma)

    frame, starts, shared_calendar = ordering.in_order(frame, episode, unit, time)
    last, horizon = starts[1:] - 1, int(np.diff(starts).max())
    cut = _cuts(frame, truncated, last)
    if len(following) != len(states) and (following or cut.any()):
        raise InputError("next_state= must name one column for each state column")
    pairs = list(zip(states, following, strict=False))
    after = {name: _final(frame[name], frame[then], last, cut) for name, then in pairs}
    categories = {
        name: found
        for name in (*states, *extras)
        if (found := _levels(frame[name], after.get(name), name in declared))
    }
    columns = {n: cells.coded(frame[n], categories.get(n)) for n in (*states, *extras)}
    observations = np.column_stack([columns.pop(n) for n in states] or [np.empty((len(frame), 0))])
    finals = [cells.coded(column, categories.get(name)) for name, column in after.items()]
    choices, taken = cells.actions_in([frame[name] for name in chosen], actions)
    spaces = _spaces(states, choices, categories, chosen[0])
    chances = None
    if propensity is not None:
        chances = cells.propensities(frame[propensity], density=spaces.box is not None)
    links = None if unit is None else ordering.adjacency(network, frame[unit])
    firsts = starts[: -1 : 1 if links is None else links.shape[0]]
    log = Log(
        spaces=spaces,
        starts=starts,
        observations=observations,
        actions=taken,
        rewards=cells.numbers(frame[reward]),
        propensities=chances,
        ended=~cut,
        final_observations=np.column_stack(finals) if finals else None,
        columns=columns,
        roles=roles,
        horizon=horizon,
        gamma=gamma,
        ends_at_horizon=not cut.any(),
        shared_calendar=shared_calendar,
        network=links,
        episode_ids=None if episode is None else frame[episode].to_numpy()[firsts],
    )
    return with_finite_states(log) if finite or (finite is None and looks_finite(log)) else log


def names(columns: Columns | None) -> tuple[str, ...]:
    if columns is None or isinstance(columns, str | int):
        return () if columns is None else (columns,)
    return tuple(dict.fromkeys(columns))


def check_table(frame: Any) -> None:
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise InputError(f"the table must be a pandas DataFrame, not a {type(frame).__name__}")
    if not len(frame):
        raise InputError("the table has no rows")


def _check_names(
    action: Sequence[str], reward: str, variables: Sequence[str], keys: Sequence[str | None]
) -> None:
    from cdm_envs.core.to_frame import BOOKKEEPING

    if not action or not isinstance(reward, str | int) or reward in action:
        raise InputError("action= and reward= must name different columns, and reward= only one")
    for name in variables:
        if name in (*action, reward):
            raise InputError(f"column {name!r} cannot be a covariate and the action or reward too")
        if name in BOOKKEEPING and name not in keys:
            raise InputError(f"rename the covariate {name!r}: every log has a column of that name")


def _check_cells(
    frame: "pd.DataFrame", needed: list[str], measured: list[str], kept: Sequence[str]
) -> None:
    from cdm_envs.core import cells

    for name in kept:
        if name in needed:
            raise InputError(f"column {name!r} cannot keep missing values: every row needs one")
        if name not in measured:
            raise unknown("column to keep missing values in", name, measured)
    for column in [cells.column_of(frame, name) for name in (*needed, *measured)]:
        if column.name not in kept:
            cells.require_present(column, can_be_kept=column.name not in needed)


def _cuts(frame: "pd.DataFrame", truncated: str | None, last: Array) -> Array:
    """For each trajectory, whether it was cut short."""
    from cdm_envs.core import cells

    if truncated is None:
        return np.zeros(len(last), bool)
    marked = cells.numbers(frame[truncated]) != 0
    cut, marked[last] = marked[last], False
    cells.refuse(frame[truncated], marked, "marks a step that is not its episode's last")
    return cut


def _final(now: "pd.Series", then: "pd.Series", last: Array, cut: Array) -> "pd.Series":
    """What followed each last step. After a real ending it may be blank, and the state stays."""
    from cdm_envs.core import cells

    final = then.iloc[last]
    cells.require_present(final[cut & now.iloc[last].notna().to_numpy()])
    if final.notna().all():
        return final
    return final.astype(object).where(final.notna().to_numpy(), now.iloc[last].to_numpy())


def _levels(column: "pd.Series", final: "pd.Series | None", declared: bool) -> tuple[Any, ...]:
    """The column's levels, and then any that are only ever reached, such as "discharged"."""
    from cdm_envs.core import cells

    found = cells.levels(column, declared)
    if found and final is not None:
        return tuple(dict.fromkeys((*found, *cells.distinct(final))))
    return found


def _spaces(
    states: tuple[str, ...],
    choices: tuple[Any, ...] | ActionBox,
    categories: dict[str, tuple[Any, ...]],
    action: str,
) -> Spaces:
    if isinstance(choices, ActionBox):
        return Spaces(states, box=choices, categories=categories, action_column=action)
    plain = all(label == i and not isinstance(label, bool) for i, label in enumerate(choices))
    labels = None if plain else choices
    return Spaces(states, len(choices), labels=labels, categories=categories, action_column=action)
