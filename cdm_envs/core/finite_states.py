"""Whether a user's state columns take finitely many values, and their index if so."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError
from cdm_envs.core.role import Role

if TYPE_CHECKING:
    from cdm_envs.core.log import Log

_MOST_STATES = 1_000_000
_MOST_GUESSED_STATES = 100
_TABULAR_ROLES = {Role.MEDIATOR, Role.ACTION_PROXY, Role.OUTCOME_PROXY}


def _all_states(log: "Log") -> Array:
    finals = log.final_observations
    return log.observations if finals is None else np.vstack([log.observations, finals])


def looks_finite(log: "Log") -> bool:
    """The default of ``Log.from_frame``'s ``finite``."""
    if len(log.spaces.observed) != 1:
        return False
    (name,), values = log.spaces.observed, _all_states(log)
    if not ((values >= 0) & (values < _MOST_STATES) & (values % 1 == 0)).all():
        return False
    numbered = values.min() <= 1 and values.max() < _MOST_GUESSED_STATES
    tabular = log.horizon > 1 or bool(_TABULAR_ROLES & log.roles.keys())
    return name in ("state", "observation") or (
        tabular and (numbered or name in log.spaces.categories)
    )


def with_finite_states(log: "Log") -> "Log":
    """The log with its state columns as the digits of one index."""
    observed, values = log.spaces.observed, _all_states(log)
    for name, digits in zip(observed, values.T, strict=True):
        if not ((digits >= 0) & (digits % 1 == 0)).all():
            raise InputError(
                f"finite states need whole numbers from 0 in column {name!r}, with none missing; "
                "name it in categorical= if its values are levels"
            )
    sizes = [int(most) + 1 for most in values.max(0)]
    if math.prod(sizes) > _MOST_STATES:
        raise InputError(f"these columns make {math.prod(sizes):,} states, over {_MOST_STATES:,}")
    index = values.astype(np.int64) @ np.cumprod([*sizes, 1][::-1])[-2::-1].astype(np.int64)
    factors = {} if len(observed) == 1 else dict(zip(observed, sizes, strict=True))
    if len(observed) != 1:
        observed = ("state_index" if "state" in (*observed, *log.columns) else "state",)
    return log.replace(
        spaces=dataclasses.replace(
            log.spaces, observed=observed, states=math.prod(sizes), factors=factors
        ),
        observations=index[: len(log)],
        final_observations=None if log.final_observations is None else index[len(log) :],
    )
