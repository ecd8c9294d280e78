"""Agents that follow a given policy and learn what each state is worth under it."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.online.options import number_or_none
from cdm_agents.tabular.monte_carlo import Returns
from cdm_agents.tabular.table import Table, TabularAgent
from cdm_agents.tabular.temporal_difference import bootstrap
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError
from cdm_envs.core.method import Task, Transition
from cdm_envs.core.policies import Uniform, as_policy
from cdm_envs.core.policy import Policy, Seen


@dataclass(kw_only=True)
class _Prediction(TabularAgent):
    target: Any = None

    def __post_init__(self) -> None:
        if self.policy().has_memory:
            raise InputError("target must have no memory, or states have no values of their own")

    def check(self, source: Any) -> None:
        super().check(self._posed(source))

    def _posed(self, task: Task) -> Task:
        """Under a policy that reads the clock, each stage has values of its own."""
        return dataclasses.replace(task, ends_at_horizon=True) if self.policy().timed else task

    def start(self, task: Task) -> None:
        self.table, self.followed = Table(self._posed(task), by_action=False), self.policy()
        self.only_action = np.zeros(task.rows, np.int64)

    @property
    def values(self) -> Array:
        """``[run, stage, state]``; NaN for a state that it has yet to learn from."""
        table = self.table
        return np.where(table.visits > 0, table.values, np.nan).reshape(table.shape[:3])

    def act(self, seen: Seen) -> Array:
        return self.followed.probabilities(seen)

    def policy(self, run: int = 0) -> Policy:
        return Uniform() if self.target is None else as_policy(self.target)


@dataclass(kw_only=True)
class MonteCarloPrediction(_Prediction):
    """Follows a policy, and values each state by the mean return that has followed it.

    Section 5.1 of Sutton and Barto (2018). ``target`` is the policy, uniform if unset, and the
    result is ``values[run, stage, state]``. ``first_visit`` counts only the first return of an
    episode. What a truncation cuts off is valued from the table. Stages are as in ``q-learning``,
    and are also kept apart if the policy is ``timed``.
    """

    first_visit: bool = True

    def start(self, task: Task) -> None:
        super().start(task)
        self.returns = Returns(task, self.table, self.first_visit)

    def update(self, step: Transition) -> None:
        self.returns.update(step, self.only_action, 0.0)


@dataclass(kw_only=True)
class TDPrediction(_Prediction):
    """Follows a policy, and moves each state's value towards the reward plus the next state's.

    This is TD(0) (Sutton, 1988). ``target`` is the policy, uniform if unset, and the result is
    ``values[run, stage, state]``. ``step_size``, truncation and stages are as in ``q-learning``;
    stages are also kept apart if the policy is ``timed``.
    """

    step_size: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.step_size = number_or_none("step_size", self.step_size, 1, positive=True)

    def update(self, step: Transition) -> None:
        bootstrap(self.table, step, self.only_action, self.step_size)
