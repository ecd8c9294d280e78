"""What the estimators of natural effects share."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.columns import state_of
from cdm_agents.inference import Terms, summarise
from cdm_agents.nuisance import Covariates, require_arms
from cdm_agents.one_stage.base import require_one_step
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.effects import NaturalDirectEffect, NaturalIndirectEffect
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, ONE_STAGE, Estimator, column
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Question
from cdm_envs.core.role import Role

IGNORABLE = frozenset(
    {Assumption.UNCONFOUNDED, Assumption.UNCONFOUNDED_MEDIATOR, Assumption.NO_INTERFERENCE}
)
OVERLAPPING = frozenset({Assumption.OVERLAP, Assumption.MEDIATOR_OVERLAP})


def jointly(acting: Array, mediating: Array) -> Array:
    """``[rows, action, action that the mediators follow]`` chances, when both share one draw."""
    top, other_top = acting.cumsum(1)[:, :, None], mediating.cumsum(1)[:, None, :]
    bottom = np.maximum(top - acting[:, :, None], other_top - mediating[:, None, :])
    shared = np.minimum(top, other_top) - bottom
    return np.where(shared > 1e-12, shared, 0)


@dataclass(kw_only=True)
class NaturalEffectEstimator(Estimator):
    """Answers the two natural effects, as differences of crossed values."""

    level: float = 0.95

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Callable[[Policy, Policy], Terms]:
        """What values one policy's acting while the mediators respond to another."""
        raise NotImplementedError

    def estimate(self, log: Log, question: Question) -> Estimate:
        if not isinstance(question, NaturalDirectEffect | NaturalIndirectEffect):
            raise NotApplicable(f"{type(self).__name__} answers natural effects, not {question!r}")
        self.check(log)
        policy, baseline = question.policy, question.baseline
        if policy.has_memory or baseline.has_memory:
            raise NotApplicable("natural effects need policies without memory")
        value = self.evaluator(log, *question.timing(log))
        if isinstance(question, NaturalDirectEffect):
            parts = [(1.0, value(policy, baseline)), (-1.0, value(baseline, baseline))]
        else:
            parts = [(-1.0, value(policy, baseline)), (1.0, value(policy, policy))]
        return dataclasses.replace(summarise(log, parts, self.level), question=repr(question))


@dataclass(kw_only=True)
class OneStageMediation(NaturalEffectEstimator):
    """A subclass writes ``scorer``."""

    needs = (ONE_STAGE, FINITE_ACTIONS, column(Role.MEDIATOR))

    def scorer(self, log: Log, x: Covariates, both: Covariates) -> Callable[[Array], Terms]:
        """What values ``jointly``'s chances. ``both`` is the covariates and then the mediators."""
        raise NotImplementedError

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Callable[[Policy, Policy], Terms]:
        require_one_step(horizon)
        for name in log.roles[Role.MEDIATOR]:
            if name not in log.columns:
                raise NotApplicable(f"the mediator {name!r} cannot also be part of the state")
        score = self.scorer(log, state_of(log), state_of(log, Role.MEDIATOR))

        def value(acting: Policy, mediating: Policy) -> Terms:
            joint = jointly(acting.along(log), mediating.along(log))
            used = joint.sum(axis=0)
            require_arms(log.actions, log.spaces, (used + used.T).sum(axis=0) > 0)
            return score(joint)

        return value
