"""What the methods for hidden confounding share."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.inference import require_level
from cdm_agents.nuisance import Covariates, Formula, OutcomeModel
from cdm_agents.one_stage.base import require_one_step
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import ONE_STAGE, Estimator, Need
from cdm_envs.core.question import Effect, Question, Value
from cdm_envs.core.role import Role

MOST_COLUMNS = 1000


@dataclass(kw_only=True)
class ContrastEstimator(Estimator):
    """Answers ``Value`` and ``Effect`` as a whole, not policy by policy. Write ``answer``."""

    level: float = 0.95

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        raise NotImplementedError

    def estimate(self, log: Log, question: Question) -> Estimate:
        require_level(self.level)
        if not isinstance(question, Value | Effect):
            raise NotApplicable(f"{type(self).__name__} answers Value and Effect, not {question!r}")
        self.check(log)
        if ONE_STAGE in self.needs:
            require_one_step(question.timing(log)[1])
        return dataclasses.replace(self.answer(log, question), question=repr(question))


def contrast_of(log: Log, question: Value | Effect) -> Array:
    """``[rows, actions]``: the weight that the question gives each action's mean reward."""
    return np.sum([weight * policy.along(log) for weight, policy in question.contrast()], axis=0)


def is_constant_effect(question: Value | Effect) -> bool:
    return isinstance(question, Effect) and question.policy.constant and question.baseline.constant


def beside_the_state(role: Role) -> Need:
    """A column that was adjusted for cannot also play this role."""

    def met(log: Log) -> bool:
        return bool(log.roles.get(role)) and all(name in log.columns for name in log.roles[role])

    return Need(f"a column with the role '{role}' that is not part of the state", met)


def design_of(terms: Any, x: Covariates, groups: Array | None = None) -> Array:
    """Written terms as a matrix with an intercept, or a series small enough for each group."""
    if len(x.names) + sum(x.levels.values()) > MOST_COLUMNS and terms != "1":
        raise NotApplicable(f"takes at most {MOST_COLUMNS:,} columns and levels of the state")
    if terms is None:
        groups = np.zeros(len(x), np.int64) if groups is None else groups
        return OutcomeModel(None, x, groups, groups.max() + 1).design(x)
    if not isinstance(terms, str | list | tuple):
        raise InputError(f"terms must be 'linear' or a list of them, not {type(terms).__name__}")
    formula = Formula(terms, x)
    if formula.names_action:
        raise InputError("these terms are functions of the state, so cannot name the action")
    return formula(x)


def products(left: Array, right: Array) -> Array:
    """Each column of one matrix times each column of the other."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
