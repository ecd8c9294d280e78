"""Linear rules that are fitted to scores: by weighted classification, or by direct search."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.learners.logit import weighted_logit
from cdm_agents.learners.policy import FixedRule, Rule
from cdm_agents.learners.scores import ScoreLearner
from cdm_agents.learners.stages import Decisions
from cdm_agents.learners.terms import LinearRule, LinearTerms
from cdm_agents.nuisance import features
from cdm_agents.nuisance.models import fresh
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, whole_number
from cdm_envs.core.log import Log
from cdm_envs.core.spaces import Spaces

_RIDGE = 1.0
"""The prior precision of a standardised coefficient, with rows of mean weight 1."""


@dataclass
class ClassifierRule(Rule):
    fitted: Any

    def __call__(self, spaces: Spaces, observations: Array) -> Array:
        return self.fitted.predict(features(spaces, observations)).astype(np.int64)


def _masses(scores: Array) -> Array:
    """Each action's lead over the row's worst. A shift of a row changes no rule's rank."""
    leads = scores - scores.min(axis=1, keepdims=True)
    return leads / (leads.sum(axis=1).mean() or 1)


@dataclass(kw_only=True)
class LinearScoreLearner(ScoreLearner):
    rule: Any = "linear"
    """The terms of the rule."""

    def search(self, stage: Decisions, scores: Array, log: Log) -> Rule:
        x = stage.x.take(stage.at)
        terms = LinearTerms(self.at_stage("rule", stage.t, log), x, log.spaces)
        return LinearRule(terms, self.coefficients(terms(x), scores), stage.taken)

    def coefficients(self, design: Array, scores: Array) -> Array:
        return weighted_logit(design, _masses(scores), _RIDGE)


@dataclass(kw_only=True)
class AugmentedOWL(LinearScoreLearner):
    """Doubly robust outcome-weighted learning: classification weighted by doubly robust scores.

    After Zhang, Tsiatis, Davidian, Zhang and Laber (2012) and Zhao and others (2019), from the last
    stage back. The loss is logistic, so the rule is the best if the class is rich enough, and
    otherwise may not be the best in its class. Its coefficients are those of that loss, and not of
    the outcome, so they come with no intervals.
    """

    classifier: Any = None
    """A scikit-learn classifier that takes ``sample_weight``, in place of the linear rule."""

    name = "dr-owl"

    def search(self, stage: Decisions, scores: Array, log: Log) -> Rule:
        if self.classifier is None:
            return super().search(stage, scores, log)
        from sklearn.utils.validation import has_fit_parameter

        fits = hasattr(self.classifier, "fit") and not isinstance(self.classifier, type)
        if not (fits and has_fit_parameter(self.classifier, "sample_weight")):
            raise InputError("classifier must be an estimator whose fit takes sample_weight")
        masses = _masses(scores)
        rows, classes = np.nonzero(masses)
        if len(set(classes)) < 2:
            return FixedRule(int(stage.taken[masses.sum(axis=0).argmax()]))
        x, fitted = stage.x.take(stage.at[rows]).matrix(), fresh(self.classifier)
        fitted.fit(x, stage.taken[classes], sample_weight=masses[rows, classes])
        return ClassifierRule(fitted)


@dataclass(kw_only=True)
class OWL(AugmentedOWL):
    """Outcome-weighted learning: classifies the logged actions, weighted by outcome / propensity.

    After Zhao, Zeng, Rush and Kosorok (2012), and Zhao and others (2015) for several stages. It has
    no model of the outcome, so the propensities must be right. Two departures: outcomes are centred
    on their action's mean, so that their origin does not matter, and the loss is logistic. For the
    papers' hinge loss, give ``classifier=SVC()``.
    """

    outcome_model: Any = "1"

    name = "owl"


@dataclass(kw_only=True)
class ValueSearch(LinearScoreLearner):
    """Value search: the linear rule with the best doubly robust estimate of its value.

    After Zhang, Tsiatis, Laber and Davidian (2012), a stage at a time from the last. It starts from
    ``AugmentedOWL`` and makes exact line searches, where the paper uses a genetic algorithm;
    neither is sure to find the maximum. The coefficients converge at the cube-root rate, at which
    the usual bootstrap fails, so they come with no intervals.
    """

    sweeps: int = 4
    """How many times each action's coefficients are searched, along as many directions."""

    name = "value-search"

    def coefficients(self, design: Array, scores: Array) -> Array:
        found, rng = super().coefficients(design, scores), np.random.default_rng(self.seed)
        width, arms = found.shape
        for sweep in range(whole_number("sweeps", self.sweeps, 1)):
            axes = np.linalg.qr(rng.normal(size=(width, width)))[0] if sweep else np.eye(width)
            for action in range(arms == 2, arms):
                levels = design @ found
                levels[:, action] = -np.inf
                rival = np.arange(len(design)), levels.argmax(axis=1)
                bar, gains = levels[rival], scores[:, action] - scores[rival]
                for axis in axes:
                    lead = design @ found[:, action] - bar
                    found[:, action] += axis * best_step(lead, design @ axis, gains)
        return found


def best_step(lead: Array, slope: Array, gains: Array) -> float:
    """The step that maximises the total of ``gains`` where ``lead + step × slope`` is positive."""
    moving = np.abs(slope) > 1e-9
    crossings, changes = -lead[moving] / slope[moving], (gains * np.sign(slope))[moving]
    order = np.argsort(crossings)
    crossings, totals = crossings[order], np.append(0, changes[order].cumsum())
    edges = np.concatenate([crossings[:1] - 1, crossings, crossings[-1:] + 1])
    now = totals[np.searchsorted(crossings, 0)]
    # Rows that are alike cross together, so there is no stopping between them.
    totals[np.diff(edges) < 1e-9] = -np.inf
    best = totals.argmax()
    return (edges[best] + edges[best + 1]) / 2 if totals[best] > now else 0.0
