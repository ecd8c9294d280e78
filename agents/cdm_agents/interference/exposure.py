"""Weighting by the probability of a unit's exposure: its own action and its neighbours'."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cdm_agents.inference import Terms
from cdm_agents.interference.base import Evaluate, NetworkEstimator
from cdm_agents.interference.neighbours import across, averaging
from cdm_agents.interference.weights import Exposures, folds_for
from cdm_agents.nuisance import Covariates, OutcomeModel, cross_fit, require_arms
from cdm_agents.one_stage.base import Target, at_actions
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import whole_number
from cdm_envs.core.log import Log
from cdm_envs.core.method import NETWORK, ONE_STAGE, TWO_ACTIONS, Need
from cdm_envs.core.policy import Policy

SHARE = "treated_neighbours"


@dataclass(kw_only=True)
class ExposureIPW(NetworkEstimator):
    """Horvitz-Thompson weighting by the probability of each unit's exposure to treatment.

    Aronow and Samii (2017), with the exposure mapping that assumes least within a neighbourhood:
    the actions of a unit and of each of its neighbours. Units must have been assigned
    independently, given what they saw, so that an exposure's probability is the product of the
    propensities. A reward is weighted by that probability under the policy, over that in the log.
    With logged propensities the estimate is unbiased; absent ones are estimated, and the interval
    allows for that. It answers values, and overall, direct, spillover and total effects.

    The paper's variance is for fixed potential outcomes, and ours is for fresh draws of them. With
    50 episodes or more, episodes are the independent units. With fewer, two units are taken to be
    independent unless they are neighbours or share one, which must hold of their covariates and
    noise too. There is no interval where the policy's exposures are too rare, as they are at hubs.
    """

    propensity_model: Any = None
    """``"linear"``, a list of terms or a scikit-learn estimator. If unset: the logged propensities,
    or failing those a series logit."""

    needs: ClassVar[tuple[Need, ...]] = (NETWORK, ONE_STAGE, TWO_ACTIONS)
    assumes = frozenset(
        {
            Assumption.UNCONFOUNDED,
            Assumption.OVERLAP,
            Assumption.EXPOSURE,
            Assumption.INDEPENDENT_ASSIGNMENT,
        }
    )

    def exposures(self, log: Log) -> Exposures:
        return Exposures(log, self.propensity_model)

    def centre(self, weights: Array, rewards: Array) -> tuple[float, Array]:
        """The estimate as a constant plus the mean of weighted terms."""
        return 0.0, weights * rewards

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Evaluate:
        exposures = self.exposures(log)

        def evaluate(policy: Policy, own: int | None) -> Terms:
            target = Target(policy, log)
            weights, fault = exposures.weights(target, own)
            if not exposures.influence_is_known:
                fault = "weighting alone cannot allow for an estimator's fit; use exposure-dr"
            constant, weighted = self.centre(weights, log.rewards)
            return exposures.terms(target, constant + weighted, weighted, weights, fault)

        return evaluate


def normalised(weights: Array, rewards: Array) -> tuple[float, Array]:
    """The weighted mean, and each row's influence on it."""
    value = float(np.vdot(weights, rewards) / weights.sum())
    return value, weights / weights.mean() * (rewards - value)


@dataclass(kw_only=True)
class ExposureHajek(ExposureIPW):
    """Exposure weighting with the weights scaled to a mean of 1 (Hájek).

    The ratio form of ``ExposureIPW`` (Aronow and Samii, 2017), under the same assumptions. It has
    a little bias and usually less variance, and adding a constant to the rewards changes no effect.
    Its interval allows for the scaling, by the delta method.
    """

    def centre(self, weights: Array, rewards: Array) -> tuple[float, Array]:
        return normalised(weights, rewards)


@dataclass(kw_only=True)
class ExposureDR(ExposureIPW):
    """Doubly robust under interference: modelled rewards plus exposure-weighted residuals.

    The difference estimator of Aronow and Samii (2017), with the weights, assumptions and variance
    of ``ExposureIPW``. The model sees a unit's state and action, and the share of its neighbours
    that are treated. The estimate is right if either it or the propensities are, and the interval
    if the propensities are. scikit-learn estimators are cross-fitted.
    """

    outcome_model: Any = "linear"
    """Or terms, which may name ``treated_neighbours``; an estimator; or None for a series."""
    seed: int = 0
    """Draws neighbours' actions from a random policy, for models that may curve in their share."""

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Evaluate:
        assert log.network is not None
        exposures, mean = self.exposures(log), averaging(log.network)
        state = Covariates.of(log.spaces, log.observations)
        fold = folds_for(self.outcome_model, log)
        rng = np.random.default_rng(whole_number("seed", self.seed, 0))
        require_arms(log.actions, log.spaces, fold=fold)

        def among(treated: Array) -> Covariates:
            return state.beside(across(mean, treated, log.episodes)[:, None], [SHARE])

        logged = among(1.0 * log.actions)
        model = OutcomeModel(self.outcome_model, logged, log.actions, 2)
        design = model.design(logged)
        if fold is None:
            predict = model.fit(design, log.actions, log.rewards).predict
        else:
            predict = _held_out(model, design, log, fold)
        residuals = log.rewards - at_actions(predict(design), log.actions)

        def evaluate(policy: Policy, own: int | None) -> Terms:
            target = Target(policy, log)
            weights, fault = exposures.weights(target, own)
            treated = target.chances[:, 1]
            if self.outcome_model != "linear":
                treated = 1.0 * (rng.random(len(log)) < treated)
            means = predict(model.design(among(treated)))
            modelled = target.mean(means) if own is None else means[:, own]
            weighted = weights * residuals
            return exposures.terms(target, modelled + weighted, weighted, weights, fault)

        return evaluate


def _held_out(
    model: OutcomeModel, design: Array, log: Log, fold: Array
) -> Callable[[Array], Array]:
    """What predicts for a design of the log's rows, each by a fit that left out its fold."""
    fits = [
        model.fit(design[fold != k], log.actions[fold != k], log.rewards[fold != k])
        for k in range(fold.max() + 1)
    ]
    return lambda at: cross_fit(lambda _, test: fits[fold[test[0]]].predict(at[test]), fold)
