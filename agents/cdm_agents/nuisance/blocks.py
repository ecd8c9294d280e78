"""Least squares on a design that is built a block of rows at a time, and never held whole."""

from collections.abc import Callable, Iterator

import numpy as np

from cdm_agents.nuisance.least_squares import NormalEquations, OnRows, cross_products
from cdm_envs.core.arrays import Array

BLOCK_ROWS = 2**13
MOST_KEPT_ROWS = 2**18


def row_blocks(rows: int) -> list[slice]:
    return [slice(start, start + BLOCK_ROWS) for start in range(0, rows, BLOCK_ROWS)]


class Blocks:
    """A design, as what ``build`` makes of some row numbers. A small one is built only once."""

    def __init__(self, build: Callable[[Array], Array], rows: Array) -> None:
        self.build, self.rows = build, rows
        self.whole = build(rows) if len(rows) <= MOST_KEPT_ROWS else None

    def __getitem__(self, chosen: Array | slice) -> "Blocks":
        rows = self.rows[chosen]
        return self if len(rows) == len(self.rows) else Blocks(self.build, rows)

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        for part in row_blocks(len(self.rows)):
            yield part, self.build(self.rows[part]) if self.whole is None else self.whole[part]

    def grouped(self, labels: Array) -> Iterator[tuple[int, Array, Array]]:
        """A label, some of its rows and their design, until all rows have come."""
        for part, block in self:
            for label in np.flatnonzero(np.bincount(labels[part])).tolist():
                rows = np.flatnonzero(labels[part] == label)
                yield label, rows + part.start, block.take(rows, axis=0)

    def sums(self, labels: Array, targets: Array, count: int) -> tuple[Array, Array]:
        """Each label's ``cross_products``, and its number of rows."""
        width = self.build(self.rows[:1]).shape[1] if self.whole is None else self.whole.shape[1]
        sums = np.zeros((count, width + 1, width + 1))
        for label, rows, block in self.grouped(labels):
            sums[label] += cross_products(block, targets.take(rows))
        return sums, np.bincount(labels, minlength=count)


class BlockedLeastSquares(OnRows):
    """``LeastSquares`` for each action, with ``Blocks`` wherever that takes a design."""

    def __init__(self, design: Blocks, actions: Array, targets: Array, arms: int) -> None:
        self.design, self.actions, self.targets = design, actions, targets
        super().__init__(*design.sums(actions, targets, arms))

    def predict(self, design: Blocks) -> Array:  # type: ignore[override]
        return np.concatenate([block @ self.coefficients.T for _, block in design])

    def totals(self, by_action: Array, design: Blocks) -> Array:  # type: ignore[override]
        return np.sum([by_action[part].T @ block for part, block in design], axis=0)

    def parts(self) -> Iterator[tuple[int, Array, Array]]:
        return self.design.grouped(self.actions)


def cross_fitted_ridge(
    design: Blocks, actions: Array, targets: Array, arms: int, fold: Array, penalties: Array
) -> Array:
    """``[rows, actions]`` means from the other folds, in two passes over the rows.

    Each fit is run again on its residuals (Tukey's twicing). Shrinking suits prediction, but its
    bias, times the propensities' error, would stay in an effect's estimate. Means are held within
    the fitted targets' range, since outlying rows tend to have the largest weights.
    """
    used = np.bincount(fold) > 0
    fold, folds = (used.cumsum() - 1)[fold], int(used.sum())
    sums, counts = design.sums(fold * arms + actions, targets, folds * arms)
    sums, counts = sums.reshape(folds, arms, *sums.shape[1:]), counts.reshape(folds, arms)
    fits = []
    for label in range(folds):
        others = (np.arange(folds) != label) | (folds == 1)
        own, seen = sums[others].sum(0), targets[others[fold]]
        fit = NormalEquations(own, counts[others].sum(0), penalties=penalties)
        left = own[:, -1, :-1] - np.einsum("aij,aj->ai", own[:, :-1, :-1], fit.coefficients)
        fits.append((fit.coefficients + fit.solve(left), seen.min(), seen.max()))
    means = np.empty((len(fold), arms))
    for label, rows, block in design.grouped(fold):
        coefficients, low, high = fits[label]
        means[rows] = (block @ coefficients.T).clip(low, high)
    return means
