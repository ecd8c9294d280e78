"""A log laid out for the recursion: its stages, their states as features, and its extra columns."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from cdm_agents.columns import joint_levels, matrix_of, numbered
from cdm_agents.confounded.links import Groups
from cdm_agents.nuisance import Basis, features
from cdm_agents.sequential.steps import by_step, with_final_decisions
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.role import Role

View = Literal["state", "proxy", "history"]
"""What regressions condition on: the observation, nothing (it is a proxy), or all the past."""

_FEW_VALUES = 20
_MOST_LEVELS = 100
_MOST_COLUMNS = 400


def is_discrete(log: Log, role: Role) -> bool:
    """Whether each column with this role has few values, or is declared to be categorical."""
    return all(
        name in log.spaces.categories or len(numbered(values)[0]) <= _FEW_VALUES
        for name, values in zip(log.roles[role], log.role(role).T, strict=True)
    )


class Reading:
    """The columns with one role, as terms that go beside an intercept.

    Discrete columns give an indicator of each joint level but the first. Others give linear terms,
    and then splines until there are ``terms``.
    """

    def __init__(self, log: Log, role: Role, terms: int = 0) -> None:
        values, names, self.role = log.role(role), log.roles[role], role
        discrete = is_discrete(log, role)
        self.level = joint_levels([numbered(v)[1] for v in values.T]) if discrete else None
        if self.level is None:
            x = matrix_of(log, role)
            self.table = Basis(x, rows=10 * (terms + 1))(x)[:, 1:]
        elif (count := self.level.max() + 1) <= _MOST_LEVELS:
            self.table = np.eye(count)[:, 1:]
        else:
            raise NotApplicable(f"needs at most {_MOST_LEVELS} levels of the {role}, not {count:,}")
        if not self.table.size:
            raise NotApplicable(f"needs the {role} to vary, but {names[0]!r} has only one value")

    def __getitem__(self, rows: Array) -> Array:
        return self.table.take(rows if self.level is None else self.level[rows], axis=0)


class Layout:
    """A log's decisions, with those that truncation left unmade, split into stages.

    A continuing problem has one stage, which serves for every step.
    """

    def __init__(self, log: Log, horizon: Any, readings: Sequence[Reading], view: View) -> None:
        self.log, self.readings, self.view = log, readings, view
        self.staged = log.ends_at_horizon or view == "history"
        if self.staged:
            last = min(horizon, log.horizon) if log.ends_at_horizon else horizon
            log = log.replace(ended=log.ended | (log.lengths >= last))
        self.decisions, self.place = with_final_decisions(log)
        self.row = np.full(len(self.decisions), -1)
        self.row[self.place] = np.arange(len(log))
        parts = [np.arange(len(self.row))]
        if self.staged:
            parts = [part for t, part in enumerate(by_step(self.decisions.t)) if t < last]
        if (self.row[parts[-1]] < 0).all():
            raise NotApplicable(
                f"the question looks {horizon} steps ahead, "
                f"but the log is cut off after {len(parts) - 1}"
            )
        self.finite = bool(log.spaces.states) and view != "history"
        point = np.zeros(len(self.row) + 1, np.int64)
        for part in parts:
            seen = self.decisions.observations
            point[part] = numbered(seen[part])[1] if self.finite else np.arange(len(part))
        self.at = point[self.place]
        self.after = np.where(log.terminated, -1, point[self.place + 1])
        self.first = self.at[log.starts[:-1]]
        self.stages = [Stage(self, t, part, point[part]) for t, part in enumerate(parts)]

    def covariates(self, t: int, decisions: Array) -> Array:
        log = self.decisions
        columns = [features(log.spaces, log.observations[decisions])]
        for back in range(1, t + 1 if self.view == "history" else 0):
            earlier = decisions - back
            columns += [features(log.spaces, log.observations[earlier])]
            columns += [log.actions[earlier], log.rewards[earlier]]
            columns += [reading[self.row[earlier]] for reading in self.readings]
        return np.column_stack(columns)


class Stage:
    """Rows that share regressions, and the *points*, states or histories, where those are read.

    Rows that differ only in their reward are merged into one *kind*. Matrices are stored by
    column, which makes their many thin products faster.
    """

    def __init__(self, layout: Layout, t: int, decisions: Array, point: Array) -> None:
        log, self.t, self.spaces = layout.log, t, layout.log.spaces
        self.points = np.empty(point.max() + 1, np.int64)
        self.points[point] = decisions
        self.observations = layout.decisions.observations[self.points]
        self.rows = rows = layout.row[decisions][layout.row[decisions] >= 0]
        self.stratified = layout.finite and layout.view == "state"
        self._describe_points(layout)

        arms, at = log.spaces.actions, layout.at[rows]
        group = at * self.stratified * arms + log.actions[rows]
        levels = [reading.level[rows] for reading in layout.readings if reading.level is not None]
        if layout.finite and len(levels) == len(layout.readings):
            self.kind = joint_levels([group, at, layout.after[rows] + 1, *levels])
        else:
            self.kind = np.empty(len(rows), np.int64)
            self.kind[np.argsort(group, kind="stable")] = np.arange(len(rows))
        counts = np.bincount(self.kind)
        chosen = np.empty(len(counts), np.int64)
        chosen[self.kind] = np.arange(len(rows))
        sample, strata = rows[chosen], len(self.points) if self.stratified else 1
        self.groups = Groups(group[chosen], 1.0 * counts, strata, arms)
        self.at, self.after, self.actions = at[chosen], layout.after[sample], log.actions[sample]
        self.design = self.features.T.take(self.at, axis=1).T
        self.readings = [reading[sample] for reading in layout.readings]

    def _describe_points(self, layout: Layout) -> None:
        self.basis: Basis | None = None
        if self.stratified:
            self.features = np.ones((len(self.points), 1))
        elif layout.finite:
            _require_few(len(self.points))
            self.features = np.eye(len(self.points))
        else:
            x = layout.covariates(self.t, self.points)
            _require_few(x.shape[1])
            # Routes multiply the basis by their own terms, so it is kept smaller than usual.
            self.basis = Basis(x, rows=min(len(self.rows) / 4, 12 * len(self.rows) ** (1 / 3)))
            self.features = np.asfortranarray(self.basis(x))
        self.width = self.features.shape[1]
        self.linear = int((self.basis.penalties < 1).sum()) if self.basis else self.width
        """How many of the features, which come first, are not curves or products."""

    def crossed(self, terms: Array, modifiers: int) -> Array:
        """The features, and then each of these terms times the first few of them."""
        _require_few(self.width + terms.shape[1] * modifiers)
        products = (column * self.design.T[:modifiers] for column in terms.T)
        return np.vstack([self.design.T, *products]).T

    def read(self, flat: Array) -> Array:
        """``[points, actions]`` values, from each stratum's ``[feature, action]`` coefficients."""
        return flat if self.stratified else (flat.reshape(self.width, -1).T @ self.features.T).T

    def gathered(self, flow: Array) -> Array:
        """The transpose of ``read``."""
        return flow if self.stratified else (self.features.T @ flow).reshape(1, -1)

    def chances(self, policy: Policy, t: int) -> Array:
        steps = np.full(len(self.points), t)
        return np.asfortranarray(policy.probabilities(Seen(self.spaces, self.observations, steps)))


def _require_few(columns: int) -> None:
    if columns > _MOST_COLUMNS:
        raise NotApplicable(f"would regress on {columns:,} terms, and the limit is {_MOST_COLUMNS}")
