"""A log or a DataFrame as named columns, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.nuisance import Covariates
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.graphs import time_order
from cdm_envs.core.log import Log

MOST_LEVELS = 50
MOST_COLUMNS = 200


@dataclass(frozen=True)
class Table:
    columns: dict[Any, Array]
    nominal: frozenset[Any]
    """The columns whose values are levels in no order."""
    tiers: Sequence[Sequence[str]] = ((), (), (), (), ())
    """A log's ``time_order``."""

    def block(self, name: Any) -> Array:
        """One column as a matrix: itself, or indicators of every level but the first."""
        values = self.columns[name][:, None]
        if not np.isfinite(values).all():
            row = np.argmin(np.isfinite(values))
            raise InputError(f"column {name!r} is missing or infinite in row {row}")
        if name not in self.nominal:
            return values.astype(np.float64)
        levels = np.unique(values)
        if len(levels) > MOST_LEVELS:
            raise NotApplicable(
                f"column {name!r} has {len(levels):,} levels, and the limit is {MOST_LEVELS}"
            )
        return 1.0 * (values == levels[len(levels) > 1 :])


def as_table(data: Any) -> Table:
    if isinstance(data, Log):
        return _of_log(data)
    import pandas as pd

    if not isinstance(data, pd.DataFrame):
        raise InputError(f"a graph is over a Log or a DataFrame, not {type(data).__name__}")
    for name in data.columns[data.columns.duplicated()]:
        raise InputError(f"there are two columns called {name!r}")
    columns, nominal = {}, set()
    for name, values in data.items():
        if pd.api.types.is_numeric_dtype(values):
            columns[name] = values.to_numpy(np.float64, na_value=np.nan)
        else:
            codes = pd.Categorical(values).codes
            columns[name] = np.where(codes < 0, np.nan, codes)
            nominal.add(name)
    return Table(columns, frozenset(nominal))


def _of_log(log: Log) -> Table:
    spaces, tiers = log.spaces, time_order(log.spaces, log.roles, not log.one_stage)
    now = Covariates.of(spaces, log.observations)
    found = {**log.columns, **dict(zip(now.names, now.values.T, strict=True))}
    found |= zip(tiers[1], log.actions.reshape(len(log), -1).T, strict=True)
    found["reward"], rows = log.rewards, np.ones(len(log), bool)
    if not log.one_stage:
        found |= zip(tiers[3], Covariates.of(spaces, log.next_observations).values.T, strict=True)
        rows[log.starts[1:] - 1] = log.final_observations is not None
    levelled = {*spaces.categories, *now.levels}
    nominal = {*levelled, *(f"next_{name}" for name in levelled), *["action"] * (not spaces.box)}
    columns = {name: found[name][rows] for tier in tiers for name in tier}
    return Table(columns, frozenset(nominal), tiers)


def determined(blocks: dict[Any, Array], excused: Sequence[str]) -> dict[Any, list[Any]]:
    """The ``excused`` columns that are linear functions of earlier ones, with those ones.

    Any other such column is an error. Blocks are standardised.
    """
    owners = [name for name, block in blocks.items() for _ in block.T]
    stacked = np.hstack(list(blocks.values()))
    gram, found = stacked.T @ stacked / len(stacked), {}
    kept: list[int] = []
    for j, name in enumerate(owners):
        if name in found:
            continue
        weights = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, j])
        if gram[j, j] - gram[j, kept] @ weights > 1e-9:
            kept.append(j)
            continue
        sources = [owners[i] for i, w in zip(kept, weights, strict=True) if abs(w) > 1e-6]
        found[name] = [source for source in dict.fromkeys(sources) if source != name]
        kept = [i for i in kept if owners[i] != name]
        if name not in excused:
            partners = ", ".join(map(repr, found[name]))
            fault = f"collinear with {partners}" if partners else "constant"
            raise InputError(f"column {name!r} is {fault}; leave it out with columns=")
    return found
