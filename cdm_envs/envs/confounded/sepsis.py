"""Sepsis, logged without two things that the clinician saw."""

from functools import cache
from typing import Any, ClassVar

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.role import Role
from cdm_envs.envs.dials import Confounding, with_overlap
from cdm_envs.envs.mdp import sepsis
from cdm_envs.envs.mdp.sepsis import ACTIONS, FACTORS, LEVELS, Sepsis
from cdm_envs.envs.tables import Tables

UNCHARTED = ("diabetic", "glucose")
CHART = sepsis.charts(UNCHARTED)
"""Each state's observation."""


@cache
def guesswork() -> Array:
    """The physician's action, ``[observation, action]``, for diabetes and glucose guessed from
    their frequencies on admission, among those with which the patient would still be in care."""
    kind = LEVELS["diabetic"] * FACTORS["glucose"] + LEVELS["glucose"]
    in_care = ~(sepsis.DEAD | sepsis.DISCHARGED)
    # A chart that only the dead can have is never acted on, but still needs a proper row.
    possible = in_care | (np.bincount(CHART, in_care) == 0)[CHART]
    weights = np.bincount(kind, sepsis.initial())[kind] * possible
    sums = np.column_stack([np.bincount(CHART, weights * taken) for taken in sepsis.physician().T])
    return sums / sums.sum(axis=1, keepdims=True)


class ConfoundedSepsis(Sepsis):
    """The sepsis patient, whose clinician sees diabetes and glucose while the log does not.

    This is the setting of Oberst and Sontag (2019). The dynamics, actions and rewards are those of
    ``Sepsis``. The observation is one of 144 charts, whose digits are heart rate, blood pressure,
    oxygen, and the antibiotics, vasopressors and ventilation last given. Diabetes and glucose
    persist, so the chart is not Markov at any setting. The log offers no instrument, mediator or
    proxies.

    With chance ``confounding`` the clinician acts on the whole state. Otherwise they act on a guess
    at the two hidden values, drawn by their frequencies on admission. ``protocol`` takes the
    likeliest action of that guesswork, and needs only the chart.

    Values are exact, by dynamic programming on the whole state. At the default horizon, only bounds
    on the optimal value are known.
    """

    confounding: Confounding = 1.0

    factors: ClassVar[dict[str, int]] = sepsis.charted(UNCHARTED)

    def build_tables(self) -> Tables:
        chosen = self.confounding * sepsis.physician() + (1 - self.confounding) * guesswork()[CHART]
        return sepsis.tables_hiding(UNCHARTED, with_overlap(chosen, self.overlap))

    def roles(self) -> dict[str, Role]:
        return dict.fromkeys(UNCHARTED, Role.HIDDEN)

    def policies(self) -> dict[str, Any]:
        return {"protocol": guesswork().argmax(axis=1)}

    def assumptions(self) -> frozenset[Assumption]:
        held = super().assumptions() - {Assumption.MARKOV}
        if self.confounding and self.overlap < 1 / ACTIONS:
            return held - {Assumption.UNCONFOUNDED}
        return held

    def graph(self) -> list[tuple[str, str]]:
        unused = set() if self.confounding else {(name, "action") for name in UNCHARTED}
        return [edge for edge in super().graph() if edge not in unused]
