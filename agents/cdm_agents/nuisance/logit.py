"""Multinomial logistic regression, with the influence of its fit."""

import numpy as np

from cdm_agents.nuisance.basis import Basis
from cdm_agents.nuisance.blocks import row_blocks
from cdm_envs.core.arrays import Array

PRECISION = 4.0
"""The least prior precision of a standardised nonlinear term."""


class Logit:
    """Maximum likelihood, less ``penalties`` times half of each squared coefficient.

    An action that the rows never take gets probability 0. ``start`` is a fit to similar rows,
    which saves time.
    """

    def __init__(
        self,
        design: Array,
        actions: Array,
        arms: int,
        penalties: Array,
        start: "Logit | None" = None,
        tolerance: float = 1e-7,
    ) -> None:
        from scipy.optimize import minimize

        n, counts = len(design), np.bincount(actions, minlength=arms)
        self.design, self.penalties, self.arms = design, penalties, arms
        self.taken = np.flatnonzero(counts)
        self.chosen = self.taken[:, None] == actions
        # In these coordinates the curvature is near the identity, so few steps are needed.
        shares = counts[self.taken] / n
        spread, directions = np.linalg.eigh(np.diag(shares) - np.outer(shares, shares))
        self.contrasts = directions[:, 1:] / np.sqrt(spread[1:] * len(shares))
        curvature = (design.T @ design / len(shares) + np.diag(penalties)) / n
        sizes = np.sqrt(curvature.diagonal()) + 1e-150
        spectrum, axes = np.linalg.eigh(curvature / np.outer(sizes, sizes))
        kept = spectrum > 1e-12 * spectrum[-1]
        self.whitener = axes[:, kept] / np.sqrt(spectrum[kept]) / sizes[:, None]
        self.coefficients = np.zeros((len(shares), design.shape[1]))
        self.coefficients[:, 0] = np.log(shares) - np.log(shares).mean()
        if len(shares) == 1:
            return
        if start is not None and np.array_equal(start.taken, self.taken):
            self.coefficients = start.coefficients
        observed = self.chosen @ design
        columns = np.ascontiguousarray(design.T)

        def loss(step: Array) -> tuple[float, Array]:
            coefficients = self.coefficients + self._expand(step)
            chances, normaliser = _softmax(coefficients @ columns)
            pull = coefficients * penalties
            value = normaliser + np.vdot(coefficients, pull / 2 - observed)
            return value / n, self._reduce(chances @ columns.T - observed + pull) / n

        origin = self._reduce(np.zeros_like(observed))
        options = {"gtol": tolerance, "ftol": 0, "maxiter": 200}
        best = minimize(loss, origin, jac=True, method="L-BFGS-B", options=options)
        self.coefficients = self.coefficients + self._expand(best.x)

    def predict(self, design: Array) -> Array:
        """``[rows, actions]`` probabilities."""
        chances = np.zeros((self.arms, len(design)))
        chances[self.taken] = _softmax(self.coefficients @ design.T)[0]
        return chances.T

    def influence(self, slopes: Array, others: Array | None = None) -> Array:
        """Each fitted row's influence, through the fit, on a mean over those rows.

        ``slopes`` is the derivative of each row's term in the log of its own action's probability.
        ``others`` adds ``[rows, actions]`` derivatives in the log of every action's.
        """
        from scipy.sparse.linalg import LinearOperator, cg

        design = self.design
        if len(self.taken) == 1:
            return np.zeros(len(design))
        chances = _softmax(self.coefficients @ design.T)[0]
        scores = self.chosen - chances

        def curve(step: Array) -> Array:
            change = self._expand(step)
            logits = change @ design.T
            moved = chances * (logits - (chances * logits).sum(0))
            return self._reduce(moved @ design + change * self.penalties)

        pulls = scores * slopes
        if others is not None:
            pulls += others.T[self.taken] - chances * others.sum(1)
        gradient = self._reduce(pulls @ design)
        hessian = LinearOperator((len(gradient),) * 2, curve, dtype=np.float64)
        direction = self._expand(cg(hessian, gradient, rtol=1e-6, maxiter=200)[0])
        return (scores * (direction @ design.T)).sum(0)

    def _expand(self, step: Array) -> Array:
        return self.contrasts @ step.reshape(self.contrasts.shape[1], -1) @ self.whitener.T

    def _reduce(self, gradient: Array) -> Array:
        return (self.contrasts.T @ gradient @ self.whitener).ravel()


class SeriesLogit(Logit):
    """A logit on a ``Basis``, with a spline along the direction that most steers the actions.

    Real policies level off, as when they always explore a little. A logit that goes on falling
    gives wild weights in the tails, and one spline mends that where many interactions would not.
    With ``shrink``, the basis's own nonlinear terms are shrunk as far as their scores allow.
    """

    def __init__(
        self, design: Array, actions: Array, arms: int, penalties: Array, shrink: bool
    ) -> None:
        self.straight = penalties < 1
        pilot = Logit(
            design[:, self.straight], actions, arms, penalties[self.straight], tolerance=1e-3
        )
        self.direction = np.linalg.svd(pilot.coefficients[:, 1:], full_matrices=False)[2][0]
        self.spline = Basis(self._index(design), rows=min(len(design) / arms, 50))
        extended = self._extended(design)
        strength = PRECISION
        if shrink and not self.straight.all():
            # Scores vary by their information if the terms do nothing; the excess is signal.
            errors = pilot.chosen - pilot.predict(pilot.design).T[pilot.taken]
            curved = design[:, ~self.straight]
            information = (errors**2 @ curved**2).mean() + 1e-12
            excess = ((errors @ curved) ** 2).mean() / information - 1
            strength = max(PRECISION, information / max(excess, 0.1))
        scaled = np.full(extended.shape[1], PRECISION)
        scaled[: len(penalties)] = penalties * np.where(self.straight, PRECISION, strength)
        super().__init__(extended, actions, arms, scaled, tolerance=1e-4)

    def predict(self, design: Array) -> Array:
        chances = np.empty((self.arms, len(design))).T
        for part in row_blocks(len(design)):
            chances[part] = super().predict(self._extended(design[part]))
        return chances

    def _index(self, design: Array) -> Array:
        return design[:, self.straight][:, 1:] @ self.direction[:, None]

    def _extended(self, design: Array) -> Array:
        """Column by column in memory, which is how the fit reads it."""
        bends = self.spline(self._index(design))[:, 2:]
        columns = np.empty((design.shape[1] + bends.shape[1], len(design)))
        return np.concatenate([design, bends], axis=1, out=columns.T)


def _softmax(logits: Array) -> tuple[Array, float]:
    """Turn ``[actions, rows]`` logits into probabilities, in place; also sum the normalisers."""
    shift = 0.0
    # Each row's logits sum to 0, so only overflow is a danger, and that is rare.
    if logits.max(initial=0) > 500:
        top = logits.max(0)
        logits -= top
        shift = top.sum()
    np.exp(logits, out=logits)
    totals = logits.sum(0)
    logits /= totals
    return logits, shift + np.log(totals, out=totals).sum()
