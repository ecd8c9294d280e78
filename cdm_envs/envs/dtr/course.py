"""A course of treatment in K stages, with time-varying confounding."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.model import Gamma, Horizon, Instance, Model, parameter
from cdm_envs.core.noise import normal
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.envs.closed_forms import expit, final_discount, mean_positive_part
from cdm_envs.envs.coins import coin, reading, toss
from cdm_envs.envs.confounded.routes import (
    Assignment,
    Switch,
    chance_of_treating,
    logged_as,
)
from cdm_envs.envs.dials import Confounding, Overlap

STAGE, SEVERITY, MARKER, PREVIOUS, HARM, FLARE, INSTRUMENT = range(7)
WEAR = 0.5
"""The harm that a unit of severity does in one stage."""


class Coefficients(NamedTuple):
    persistence: float
    relief: float
    response: float
    """The further relief for each unit of the marker."""
    toxicity: float
    repeat_toxicity: float
    """The further harm of a treatment that follows another."""


class Solution(NamedTuple):
    """With every decision from stage t on made at its best, for t from 0 to K."""

    severity_cost: Array
    """``[t]``: the outcome lost to a unit of severity."""
    prospects: Array
    """``[t, previous treatment]``: the mean gain from treating, before the marker is seen."""


def _relief(c: Coefficients, marker: float) -> float:
    return c.relief + c.response * marker


def _toxicity(c: Coefficients, previous: float) -> float:
    return c.toxicity + c.repeat_toxicity * previous


def _draw_flare_and_instrument(rule: Assignment, state: Array, noise: int) -> None:
    if rule.follows or rule.nudged:
        state[FLARE] = coin(noise, 0, 0.5)
        state[INSTRUMENT] = reading(noise, 1, state[FLARE], 0.5 + rule.lean)


class TreatmentCourse(Model):
    """A patient is treated or not at each of K stages, and one outcome is paid at the end.

    Severity carries over from stage to stage, and treatment lowers it by an amount that depends on
    a marker, drawn afresh at each stage. Harm builds up from every stage's severity and from the
    toxicity of treatment, which is worse when it follows another. The outcome is minus the final
    harm and severity, plus noise. So the best regime treats where the marker is high, and asks for
    a higher one after a treatment.

    In an observational study the sicker are treated more, so severity is both a confounder and an
    effect of earlier treatment. The crude contrast of always and never treating has the wrong sign.
    So has a regression on all the treatments and severities at once, which holds fixed the path
    by which treatment helps. In a sequentially randomised trial (SMART) a fair coin decides.

    The observation holds the stage, severity, marker, previous treatment and harm so far, which sum
    up the history. With ``chart=False`` the last two are left out. The problem is then not Markov,
    but they follow from the observed history, so it stays unconfounded and has the same optimum.

    Above ``confounding=0`` a hidden flare, a fair coin at each stage, draws treatment. It costs
    ``confounding`` at once, and its absence pays as much, so no true value changes. ``instrument``
    logs another fair coin at each stage, which nudges treatment by the same amount with or without
    a flare. If invalid, it leans towards the flare, in proportion to ``confounding``.

    The optimal action values, the optimum and the values of policies that ignore what they see are
    in closed form. Other values are Monte Carlo.
    """

    horizon: Horizon = 3
    gamma: Gamma = 1.0
    assignment: Literal["observational", "smart"] = parameter(
        "observational", "Whether treatment follows severity, or a fair coin."
    )
    overlap: Overlap = 0.1
    confounding: Confounding = 0.0
    instrument: Switch = parameter("off", "The instrument at each stage: valid, invalid or off.")
    chart: bool = parameter(True, "Whether the previous treatment and the harm so far are shown.")
    noise: float = parameter(1.0, "Standard deviation of the outcome's own noise.", 0, 1000)
    instance: Instance = 0

    staged = True

    @cached_property
    def coefficients(self) -> Coefficients:
        rng = np.random.default_rng(self.instance)
        return Coefficients(
            persistence=rng.uniform(0.5, 0.7),
            relief=rng.uniform(0.7, 0.9),
            response=rng.uniform(1.0, 1.3),
            toxicity=rng.uniform(0.3, 0.4),
            repeat_toxicity=rng.uniform(0.15, 0.25),
        )

    @cached_property
    def rule(self) -> Assignment:
        overlap = 0.5 if self.assignment == "smart" else self.overlap
        return Assignment.of(overlap, self.confounding, self.instrument)

    @cached_property
    def solution(self) -> Solution:
        c = self.coefficients
        cost, prospects = np.ones(self.horizon + 1), np.zeros((self.horizon + 1, 2))
        for t in reversed(range(self.horizon)):
            cost[t] = WEAR + c.persistence * cost[t + 1]
            untreated, treated = prospects[t + 1]
            for previous in (0, 1):
                lead = cost[t + 1] * c.relief - _toxicity(c, previous) + treated - untreated
                gain = mean_positive_part(lead, cost[t + 1] * c.response)
                prospects[t, previous] = untreated + gain
        return Solution(cost, prospects)

    def variables(self) -> dict[str, Role]:
        shown = dict.fromkeys(("stage", "severity", "marker"), Role.OBSERVED)
        charted = Role.OBSERVED if self.chart else Role.HIDDEN
        return shown | {
            "previous": charted,
            "harm": charted,
            "flare": Role.HIDDEN if self.confounding else Role.SCRATCH,
            "instrument": logged_as(Role.INSTRUMENT, self.instrument),
        }

    def start(self, state: Array, noise: int) -> None:
        state[SEVERITY] = normal(noise, 0)
        state[MARKER] = normal(noise, 1)
        _draw_flare_and_instrument(self.rule, state, noise)

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array:
        return states

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        habit = 2 * expit(1.5 * state[SEVERITY]) - 1
        return toss(noise, chance_of_treating(self.rule, state[FLARE], state[INSTRUMENT], habit))

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        c = self.coefficients
        state[HARM] += WEAR * state[SEVERITY] + action * _toxicity(c, state[PREVIOUS])
        expected = c.persistence * state[SEVERITY] - action * _relief(c, state[MARKER])
        state[SEVERITY] = expected + 0.7 * normal(noise, 0)
        state[MARKER] = normal(noise, 1)
        state[PREVIOUS] = action
        state[STAGE] = t + 1
        comfort = self.confounding * (1 - 2 * state[FLARE])
        _draw_flare_and_instrument(self.rule, state, noise)
        if t + 1 < self.horizon:
            return comfort, False
        return comfort + self.noise * normal(noise, 2) - state[HARM] - state[SEVERITY], True

    def assumptions(self) -> frozenset[Assumption]:
        single, rule = self.horizon == 1, self.rule
        holds = dict.fromkeys(STANDARD, True) | {
            Assumption.UNCONFOUNDED: not rule.confounded,
            Assumption.RANDOMISED: single and rule.overlap == 0.5,
            Assumption.OVERLAP: rule.overlap > 0 or self.confounding > 0,
            Assumption.MARKOV: single or self.chart,
            Assumption.INSTRUMENT: rule.instrumented,
            Assumption.LINEAR: single,
        }
        return frozenset(assumption for assumption, true in holds.items() if true)

    def graph(self) -> list[tuple[str, str]]:
        flare = ["flare"] * bool(self.confounding)
        seen = ["severity", *flare] + ["instrument"] * (self.instrument != "off")
        causes = {
            "instrument": flare if self.rule.lean else [],
            "action": seen if self.rule.overlap < 0.5 else [],
            "next_severity": ["severity", "marker", "action"],
            "next_harm": ["harm", "severity", "previous", "action"],
            "next_previous": ["action"],
            "next_stage": ["stage"],
            "reward": ["stage", "next_severity", "next_harm", *flare],
        }
        return [(cause, effect) for effect in causes for cause in causes[effect]]

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances, c = policy.constant_probabilities(self.spaces), self.coefficients
        if chances is None:
            return None
        gains = self.solution.severity_cost[1:] * c.relief - c.toxicity
        repeats = (self.horizon - 1) * chances[1] ** 2
        outcome = chances[1] * gains.sum() - repeats * c.repeat_toxicity
        return final_discount(self.horizon, 0, gamma, horizon) * outcome

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        return final_discount(self.horizon, 0, gamma, horizon) * self.solution.prospects[0, 0]

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        c, best = self.coefficients, self.solution
        gain = best.severity_cost[t + 1] * _relief(c, state[MARKER]) - _toxicity(c, state[PREVIOUS])
        untreated = -state[HARM] - best.severity_cost[t] * state[SEVERITY]
        outcome = untreated + action * gain + best.prospects[t + 1, action]
        return final_discount(self.horizon, t, gamma, horizon) * outcome
