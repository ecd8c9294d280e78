"""A hidden binary confounder, and three routes to the truth that a log can offer in spite of it."""

from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import ODDS_RATIO, Assumption
from cdm_envs.core.model import Model, parameter
from cdm_envs.core.role import Role
from cdm_envs.envs.coins import coin, reading
from cdm_envs.envs.dials import Confounding, Overlap

MEDIATOR_AGREES, PROXY_AGREES = 0.8, 0.85
"""The chances that the mediator equals the action, and that a proxy equals the confounder."""
UPTAKE = 2 * MEDIATOR_AGREES - 1
"""How much likelier the action makes what carries its effect."""
BYPASS = 0.75
"""The share of the effect that goes round an invalid mediator or surrogate."""

# Counted from the end of a state vector, so that any number of other variables may come first.
CONFOUNDER, INSTRUMENT, ACTION_PROXY, OUTCOME_PROXY, MEDIATOR = range(-5, 0)


def _in_words(setting: Any) -> Any:
    return ("valid" if setting else "off") if isinstance(setting, bool | np.bool_) else setting


Switch = Annotated[Literal["valid", "invalid", "off"], BeforeValidator(_in_words)]


class Assignment(NamedTuple):
    """How the logging policy weighs the confounder, the instrument and what is observed.

    Its chance of treating is additive in the three, so the instrument moves it by the same amount
    whatever the confounder is.
    """

    overlap: float
    follows: float
    nudged: float
    lean: float
    """How much likelier than not the instrument is to equal the confounder."""

    @classmethod
    def of(cls, overlap: float, confounding: float, instrument: str) -> "Assignment":
        lean = 0.25 * confounding * (instrument == "invalid")
        return cls(1.0 * overlap, 0.5 * confounding, 0.4 * (instrument != "off"), lean)

    @property
    def confounded(self) -> bool:
        return self.follows > 0 and self.overlap < 0.5

    @property
    def instrumented(self) -> bool:
        return self.nudged > 0 and self.overlap < 0.5 and not self.lean

    def odds_ratio(self, share: float = 1.0) -> float:
        """The most by which the confounder multiplies or divides the odds of treatment given what
        is observed, if this share of decisions follows the policy and a fair coin makes the rest.
        """
        reach = share * (0.5 - self.overlap)
        lowest = 0.5 - reach * (1 - self.follows - self.nudged)
        lowered = lowest - reach * (self.follows + 2 * self.lean * self.nudged)
        return lowest * (1 - lowered) / (lowered * (1 - lowest))


def chance_of_treating(rule: Assignment, confounder: Any, instrument: Any, habit: Any) -> Any:
    """``habit``, from -1 to 1, is the pull of what is observed. It takes up the slack, so that the
    rarest action has exactly ``overlap``."""
    urge = rule.follows * (2 * confounder - 1) + rule.nudged * (2 * instrument - 1)
    return 0.5 + (0.5 - rule.overlap) * (urge + (1 - rule.follows - rule.nudged) * habit)


def draw_situation(state: Array, noise: int, lean: float, copied: float) -> None:
    """The confounder, the instrument and the proxies. Uses uniform slots 0 to 4."""
    hidden = coin(noise, 0, 0.5)
    state[CONFOUNDER], state[INSTRUMENT] = hidden, reading(noise, 1, hidden, 0.5 + lean)
    state[ACTION_PROXY] = reading(noise, 2, hidden, PROXY_AGREES)
    if copied and coin(noise, 3, copied):
        state[OUTCOME_PROXY] = state[ACTION_PROXY]
    else:
        state[OUTCOME_PROXY] = reading(noise, 4, hidden, PROXY_AGREES)


def mediate(state: Array, action: int, noise: int, bypass: float) -> float:
    """Draws the mediator, and returns what really carries the effect. Uses uniform slots 5 to 7."""
    state[MEDIATOR] = reading(noise, 5, action, MEDIATOR_AGREES)
    if bypass and coin(noise, 6, bypass):
        return reading(noise, 7, action, MEDIATOR_AGREES)
    return state[MEDIATOR]


