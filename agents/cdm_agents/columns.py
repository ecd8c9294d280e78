"""A log's columns, in the forms that regressions and tables take."""

from collections.abc import Iterable, Sequence

import numpy as np

from cdm_agents.nuisance import Covariates
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.role import Role

_NOT_PREDICTORS = (Role.HIDDEN, Role.FEEDBACK, Role.DROPOUT, Role.REPLICATE, Role.VALIDATION)


def levels_of(log: Log, names: Iterable[str]) -> dict[str, int]:
    """How many levels each categorical one of these columns has."""
    categories = log.spaces.categories
    return {name: len(categories[name]) for name in names if name in categories}


def state_of(log: Log, *roles: Role) -> Covariates:
    """The observation, and beside it any columns with these roles."""
    x = Covariates.of(log.spaces, log.observations)
    named = (name for role in roles for name in log.roles.get(role, ()))
    more = {name: log.columns[name] for name in named if name in log.columns}
    values = np.column_stack([x.values, *more.values()]).astype(np.float64, copy=False)
    return Covariates(values, (*x.names, *more), x.levels | levels_of(log, more))


def matrix_of(log: Log, role: Role) -> Array:
    """The columns with this role, with categorical ones spelled out."""
    return Covariates(log.role(role), log.roles[role], levels_of(log, log.roles[role])).matrix()


def binary(log: Log, role: Role) -> Array:
    """1 where the role's one column has the greater of its two values, and 0 elsewhere."""
    values = log.role(role)
    if values.shape[1] > 1 or len(np.unique(values)) != 2:
        names = ", ".join(map(repr, log.roles[role]))
        raise NotApplicable(f"needs one {role} column with two values, which {names} is not")
    return (values[:, 0] > values.min()).astype(np.int64)


def recorded_columns(log: Log) -> dict[str, Array]:
    """The logged variables, other than the observation, that every row is meant to have."""
    apart = {name for role in _NOT_PREDICTORS for name in log.roles.get(role, ())}
    return {name: values for name, values in log.columns.items() if name not in apart}


def numbered(codes: Array) -> tuple[Array, Array]:
    """The distinct codes in order, and each entry's place among them."""
    if codes.dtype.kind != "i" or codes.min() < 0 or codes.max() > 4 * len(codes):
        return np.unique(codes, return_inverse=True)
    present = np.bincount(codes) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[codes]


def joint_levels(columns: Sequence[Array]) -> Array:
    """Numbers the combinations of these codes, in the order of the first."""
    level = np.zeros(len(columns[0]), np.int64)
    for codes in columns:
        level = numbered(level * (codes.max() + 1) + codes)[1]
    return level


def standardised(block: Array) -> Array:
    """With mean 0 and variance 1; a constant becomes 0."""
    varies = np.ptp(block, axis=0) > 0
    return varies * (block - block.mean(0)) / np.where(varies, block.std(0), 1)


def whitener(matrix: Array) -> Array:
    """What makes the columns orthogonal with mean square 1, less those that repeat others."""
    gram = matrix.T @ matrix / len(matrix)
    sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    spectrum, axes = np.linalg.eigh(gram / np.outer(sizes, sizes))
    kept = spectrum > 1e-11 * spectrum[-1]
    return axes[:, kept] / np.sqrt(spectrum[kept]) / sizes[:, None]
