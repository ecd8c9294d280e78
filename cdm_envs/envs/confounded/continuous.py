"""A confounded MDP with a continuous state."""

import math
from functools import cached_property

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.model import Gamma, Horizon, parameter
from cdm_envs.core.noise import normal
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.envs.closed_forms import geometric_sum, mean_positive_part
from cdm_envs.envs.coins import coin, toss
from cdm_envs.envs.confounded.additive import AdditiveModel
from cdm_envs.envs.confounded.routes import (
    CONFOUNDER,
    INSTRUMENT,
    UPTAKE,
    chance_of_treating,
    draw_situation,
    mediate,
)

HEALTH, MARKER = range(2)
PERSISTENCE, GAIN, RESPONSE, HARM, STRIDE = 0.5, 0.5, 1.5, 1.5, 0.5
LIFT = 0.4
"""How much likelier a step up is made by treatment that takes, or by the confounder's absence."""
_SETTLED = 60
"""With more steps left than this, the worth of health is constant to rounding error."""


def _worth_of_health(gamma: float, steps: float) -> float:
    return geometric_sum(gamma * PERSISTENCE, steps)


def _lead(gamma: float, steps: float) -> float:
    """What treating gains over a fair coin at a marker of 0, with this many steps left."""
    return UPTAKE / 2 * (GAIN + gamma * 2 * STRIDE * LIFT * _worth_of_health(gamma, steps - 1))


def _best_gain(gamma: float, steps: float) -> float:
    """The mean size of the lead over markers: what one best decision gains over a fair coin."""
    lead = _lead(gamma, steps)
    return 2 * mean_positive_part(lead, UPTAKE / 2 * RESPONSE) - lead


def _optimum(gamma: float, steps: float) -> float:
    """The optimal value at a health of 0, before the marker is seen."""
    early, total = max(steps - _SETTLED, 0), 0.0
    for left in range(1, int(min(steps, _SETTLED)) + 1):
        total = _best_gain(gamma, left) + gamma * total
    return _best_gain(gamma, _SETTLED) * geometric_sum(gamma, early) + gamma**early * total


class ContinuousConfoundedMDP(AdditiveModel):
    """``ConfoundedMDP``'s story with a continuous state, and values in closed form.

    The state is a level of health and a marker. Health keeps half its value, takes a step up or
    down and meets normal noise, so it has a stationary law under any policy that ignores time. The
    marker is standard normal and drawn afresh. Action 1 treats. It acts only by making a binary
    *mediator* likely, which makes a step up likelier, and adds to the reward an amount that rises
    with the marker. So the best policy treats unless the marker is low. A hidden binary
    *confounder*, drawn afresh each step, lowers the reward, makes a step down likelier and draws
    treatment. At ``confounding=1`` treatment therefore looks harmful.

    ``instrument``, ``mediator`` and ``proxies`` are binary, and can be ``"valid"``, ``"invalid"``
    or ``"off"``, as in ``ConfoundedMDP``. The confounder adds to the next state's distribution and
    does not modify the effect on it, so the Wald formula is exact for every policy.
    ``odds_ratio_bound`` gives the confounder's strength, for sensitivity analyses.

    The optimal action values, the optimum, and the values and effects of policies that ignore the
    state are in closed form, for any horizon. Other values are Monte Carlo.
    """

    noise: float = parameter(0.5, "Standard deviation of the noise on rewards.", 0, 1000)
    horizon: Horizon = 10
    gamma: Gamma = 0.9

    response = RESPONSE

    def variables(self) -> dict[str, Role]:
        return {"health": Role.OBSERVED, "marker": Role.OBSERVED, **self.route_variables()}

    def start(self, state: Array, noise: int) -> None:
        state[HEALTH], state[MARKER] = normal(noise, 0), normal(noise, 1)
        draw_situation(state, noise, self.assignment.lean, self.copied)

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        habit = -state[HEALTH] / math.sqrt(1 + state[HEALTH] ** 2)
        return toss(
            noise, chance_of_treating(self.assignment, state[CONFOUNDER], state[INSTRUMENT], habit)
        )

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        acting, hidden = mediate(state, action, noise, self.bypass), state[CONFOUNDER]
        mean = state[HEALTH] + (acting - 0.5) * (GAIN + RESPONSE * state[MARKER])
        move = STRIDE * (2 * coin(noise, 8, 0.5 + LIFT * (acting - hidden)) - 1)
        state[HEALTH] = PERSISTENCE * state[HEALTH] + move + 0.7 * normal(noise, 0)
        state[MARKER] = normal(noise, 1)
        draw_situation(state, noise, self.assignment.lean, self.copied)
        return mean - HARM * (2 * hidden - 1) + self.noise * normal(noise, 2), False

    def holds(self) -> dict[Assumption, bool]:
        one_stage = (Assumption.LINEAR, Assumption.NO_SELECTION_ON_GAIN)
        return super().holds() | dict.fromkeys(one_stage, self.horizon == 1)

    def graph(self) -> list[tuple[str, str]]:
        causes = ["health", "confounder", *self.carriers()]
        edges = [("marker", "reward"), *self.route_edges("health")]
        return edges + [(cause, to) for cause in causes for to in ("reward", "next_health")]

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances = policy.constant_probabilities(self.spaces)
        if chances is None:
            return None
        # Mean health climbs from 0 to its stationary level, and the gap shrinks geometrically.
        level = 2 * STRIDE * LIFT / (1 - PERSISTENCE)
        lasting = (GAIN + level) * geometric_sum(gamma, horizon)
        return UPTAKE * (chances[1] - 0.5) * (lasting - level * _worth_of_health(gamma, horizon))

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        return _optimum(gamma, horizon)

    @cached_property
    def optima(self) -> Array:
        """``_optimum`` at the model's own discount, by the steps left, to spare each row a sum."""
        optima = np.zeros(self.horizon)
        for left in range(1, self.horizon):
            optima[left] = _best_gain(self.gamma, left) + self.gamma * optima[left - 1]
        return optima

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        steps = horizon - t
        lead = _lead(gamma, steps) + UPTAKE / 2 * RESPONSE * state[MARKER]
        now = _worth_of_health(gamma, steps) * state[HEALTH] + (2 * action - 1) * lead
        tabled = gamma == self.gamma and steps <= len(self.optima)
        return now + gamma * (self.optima[steps - 1] if tabled else _optimum(gamma, steps - 1))
