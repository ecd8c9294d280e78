"""One-stage estimators from a pair of proxies for the hidden variable."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.columns import matrix_of, state_of
from cdm_agents.hidden.base import (
    ContrastEstimator,
    beside_the_state,
    design_of,
    products,
)
from cdm_agents.hidden.linear_iv import linear_terms
from cdm_agents.hidden.two_stage import centred, doses, linear_answer, rank
from cdm_agents.hidden.weak import WEAK_PROXIES, unidentified
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, NO_NETWORK, ONE_STAGE
from cdm_envs.core.question import Effect, Value
from cdm_envs.core.role import Role

PROXIES = (Role.OUTCOME_PROXY, Role.ACTION_PROXY)
PROXIED = (ONE_STAGE, NO_NETWORK, *map(beside_the_state, PROXIES))
VALID_PROXIES = frozenset({Assumption.PROXIES, Assumption.NO_INTERFERENCE})
ROWS_A_SLOPE = 50
IDLE_PROXY = "singular proxies: given the state, the outcome proxy does not vary"


@dataclass(kw_only=True)
class ProximalTwoStage(ContrastEstimator):
    """Adjusts for the outcome proxies, with the action proxies as their instruments.

    Proximal two-stage least squares (Tchetgen Tchetgen, Ying, Cui, Shi and Miao, 2024). The reward
    must be linear in the state, the action and the hidden variable, and so must the outcome
    proxies. The effect is modelled as in ``2sls``. The interval allows for the weakest link between
    the two sets of proxies, and is unbounded if that cannot be told from none.
    """

    controls: Any = "linear"
    """The terms that the reward is linear in, such as ``"age + age^2"``; ``"1"`` for none."""
    modifiers: Any = None
    """The terms that the effect is linear in. If unset, the question decides."""

    needs = PROXIED
    assumes = VALID_PROXIES | {
        Assumption.LINEAR,
        Assumption.LINEAR_BRIDGE,
        Assumption.NO_SELECTION_ON_GAIN,
    }

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        common, modifiers = linear_terms(log, question, self.controls, self.modifiers)
        w, z = (centred(matrix_of(log, role)) for role in PROXIES)
        outcome_terms = np.hstack([common, w])
        if rank(outcome_terms) == rank(common):
            return unidentified(IDLE_PROXY)
        return linear_answer(
            log,
            question,
            common=outcome_terms,
            modifiers=modifiers,
            instruments=np.hstack([common, z, products(doses(log), modifiers)]),
            level=self.level,
            cause=WEAK_PROXIES,
        )


@dataclass(kw_only=True)
class ProximalDR(ContrastEstimator):
    """Doubly robust proximal inference: right if the outcome bridge or the action bridge is.

    The estimator of Cui, Pu, Shi, Miao and Tchetgen Tchetgen (2024), with series where they have
    parametric bridges. For each action, the outcome bridge is a series in the state plus the
    outcome proxies times ``slopes``. The action bridge is the same in the action proxies. Fitted
    so, their doubly robust score is the influence function of either, and needs no cross-fitting.

    Bridges are linear in numeric proxies, which is no restriction on one that is binary or
    categorical. The interval is unbounded if, under some action or in some states, the link
    between the proxies cannot be told from none.
    """

    controls: Any = None
    """The bridges' terms in the state alone; a series if unset."""
    slopes: Any = None
    """The terms that multiply the proxies. If unset: a finite state's cells or else the state's
    columns, if each action has 50 rows for each product, and otherwise a constant."""

    needs = (*PROXIED, FINITE_ACTIONS)
    assumes = VALID_PROXIES | {Assumption.OVERLAP}

    def assumptions(self, log: Log) -> frozenset[Assumption]:
        def saturated(names: tuple[str, ...]) -> bool:
            if len(names) != 1 or names[0] not in log.columns:
                return False
            return names[0] in log.spaces.categories or len(np.unique(log.columns[names[0]])) <= 2

        if all(saturated(log.roles.get(role, ())) for role in PROXIES):
            return self.assumes
        return self.assumes | {Assumption.LINEAR_BRIDGE}

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        x = state_of(log)
        common = design_of(self.controls, x, log.actions)
        w, z = (centred(matrix_of(log, role)) for role in PROXIES)
        if self.slopes is None:
            counts = np.bincount(log.actions)
            room = counts[counts > 0].min() / ROWS_A_SLOPE / max(z.shape[1], 1)
            # A spline's slopes rest on the few rows in its tails, where proxies always look weak.
            cells = ((common == 0) | (common == 1)).all()
            choices = [common] * bool(cells) + [design_of("linear", x)]
            slopes = next((c for c in choices if c.shape[1] <= room), common[:, :1])
        else:
            slopes = design_of(self.slopes, x)
            common = np.hstack([common, slopes[:, 1:]])
        outcome_terms, action_terms = (np.hstack([common, products(p, slopes)]) for p in (w, z))
        if rank(outcome_terms) < rank(common) + rank(slopes):
            return unidentified(IDLE_PROXY)
        return linear_answer(
            log,
            question,
            common=outcome_terms,
            modifiers=outcome_terms,
            instruments=np.hstack([action_terms, products(doses(log), action_terms)]),
            level=self.level,
            cause=WEAK_PROXIES,
        )
