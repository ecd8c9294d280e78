"""What can be seen and done: shared by environments, logs, policies and agents."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, unknown


@dataclass(frozen=True)
class ActionBox:
    """Actions that are vectors within bounds: real numbers, or whole ones if ``integer``."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    integer: bool = False


@dataclass(frozen=True)
class Spaces:
    """The observations and actions of one unit.

    A batch of observations is ``[n]`` integers when ``states`` is set, and otherwise
    ``[n, len(observed)]`` floats. A batch of actions is ``[n]`` indices from 0, or ``[n, width]``
    when ``box`` is set.
    """

    observed: tuple[str, ...]
    actions: int = 0
    """How many actions there are; 0 when they come from ``box``."""
    states: int | None = None
    box: ActionBox | None = None
    labels: tuple[Any, ...] | None = None
    """The user's name for each action index."""
    factors: dict[str, int] = field(default_factory=dict)
    """The named digits of a finite state's index, most significant first, with their sizes."""
    categories: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """The levels of each categorical column. Arrays hold positions among these."""
    action_column: str | None = field(default=None, compare=False)
    """The action's name in the user's table. Such a table need not show every state."""
    choices: tuple[int, ...] | None = field(default=None, compare=False)
    """For each finite state, how many actions it has. Later ones are legal, but repeat those."""

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return () if self.states else (len(self.observed),)

    @property
    def observation_dtype(self) -> type:
        return np.int64 if self.states else np.float64

    @property
    def action_shape(self) -> tuple[int, ...]:
        return (len(self.box.low),) if self.box else ()

    @property
    def action_dtype(self) -> type:
        return np.float64 if self.box and not self.box.integer else np.int64

    @property
    def action_bounds(self) -> Array:
        """The lowest and highest action, as ``[2, width]``."""
        bounds = [self.box.low, self.box.high] if self.box else [[0], [self.actions - 1]]
        return np.array(bounds, dtype=np.float64)

    @property
    def action_names(self) -> list[str]:
        """The action's columns in a table."""
        width = self.action_bounds.shape[1]
        return ["action"] if width == 1 else [f"action_{j}" for j in range(width)]

    def columns(self, observations: Array) -> dict[str, Array]:
        """A batch of observations by column name, with a finite state's factors spelled out."""
        if not self.states:
            return {name: observations[:, j] for j, name in enumerate(self.observed)}
        digits = np.unravel_index(observations, (*self.factors.values(),)) if self.factors else ()
        return {self.observed[0]: observations, **dict(zip(self.factors, digits, strict=True))}

    def column(self, observations: Array, name: str) -> Array:
        """One column of a batch, in the user's own levels. A missing level is None."""
        columns = self.columns(observations)
        if name not in columns:
            raise unknown("column", name, columns)
        if name not in self.categories:
            return columns[name]
        levels, codes = self.categories[name], columns[name]
        if np.isnan(codes).any() or len(set(map(type, levels))) > 1:
            codes = np.nan_to_num(codes, nan=-1)
            return np.array([*levels, None], dtype=object)[codes.astype(np.int64)]
        return np.array(levels)[codes.astype(np.int64)]

    def label(self, action: int) -> Hashable:
        return self.labels[action] if self.labels else action

    def labelled(self, actions: Array) -> Array:
        """The user's labels for a batch of indices, which is what a policy must return."""
        return np.array(self.labels, dtype=object)[actions] if self.labels else actions

    def action_indices(self, actions: Any) -> Array:
        """The indices of a batch of actions that are given in the user's labels."""
        if not self.labels:
            return self.checked_actions(actions)
        indices = np.full(len(actions), -1)
        given = np.asarray(actions)
        for index, label in enumerate(self.labels):
            indices[given == label] = index
        if (indices < 0).any():
            raise self.bad_action(given[indices < 0][:1].tolist()[0])
        return indices

    def checked_actions(self, actions: Any) -> Array:
        """Actions in this space's dtype, or an error naming the first that is outside it."""
        given = np.asarray(actions)
        if given.dtype.kind not in "biuf":
            raise self.bad_action(given.ravel()[:1].tolist()[0] if given.size else actions)
        low, high = self.action_bounds
        valid = (given >= low) & (given <= high)
        if given.dtype.kind == "f" and self.action_dtype is np.int64:
            valid &= given == np.floor(given)
        if not valid.all():
            raise self.bad_action(np.broadcast_to(given, valid.shape)[~valid][0].item())
        return given.astype(self.action_dtype, copy=False)

    def bad_action(self, action: object) -> InputError:
        if not self.box and self.action_column is not None:
            known = ", ".join(repr(self.label(a)) for a in range(min(self.actions, 10)))
            return InputError(
                f"unknown action {action!r}: column {self.action_column!r} never takes it; "
                f"its actions are {known}{', ...' * (self.actions > 10)}"
            )
        if self.labels:
            return unknown("action", action, self.labels)
        if not self.box:
            expected = f"a whole number from 0 to {self.actions - 1}"
        else:
            kind = "whole numbers" if self.box.integer else "numbers"
            expected = f"{kind} from {list(self.box.low)} to {list(self.box.high)}"
        return InputError(f"action {action!r} is out of range: expected {expected}")
