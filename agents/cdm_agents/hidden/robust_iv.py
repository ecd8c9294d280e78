"""The doubly robust instrumental-variable score, and the estimator and learner that use it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.columns import binary, state_of
from cdm_agents.hidden.base import ContrastEstimator, contrast_of
from cdm_agents.hidden.linear_iv import INSTRUMENTED, VALID_INSTRUMENT
from cdm_agents.hidden.weak import WEAK_INSTRUMENT, robust_estimate, unbounded
from cdm_agents.learners.batch_q import BatchQ
from cdm_agents.nuisance import (
    assign_folds,
    predict_outcomes,
    predict_propensities,
    propensity_floor,
)
from cdm_agents.one_stage.base import at_actions
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import TWO_ACTIONS, Learner
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Effect, Value
from cdm_envs.core.role import Role

UNREACHED = 0.02
"""The share of rows in which the instrument may be all but fixed, or all but powerless."""
NO_INSTRUMENT_OVERLAP = "no overlap: in some states the instrument has all but one value"


@dataclass(kw_only=True)
class InstrumentModels:
    """Options for the models of what follows a binary instrument."""

    outcome_model: Any = None
    """Given the state and the instrument: ``"linear"``, a list of terms or a scikit-learn
    estimator; a series ridge fit if unset."""
    instrument_model: Any = None
    """The instrument's probability given the state, likewise; a series logit if unset."""
    folds: int = 5
    """1 turns cross-fitting off."""
    seed: int = 0


class Encouragement:
    """Cross-fitted models, in which a binary instrument takes the place of the action."""

    def __init__(self, log: Log, options: InstrumentModels) -> None:
        self.offered = binary(log, Role.INSTRUMENT)
        self.x, self.model = state_of(log), options.outcome_model
        self.fold = assign_folds(log.replace(actions=self.offered), options.folds, options.seed)
        if np.bincount(self.offered).min() < 5:
            raise NotApplicable("needs at least 5 rows at each value of the instrument")
        chances = predict_propensities(options.instrument_model, self.x, self.offered, 2, self.fold)
        floor = propensity_floor(self.offered, 2)
        self.fixed = (chances < floor / 2).any(axis=1).mean() > UNREACHED
        """Whether there are states in which the instrument has all but one value."""
        self.chances = chances
        self.weights = 1 / at_actions(np.maximum(chances, floor), self.offered)

    def means(self, targets: Array) -> Array:
        """``[rows, instrument]``."""
        return predict_outcomes(self.model, self.x, self.offered, 1.0 * targets, 2, self.fold)

    def scores(self, targets: Array, means: Array) -> Array:
        """``[rows, instrument]`` doubly robust terms for the targets' means."""
        corrections = self.weights * (targets - at_actions(means, self.offered))
        return means + np.eye(2)[self.offered] * corrections[:, None]


class WaldScores:
    """Each row's conditional Wald ratio, ``effects``, and the ``corrections`` that debias it."""

    def __init__(self, log: Log, options: InstrumentModels) -> None:
        self.models = models = Encouragement(log, options)
        uptakes, rewards = models.means(log.actions), models.means(log.rewards)
        self.pulls = np.diff(models.scores(log.actions, uptakes))[:, 0]
        """Terms whose mean given the state is the instrument's effect on the action."""
        # Dividing by noise is costly, so the pull varies only as far as held-out rows bear out.
        self.fitted_pull = fitted = np.diff(uptakes)[:, 0]
        spread = fitted - fitted.mean()
        slope = np.clip(spread @ self.pulls / (spread @ spread + 1e-12), 0, 1)
        pull = self.pulls.mean() + slope * spread
        least = self.pulls.std() / math.sqrt(len(log)) + 1e-12
        self.varies = spread @ self.pulls > 3 * self.pulls.std() * np.linalg.norm(spread)
        self.signs = np.where(pull < 0, -1.0, 1.0)
        self.faint = np.abs(pull) < 2 * least
        pull = self.signs * np.maximum(np.abs(pull), least)
        self.effects = np.diff(rewards)[:, 0] / pull
        self.uptake = (models.chances * uptakes).sum(1)
        residuals = log.rewards - (models.chances * rewards).sum(1)
        residuals -= self.effects * (log.actions - self.uptake)
        self.corrections = (2 * models.offered - 1) * models.weights / pull * residuals

    def powerless_somewhere(self, rows: Array) -> bool:
        """Whether among these rows there are some that the instrument moves much less, if at all.

        Their effect is weakly identified, however strong the instrument is on average.
        """
        if not rows.any():
            return False
        size, pulls = np.abs(self.fitted_pull[rows]), (self.signs * self.pulls)[rows]
        weakest = pulls[size <= np.quantile(size, 0.1)]
        margin = 2 * pulls.std() / math.sqrt(len(weakest))
        if self.varies and weakest.mean() < margin:
            return True
        return bool(self.faint[rows].mean() > UNREACHED)


