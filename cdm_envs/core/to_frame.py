"""A log as a table."""

from typing import Any

import numpy as np
import pandas as pd

from cdm_envs.core.arrays import Array
from cdm_envs.core.log import Log

BOOKKEEPING = ("episode", "unit", "t", "action", "reward", "terminated", "truncated", "propensity")


def coded_columns(log: Log) -> dict[str, Array]:
    """The table's columns, with actions and categories as their indices."""
    spaces = log.spaces
    columns = {"episode": log.episode if log.episode_ids is None else log.episode_ids[log.episode]}
    if log.network is not None:
        columns["unit"] = log.trajectory % log.units
    columns |= {"t": log.t, **spaces.columns(log.observations), **log.columns}
    columns |= zip(spaces.action_names, log.actions.reshape(len(log), -1).T, strict=True)
    columns |= {"reward": log.rewards, "terminated": log.terminated, "truncated": log.truncated}
    if log.propensities is not None:
        columns["propensity"] = log.propensities
    if log.final_observations is not None:
        following = log.next_observations.reshape(len(log), -1).T
        columns |= zip((f"next_{name}" for name in spaces.observed), following, strict=True)
    return columns


def to_frame(log: Log) -> pd.DataFrame:
    columns: dict[str, Any] = coded_columns(log)
    if log.spaces.labels:
        columns["action"] = pd.Index(log.spaces.labels).take(log.actions)
    for name, levels in log.spaces.categories.items():
        for column in {name, f"next_{name}"} & columns.keys():
            codes = np.nan_to_num(columns[column], nan=-1).astype(np.int64)
            columns[column] = pd.Categorical.from_codes(codes, levels)
    return pd.DataFrame(columns)
