"""What estimators on a network share: the questions they answer, and their intervals."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array

from cdm_agents.inference import Terms, require_level, summarise
from cdm_agents.interference.dependence import neighbourhoods, network_mean
from cdm_agents.one_stage.base import require_one_step
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import Estimator
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Effect, Question, Value
from cdm_envs.core.spillover import UnitEffect

_MANY_EPISODES = 50

Evaluate = Callable[[Policy, int | None], Terms]
"""Takes the others' policy, and the unit's own action or None if it follows that policy too."""


@dataclass(kw_only=True)
class NetworkEstimator(Estimator):
    """A subclass writes ``evaluator``, whose terms have one value a row."""

    level: float = 0.95

    answers_unit_effects: ClassVar[bool] = True

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Evaluate:
        """Fit what all policies share, and return what evaluates one."""
        raise NotImplementedError

    def from_few_episodes(self, terms: Array, network: csr_array) -> Estimate:
        """The mean of ``[episodes, units]`` terms, whose independence must come from distance."""
        return network_mean(terms, neighbourhoods(network), self.level)

    def estimate(self, log: Log, question: Question) -> Estimate:
        require_level(self.level)
        arms: list[Any]
        if isinstance(question, Value | Effect):
            arms = [(weight, None, policy) for weight, policy in question.contrast()]
        elif isinstance(question, UnitEffect) and self.answers_unit_effects:
            arms = question.arms()
        else:
            raise NotApplicable(f"{type(self).__name__} does not answer {question!r}")
        self.check(log)
        gamma, horizon = question.timing(log)
        if log.horizon == 1:
            require_one_step(horizon)
        evaluate = self.evaluator(log, gamma, horizon)
        parts = [(weight, evaluate(policy, own)) for weight, own, policy in arms]
        return dataclasses.replace(self._summary(log, parts), question=repr(question))

    def _summary(self, log: Log, parts: list[tuple[float, Terms]]) -> Estimate:
        by_unit = [
            (w, dataclasses.replace(t, values=log.discounted_sums(t.values) / log.lengths))
            for w, t in parts
        ]
        found = summarise(log, by_unit, self.level)
        if log.episodes >= _MANY_EPISODES or any(terms.no_interval for _, terms in parts):
            return found
        assert log.network is not None
        combined = np.sum([weight * terms.values for weight, terms in parts], axis=0)
        by_step = combined.reshape(log.episodes, log.units, -1).mT.reshape(-1, log.units)
        robust = self.from_few_episodes(by_step, log.network)
        found.diagnostics.pop("no interval", None)
        diagnostics = {**found.diagnostics, "variance": "network-robust", **robust.diagnostics}
        return dataclasses.replace(robust, diagnostics=diagnostics)
