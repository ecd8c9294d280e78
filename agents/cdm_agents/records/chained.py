"""Draws of a log's missing values, by chained regressions."""

import math
from collections.abc import Iterator

import numpy as np

from cdm_agents.columns import recorded_columns
from cdm_agents.nuisance import Basis, Logit, features
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.sampling import sample_actions

FEWEST_RECORDED = 10
MOST_LEVELS = 100
_RIDGE = 0.01
"""Of standardised terms. It matters only where the recorded rows say nothing."""


def variables(log: Log) -> dict[str, Array]:
    """The columns whose values can be drawn."""
    observed = zip(log.spaces.observed, log.observations.reshape(len(log), -1).T, strict=True)
    return {**dict(observed), **recorded_columns(log), "reward": log.rewards}


def incomplete(log: Log) -> list[str]:
    return [name for name, values in variables(log).items() if np.isnan(values).any()]


class _Column:
    """A variable, with its gaps filled by the latest draw."""

    def __init__(self, name: str, values: Array, log: Log) -> None:
        self.name, self.values, self.lost = name, np.array(values, np.float64), np.isnan(values)
        seen = self.values[~self.lost]
        self.levels = len(log.spaces.categories.get(name, ()))
        if log.spaces.states and name == log.spaces.observed[0]:
            self.levels = log.spaces.states
        elif not self.levels and ((seen == 0) | (seen == 1)).all():
            self.levels = 2
        if self.levels > MOST_LEVELS:
            raise NotApplicable(f"cannot impute with {name!r}, of over {MOST_LEVELS} levels")
        if not len(seen):
            raise NotApplicable(f"{name!r} is never recorded, so cannot be imputed")
        self.centre, self.scale = float(seen.mean()), float(seen.std()) or 1.0

    def terms(self, rows: Array | slice = slice(None)) -> Array:
        values = self.values[rows, None]
        if self.levels:
            return 1.0 * (values == np.arange(1, self.levels))
        return (values - self.centre) / self.scale


class _Group:
    """The rows of one action, which have regressions of their own."""

    def __init__(self, rows: Array, whole: Array, gappy: list[_Column], where: str) -> None:
        self.rows, self.gappy = rows, gappy
        self.split = [(np.flatnonzero(~c.lost[rows]), np.flatnonzero(c.lost[rows])) for c in gappy]
        for column, (seen, _) in zip(gappy, self.split, strict=True):
            if len(seen) < min(FEWEST_RECORDED, len(rows)):
                raise NotApplicable(
                    f"{column.name!r} is recorded in only {len(seen)} rows of {where}, "
                    "which is too few to impute from"
                )
        # Few curved terms, as each is drawn afresh and its noise goes into the imputed values.
        basis = Basis(whole[rows], rows=min(len(seen) for seen, _ in self.split) / 2)
        parts = [basis(whole[rows]), *(column.terms(rows) for column in gappy)]
        self.edges = np.cumsum([part.shape[1] for part in parts])
        self.design = np.hstack(parts)
        self.penalties = np.full(self.edges[-1], _RIDGE)
        self.penalties[: basis.size] += basis.penalties

    def sweep(self, rng: np.random.Generator) -> None:
        for j, (column, (seen, lost)) in enumerate(zip(self.gappy, self.split, strict=True)):
            if not len(lost):
                continue
            start, stop = self.edges[j : j + 2]
            others = np.r_[:start, stop : self.edges[-1]]
            design, known = self.design[:, others], column.values[self.rows[seen]]
            if column.levels:
                # A resample of the rows stands in for a draw from the posterior.
                again = rng.integers(len(seen), size=len(seen))
                levels, penalties = known[again].astype(np.int64), self.penalties[others]
                fit = Logit(design[seen[again]], levels, column.levels, penalties, tolerance=1e-4)
                drawn = sample_actions(fit.predict(design[lost]), rng.random(len(lost)))[0]
            else:
                drawn = _normal_draw(design[seen], known, design[lost], rng)
            column.values[self.rows[lost]] = drawn
            self.design[lost, start:stop] = column.terms(self.rows[lost])


def _normal_draw(design: Array, known: Array, new: Array, rng: np.random.Generator) -> Array:
    """From the posterior predictive law of a linear regression (Rubin, 1987, example 5.1)."""
    from scipy.linalg.lapack import dposv, dtrtrs

    n, width = design.shape
    centre = known.mean()
    root, slopes, _ = dposv(design.T @ design + _RIDGE * np.eye(width), (known - centre) @ design)
    residuals = known - centre - design @ slopes
    spread = math.sqrt(residuals @ residuals / rng.chisquare(max(n - width, 1)))
    slopes += spread * dtrtrs(root, rng.standard_normal(width))[0]
    return centre + new @ slopes + spread * rng.standard_normal(len(new))


def completions(log: Log, count: int, rng: np.random.Generator) -> Iterator[Log]:
    """Logs with every gap filled, each by its own draw of the models and the values."""
    columns = [_Column(name, values, log) for name, values in variables(log).items()]
    gappy = [column for column in columns if column.lost.any()]
    whole = [np.zeros((len(log), 1)), *(c.terms() for c in columns if not c.lost.any())]
    if log.horizon > 1 and log.final_observations is not None:
        whole += [features(log.spaces, log.next_observations), log.terminated[:, None]]
    for column in gappy:
        column.values[column.lost] = rng.choice(column.values[~column.lost], column.lost.sum())
    arms, predictors = log.spaces.actions, np.hstack(whole)
    keys = log.actions + arms * log.t * log.ends_at_horizon
    order = np.argsort(keys, kind="stable")
    groups = [
        _Group(rows, predictors, gappy, f"action {log.spaces.label(int(log.actions[rows[0]]))!r}")
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    ]
    between = 1
    if len(gappy) > 1:
        # The chain forgets at about the rate at which values are missing.
        rate = min(max(column.lost.mean() for column in gappy), 0.9)
        between = max(3, math.ceil(math.log(0.02) / math.log(rate)))
    for draw in range(count):
        for _ in range(between * (3 if draw == 0 and between > 1 else 1)):
            for group in groups:
                group.sweep(rng)
        yield _filled(log, {column.name: column.values.copy() for column in gappy})


def _filled(log: Log, drawn: dict[str, Array]) -> Log:
    observations = log.observations
    if drawn.keys() & set(log.spaces.observed):
        every = variables(log) | drawn
        observations = np.column_stack([every[name] for name in log.spaces.observed])
    finals = log.final_observations
    return log.replace(
        observations=observations,
        # One decision has no use for what followed it.
        final_observations=None if finals is None or np.isnan(finals).any() else finals,
        rewards=drawn.get("reward", log.rewards),
        columns={name: drawn.get(name, values) for name, values in log.columns.items()},
    )
