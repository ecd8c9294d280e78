"""Natural effects in a finite MDP."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cdm_agents.columns import joint_levels, numbered
from cdm_agents.inference import Terms
from cdm_agents.mediation.base import IGNORABLE, OVERLAPPING, NaturalEffectEstimator, jointly
from cdm_agents.sequential.plans import steps_that_count
from cdm_agents.sequential.steps import first_steps
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, FINITE_STATES, column
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.role import Role

MOST_LEVELS = 100
MOST_ENTRIES = 20_000_000
"""Of steps × states × actions × values of the mediators."""
_NEGLIGIBLE = 1e-10


@dataclass(kw_only=True)
class DynamicMediation(NaturalEffectEstimator):
    """Natural direct and indirect effects over time, with finite states and discrete mediators.

    After Ge, Wang, Shi, Wu and Song (2023), "A reinforcement learning framework for dynamic
    mediation analysis". They split the average reward into immediate and delayed parts; this splits
    the discounted return in two, at the value of acting by π while the mediators follow π₀:

        V(s) = Σ_a,b P(π takes a, π₀ takes b | s) Σ_m p(m | s, b) E[R + γ V(S') | s, a, m].

    Every model is a table, so the corrections of a multiply robust estimator sum to zero and leave
    this plug-in. The interval comes from its efficient influence function.
    """

    needs = (FINITE_STATES, FINITE_ACTIONS, column(Role.MEDIATOR))
    assumes = STANDARD | IGNORABLE | OVERLAPPING

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Callable[[Policy, Policy], Terms]:
        if log.ends_at_horizon:
            first_steps(log, horizon)
        elif log.final_observations is None and not log.ended.all():
            raise NotApplicable("needs the final observation of each truncated episode")
        if gamma < 1:
            horizon = min(horizon, steps_that_count(gamma, math.inf))
        return _Tables(log, gamma, horizon).value


class _Tables:
    """Counts by state, action and mediators. If the horizon ends episodes, states have a stage."""

    def __init__(self, log: Log, gamma: float, steps: int) -> None:
        self.log, self.gamma, self.steps = log, gamma, steps
        level = joint_levels([numbered(values)[1] for values in log.role(Role.MEDIATOR).T])
        if (count := level.max() + 1) > MOST_LEVELS:
            raise NotApplicable(
                f"needs at most {MOST_LEVELS} values of the mediators, not {count:,}"
            )
        assert log.spaces.states is not None
        stride, self.going = log.spaces.states * log.ends_at_horizon, ~log.terminated
        now = log.observations + stride * log.t
        then = np.where(self.going, log.next_observations + stride * (log.t + 1), now)
        keys, places = np.unique(np.concatenate([now, then]), return_inverse=True)
        self.stage, self.observation = np.divmod(keys, log.spaces.states)
        self.state, self.following = places.reshape(2, -1)
        self.shape = shape = (len(keys), log.spaces.actions, count)
        if steps * math.prod(shape) > MOST_ENTRIES:
            raise NotApplicable(f"{steps:,} steps of {len(keys):,} states are too many to tabulate")
        self.cell = np.ravel_multi_index((self.state, log.actions, level), shape)
        self.counts = np.bincount(self.cell, minlength=math.prod(shape)).reshape(shape)
        self.taken = np.maximum(self.counts.sum(2, keepdims=True), 1)
        self.law, share = self.counts / self.taken, 1 / self.counts.ravel()[self.cell]
        self.paid = np.bincount(self.cell, share * log.rewards, self.counts.size)
        moves = (share * self.going, (self.cell, self.following))
        self.moves = sparse.csr_array(moves, (self.counts.size, len(keys)))

    def value(self, acting: Policy, mediating: Policy) -> Terms:
        log, gamma, first = self.log, self.gamma, self.state[self.log.starts[:-1]]
        joints = self._joints(acting, mediating)
        mass = np.bincount(first, minlength=self.shape[0]) / len(first)
        masses, flows, back = [], [], self.moves.T.tocsr()
        for joint in joints:
            masses.append(mass)
            flows.append(mass[:, None, None] * (joint @ self.law))
            self._require_rows(mass[:, None] * joint.sum(1), self.counts.sum(2))
            mass = gamma * (back @ flows[-1].ravel())
        total = np.sum(flows, axis=0)
        self._require_rows(total, self.counts)

        # A row moves the mean of its cell, and the mediators' law under its action.
        values, by_cell = np.zeros(self.shape[0]), np.zeros(self.shape)
        per_row, later = 1 / np.maximum(self.counts, 1), []
        for joint, mass, flow in zip(joints[::-1], masses[::-1], flows[::-1], strict=True):
            later.append(values)
            means = (self.paid + gamma * (self.moves @ values)).reshape(self.shape)
            by_level = joint.mT @ means
            by_action = (by_level * self.law).sum(2, keepdims=True)
            by_cell += mass[:, None, None] * (by_level - by_action) / self.taken
            by_cell -= flow * means * per_row
            values = by_action.sum(axis=(1, 2))
        moves, move = np.unique(self.cell * self.shape[0] + self.following, return_inverse=True)
        cells, states = np.divmod(moves, self.shape[0])
        onward = sum(f.ravel()[cells] * v[states] for f, v in zip(flows, later[::-1], strict=True))
        weights, counts = (total * per_row).ravel()[self.cell], self.counts.ravel()[self.cell]
        by_row = weights * log.rewards + by_cell.ravel()[self.cell]
        by_row += gamma * self.going * np.asarray(onward)[move] / counts
        # A cell's mean is nearer its own rows than the truth is.
        influence = len(first) * log.discounted_sums(
            by_row * np.sqrt(counts / np.maximum(counts - 1, 1))
        )
        terms = Terms(values[first] + influence - influence.mean(), len(first) * weights)
        if total[self.counts == 1].sum() > 0.01 * total.sum():
            terms.no_interval = "single rows stand for some states, actions and mediators"
        return terms

    def _joints(self, acting: Policy, mediating: Policy) -> list[Array]:
        def at(t: int) -> Array:
            seen = Seen(self.log.spaces, self.observation, self.stage + t)
            return jointly(acting.probabilities(seen), mediating.probabilities(seen))

        if (acting.timed or mediating.timed) and not self.log.ends_at_horizon:
            return [at(t) for t in range(self.steps)]
        return [at(0)] * self.steps

    def _require_rows(self, flow: Array, counts: Array) -> None:
        for state, action, *level in np.argwhere((flow > _NEGLIGIBLE) & (counts == 0)):
            rare = " with some value of the mediators" if level else ""
            raise NotApplicable(
                f"no overlap: in state {self.observation[state]} the log never shows action "
                f"{self.log.spaces.label(int(action))!r}{rare}"
            )
