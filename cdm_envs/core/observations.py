"""Observations as users write them: arrays, or columns by name in their own levels."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, unknown
from cdm_envs.core.spaces import Spaces

if TYPE_CHECKING:
    from cdm_envs.core.log import Log


def read_observations(spaces: Spaces, given: Any) -> tuple[Array, bool]:
    """A checked batch, and whether what was given is a single observation."""
    named = hasattr(given, "keys") or hasattr(given, "columns")
    values = _by_name(spaces, given) if named else np.asarray(given)
    single = values.shape == spaces.observation_shape
    batch = values[None] if single else values
    fits = batch.shape[1:] == spaces.observation_shape and batch.dtype.kind in "biuf"
    if spaces.states:
        if not (fits and _are_codes(batch, spaces.states)):
            raise InputError(f"an observation is a whole number from 0 to {spaces.states - 1}")
    elif not (fits and batch.ndim and np.isfinite(batch).all()):
        raise InputError(f"an observation is finite numbers for {list(spaces.observed)}")
    else:
        for name, column in spaces.columns(batch).items():
            if name in spaces.categories and not _are_codes(column, len(spaces.categories[name])):
                raise InputError(f"in an array, {name!r} is a position among its levels")
    return batch.astype(spaces.observation_dtype), single


def clock_of(log: "Log") -> str | None:
    """The observed column that counts the steps, if there is one."""
    columns = log.spaces.columns(log.observations)
    if not log.t.any():
        return None
    return next((name for name in columns if (columns[name] == log.t).all()), None)


def _are_codes(values: Array, levels: int) -> bool:
    return bool(((values >= 0) & (values < levels) & (values % 1 == 0)).all())


def _by_name(spaces: Spaces, given: Mapping[str, Any]) -> Array:
    by_factor = bool(spaces.factors) and spaces.observed[0] not in given
    columns = []
    for name in spaces.factors if by_factor else spaces.observed:
        if name not in given:
            raise InputError(f"the observation lacks column {name!r}")
        column = np.asarray(given[name])
        if name in spaces.categories:
            column = _positions(name, np.asarray(given[name], object), spaces.categories[name])
        if column.dtype.kind not in "biuf":
            raise InputError(f"column {name!r} must hold numbers")
        if by_factor and not _are_codes(column, spaces.factors[name]):
            raise InputError(f"{name!r} is a whole number from 0 to {spaces.factors[name] - 1}")
        columns.append(column)
    if len({column.shape for column in columns} - {()}) > 1:
        raise InputError("the observation's columns differ in length")
    if not columns:
        return np.empty((len(given), 0) if hasattr(given, "columns") else 0)
    stacked = np.stack(np.broadcast_arrays(*columns), axis=-1)
    if by_factor:
        return np.asarray(np.ravel_multi_index(stacked.T.astype(int), (*spaces.factors.values(),)))
    return stacked[..., 0] if spaces.states else stacked


def _positions(name: str, column: Array, levels: tuple[Any, ...]) -> Array:
    position = {level: code for code, level in enumerate(levels)}
    try:
        return np.array([position[value] for value in column.ravel()]).reshape(column.shape)
    except KeyError as error:
        raise unknown(f"level of {name!r}", error.args[0], levels) from None
