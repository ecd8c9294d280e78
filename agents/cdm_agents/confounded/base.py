"""What the methods on every route share: laying out the log, and earning the interval."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cdm_agents.confounded.links import Link
from cdm_agents.confounded.profile import profile_interval
from cdm_agents.confounded.recursion import Ledger, Recursion, Route, Solution
from cdm_agents.confounded.stages import Layout, Stage
from cdm_agents.hidden.base import ContrastEstimator
from cdm_agents.hidden.weak import WEAK, unbounded
from cdm_agents.inference import effective_size, mean_with_interval
from cdm_envs.core.arrays import Array
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import Method
from cdm_envs.core.question import Effect, Value

AMPLE = 104.7
"""Above this F the delta method's interval is valid (Lee, McCrary, Moreira and Porter, 2022)."""
_NEGLIGIBLE = 1e-8


class RouteMethod(Method):
    """One way round a confounder, for an estimator or a learner."""

    weakness: ClassVar[str] = ""
    """What is wrong when the route's instruments are weak."""

    def layout(self, log: Log, horizon: Any) -> Layout:
        raise NotImplementedError

    def route(self, layout: Layout, stage: Stage) -> Route:
        raise NotImplementedError


def richest(stage: Stage, link: Callable[[int], Link]) -> Link:
    """The link in which all features modify the instrumented terms, if that leaves it strong.

    Otherwise only the linear ones do. Curves cost about a tenfold loss of strength.
    """
    plain = link(stage.linear)
    if stage.linear == stage.width or plain.strength.min() < 10 * AMPLE:
        return plain
    curved = link(stage.width)
    return curved if curved.strength.min() >= AMPLE else plain


@dataclass(kw_only=True)
class RouteEstimator(RouteMethod, ContrastEstimator):
    """Answers ``Value`` and ``Effect``."""

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        gamma, horizon = question.timing(log)
        layout = self.layout(log, horizon)
        routes = [self.route(layout, stage) for stage in layout.stages]
        return self._estimate(Recursion(layout, routes, question.contrast(), gamma, horizon))

    def _estimate(self, recursion: Recursion) -> Estimate:
        from scipy.special import chdtri

        layout, found = recursion.layout, recursion.solve()
        log = layout.log
        if fault := next(_faults(layout, found), None):
            return Estimate.without_interval(found.value, fault)
        weights, inflation = np.zeros(len(log)), np.ones(len(log))
        for ledger in found.ledgers:
            stage, leverage = ledger.stage, ledger.route.links[0].leverage
            weights[stage.rows] = log.trajectories * ledger.weights[stage.kind]
            # Fitting shrinks a row's residual by its leverage (the HC2 correction).
            inflation[stage.rows] = (np.maximum(1 - leverage, 1e-6) ** -0.5)[stage.kind]
        spread = _by_episode(log, found._replace(by_row=found.by_row * inflation))
        bias = _ratio_bias(found) if self.weakness else 0.0
        estimate = mean_with_interval(found.value + log.episodes * spread, self.level, bias)
        estimate.diagnostics["effective sample size"] = effective_size(weights)
        estimate.diagnostics["largest weight"] = float(np.abs(weights).max())
        if not self.weakness or math.isnan(estimate.stderr):
            return estimate

        # A block is judged against the strength that its matrix would show if it were singular.
        blocks = []
        for ledger in found.ledgers:
            link, used = ledger.route.links[0], ledger.used[0] > _NEGLIGIBLE
            strengths = np.where(used, link.strength, np.inf)
            margins = strengths / chdtri(1 + link.spare, 1 - self.level)
            block = np.unravel_index(margins.argmin(), margins.shape)
            strength = float(strengths[block] / (1 + link.spare[block]))
            blocks.append((margins[block], strength, _place(layout, ledger, link, block)))
        margin, strength, place = min(blocks)
        estimate.diagnostics["strength (F)"] = strength
        cause = self.weakness + place
        if margin <= 1:
            return unbounded(estimate, cause)
        if min(block[1] for block in blocks) >= AMPLE or not estimate.stderr:
            return estimate

        def refit(weights: Array) -> tuple[float, Array] | None:
            other = recursion.solve(weights)
            return None if _past_a_pole(other) else (other.value, _by_episode(log, other))

        gradient = _by_episode(log, found)
        # The shorter arm allows for leverage and bias. Skewness is left to the reweighting.
        arm = min(estimate.upper - estimate.value, estimate.value - estimate.lower)
        radius = arm / (np.linalg.norm(gradient) or 1)
        interval = profile_interval(refit, found.value, gradient, radius)
        if np.isinf(interval).any():
            return unbounded(estimate, cause)
        if strength < WEAK or interval[1] - interval[0] > 1.5 * (estimate.upper - estimate.lower):
            estimate.diagnostics["wide interval"] = cause
        return dataclasses.replace(estimate, interval=interval)


def _by_episode(log: Log, found: Solution) -> Array:
    """The derivative in each episode's weight, with their total held fixed."""
    gradient = log.units * log.episode_means(found.by_start + log.discounted_sums(found.by_row))
    return gradient - gradient.mean()


def _ratio_bias(found: Solution) -> float:
    """The jackknife's estimate of the bias from each row being in its own divisor.

    It is slight in one block, but over many states it adds up faster than the standard error.
    """
    bias = 0.0
    for ledger in found.ledgers:
        link, stage = ledger.route.links[0], ledger.stage
        own = stage.groups.between(link.regressors.columns, link.inverse, link.instruments)
        bias += own[stage.kind] @ found.by_row[stage.rows]
    return abs(bias)


def _past_a_pole(found: Solution) -> bool:
    return not math.isfinite(found.value) or any(
        (link.crossed & (used > _NEGLIGIBLE)).any()
        for ledger in found.ledgers
        for link, used in zip(ledger.route.links, ledger.used, strict=True)
    )


def _faults(layout: Layout, found: Solution) -> Iterator[str]:
    """Why the log cannot support an interval."""
    if not (math.isfinite(found.value) and np.isfinite(found.by_row).all()):
        yield "the fitted recursion has no solution"
    columns = " and ".join(f"the {reading.role.replace('_', ' ')}" for reading in layout.readings)
    for ledger in found.ledgers:
        links, groups = ledger.route.links, ledger.stage.groups
        for link, unmet in zip(links[::-1], ledger.unmet[::-1], strict=True):
            for block in np.argwhere(unmet > _NEGLIGIBLE):
                where = _place(layout, ledger, link, block)
                yield f"too few rows show each action with each value of {columns}{where}"
        # A row that is fitted exactly shows a mean but no spread.
        alone = (links[0].leverage > 1 - 1e-6) & (np.abs(ledger.weights) > _NEGLIGIBLE)
        for group in groups.group[alone]:
            where = _place(layout, ledger, links[0], divmod(group, groups.shape[1]))
            yield f"a single row stands for an action with a value of {columns}{where}"


def _place(layout: Layout, ledger: Ledger, link: Link, block: Any) -> str:
    stage, (stratum, action) = ledger.stage, block
    parts = {
        f"action {stage.spaces.label(int(action))!r}": link.regressors.by_action,
        f"state {stage.observations[stratum]}": stage.stratified,
        f"stage {stage.t}": len(layout.stages) > 1,
    }
    named = ", ".join(part for part, applies in parts.items() if applies)
    return f" ({named})" if named else ""
