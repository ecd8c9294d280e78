"""What the one-stage estimators share."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.inference import Terms, ValueEstimator, effective_size, summarise
from cdm_agents.nuisance import assign_folds, bootstrap, features, require_arms
from cdm_agents.nuisance.models import expected
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.effects import EffectOnTreated
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, ONE_STAGE
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Question

FEWEST_EFFECTIVE_ROWS = 10
_FOLD = "fold before resampling"


class Target:
    """A policy's probabilities on a log's rows.

    ``among`` narrows the population to those who got that policy's action. ``chances`` are then
    scaled by each row's ``membership``, which averages 1.
    """

    def __init__(self, policy: Policy, log: Log, among: "Target | None" = None) -> None:
        self.policy, self.log, self.among = policy, log, among
        self.membership: Any = 1.0
        self.constant = None if among else policy.constant_probabilities(log.spaces)
        if self.constant is None:
            self.chances = policy.along(log)
            self.of_logged = at_actions(self.chances, log.actions)
            if among:
                self.membership = among.of_logged / among.of_logged.mean()
                self.chances = self.chances * self.membership[:, None]
            self.shares = np.einsum("ij->j", self.chances) / len(log)
        else:
            self.chances = np.broadcast_to(self.constant, (len(log), log.spaces.actions))
            self.shares = self.constant
            self.of_logged = self.constant.take(log.actions)

    def mean(self, by_action: Array) -> Array:
        """Each row's average of ``[rows, actions]`` values under the policy."""
        if self.constant is None:
            return np.einsum("ij,ij->i", self.chances, by_action)
        return by_action @ self.constant

    def no_overlap(self, gaps: Array, evidence: str) -> str:
        """The reason for giving no interval, naming the action with the largest gap."""
        action = self.log.spaces.label(int(np.argmax(gaps)))
        return (
            f"no overlap: {self.policy!r} takes action {action!r} where the log rarely or never "
            f"does ({evidence})"
        )


def at_actions(by_action: Array, actions: Array) -> Array:
    """Each row's entry for its own action."""
    return by_action.ravel().take(np.arange(0, by_action.size, by_action.shape[1]) + actions)


def assumed_form(spec: Any) -> set[Assumption]:
    """What an estimate assumes by resting on this outcome model alone."""
    return {Assumption.LINEAR} if isinstance(spec, str) and spec == "linear" else set()


def require_one_step(horizon: Any) -> None:
    if horizon != 1:
        raise NotApplicable(f"a log of single steps cannot answer for a horizon of {horizon}")


def too_few_rows(policy: object, weights: Array) -> str | None:
    """Why an estimate with these weights has no interval, if it rests on too few rows.

    A few huge weights do not count against it. They widen the interval themselves, and refusing
    for them would keep just the logs that missed such rows, whose intervals are too short.
    """
    size, spared = effective_size(weights), FEWEST_EFFECTIVE_ROWS // 2
    if size < FEWEST_EFFECTIVE_ROWS < len(weights):
        sizes = np.abs(weights)
        size = effective_size(np.minimum(sizes, np.partition(sizes, -spared)[-spared]))
    if size >= FEWEST_EFFECTIVE_ROWS:
        return None
    return f"too little overlap: {policy} rests on {size:.0f} rows"


