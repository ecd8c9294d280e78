"""Small formulas that several models' truths need. Equations may call the scalar ones."""

import math
from functools import cache

import numpy as np

from cdm_envs.core.arrays import Array


def expit(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x > -700 else 0.0


def normal_cdf(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2


@cache
def normal_quadrature() -> tuple[Array, Array]:
    """Nodes and weights that give the mean of a smooth function of a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(200)
    return nodes, weights / weights.sum()


def mean_positive_part(mean: float, spread: float) -> float:
    """E max(0, X) for a normal X."""
    if spread == 0:
        return max(mean, 0.0)
    z = mean / spread
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return mean * normal_cdf(z) + spread * density


def geometric_sum(ratio: float, terms: float) -> float:
    """1 + ratio + ratio² + ..., to this many terms, which may be infinite."""
    return 1.0 * terms if ratio == 1 else (1 - ratio**terms) / (1 - ratio)


def final_discount(stages: int, t: int, gamma: float, horizon: float) -> float:
    """What the last stage's reward counts for at stage t: nothing, if the question stops short."""
    return gamma ** (stages - 1 - t) if horizon >= stages else 0.0
