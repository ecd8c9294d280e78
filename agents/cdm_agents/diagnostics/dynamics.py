"""Tests of the Markov property and of stationarity."""

import math
from dataclasses import dataclass

import numpy as np

from cdm_agents.columns import standardised
from cdm_agents.diagnostics.base import ENOUGH_EPISODES, Diagnostic, SignFlips, finding, p_value
from cdm_agents.diagnostics.moments import (
    MOST_GROUPS,
    Given,
    Outcomes,
    described,
    followed,
)
from cdm_agents.nuisance import features
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import NotApplicable, whole_number
from cdm_envs.core.finding import Finding
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, NO_NETWORK, Need

SEVERAL_STEPS = Need("episodes of several steps", lambda log: log.lengths.max() > 1)
ROWS_A_FIT = 500
FEWEST_ROWS = 20
MOST_CANDIDATES = 12


@dataclass(kw_only=True)
class MarkovTest(Diagnostic):
    """Tests whether earlier steps help to predict the next, and finds the Markov order.

    A generalised covariance test (Shah and Peters, 2020). For order k, the reward, the ending and
    the next observation are regressed on the last k observations and actions, and so is the step
    before those. The statistic sums the squared covariances of the two sets of residuals, under
    each action, and its null law comes from flipping episodes' signs. As in Shi and others (2020),
    errors in the two regressions matter only through their product, and the order is the first
    that passes; their test uses characteristic functions where this one uses means.

    Each step has its own regressions, so that drift is not taken for memory. Continuous states in
    a continuing problem pool neighbouring steps, if there are too few episodes for that.
    """

    most_order: int = 3

    needs = (SEVERAL_STEPS, FINITE_ACTIONS, NO_NETWORK, ENOUGH_EPISODES)

    def examine(self, log: Log, rng: np.random.Generator) -> Finding:
        flips, found = SignFlips(log, rng), list[float]()
        for order in range(1, whole_number("most_order", self.most_order, 1) + 1):
            p = _order_p_value(log, order, flips, rng)
            if p is None:
                break
            found.append(p)
            if p > self.alpha:
                break
        if not found:
            raise NotApplicable("MarkovTest needs more steps that share a state and an action")
        fitting = len(found) if found[-1] > self.alpha else None
        message = "no sign that earlier steps matter, given the observation"
        if fitting != 1:
            rest = f"order {fitting} fits" if fitting else f"the order is above {len(found)}"
            message = f"earlier steps matter, given the observation: {rest}"
        return finding(fitting != 1, message, found[0], order=fitting, p_values_by_order=found)


def _order_p_value(
    log: Log, order: int, flips: SignFlips, rng: np.random.Generator
) -> float | None:
    """None if the log has too few steps that can be compared."""
    rows = np.flatnonzero((log.t >= order) & followed(log))
    if len(rows) < FEWEST_ROWS:
        return None
    arms, steps = log.spaces.actions, log.t[rows] - order
    if log.spaces.states:
        conditions = log.observations[rows]
        for lag in range(1, order):
            earlier = log.observations[rows - lag] * arms + log.actions[rows - lag]
            conditions = np.unique(conditions, return_inverse=True)[1] * (earlier.max() + 1)
            conditions += earlier
    else:
        x = features(log.spaces, log.observations)
        acts = [1.0 * (log.actions[rows - lag, None] == np.arange(1, arms)) for lag in range(order)]
        conditions = np.hstack([*(x[rows - lag] for lag in range(order)), *acts[1:]])
        if not log.ends_at_horizon:
            steps = _pooled(steps, ROWS_A_FIT * arms)
    given = Given(conditions, steps * arms + log.actions[rows])
    if np.sum(1 - given.leverage) < FEWEST_ROWS:
        return None
    before = rows - order
    past = [
        described(log, log.observations[before], rng),
        log.actions[before, None] % MOST_GROUPS == np.arange(1, min(arms, MOST_GROUPS)),
        log.rewards[before, None],
    ]
    outcomes = Outcomes(log, rows, given, flips, rng)
    return p_value(*outcomes.against(standardised(np.hstack(past))))


def _pooled(steps: Array, least: int) -> Array:
    """Numbers for runs of neighbouring steps that have about this many rows, or more."""
    counts = np.bincount(steps)
    return np.minimum((counts.cumsum() - counts) // least, max(len(steps) // least - 1, 0))[steps]


@dataclass(kw_only=True)
class StationarityTest(Diagnostic):
    """Tests whether rewards and transitions change over an episode's steps, and says where.

    A score test for a break at an unknown step (after Andrews, 1993). The reward, the ending and
    the next observation are regressed on the observation and action, over all steps. For each
    candidate step, the statistic sums the residuals' squared covariances with the observation
    from that step on. The largest is compared with its law under flips of episodes' signs, and
    its step is the change point: the first of the new regime. Gradual drift gives a middle step.

    A change in the logging policy, or in where episodes tend to be, is not a change in this sense.
    Without the Markov property, what the observation leaves out can look like one.
    """

    needs = (SEVERAL_STEPS, FINITE_ACTIONS, NO_NETWORK, ENOUGH_EPISODES)
    assumes = frozenset({Assumption.MARKOV})

    def examine(self, log: Log, rng: np.random.Generator) -> Finding:
        # The last step of a problem with a horizon differs by design.
        rows = np.flatnonzero(followed(log) & (log.t < log.horizon - log.ends_at_horizon))
        t, seen = log.t[rows], log.observations[rows]
        edge = max(FEWEST_ROWS, len(t) // 50)
        earlier = np.bincount(t).cumsum()
        steps = 1 + np.flatnonzero((earlier >= edge) & (len(t) - earlier >= edge))
        if not len(steps):
            raise NotApplicable("StationarityTest needs more rows at two steps before the last")
        _refuse_clock(log, seen, t)
        given = Given(seen if log.spaces.states else features(log.spaces, seen), log.actions[rows])
        outcomes = Outcomes(log, rows, given, SignFlips(log, rng), rng)
        state = np.hstack([np.ones((len(t), 1)), described(log, seen, rng)])

        def scan(candidates: Array) -> tuple[int, float, Array]:
            found = [outcomes.against(state * (t >= step)[:, None]) for step in candidates]
            best = int(np.argmax([statistic for statistic, _ in found]))
            return int(candidates[best]), found[best][0], np.max([f for _, f in found], axis=0)

        stride = math.ceil(len(steps) / MOST_CANDIDATES)
        step, statistic, flipped = scan(steps[stride // 2 :: stride])
        p = p_value(statistic, flipped)
        if p > self.alpha:
            message = "no sign that rewards or transitions change with the step"
            return finding(False, message, p, change_point=None)
        while stride > 1:
            near, stride = steps[np.abs(steps - step) <= stride], math.ceil(stride / 4)
            step = scan(near[::stride])[0]
        message = f"rewards or transitions change with the step, most clearly at step {step}"
        return finding(True, message, p, change_point=step)


def _refuse_clock(log: Log, seen: Array, t: Array) -> None:
    """An observation that shows the step leaves no change that it could fail to show."""
    for name, values in log.spaces.columns(seen).items():
        _, first, level = np.unique(values, return_index=True, return_inverse=True)
        if len(first) <= len(t) / 2 and (t[first][level] == t).all():
            raise NotApplicable(f"the observed column {name!r} already tells the step")
