"""Curved interactions, for the pairs of columns in which a fit's residuals show one.

A basis cannot afford them for every pair, and a regression that misses one where actions are
steered by it gives a biased effect.
"""

import numpy as np

from cdm_agents.nuisance.basis import Basis
from cdm_agents.nuisance.blocks import Blocks
from cdm_agents.nuisance.covariates import Covariates
from cdm_agents.nuisance.least_squares import LeastSquares
from cdm_envs.core.arrays import Array

MOST_SURFACES = 4
MOST_ROWS = 20_000
"""How many rows are searched, so that the search takes bounded memory."""
FALSE_ALARMS = 0.5
"""How many needless pairs are let in, on average. One costs far less than a missed one."""


def series_design(
    basis: Basis, x: Covariates, actions: Array, targets: Array, arms: int, alone: bool = False
) -> tuple[Blocks, int]:
    """The basis with the missed surfaces' terms after it, and how many those are.

    A regression that must stand ``alone``, with no weights to correct it, also gets the surface
    that most clearly steers the commonest action. That is the double selection of Belloni,
    Chernozhukov and Hansen (2014): a term too faint to show in the targets can still confound.
    """
    pairs = _missed_pairs(basis, x, actions, targets, arms, FALSE_ALARMS)
    if alone:
        commonest = 1.0 * (actions == np.bincount(actions).argmax())
        steering = _missed_pairs(basis, x, np.zeros_like(actions), commonest, 1, FALSE_ALARMS / 10)
        pairs += [pair for pair in steering[:1] if pair not in pairs]

    def build(rows: Array) -> Array:
        matrix = x.take(rows).matrix()
        design = basis(matrix)
        return np.hstack([design, _terms(basis.levelled(matrix), pairs)]) if pairs else design

    return Blocks(build, np.arange(len(x))), 3 * len(pairs)


def _missed_pairs(
    basis: Basis, x: Covariates, actions: Array, targets: Array, arms: int, false_alarms: float
) -> list[tuple[int, int]]:
    """Missing targets are skipped."""
    from scipy.special import chdtri

    pairs = [] if basis.cells is not None else basis.pairs
    pairs = [(i, j) for i, j in pairs if i in basis.knots and j in basis.knots]
    if not pairs:
        return []
    rows = np.flatnonzero(~np.isnan(targets))
    rows = rows[:: len(rows) // MOST_ROWS + 1]
    matrix = x.take(rows).matrix()
    fit = LeastSquares(basis(matrix), actions[rows], targets[rows], arms)
    candidates, residuals = _terms(basis.levelled(matrix), pairs), fit.adjusted_residuals()
    evidence, tests = np.zeros(len(pairs)), 0
    for own, block, inverse in zip(fit.rows, fit.blocks, fit.own_inverse, strict=True):
        if len(own) < 2 * basis.size:
            continue
        new = candidates[own] - block @ (inverse @ (block.T @ candidates[own]))
        scores = (new * residuals[own, None]).reshape(len(own), -1, 3).transpose(1, 2, 0)
        # A score test for each pair, which holds where the noise varies.
        total = scores.sum(2, keepdims=True)
        evidence += (total.mT @ np.linalg.pinv(scores @ scores.mT, hermitian=True) @ total).ravel()
        tests += 3
    best = np.argsort(-evidence)[:MOST_SURFACES]
    best = best[evidence[best] > chdtri(max(tests, 1), false_alarms / len(pairs))]
    return [pairs[k] for k in best]


def _terms(z: Array, pairs: list[tuple[int, int]]) -> Array:
    """What completes a biquadratic in each pair."""
    terms = [z[i] * z[j] * more for i, j in pairs for more in (z[i], z[j], z[i] * z[j])]
    return np.reshape(terms, (-1, z.shape[1])).T
