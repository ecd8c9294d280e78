"""Chooses an estimator."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cdm_agents.sequential.markov_check import history_matters
from cdm_agents.sequential.model_based import shares_strength
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.catalogue import method
from cdm_envs.core.effects import AtStates, EffectOnTreated
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import Estimator
from cdm_envs.core.question import Question
from cdm_envs.core.role import Role

FEW_STAGES = 5
ROUTES = (Role.EXPERIMENT, Role.MEDIATOR, Role.OUTCOME_PROXY, Role.INSTRUMENT)


class Rule(NamedTuple):
    """A method is chosen when the case is so and the log meets its needs."""

    method: str
    when: Callable[["Case"], bool]
    why: str


@dataclass
class Case:
    log: Log
    question: Question | None

    @property
    def alone(self) -> bool:
        """Whether units are independent."""
        return self.log.network is None

    @property
    def unexplained(self) -> bool:
        """Whether nothing records how actions were chosen, so that they may be confounded."""
        return self.alone and self.log.propensities is None

    @property
    def ignorable(self) -> bool:
        """Whether the log offers nothing in place of adjusting for the observation."""
        offered = any(self.log.roles.get(role) for role in ROUTES)
        return self.alone and not (self.unexplained and offered)

    @property
    def binary_instrument(self) -> bool:
        names, columns = self.log.roles.get(Role.INSTRUMENT, ()), self.log.columns
        return len(names) == 1 and names[0] in columns and len(np.unique(columns[names[0]])) == 2

    @property
    def lacks_rewards(self) -> bool:
        return bool(np.isnan(self.log.rewards).any())

    @property
    def panel(self) -> bool:
        """Whether units adopt a treatment for good, or the question is one that only panels ask."""
        log = self.log
        if not self.stepwise or log.one_stage:
            return False
        if isinstance(self.question, EffectOnTreated):
            return True
        if not self.unexplained or log.spaces.actions != 2 or np.ptp(log.lengths):
            return False
        treated = log.actions.reshape(log.episodes, -1) != log.actions[0]
        stops = treated[:, :-1] & ~treated[:, 1:]
        return not (treated[:, 0].any() or stops.any()) and 0 < treated[:, -1].mean() < 1

    @property
    def coverages(self) -> bool:
        """Whether linked units share one chance of treatment, and others have another."""
        log = self.log
        if log.network is None or log.propensities is None or not log.one_stage:
            return False
        if log.spaces.actions != 2:
            return False
        chances = np.where(log.actions, log.propensities, 1 - log.propensities)
        by_unit, (one, other) = chances.reshape(-1, log.units)[:100], log.network.nonzero()
        return np.ptp(chances) > 1e-6 and np.allclose(by_unit[:, one], by_unit[:, other])

    @property
    def stepwise(self) -> bool:
        """Whether the methods for many steps apply."""
        return self.alone and self.log.spaces.box is None

    @property
    def within_log(self) -> bool:
        """Whether some episode goes as far as the question looks."""
        log = self.log
        horizon = self.question.timing(log)[1] if self.question else log.horizon
        longest = log.lengths.max()
        return self.stepwise and (longest >= horizon or log.ended[log.lengths == longest].all())

    @property
    def few_stages(self) -> bool:
        return self.within_log and self.log.ends_at_horizon and self.log.horizon <= FEW_STAGES

    @property
    def remembers(self) -> bool:
        policies = (getattr(self.question, name, None) for name in ("policy", "baseline"))
        return self.stepwise and any(
            policy is not None and policy.has_memory for policy in policies
        )

    @property
    def not_markov(self) -> bool:
        return self.within_log and history_matters(self.log)


_PROXIES = "proxies are logged, and propensities are not"
_INSTRUMENT = "an instrument is logged, and propensities are not"
RULES = [
    Rule("two-stage-trial", lambda c: c.coverages, "clusters were assigned different coverages"),
    Rule("cluster-ipw", lambda c: not c.alone, "units are in separate clusters"),
    Rule("exposure-hajek", lambda c: not c.alone, "units share a network"),
    Rule("mean-field", lambda c: not c.alone, "units share a network over many steps"),
    Rule("did", lambda c: c.panel, "units adopt a treatment at different times, or never"),
    Rule("surrogate-index", lambda c: c.lacks_rewards, "an experiment has only surrogates"),
    Rule("multiple-imputation", lambda c: c.ignorable, "values are missing"),
    Rule("censoring-weights", lambda c: c.ignorable, "some episodes drop out"),
    Rule("fusion", lambda c: c.unexplained, "some rows are from an experiment"),
    Rule("front-door", lambda c: c.unexplained, "a mediator is logged, and propensities are not"),
    Rule("proximal-dr", lambda c: c.unexplained, _PROXIES),
    Rule("proximal", lambda c: c.unexplained, _PROXIES),
    Rule("proximal-2sls", lambda c: c.unexplained, _PROXIES),
    Rule("iv-dr", lambda c: c.unexplained and c.binary_instrument, _INSTRUMENT),
    Rule("2sls", lambda c: c.unexplained, _INSTRUMENT),
    Rule("iv-regime", lambda c: c.unexplained and c.few_stages, _INSTRUMENT),
    Rule("iv", lambda c: c.unexplained, _INSTRUMENT),
    Rule("regression-calibration", lambda c: c.unexplained, "a covariate has a second reading"),
    Rule("fqe", lambda c: c.stepwise and isinstance(c.question, AtStates), "it answers by state"),
    Rule("aipw", lambda c: c.alone, "there is one decision an episode"),
    Rule("kernel-dr", lambda c: c.alone, "there is one continuous decision an episode"),
    Rule("g-formula", lambda c: c.few_stages, "stages are few enough to use the whole history"),
    Rule("regime-aipw", lambda c: c.remembers, "the policy has memory"),
    Rule("regime-aipw", lambda c: c.not_markov, "the log fails a check of the Markov property"),
    Rule(
        "model-based",
        lambda c: c.stepwise and shares_strength(c.log),
        "thin cells have factors",
    ),
    Rule("fqe", lambda c: c.stepwise, "there are many steps, and no sign that history matters"),
]
"""The first that fits is used."""


@dataclass(kw_only=True)
class Auto(Estimator):
    """Chooses a method from the log's shape, roles and diagnostics, and from the question.

    It takes the first rule that fits: a method for clusters or a network; one for a panel; one for
    missing values or dropout; if propensities are not logged, one that uses an experiment, a
    mediator, proxies, an instrument or second readings; a doubly robust one for a single decision;
    one on the whole history, for few stages, a policy with memory, or a log that fails a check of
    the Markov property; a factored model for thin cells; and otherwise ``fqe``. The diagnostics say
    what it chose, why, and what that assumes. No log can show that nothing confounds it.
    """

    level: float = 0.95

    assumes = STANDARD
    tolerates = frozenset({Assumption.COMPLETE, Assumption.NO_DROPOUT})

    def assumptions(self, log: Log, question: Question | None = None) -> frozenset[Assumption]:
        """Those of the method chosen: for this question, or for a value at the log's horizon."""
        try:
            return self.choose(log, question)[1].assumptions(log)
        except NotApplicable:
            return self.assumes

    def choose(self, log: Log, question: Question | None = None) -> tuple[Rule, Any]:
        case, refusal = Case(log, question), "no rule covers it"
        for rule in RULES:
            if rule.when(case):
                chosen: Any = method(rule.method)
                try:
                    chosen.check(log)
                except NotApplicable as error:
                    refusal = str(error)
                else:
                    return rule, dataclasses.replace(chosen, level=self.level)
        raise NotApplicable(f"Auto has no method for this log: {refusal}")

    def estimate(self, log: Log, question: Question) -> Estimate:
        rule, chosen = self.choose(log, question)
        found = chosen.estimate(log, question)
        assumed = ", ".join(sorted(chosen.assumptions(log)))
        choice = {"method": rule.method, "chosen because": rule.why, "assumes": assumed}
        return dataclasses.replace(found, diagnostics=choice | found.diagnostics)
