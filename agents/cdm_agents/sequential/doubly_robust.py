"""Importance sampling with action values as control variates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cdm_agents.inference import Terms
from cdm_agents.nuisance import assign_folds
from cdm_agents.sequential.backward import Recursion
from cdm_agents.sequential.histories import Histories
from cdm_agents.sequential.plans import markov_plan, markov_recursion
from cdm_agents.sequential.steps import by_step
from cdm_agents.sequential.weighting import LEAST_SIZE, LEAST_SIZE_ON_RESIDUALS, WeightingEstimator
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError
from cdm_envs.core.log import Log
from cdm_envs.core.policy import Policy


@dataclass(kw_only=True)
class DR(WeightingEstimator):
    """Doubly robust evaluation: per-decision importance sampling of the errors of fitted Q-values.

    The method is that of Jiang and Li (2016). Q is fitted as in ``FQE``, on the other folds. The
    estimate is right if either Q or the propensities are, so with logged propensities it needs no
    Markov assumption. The interval rests on the propensities, and includes their fit; with a
    scikit-learn ``propensity_model`` it needs both models to be right. Absent propensities, cut
    episodes and thin weights are treated as in ``ImportanceSampling``, but with the default Q, 10
    effective episodes are enough for an interval.
    """

    outcome_model: Any = None
    """``"linear"``, a list of terms, or a scikit-learn estimator, in place of the default."""
    q_values: Any = None
    """``[rows, actions]`` values at the log's rows, or ``[states, actions]``, in place of a fit.

    They must not have been fitted on this log.
    """

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Callable[[Policy], Terms]:
        weighting = self.weighting(log, gamma, horizon)
        used, action_values = weighting.log, self._action_values(log, gamma, horizon)
        flexible = self.outcome_model is None and self.q_values is None
        least = LEAST_SIZE_ON_RESIDUALS if flexible else LEAST_SIZE

        def terms(policy: Policy) -> Terms:
            chances, q = policy.along(used), action_values(policy)
            clipped = {}
            if self.q_values is None:
                # Regressions on thin stages can extrapolate without limit.
                most = used.discounted_sums(np.abs(used.rewards)).max()
                clipped = {"share of Q clipped": float(np.mean(np.abs(q) > most))}
                q = np.clip(q, -most, most)
            weights = weighting.weigh(policy, chances, least=least)
            before = np.roll(weights.by_row, 1)
            before[used.starts[:-1]] = 1
            early = weighting.scale * before * np.einsum("ra,ra->r", chances, q)
            errors = weighting.scale * weights.by_row * (used.rewards - q.take(weighting.taken))
            found = weighting.terms(weights, early + errors, early=early)
            found.diagnostics |= clipped
            return found

        return terms

    def _action_values(self, log: Log, gamma: float, horizon: Any) -> Callable[[Policy], Array]:
        """What gives a policy's Q at the rows before the horizon."""

        def within(source: Log, q: Array) -> Array:
            return q if source.lengths.max() <= horizon else q[source.t < horizon]

        if self.q_values is not None:
            given = within(log, _checked(self.q_values, log))
            return lambda policy: given
        if self.on_history:
            histories = Histories(log, horizon)
            fitted = histories.layout.log
        else:
            fitted, plan = markov_plan(log, horizon, self.outcome_model)
        fold = assign_folds(fitted, self.folds, self.seed)

        def cross_fitted(policy: Policy) -> Array:
            if self.on_history:
                recursion = histories.recursion(policy, gamma, self.outcome_model)
            else:
                recursion = markov_recursion(fitted, plan, policy, gamma, horizon, unrolled=True)
            return within(fitted, _held_out_values(recursion, fitted, fold))

        return cross_fitted


@dataclass(kw_only=True)
class RegimeAIPW(DR):
    """Augmented inverse probability weighting for a regime, with both models on the whole history.

    The method is that of Murphy, van der Laan and Robins (2001) and Zhang and others (2013). It is
    ``DR`` with the outcome regressions of ``GFormula``, cross-fitted, and the propensities of
    ``RegimeIPW``. It is right if either is, and the policy may have memory.
    """

    on_history = True


def splits(log: Log, fold: Array) -> Iterator[tuple[Array, Array, Array]]:
    """For each fold, masks of the rows to fit on, their trajectories, and the rows held out."""
    folds = fold.max() + 1
    for label in range(folds):
        held = fold == label
        fitted = ~held if folds > 1 else held
        yield fitted, fitted[log.starts[:-1]], held


def _held_out_values(recursion: Recursion, log: Log, fold: Array) -> Array:
    q, steps = np.zeros((len(log), log.spaces.actions)), by_step(log.t)
    for rows, trajectories, held in splits(log, fold):
        part = replace(recursion.only(rows, trajectories), bounded=True)
        stages = part.plan.stages
        for t, (_, fitted, _) in zip(reversed(range(len(stages))), part.backward(), strict=True):
            if t < len(steps):
                wanted = steps[t][held[steps[t]]]
                q[wanted] = fitted[part.plan.at[wanted]]
    return q


def _checked(given: Any, log: Log) -> Array:
    q, arms, states = np.asarray(given), log.spaces.actions, log.spaces.states
    if q.shape not in {(len(log), arms), (states, arms)}:
        by_state = f" or ({states}, {arms})" if states else ""
        raise InputError(f"q_values must have shape ({len(log)}, {arms}){by_state}, not {q.shape}")
    if q.dtype.kind not in "iuf" or not np.isfinite(q).all():
        raise InputError("q_values must be finite numbers")
    return q if len(q) == len(log) else q.take(log.observations, axis=0)
