"""The default series basis."""

import itertools
import math

import numpy as np

from cdm_agents.nuisance.blocks import row_blocks
from cdm_envs.core.arrays import Array

MOST_TERMS = 120
"""Where curves and interactions stop, so that time stays linear in the rows."""
MOST_CELLS = 256
MOST_BENDS = 5


class Basis:
    """Functions of covariates, chosen from a matrix of them and usable on new rows.

    Where the rows take few distinct values, it spans their indicators, so regression gives exact
    cell means; a row in no known cell is treated as the commonest. Otherwise it has every linear
    term and then, while there are rows enough, a natural cubic spline's first bend in each column,
    products of pairs, and further bends. Splines go on straight past the data and products level
    off. The first column is the intercept, and columns that repeat others are left out.

    ``rows`` is how many rows each regression on it will have, if not all of them. ``penalties``
    says how much to shrink each column, relative to the others, for fits that shrink.
    """

    def __init__(self, x: Array, rows: float | None = None) -> None:
        x = np.asarray(x, dtype=np.float64)
        rows = len(x) if rows is None else rows
        self.cells, self.counts = _cells(x, int(min(MOST_CELLS, max(rows / 10, x.shape[1] + 1))))
        if self.cells is not None:
            self.penalties = np.zeros(len(self.cells))
            return
        self.varying = np.flatnonzero(np.ptp(x, axis=0) > 0)
        self.centre, self.scale = x.mean(0)[self.varying], x.std(0)[self.varying]
        z = self._standardised(x)
        self._choose_terms(z, int(min(rows / 10, 2 * math.sqrt(rows), MOST_TERMS)) - 1 - len(z))
        self.means, gram = self._moments(z)
        kept = independent_columns(gram)
        # Orthonormal columns let one penalty shrink every shape alike.
        self.whitener = np.zeros((len(gram), len(kept)))
        self.whitener[kept] = np.linalg.inv(np.linalg.cholesky(gram[np.ix_(kept, kept)])).T
        self.penalties = np.concatenate([[0], np.where(kept < len(z), 0.01, 1.0)])

    @property
    def size(self) -> int:
        return len(self.penalties)

    def __call__(self, x: Array) -> Array:
        """``[rows, size]`` values."""
        design = np.ones((len(x), self.size))
        for part in row_blocks(len(x)):
            if self.cells is not None:
                design[part, 1:] = row_hashes(x[part])[:, None] == self.cells[1:]
            else:
                terms = self._terms(self._standardised(x[part]))
                terms -= self.means
                np.matmul(terms.T, self.whitener, out=design[part, 1:])
        return design

    def cell_counts(self, x: Array) -> Array:
        """Where the basis is of cells, how many of its own rows were in each row's."""
        return (row_hashes(x)[:, None] == self.cells) @ self.counts

    def levelled(self, x: Array) -> Array:
        """``[columns, rows]`` standardised values, held level at the extremes, as in ``pairs``."""
        return np.clip(self._standardised(x), self.low, self.high)

    def _standardised(self, x: Array) -> Array:
        return np.ascontiguousarray(((x[:, self.varying] - self.centre) / self.scale).T)

    def _choose_terms(self, z: Array, room: int) -> None:
        ordered = np.sort(z, axis=1)
        smooth = np.flatnonzero((np.diff(ordered, axis=1) > 0).sum(1) > 1)
        edge = z.shape[1] // 500
        self.low, self.high = ordered[:, [edge]], ordered[:, [-1 - edge]]
        # A group of terms goes in whole or not at all, so the order of columns does not matter.
        bends = int(0 < len(smooth) <= room)
        room -= bends * len(smooth)
        self.pairs: list[tuple[int, int]] = []
        if math.comb(len(z), 2) <= room:
            self.pairs = list(itertools.combinations(range(len(z)), 2))
            room -= len(self.pairs)
        if bends:
            bends = min(MOST_BENDS, 1 + room // len(smooth))
        places = (np.linspace(0.01, 0.99, bends + 2) * (z.shape[1] - 1)).round().astype(int)
        self.knots = {int(j): np.unique(ordered[j, places]) for j in smooth}

    def _moments(self, z: Array) -> tuple[Array, Array]:
        """The terms' means and covariances. Sums are about the first block's mean, for accuracy."""
        n, origin, sums, products = z.shape[1], None, np.zeros(()), np.zeros(())
        for part in row_blocks(n):
            terms = self._terms(z[:, part])
            origin = terms.mean(1, keepdims=True) if origin is None else origin
            terms -= origin
            sums, products = sums + terms.sum(1, keepdims=True), products + terms @ terms.T
        return origin + sums / n, products / n - sums * sums.T / n**2

    def _terms(self, z: Array) -> Array:
        level = np.clip(z, self.low, self.high)
        splines = [_bends(z[j], knots) for j, knots in self.knots.items() if len(knots) > 2]
        return np.vstack([z, *splines, *(level[i] * level[j] for i, j in self.pairs)])


def _bends(z: Array, knots: Array) -> Array:
    """A natural cubic spline's nonlinear terms (Hastie, Tibshirani and Friedman, 2009, 5.2.1)."""
    past = np.maximum(z - knots[:, None], 0)
    cubes = past * past * past
    slopes = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    return slopes[:-1] - slopes[-1]


def row_hashes(x: Array, seed: int = 0) -> Array:
    """A 64-bit number for each row that depends only on its values and the seed."""
    bits = (np.asarray(x, dtype=np.float64) + 0.0).view(np.uint64)  # Adding 0 removes -0.
    odd = np.random.default_rng(seed).integers(2**63, size=x.shape[1], dtype=np.uint64) * 2 + 1
    return (bits ^ (bits >> 32)) @ odd


def _cells(x: Array, most: int) -> tuple[Array | None, Array]:
    """The distinct rows' keys, unless there are too many, and their counts; commonest first."""
    keys, counts = np.unique(row_hashes(x), return_counts=True)
    few = len(keys) == 1 or len(keys) <= min(most, len(x) / 2)
    order = np.argsort(-counts, kind="stable") if few else np.arange(0)
    return (keys[order] if few else None), counts[order]


def independent_columns(gram: Array) -> Array:
    """The columns that are not combinations of earlier ones, by Cholesky elimination."""
    left, kept = gram.copy(), []
    for j in range(len(gram)):
        if left[j, j] > 1e-7 * gram[j, j] + 1e-14:
            kept.append(j)
            left[j:, j:] -= np.outer(left[j:, j], left[j, j:] / left[j, j])
    return np.array(kept, dtype=np.int64)
