"""Bounds when hidden confounding is of limited strength."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from cdm_agents.bounds.interval import between
from cdm_agents.bounds.worst_case import Choices, Step, WorstCase
from cdm_agents.hidden.base import ContrastEstimator
from cdm_agents.sequential.backward import Stage
from cdm_agents.sequential.fqe import markov_assumptions
from cdm_agents.sequential.plans import markov_plan
from cdm_agents.sequential.regressions import Series
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import ODDS_RATIO, STANDARD, Assumption
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, NO_NETWORK
from cdm_envs.core.policy import Seen
from cdm_envs.core.question import Effect, Value

MOST_STEPS = 1000
STRONGEST = 100.0
"""Where the search for the overturning odds ratio stops."""
UNSEEN = 0.01
"""How many decisions an episode may lie beyond the log before the bounds are withheld."""
_MOST_KEPT = 2**20


@dataclass(kw_only=True)
class SensitivityBounds(ContrastEstimator):
    """Bounds when what is hidden changes the odds of an action by at most ``odds_ratio``.

    This is Tan's (2006) marginal sensitivity model. For one stage the bounds are the sharp ones of
    Dorn and Guo (2023). For many, that step is repeated backward, as in the robust fitted Q
    evaluation of Bruns-Smith and Zhou (2023), and the confounder must be drawn afresh at each step.
    Regressions are those of ``fqe``, which is what an odds ratio of 1 gives.

    Finite states get exact quantiles. Others get a model of location and scale, whose errors can
    only widen the bounds. Over several steps, an ``Effect`` is bounded policy by policy, which is
    sharp only if the two never take the same action in the same state. The interval is Imbens and
    Manski's, on the influence function, so it is conservative unless the truth is at a bound.
    """

    odds_ratio: float = ODDS_RATIO
    outcome_model: Any = None
    """``"linear"`` or a list of terms, in place of cell means or a series."""
    overturn: bool | None = None
    """Whether to find the odds ratios at which an effect's interval, and its bounds, reach 0. That
    takes up to ten times as long as the bounds, so if unset it is done only for one decision."""

    needs = (FINITE_ACTIONS, NO_NETWORK)
    assumes = STANDARD - {Assumption.UNCONFOUNDED} | {Assumption.BOUNDED_CONFOUNDING}

    def assumptions(self, log: Log) -> frozenset[Assumption]:
        if self.odds_ratio < ODDS_RATIO:
            return markov_assumptions(log)  # No weaker statement by an environment is enough.
        return markov_assumptions(log) - {Assumption.UNCONFOUNDED} | {
            Assumption.BOUNDED_CONFOUNDING
        }

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        ratio = self.odds_ratio
        if not (isinstance(ratio, numbers.Real) and 1 <= float(ratio) < math.inf):
            raise InputError(f"odds_ratio must be a finite number of at least 1, not {ratio!r}")
        recursion = RobustRecursion(log, question, self.outcome_model)
        for side in (-1, 1):
            recursion.terms(side, ratio)
            if recursion.unseen > UNSEEN:
                why = f"no overlap: {recursion.unseen:.2g} decisions an episode are beyond the log"
                return Estimate.without_interval(math.nan, why)
        found = between(recursion.terms(-1, ratio), recursion.terms(1, ratio), self.level)
        found.diagnostics["odds ratio"] = float(ratio)
        if isinstance(question, Effect) and math.isfinite(found.lower):
            if self.overturn or (self.overturn is None and len(recursion.stages) == 1):
                found.diagnostics.update(_overturning(recursion, self.level))
            elif self.overturn is None:
                found.diagnostics["odds ratio that overturns it"] = "found with overturn=True"
        return found


class RobustRecursion:
    """A question's upper bound (``side`` 1) or lower bound (-1), at any odds ratio."""

    def __init__(self, log: Log, question: Value | Effect, spec: Any) -> None:
        self.gamma, horizon = question.timing(log)
        if horizon > MOST_STEPS:
            raise NotApplicable(f"sensitivity bounds look at most {MOST_STEPS:,} steps ahead")
        if any(policy.has_memory for _, policy in question.contrast()):
            raise NotApplicable("sensitivity bounds need policies without memory")
        self.log, self.plan = markov_plan(log, horizon, spec)
        if not self.plan.is_linear:
            raise InputError("outcome_model must be 'linear' or a list of terms")
        self.choices = [Choices(stage.linear) for stage in self.plan.stages]
        self.stages = list(self.plan.stages) * (1 if log.ends_at_horizon else horizon)
        parts = [(weight, self._chances(policy)) for weight, policy in question.contrast()]
        if len(self.stages) == 1:
            # What two policies have in common cancels, however it is confounded.
            net = sum(weight * chances[0] for weight, chances in parts)
            signed = [(sign, np.maximum(sign * net, 0)) for sign in (1.0, -1.0)]
            parts = [(sign, [part]) for sign, part in signed if part.any()]
        self.parts = [(weight, chances, self._cases(chances)) for weight, chances in parts]
        self.unseen = 0.0
        """The most visits an episode, in any bound so far, to what the log does not cover."""
        self.terms = cache(self._terms)

    def _chances(self, policy: Any) -> list[Array]:
        chances: list[Array] = []
        for t, stage in enumerate(self.stages):
            if t and not policy.timed and stage is self.stages[0]:
                chances.append(chances[0])
            else:
                seen = Seen(self.log.spaces, stage.points, np.full(len(stage.points), t))
                chances.append(policy.probabilities(seen))
        return chances

    def _cases(self, chances: list[Array]) -> list[tuple[Stage, WorstCase]]:
        """For each step. Actions that the policy never takes are left out, for speed."""
        cases, count = [], len(self.choices)
        for t, (stage, choices) in enumerate(zip(self.plan.stages, self.choices, strict=True)):
            distinct = {id(each): each for each in chances[t::count]}.values()
            fit, used = stage.linear, np.any([each.any(axis=0) for each in distinct], axis=0)
            asked = slice(None)
            shares = isinstance(fit, Series) and fit.shared is not None and fit.shared.any()
            if used.any() and not (used.all() or shares or fit.unseen.any()):
                stage = stage.only(used[self.log.actions])
                if used.sum() == 1:
                    stage = replace(stage, regression=stage.linear.merged(np.ones(len(stage.rows))))
                    asked = slice(used.argmax(), used.argmax() + 1)
            cases.append((stage, WorstCase(stage.linear, choices.chances, asked)))
        return cases * (len(chances) // count)

    def _terms(self, side: int, ratio: float) -> Array:
        """One term an episode."""
        total = np.zeros(self.log.trajectories)
        for weight, chances, cases in self.parts:
            sign = math.copysign(1, side * weight)
            total += weight * sign * self._most(sign, chances, cases, ratio)
        return total

    def _most(
        self, sign: float, chances: list[Array], cases: list[tuple[Stage, WorstCase]], ratio: float
    ) -> Array:
        """Terms of the greatest value of the rewards times ``sign``."""
        policies = [each[:, case.asked] for each, (_, case) in zip(chances, cases, strict=True)]

        def worth(t: int, by_action: Array) -> Array:
            return sign * np.einsum("pa,pa->p", policies[t], by_action)

        def back(t: int, following: Array | None) -> Step:
            stage, case = cases[t]
            return case.step(sign * stage.targets(self.gamma, following), ratio)

        # Every step of a pooled log would not be linear in the rows, so large ones are made again.
        room = max(_MOST_KEPT, len(self.log))
        fits, kept, values = {}, {}, None
        for t in reversed(range(len(cases))):
            step = back(t, values)
            fits[t], values = step.fits, worth(t, step.values)
            if (room := room - len(self.stages[t].rows)) >= 0:
                kept[t] = step
        assert values is not None
        # Carrying the policy's mass forward, under the worst case, gives each row's influence.
        first, influence, unseen = self.plan.first, np.zeros(len(self.log)), 0.0
        mass = np.bincount(first, minlength=len(values)).astype(np.float64)
        slopes = [np.zeros(choices.chances.shape) for choices in self.choices]
        for t, ((stage, case), policy) in enumerate(zip(cases, policies, strict=True)):
            if t not in kept:
                kept[t] = back(t, worth(t + 1, cases[t + 1][1].values(fits[t + 1])))
            step, flow = kept.pop(t), np.einsum("p,pa->pa", mass, policy)
            own, weights = case.influence(step, flow)
            influence[stage.rows] += own
            slopes[t % len(slopes)][:, case.asked] += flow * step.slopes
            if (beyond := self.stages[t].linear.unseen).any():
                unseen += np.abs(flow[beyond]).sum() / len(first)
            if t + 1 < len(cases):
                mass = self.gamma * stage.pass_on(weights, len(chances[t + 1]))
        for stage, choices, slope in zip(self.plan.stages, self.choices, slopes, strict=True):
            influence[stage.rows] += choices.influence(slope)
        self.unseen = max(self.unseen, unseen)
        by_episode = self.log.discounted_sums(influence)
        return sign * values[first] + by_episode - by_episode.mean()


def _overturning(recursion: RobustRecursion, level: float) -> dict[str, float]:
    """The least odds ratios that explain the effect away. Infinity stands for over 100."""
    sign = 1 if recursion.terms(1, 1.0).mean() > 0 else -1

    def bound(ratio: float) -> float:
        return sign * recursion.terms(-sign, ratio).mean()

    def interval(ratio: float) -> float:
        ends = between(recursion.terms(-1, ratio), recursion.terms(1, ratio), level).interval
        return min(sign * end for end in ends)

    return {
        "odds ratio at which the bounds reach 0": _crossing(bound),
        "odds ratio at which the interval reaches 0": _crossing(interval),
    }


def _crossing(falling: Callable[[float], float]) -> float:
    """Where a function of the odds ratio reaches 0, to about 0.2%."""
    from scipy.optimize import brentq

    last = 1.0
    if falling(last) <= 0:
        return last
    for ratio in (ODDS_RATIO, 10.0, STRONGEST):
        if falling(ratio) <= 0:
            # Bounds are nearly linear in the logarithm, and the ends are in the cache.
            span = ratio / last
            share = brentq(lambda s: falling(last * span**s), 0, 1, xtol=2e-3)  # noqa: B023
            return float(last * span**share)
        last = ratio
    return math.inf
