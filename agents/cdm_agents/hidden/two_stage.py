"""Two-stage least squares, for instruments and proxies alike."""

import numpy as np

from cdm_agents.columns import whitener
from cdm_agents.hidden.base import MOST_COLUMNS, contrast_of, products
from cdm_agents.hidden.weak import robust_estimate, unidentified
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.policy import Seen
from cdm_envs.core.question import Effect, Value


def doses(log: Log) -> Array:
    """Each row's action as regressors: itself if it is continuous, and otherwise indicators."""
    if log.spaces.box:
        return log.actions.astype(np.float64)
    return 1.0 * (log.actions[:, None] == np.arange(1, log.spaces.actions))


def asked_doses(log: Log, question: Value | Effect) -> Array:
    """What the question puts in the place of ``doses``."""
    if not log.spaces.box:
        return contrast_of(log, question)[:, 1:]
    seen, total = Seen(log.spaces, log.observations, log.t), np.zeros(log.actions.shape)
    for weight, policy in question.contrast():
        seen.memory = policy.first_memory(len(log))
        low, high = (policy.sample(seen, np.full(total.shape, u))[0] for u in (0.25, 0.75))
        if not np.array_equal(low, high):
            raise NotApplicable(f"a continuous action needs a deterministic policy, not {policy!r}")
        total += weight * low
    return total


def linear_answer(
    log: Log,
    question: Value | Effect,
    *,
    common: Array,
    modifiers: Array,
    instruments: Array,
    level: float,
    cause: str,
) -> Estimate:
    """Under the model that the reward is linear in ``common`` and in action × ``modifiers``.

    Its errors must be uncorrelated with ``instruments``.
    """
    regressors = np.hstack([common, products(doses(log), modifiers)])
    if (width := max(regressors.shape[1], instruments.shape[1])) > MOST_COLUMNS:
        raise NotApplicable(f"takes at most {MOST_COLUMNS:,} terms, not {width:,}")
    total = sum(weight for weight, _ in question.contrast())
    asked = np.hstack([total * common, products(asked_doses(log, question), modifiers)])
    n, to_x = len(log), whitener(regressors)
    x, z = regressors @ to_x, instruments @ whitener(instruments)
    # The question must be a combination of the logged rows, or no fit determines it.
    wanted = asked.mean(0)
    missed = wanted - (wanted @ to_x) @ (x.T @ regressors) / n
    if (np.abs(missed) > 1e-6 * (np.abs(regressors).mean(0) + np.abs(wanted))).any():
        return unidentified("no overlap: the log never takes an action where it is asked about")
    if z.shape[1] < x.shape[1]:
        counts = f"{x.shape[1]} coefficients rest on {z.shape[1]} independent conditions"
        return unidentified(f"{cause} ({counts})")
    left, correlations, right = np.linalg.svd(z.T @ x / n, full_matrices=False)
    if correlations[-1] < 1e-9:
        return unidentified(cause)
    inverse = right.T / correlations @ left.T
    coefficients = inverse @ (log.rewards @ z) / n
    weights = z @ (wanted @ to_x @ inverse)
    terms = asked @ (to_x @ coefficients) + weights * (log.rewards - x @ coefficients)
    weakest = (z @ left[:, -1]) * (x @ right[-1])
    if correlations[-1] > 1 - 1e-9:
        weakest = np.ones(n)  # The regressors are their own instruments: this is least squares.
    return robust_estimate(terms, weakest, level, cause, z.shape[1] - x.shape[1], x.shape[1])


def rank(matrix: Array) -> int:
    return whitener(matrix).shape[1]


def centred(matrix: Array) -> Array:
    return matrix - matrix.mean(0)