@dataclass(kw_only=True)
class OneStageEstimator(ValueEstimator):
    """Answers ``Value``, ``Effect`` and ``EffectOnTreated``. A subclass writes ``scorer``."""

    needs = (ONE_STAGE, FINITE_ACTIONS)
    assumes = frozenset({Assumption.UNCONFOUNDED, Assumption.OVERLAP, Assumption.NO_INTERFERENCE})

    seed: int = 0

    def scorer(self, log: Log) -> Callable[[Target], Terms]:
        """Fit what all policies share, and return what evaluates one."""
        raise NotImplementedError

    def estimate(self, log: Log, question: Question) -> Estimate:
        if not isinstance(question, EffectOnTreated):
            return super().estimate(log, question)
        self.check(log)
        if log.spaces.actions > 2:
            # The weights need the treated action's propensity on rows that took another.
            log = log.replace(propensities=None)
        treated = Target(question.policy, log)
        if not treated.of_logged.any():
            raise NotApplicable(f"the log never takes the action of {question.policy!r}")
        target = Target(question.baseline, log, treated)
        untreated, membership = _scored(self.scorer(log), target), target.membership
        observed = Terms(membership * log.rewards, membership)
        observed.no_interval = too_few_rows(question.policy, membership)
        for terms in (observed, untreated):
            # Each is a ratio, whose divisor, the share treated, is estimated too.
            through_share = terms.values.mean() * (membership - 1)
            terms.values = terms.values - through_share
            if terms.reference is not None:
                terms.reference = terms.reference - through_share
        estimate = summarise(log, [(-1.0, untreated), (1.0, observed)], self.level)
        return dataclasses.replace(estimate, question=repr(question))

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Callable[[Policy], Terms]:
        require_one_step(horizon)
        score = self.scorer(log)
        return lambda policy: _scored(score, Target(policy, log))

    def fold(self, log: Log, folds: int) -> Array:
        """The fold of each row. A log of a few large networks gets one fold for each."""
        if _FOLD in log.columns:
            return log.columns[_FOLD]
        few = isinstance(folds, int) and folds > log.episodes
        return assign_folds(log, log.episodes if few else folds, self.seed)

    def bootstrapped(
        self, log: Log, question: Question, resamples: int, folds: int = 1
    ) -> Estimate:
        """The estimate, with the error of refitting everything on resampled episodes."""
        # Copies of an episode keep its fold, or they would be both fitted and predicted.
        log = log.replace(columns={**log.columns, _FOLD: self.fold(log, folds)})
        point = OneStageEstimator.estimate(self, log, question)
        if "no interval" in point.diagnostics:
            return point

        def again(sample: Log) -> float:
            return OneStageEstimator.estimate(self, sample, question).value

        values = bootstrap(log, again, resamples, self.seed)
        if np.isnan(values).any():
            result = Estimate.without_interval(point.value, "some resamples lack a target action")
        else:
            freedom = min(resamples, log.episodes) - 1
            result = Estimate.around(point.value, values.std(ddof=1), self.level, freedom)
        diagnostics = point.diagnostics | result.diagnostics | {"bootstrap resamples": resamples}
        return dataclasses.replace(result, diagnostics=diagnostics, question=point.question)


def _scored(score: Callable[[Target], Terms], target: Target) -> Terms:
    log = target.log
    if not np.bincount(log.actions, minlength=log.spaces.actions).all():
        require_arms(log.actions, log.spaces, target.shares > 0)
    terms = score(target)
    if terms.weights is not None and not terms.no_interval:
        terms.no_interval = too_few_rows(target.policy, terms.weights)
    return terms


def given_means(predictions: Any, outcome_model: Any, log: Log) -> Array:
    """The ``[rows, actions]`` mean rewards that a user handed in, checked."""
    if outcome_model is not None:
        raise InputError("give outcome_model or predictions, not both")
    if callable(predictions):
        predictions = predictions(log.observations)
    elif isinstance(predictions, list | tuple) and all(hasattr(m, "predict") for m in predictions):
        x = features(log.spaces, log.observations)
        predictions = np.transpose([expected(model, x) for model in predictions])
    shape = (len(log), log.spaces.actions)
    wanted = f"{shape} numbers, a function that returns them, or one fitted model for each action"
    try:
        means = np.asarray(predictions, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"predictions must be {wanted}") from None
    if means.shape != shape:
        raise InputError(f"predictions must be {wanted}, not of shape {means.shape}")
    if not np.isfinite(means).all():
        raise InputError(
            f"predictions are not finite in row {np.argwhere(~np.isfinite(means))[0, 0]}"
        )
    return means
