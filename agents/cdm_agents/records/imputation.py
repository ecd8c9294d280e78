"""Multiple imputation."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.records.chained import completions, incomplete, variables
from cdm_agents.records.inner import as_estimator
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.catalogue import method
from cdm_envs.core.errors import InputError, NotApplicable, whole_number
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, NO_NETWORK, Estimator, Need
from cdm_envs.core.question import Question

GAPS = Need("missing values to impute", lambda log: bool(incomplete(log)))
ONLY_REWARDS = Need(
    "one decision an episode, unless only rewards are missing",
    lambda log: log.horizon == 1 or incomplete(log) == ["reward"],
)


@dataclass(kw_only=True)
class MultipleImputation(Estimator):
    """Multiple imputation: runs any estimator on several completions of the log, and pools them.

    Rubin (1987), with Barnard and Rubin's (1999) degrees of freedom. Values are drawn by chained
    equations (van Buuren and Groothuis-Oudshoorn, 2011), for each action apart, given the rest of
    the row with its reward: by Bayesian least squares for numbers and a logit for levels. Complete
    columns enter through a series basis, and incomplete ones linearly.

    Assumes that values are missing at random, and what the estimator does. Imputing anything but
    the reward also takes rewards to be linear, and the column to be about normal given the rest.
    With several decisions only rewards may be missing, and they are drawn given their own step.
    """

    estimator: Any = None
    """An estimator or its name. If unset, ``direct`` for one decision and ``fqe`` for several."""
    imputations: int = 5
    level: float | None = None
    """Of the interval. If unset, the estimator's own."""
    seed: int = 0

    needs = (FINITE_ACTIONS, NO_NETWORK, GAPS, ONLY_REWARDS)
    assumes = STANDARD - {Assumption.MARKOV, Assumption.STATIONARY}
    tolerates = frozenset({Assumption.COMPLETE})

    def __post_init__(self) -> None:
        if self.estimator is not None:
            # Faults that the estimator itself mends pass through to it.
            passed = set(getattr(as_estimator(self.estimator), "tolerates", ()))
            vars(self)["tolerates"] = self.tolerates | (passed - {Assumption.MISSING_AT_RANDOM})

    def _inner(self, log: Log) -> Any:
        if self.estimator is not None:
            return as_estimator(self.estimator)
        if log.horizon > 1:
            return method("fqe")
        # Rubin's variance is right for an analysis that assumes what the imputation does.
        return method("direct", outcome_model=None if incomplete(log) == ["reward"] else "linear")

    def assumptions(self, log: Log) -> frozenset[Assumption]:
        inner = self._inner(log)
        assumed = set(inner.assumptions(log) if hasattr(inner, "assumptions") else self.assumes)
        if set(incomplete(log)) - {"reward"}:
            assumed.add(Assumption.LINEAR)
        if log.horizon > 1:
            assumed |= {Assumption.MARKOV, *[Assumption.STATIONARY] * (not log.ends_at_horizon)}
        return frozenset(assumed)

    def estimate(self, log: Log, question: Question) -> Estimate:
        self.check(log)
        count, inner = whole_number("imputations", self.imputations, 2), self._inner(log)
        if self.level is not None:
            if not hasattr(inner, "level"):
                raise InputError(f"{type(inner).__name__} has no level to set, so leave it unset")
            inner = copy.copy(inner)
            inner.level = self.level
        rng = np.random.default_rng(whole_number("seed", self.seed, 0))
        found = [inner.estimate(filled, question) for filled in completions(log, count, rng)]
        result = pooled(found, log.episodes - 1)
        lost = np.isnan(np.column_stack(list(variables(log).values()))).any(axis=1)
        result.diagnostics.update(
            {
                "estimator": type(inner).__name__,
                "imputations": count,
                "share of rows incomplete": float(lost.mean()),
            }
        )
        return result


def pooled(found: Sequence[Estimate], freedom: float) -> Estimate:
    """Rubin's rules, for estimates that would have had these degrees of freedom with no gaps."""
    from scipy.special import stdtrit

    if any(one.bounds for one in found):
        raise NotApplicable("Rubin's rules pool estimates, and this estimator gives bounds")
    count, first = len(found), found[0]
    values = np.array([one.value for one in found])
    for one in found:
        if np.isnan(one.lower).all():
            why = one.diagnostics.get("no interval", "the estimator gives none")
            withheld = Estimate.without_interval(values.mean(0), why)
            return dataclasses.replace(withheld, question=first.question)
        if np.isinf(one.interval).any():
            return dataclasses.replace(one, value=values.mean(0), interval=(-math.inf, math.inf))
    # From the intervals, so that whatever they allow for beyond the standard error is kept.
    widths = np.array([one.upper - one.lower for one in found])
    within = np.mean((widths / 2 / stdtrit(freedom, (1 + first.level) / 2)) ** 2, axis=0)
    between = (1 + 1 / count) * values.var(0, ddof=1)
    lost = np.clip(between / np.maximum(within + between, 1e-300), 0, 1 - 1e-9)
    recorded = (freedom + 1) / (freedom + 3) * freedom * (1 - lost)
    freedoms = np.maximum(1 / (lost**2 / (count - 1) + 1 / recorded), 1)
    result = Estimate.around(values.mean(0), np.sqrt(within + between), first.level, freedoms)
    result.diagnostics["share of variance from the gaps"] = lost
    return dataclasses.replace(result, question=first.question)
