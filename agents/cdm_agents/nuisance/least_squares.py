"""Least squares for each action, with what a sandwich variance needs."""

from collections.abc import Iterator

import numpy as np

from cdm_envs.core.arrays import Array

STRENGTHS = np.logspace(-2, 4, 13)


class NormalEquations:
    """One regression for each action, except in ``shared`` columns, whose coefficients are common.

    ``sums`` has each action's ``cross_products``. With ``penalties`` it is ridge regression, as
    strong as generalised cross-validation prefers. Of the fits that an action's rows cannot tell
    apart, it takes the one whose predictions vary least over the rows of all actions.
    """

    def __init__(
        self,
        sums: Array,
        counts: Array,
        shared: Array | None = None,
        penalties: Array | None = None,
    ) -> None:
        self.grams, moments = sums[:, :-1, :-1].copy(), sums[:, -1, :-1]
        self.count = counts.sum()
        self.shared = np.zeros(moments.shape[1], bool) if shared is None else shared
        if penalties is not None and penalties.any():
            for gram, own_sums, n in zip(self.grams, sums, counts, strict=True):
                gram += np.diag(penalties * _ridge_strength(own_sums, n, penalties))
        # Each action's own columns are eliminated first, so the work is linear in the actions.
        own, common = ~self.shared, self.shared
        pooled = self.grams.sum(0)
        squares, grams = pooled.diagonal(), self.grams[:, own][:, :, own]
        spread = (pooled - np.outer(pooled[0], pooled[0]) / (squares[0] or 1))[own][:, own]
        self.own_inverse = np.array([_inverse(g, squares[own], 1e-11, spread) for g in grams])
        cross = self.grams[:, common][:, :, own]
        self.explained = cross @ self.own_inverse
        left = pooled[common][:, common] - (self.explained @ cross.mT).sum(0)
        self.shared_inverse = _inverse(left, squares[common], 1e-8)
        self.coefficients = self.solve(moments)

    def predict(self, design: Array) -> Array:
        """``[rows, actions]`` means."""
        return design @ self.coefficients.T

    def totals(self, by_action: Array, design: Array) -> Array:
        """What ``weights`` takes for the sum of predictions times ``[rows, actions]`` values."""
        return by_action.T @ design

    def determines(self, totals: Array) -> Array:
        """For each action, whether the data determine its part of that sum."""
        missed = totals - np.matmul(self.grams, self.solve(totals)[..., None])[..., 0]
        missed[:, self.shared] = missed[:, self.shared].sum(0)
        sizes = np.sqrt(np.einsum("aii->i", self.grams) / self.count)
        return (np.abs(missed) <= 1e-6 * np.abs(totals[:, 0]).sum() * (sizes + 1e-12)).all(1)

    def outside(self, design: Array) -> Array:
        """``[points, actions]``: whether a point is outside the span of the action's rows."""
        own = ~self.shared
        missed = np.eye(own.sum()) - self.own_inverse @ self.grams[:, own][:, :, own]
        found = np.zeros((len(design), len(missed)), bool)
        for arm in np.flatnonzero(np.abs(missed).max(axis=(1, 2)) > 1e-4):
            found[:, arm] = np.abs(design[:, own] @ missed[arm]).max(axis=1) > 1e-3
        return found

    def leverage(self, block: Array, arm: int) -> Array:
        """Of these rows, which took this action."""
        own = block[:, ~self.shared]
        rest = block[:, self.shared] - own @ self.explained[arm].T
        leverage = np.einsum("ij,ij->i", own @ self.own_inverse[arm], own)
        return leverage + np.einsum("ij,ij->i", rest @ self.shared_inverse, rest)

    def solve(self, totals: Array) -> Array:
        """The coefficients that these ``[actions, columns]`` moments give."""
        own, common = totals[:, ~self.shared, None], totals[:, self.shared, None]
        in_common = self.shared_inverse @ (common - self.explained @ own).sum(0)
        solution = np.empty(totals.shape)
        solution[:, self.shared] = in_common[:, 0]
        solution[:, ~self.shared] = (self.own_inverse @ own - self.explained.mT @ in_common)[..., 0]
        return solution


