"""The greedy casino of Bareinboim, Forney and Pearl (2015)."""

from typing import Any

import numpy as np

from cdm_envs.core.assumption import ODDS_RATIO, STANDARD, Assumption
from cdm_envs.core.model import parameter
from cdm_envs.core.role import Role
from cdm_envs.envs.dials import Confounding
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Outcomes, Situations, Tables

WINS = np.array([[[0.1, 0.5], [0.4, 0.2]], [[0.5, 0.1], [0.2, 0.4]]])
"""``[blinking, drunk, arm]``."""


class GreedyCasino(FiniteModel):
    """Two slot machines that pay least to a gambler who follows their own inclination.

    From Bareinboim, Forney and Pearl, "Bandits with unobserved confounders: a causal approach"
    (NeurIPS 2015). Whether the machines blink and whether the gambler is drunk are hidden fair
    coins. They settle each machine's payout, and also the gambler's *intent*: arm 1 if just one of
    them holds. Logged gamblers follow their intent and win 0.15 of the time on either arm. In an
    experiment either arm wins 0.30. Playing against one's intent wins 0.45, and knowing both coins
    would do no better.

    With ``sees_intent`` the observation is the intended arm; otherwise it is always 0. Below
    ``confounding=1``, some logged gamblers toss a coin instead.

    Truth is exact.
    """

    sees_intent: bool = parameter(False, "Whether the agent observes its own intended action.")
    confounding: Confounding = 1.0

    observed = "intent"

    def build_tables(self) -> Tables:
        blinking, drunk = np.indices((2, 2))
        intent = blinking ^ drunk
        situations = Situations(
            state=0,
            observation=intent * self.sees_intent,
            probability=0.25,
            columns={"blinking": blinking, "drunk": drunk},
        )
        situation, arm, won = np.indices((4, 2, 2))
        chance = WINS.reshape(4, 2)[situation, arm]
        outcomes = Outcomes(
            situation=situation,
            action=arm,
            probability=np.where(won, chance, 1 - chance),
            next_state=0,
            reward=1.0 * won,
            terminated=True,
        )
        behaviour = 0.5 + self.confounding * (np.eye(2)[intent] - 0.5)
        return Tables(np.ones(1), behaviour, outcomes, situations)

    def roles(self) -> dict[str, Role]:
        return dict.fromkeys(("blinking", "drunk"), Role.HIDDEN)

    def policies(self) -> dict[str, Any]:
        return {"contrary": np.array([1, 0])} if self.sees_intent else {}

    def assumptions(self) -> frozenset[Assumption]:
        held = STANDARD | {Assumption.LINEAR, Assumption.LOGISTIC}
        if self.sees_intent or 1 + self.confounding <= ODDS_RATIO * (1 - self.confounding):
            held |= {Assumption.BOUNDED_CONFOUNDING}
        if not self.confounding:
            return held | {Assumption.RANDOMISED}
        if not self.sees_intent:
            return held - {Assumption.UNCONFOUNDED}
        return held - {Assumption.OVERLAP} if self.confounding == 1 else held

    def graph(self) -> list[tuple[str, str]]:
        edges = [(cause, "reward") for cause in (*self.roles(), "action")]
        # Unless the intent is seen, the column of that name is constant.
        steering = ["intent"] if self.sees_intent else list(self.roles())
        edges += [(coin, "intent") for coin in self.roles() if self.sees_intent]
        return edges + [(cause, "action") for cause in steering if self.confounding]