class RouteModel(Model):
    """The dials and switches that such models share, and what follows from them."""

    confounding: Confounding = 1.0
    overlap: Overlap = 0.05
    instrument: Switch = parameter("valid", "The logged instrument: valid, invalid or off.")
    mediator: Switch = parameter("valid", "The logged mediator: valid, invalid or off.")
    proxies: Switch = parameter("valid", "The logged pair of proxies: valid, invalid or off.")

    @cached_property
    def assignment(self) -> Assignment:
        return Assignment.of(self.overlap, self.confounding, self.instrument)

    @property
    def copied(self) -> float:
        """The chance that the outcome proxy is a copy of the action proxy."""
        return 0.6 * (self.proxies == "invalid")

    @property
    def bypass(self) -> float:
        return BYPASS * (self.mediator == "invalid")

    @property
    def odds_ratio_bound(self) -> float:
        """The least Γ of Tan's (2006) marginal sensitivity model, given the observation."""
        if not self.assignment.confounded:
            return 1.0
        certain = self.overlap == 0 and self.instrument == "off"
        return np.inf if certain else self.assignment.odds_ratio()

    def route_variables(self) -> dict[str, Role]:
        """The last five variables of a state vector."""
        switches = {
            Role.INSTRUMENT: self.instrument,
            Role.ACTION_PROXY: self.proxies,
            Role.OUTCOME_PROXY: self.proxies,
            Role.MEDIATOR: self.mediator,
        }
        logged = {role.value: logged_as(role, setting) for role, setting in switches.items()}
        return {"confounder": Role.HIDDEN, **logged}

    def holds(self) -> dict[Assumption, bool]:
        """Whether each assumption holds, where the confounder is drawn afresh at every step."""
        return {
            Assumption.MARKOV: True,
            Assumption.STATIONARY: True,
            Assumption.NO_INTERFERENCE: True,
            Assumption.UNCONFOUNDED: not self.assignment.confounded,
            Assumption.RANDOMISED: self.horizon == 1 and self.overlap == 0.5,
            Assumption.OVERLAP: self.overlap > 0 or self.confounding > 0,
            Assumption.INSTRUMENT: self.assignment.instrumented,
            Assumption.RANDOM_INSTRUMENT: self.instrument != "off",
            Assumption.BOUNDED_CONFOUNDING: self.odds_ratio_bound <= ODDS_RATIO,
            Assumption.LINEAR_BRIDGE: self.horizon == 1 and self.proxies != "off",
            Assumption.MEDIATOR: self.mediator == "valid",
            Assumption.UNCONFOUNDED_MEDIATOR: self.mediator != "off",
            Assumption.MEDIATOR_OVERLAP: self.mediator != "off",
            # Proxies need both actions to be possible at each value of the confounder.
            Assumption.PROXIES: self.proxies == "valid"
            and (self.overlap > 0 or self.instrument != "off"),
        }

    def assumptions(self) -> frozenset[Assumption]:
        return frozenset(assumption for assumption, true in self.holds().items() if true)

    def carriers(self) -> list[str]:
        """The nodes by which the action's effect reaches an outcome."""
        return ["mediator"] * (self.mediator != "off") + ["action"] * (self.mediator != "valid")

    def route_edges(self, *steering: str) -> list[tuple[str, str]]:
        """With those from whatever else the logging policy follows."""
        steered = self.overlap < 0.5
        present = {
            **{(cause, "action"): steered for cause in steering},
            ("confounder", "action"): self.assignment.confounded,
            ("instrument", "action"): steered and self.instrument != "off",
            ("confounder", "instrument"): self.assignment.lean > 0,
            ("action", "mediator"): self.mediator != "off",
            ("confounder", "action_proxy"): self.proxies != "off",
            ("confounder", "outcome_proxy"): self.proxies != "off",
            ("action_proxy", "outcome_proxy"): self.proxies == "invalid",
        }
        return [edge for edge, there in present.items() if there]


def logged_as(role: Role, setting: str) -> Role:
    return Role.SCRATCH if setting == "off" else role
