"""Observations as named columns of numbers."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.spaces import Spaces

MOST_LEVELS = 2000


@dataclass(frozen=True)
class Covariates:
    """``[rows, columns]`` values. Columns without names are called x0, x1 and so on."""

    values: Array
    names: tuple[str, ...] = ()
    levels: dict[str, int] = field(default_factory=dict)
    """How many levels each categorical column has. Its values are positions among them."""

    def __post_init__(self) -> None:
        if not self.names:
            object.__setattr__(self, "names", tuple(f"x{j}" for j in range(self.values.shape[1])))

    @classmethod
    def of(cls, spaces: Spaces, observations: Array) -> "Covariates":
        """A finite state is one categorical column, or one for each of its factors."""
        if not spaces.states:
            levels = {k: len(v) for k, v in spaces.categories.items() if k in spaces.observed}
            return cls(observations, spaces.observed, levels)
        levels = dict(spaces.factors) or {spaces.observed[0]: spaces.states}
        columns = spaces.columns(observations)
        return cls(np.column_stack([columns[name] for name in levels]), tuple(levels), levels)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array) -> "Covariates":
        return dataclasses.replace(self, values=self.values[rows])

    def beside(self, values: Array, names: Sequence[str]) -> "Covariates":
        """With these ``[rows, columns]`` numbers as further columns."""
        return Covariates(np.hstack([self.values, values]), (*self.names, *names), self.levels)

    def column(self, name: str) -> Array:
        """One column as a matrix: itself, or indicators of every level but the first."""
        values = self.values[:, [self.names.index(name)]]
        return 1.0 * (values == np.arange(1, self.levels[name]) if name in self.levels else values)

    def matrix(self) -> Array:
        """All columns as floats, with the categorical ones spelled out."""
        if not self.levels:
            return np.asarray(self.values, dtype=np.float64)
        if (levels := sum(self.levels.values())) > MOST_LEVELS:
            name = max(self.levels, key=self.levels.__getitem__)
            raise NotApplicable(
                f"a regression takes at most {MOST_LEVELS:,} levels of categories, not {levels:,}; "
                f"{name!r} has {self.levels[name]:,}, so group them or leave it out"
            )
        return np.hstack([self.column(name) for name in self.names])


def features(spaces: Spaces, observations: Array) -> Array:
    """A batch of observations as a matrix that a regression can use."""
    return Covariates.of(spaces, observations).matrix()
