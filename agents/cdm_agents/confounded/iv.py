"""Policy values through an instrument at every step."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cdm_agents.confounded.base import RouteEstimator, RouteMethod, richest
from cdm_agents.confounded.links import Design, Link
from cdm_agents.confounded.recursion import Route
from cdm_agents.confounded.stages import Layout, Reading, Stage, View
from cdm_agents.hidden.weak import WEAK_INSTRUMENT
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, TWO_ACTIONS, Need, column
from cdm_envs.core.role import Role


class ThroughInstrument(RouteMethod):
    needs: ClassVar[tuple[Need, ...]] = (FINITE_ACTIONS, column(Role.INSTRUMENT))
    assumes = STANDARD - {Assumption.UNCONFOUNDED} | {Assumption.INSTRUMENT}
    weakness = WEAK_INSTRUMENT
    view: ClassVar[View] = "state"

    def layout(self, log: Log, horizon: Any) -> Layout:
        arms = log.spaces.actions
        instrument = Reading(log, Role.INSTRUMENT, arms - 1)
        if instrument.table.shape[1] < arms - 1:
            raise NotApplicable(f"needs an instrument with {arms} values, one for each action")
        return Layout(log, horizon, [instrument], self.view)

    def route(self, layout: Layout, stage: Stage) -> Route:
        arms, width = stage.groups.shape[1], stage.width
        taken = np.eye(arms)[stage.actions, 1:]

        def link(modifiers: int) -> Link:
            # The first action's value, and then each other's advantage over it.
            effects = [np.kron(np.eye(modifiers, width), arm) for arm in np.eye(arms)[1:]]
            return Link(
                stage.groups,
                Design(stage.crossed(taken, modifiers)),
                instruments=stage.crossed(stage.readings[0], modifiers),
                then=np.vstack([np.kron(np.eye(width), np.ones(arms)), *effects]),
            )

        return Route(stage, [richest(stage, link)])


@dataclass(kw_only=True)
class IV(ThroughInstrument, RouteEstimator):
    """The Wald formula at every step, from an instrument that nudges each logged action.

    Xu, Zhu, Shi, Luo and Song (2023), "An instrumental variable approach to confounded off-policy
    evaluation". With p_z(s) the chance of action 1 given the state and the instrument,

        V(s) = Σ_z c(z|s) E[R + γ V(S') | s, z],   c(1|s) = (π(1|s) - p_0(s)) / (p_1(s) - p_0(s)).

    The confounder must be drawn afresh each step, given the state, and must not modify the
    action's effect. Each step is solved by two-stage least squares, which also takes more actions
    and a continuous instrument. On finite states that is the formula above, and the paper's
    correction terms sum to zero. Otherwise it is a series in place of the paper's separate models,
    with effects linear in the state until the instrument is strong enough to show curves.

    Where the instrument is not amply strong, the interval is of Anderson and Rubin's kind. It is
    unbounded if, anywhere that the policy goes, the instrument cannot be shown to move the action.
    """


@dataclass(kw_only=True)
class IVRegime(ThroughInstrument, RouteEstimator):
    """A regime's value from a time-varying instrument, given the whole history.

    The identification of Michael, Cui, Lorch and Tchetgen Tchetgen (2024), "Instrumental variable
    estimation of marginal structural mean models for time-varying treatment". Hidden confounders
    may persist and modify effects, and the state need not be Markov. In return, given the history
    H, the instrument must move the chance of treatment equally whatever is hidden.

    The paper multiplies weights over the stages. This takes the same mean one stage at a time,
    backwards, by series regression, which is far less noisy. With Δ the contrast between the
    instrument's values,

        Q(H, a) = Δ E[1{A = a} (R + γ V(H')) | H, Z] / Δ P(A = a | H, Z).

    Action values are linear in the history until the instrument is strong enough to show curves.
    The policy may have memory.

    Intervals are as for ``IV``, but conservative unless stages are few and episodes many. Each
    stage divides again by the instrument's pull, so the error grows geometrically, and the pull
    must show in every term of the history. Until it does the interval is unbounded and the value
    is noise: at 1,000 episodes, that is usual beyond three stages. If the state is Markov and the
    confounder fresh at each step, ``iv`` is far more precise.
    """

    needs = (TWO_ACTIONS, column(Role.INSTRUMENT))
    assumes = frozenset({Assumption.INSTRUMENT, Assumption.OVERLAP, Assumption.NO_INTERFERENCE})
    view = "history"

    def route(self, layout: Layout, stage: Stage) -> Route:
        route = super().route(layout, stage)
        link, width = route.links[0], stage.width
        # Each action's rows are a target of their own. Its slope in the action is ± that value.
        slopes = np.eye(link.regressors.columns.shape[1], width, -width)
        link.then, route.gates = np.kron(slopes, np.diag([-1, 1])), np.eye(2)[stage.actions]
        return route