class OnRows(NormalEquations):
    """A fit that can go back to its rows."""

    targets: Array

    def weights(self, totals: Array) -> Array:
        """The weight of each fitted row's target in ``(totals * coefficients).sum()``."""
        return self._on_fitted_rows(self.solve(totals))

    def residuals(self) -> Array:
        return self.targets - self._on_fitted_rows(self.coefficients)

    def adjusted_residuals(self) -> Array:
        """Residuals scaled up by leverage, which fitting shrinks them by (the HC2 correction)."""
        return self.residuals() * self.inflation()

    def inflation(self) -> Array:
        """For each fitted row, 1 / √(1 - leverage)."""
        leverage = np.empty(len(self.targets))
        for arm, rows, block in self.parts():
            leverage[rows] = self.leverage(block, arm)
        return 1 / np.sqrt(np.maximum(1 - leverage, 1e-6))

    def parts(self) -> Iterator[tuple[int, Array, Array]]:
        """An action, some of its rows and their design, until all rows have come."""
        raise NotImplementedError

    def _on_fitted_rows(self, coefficients: Array) -> Array:
        values = np.empty(len(self.targets))
        for arm, rows, block in self.parts():
            values[rows] = block @ coefficients[arm]
        return values


class LeastSquares(OnRows):
    """``NormalEquations`` on a design that is held in memory."""

    def __init__(
        self,
        design: Array,
        actions: Array,
        targets: Array,
        arms: int,
        shared: Array | None = None,
        penalties: Array | None = None,
    ) -> None:
        self.rows = [np.flatnonzero(actions == arm) for arm in range(arms)]
        self.blocks = [design.take(rows, axis=0) for rows in self.rows]
        self.targets = targets
        sums = [cross_products(block, targets.take(rows)) for _, rows, block in self.parts()]
        super().__init__(np.array(sums), np.array(list(map(len, self.rows))), shared, penalties)

    def refit(self, targets: Array) -> Array:
        """The ``[actions, columns]`` coefficients for other targets, with the same shrinking."""
        return self.solve(np.array([targets.take(rows) @ block for _, rows, block in self.parts()]))

    def parts(self) -> Iterator[tuple[int, Array, Array]]:
        return zip(range(len(self.rows)), self.rows, self.blocks, strict=True)


def cross_products(design: Array, targets: Array) -> Array:
    """The Gram matrix of the design with the targets as a last column."""
    sums = np.empty((design.shape[1] + 1,) * 2)
    sums[:-1, :-1], sums[-1, -1] = design.T @ design, np.square(targets, dtype=np.float64).sum()
    sums[-1, :-1] = sums[:-1, -1] = targets @ design
    return sums


def _inverse(gram: Array, squares: Array, least: float, spread: Array | None = None) -> Array:
    """The generalised inverse whose solutions have the least ``spread``, and then are smallest.

    It leaves out directions that are under ``least`` of the columns' ``squares``, so rank does not
    depend on units. A pivoted Cholesky factor finds them several times faster than eigenvectors do.
    """
    from scipy.linalg.lapack import dgeqrf, dorgqr, dpstrf, dtrtri

    sizes = np.sqrt(np.where(squares > 0, squares, 1))
    scaled = gram / sizes / sizes[:, None]
    if scaled.diagonal().max(initial=0) <= least:
        return np.zeros(gram.shape)
    factor, order, rank, _ = dpstrf(scaled, tol=least)
    root, inverse = np.zeros((len(gram), rank)), dtrtri(np.triu(factor[:rank, :rank]))[0]
    root[order[:rank] - 1] = inverse
    if rank < len(gram):
        free = np.vstack([-inverse @ factor[:rank, rank:], np.eye(len(gram) - rank)])
        free = dorgqr(*dgeqrf(free[order.argsort()])[:2])[0]
        root -= free @ (free.T @ root)
        if spread is not None:
            pull = free.T @ (spread / sizes / sizes[:, None])
            root -= free @ (_inverse(pull @ free, np.ones(len(pull)), least) @ (pull @ root))
    root /= sizes[:, None]
    return root @ root.T


def _ridge_strength(products: Array, n: int, penalties: Array) -> float:
    """By generalised cross-validation. The first column, an intercept, is not shrunk."""
    gram, moment, mass = products[:-1, :-1], products[-1, :-1], products[0, 0]
    if n < 3:
        return STRENGTHS[-1]
    root, sums = np.sqrt(penalties[1:]), gram[0, 1:]
    spectrum, axes = np.linalg.eigh(
        (gram[1:, 1:] - np.outer(sums, sums) / mass) / np.outer(root, root)
    )
    squares = ((moment[1:] - sums * moment[0] / mass) / root @ axes) ** 2
    damped = spectrum + STRENGTHS[:, None]
    total = products[-1, -1] - moment[0] ** 2 / mass
    error = total - (squares * (damped + STRENGTHS[:, None]) / damped**2).sum(1)
    # Counting each degree of freedom as 1.4 guards against undersmoothing (Kim and Gu, 2004).
    spare = n - 1 - 1.4 * (spectrum / damped).sum(1)
    scores = np.where(spare > 0, error / np.maximum(spare, 1e-9) ** 2, np.inf)
    return STRENGTHS[::-1][np.argmin(scores[::-1])]
