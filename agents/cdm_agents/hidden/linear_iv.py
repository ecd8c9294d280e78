"""The classical instrumental-variable estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.columns import binary, matrix_of, state_of
from cdm_agents.hidden.base import (
    ContrastEstimator,
    beside_the_state,
    contrast_of,
    design_of,
    is_constant_effect,
    products,
)
from cdm_agents.hidden.two_stage import centred, linear_answer
from cdm_agents.hidden.weak import WEAK_INSTRUMENT, ratio_estimate
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import NO_NETWORK, ONE_STAGE, TWO_ACTIONS
from cdm_envs.core.question import Effect, Value
from cdm_envs.core.role import Role

INSTRUMENTED = (ONE_STAGE, NO_NETWORK, beside_the_state(Role.INSTRUMENT))
VALID_INSTRUMENT = frozenset({Assumption.INSTRUMENT, Assumption.NO_INTERFERENCE})


@dataclass(kw_only=True)
class Wald(ContrastEstimator):
    """A binary instrument's effect on the reward, over its effect on the action.

    Wald (1940). It ignores the state, so the instrument must be drawn without regard to it. The
    ratio is the effect on those whom the instrument moves (Imbens and Angrist, 1994), and is the
    average effect if they gain no more than others. It answers only an ``Effect`` of policies that
    ignore the state. The interval is Fieller's, and is unbounded if the instrument is too weak.
    """

    needs = (*INSTRUMENTED, TWO_ACTIONS)
    assumes = VALID_INSTRUMENT | {Assumption.RANDOM_INSTRUMENT, Assumption.NO_SELECTION_ON_GAIN}

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        if not is_constant_effect(question):
            raise NotApplicable("Wald answers an Effect of constant policies; iv-dr takes any")
        offered = centred(binary(log, Role.INSTRUMENT))
        above = contrast_of(log, question)[:, 1] * offered * centred(log.rewards)
        return ratio_estimate(above, offered * centred(log.actions), self.level, WEAK_INSTRUMENT)


@dataclass(kw_only=True)
class TwoStageLeastSquares(ContrastEstimator):
    """Regresses the reward on the part of the action that the instruments explain.

    Theil (1953) and Basmann (1957), with errors robust to unequal variances. Takes any number of
    instruments, and a finite or continuous action. The reward must be linear in the state and the
    action. For an ``Effect`` of policies that ignore the state it fits one coefficient for each
    action, which is the average effect if those whom the instrument moves gain no more than others.
    For other questions the effect is linear in the state too.

    With one instrument and one coefficient the interval is Anderson and Rubin's, and is unbounded
    if the instrument is too weak. With spare instruments it is conservative unless they are strong.
    """

    controls: Any = "linear"
    """The terms that the reward is linear in, such as ``"age + age^2"``; ``"1"`` for none."""
    modifiers: Any = None
    """The terms that the effect is linear in. If unset, the question decides, as above."""

    needs = INSTRUMENTED
    assumes = VALID_INSTRUMENT | {Assumption.LINEAR, Assumption.NO_SELECTION_ON_GAIN}

    def answer(self, log: Log, question: Value | Effect) -> Estimate:
        common, modifiers = linear_terms(log, question, self.controls, self.modifiers)
        nudges = products(centred(matrix_of(log, Role.INSTRUMENT)), modifiers)
        return linear_answer(
            log,
            question,
            common=common,
            modifiers=modifiers,
            instruments=np.hstack([common, nudges]),
            level=self.level,
            cause=WEAK_INSTRUMENT,
        )


def linear_terms(log: Log, question: Value | Effect, controls: Any, modifiers: Any) -> Any:
    """The designs of the reward and of the effect. The first includes the second."""
    x = state_of(log)
    common = design_of(controls, x)
    if modifiers is None:
        return common, common[:, :1] if is_constant_effect(question) else common
    varying = design_of(modifiers, x)
    return np.hstack([common, varying[:, 1:]]), varying