@dataclass(kw_only=True)
class InstrumentDR(InstrumentModels, ContrastEstimator):
    """Averages each state's Wald ratio, with a correction that makes it robust to the models.

    The multiply robust score of Wang and Tchetgen Tchetgen (2018), cross-fitted, for a binary
    instrument and action. The instrument may depend on the state, and the effect may vary with it.
    An ``Effect`` is identified if the hidden variable modifies either not the effect or not the
    instrument's pull on the action; a ``Value`` needs the first. Unlike theirs, the estimate is not
    confined to the reward's range. The interval is Fieller's, and is unbounded if the instrument
    is too weak, on the whole or in some states.
    """

    needs = (*INSTRUMENTED, TWO_ACTIONS)
    assumes = VALID_INSTRUMENT

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        scores, treats = WaldScores(log, self), contrast_of(log, question)[:, 1]
        total = sum(weight for weight, _ in question.contrast())
        terms = total * log.rewards + (treats - total * log.actions) * scores.effects
        terms += (treats - total * scores.uptake) * scores.corrections
        if scores.models.fixed:
            return Estimate.without_interval(terms.mean(), NO_INSTRUMENT_OVERLAP)
        found = robust_estimate(terms, scores.signs * scores.pulls, self.level, WEAK_INSTRUMENT)
        asked = (treats != 0) | bool(total)
        if math.isfinite(found.lower) and scores.powerless_somewhere(asked):
            return unbounded(found, f"{WEAK_INSTRUMENT} in some states")
        return found


@dataclass(kw_only=True)
class InstrumentLearner(InstrumentModels, Learner):
    """Treats where an instrument shows that treatment helps, in spite of hidden confounding.

    Cui and Tchetgen Tchetgen (2021): the best rule is a classifier of the sign of each row's
    multiply robust score, weighted by its size. They minimise a hinge loss; this takes the sign of
    a least-squares fit to the scores, which has the same target. It assumes what ``iv-dr`` does,
    and refuses an instrument that cannot be told from a powerless one, whose rule would be noise.
    """

    rule_model: Any = "linear"
    """The fit whose sign is the rule, given as ``outcome_model`` is. None is a series."""

    needs = InstrumentDR.needs
    assumes = VALID_INSTRUMENT

    def fit(self, log: Log) -> Policy:
        self.check(log)
        scores, n = WaldScores(log, self), len(log)
        if Estimate.mean_of(scores.signs * scores.pulls).lower <= 0:
            raise NotApplicable(WEAK_INSTRUMENT)
        gains = scores.effects + scores.corrections
        # A log in which every row takes both actions, and treating earns its score.
        both = log.take(np.tile(np.arange(n), 2)).replace(
            actions=np.repeat([0, 1], n), rewards=np.concatenate([np.zeros(n), gains])
        )
        policy = BatchQ(outcome_model=self.rule_model).fit(both)
        policy.name = "iv-learner"
        return policy
