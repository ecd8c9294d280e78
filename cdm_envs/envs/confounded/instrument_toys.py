"""The two simulations of Xu, Zhu, Shi, Luo and Song (2023)."""

import numpy as np
from scipy import special

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.model import Gamma, Horizon, Model
from cdm_envs.core.noise import normal
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.envs.closed_forms import expit, geometric_sum
from cdm_envs.envs.coins import coin, toss
from cdm_envs.envs.confounded.mediator_toys import two_coins
from cdm_envs.envs.dials import Confounding
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Outcomes, Situations, Tables

CONFOUNDER, INSTRUMENT = 2, 3
ROLES = {"confounder": Role.HIDDEN, "instrument": Role.INSTRUMENT}


class _InstrumentToy(Model):
    confounding: Confounding = 1.0
    horizon: Horizon = 20
    gamma: Gamma = 0.9

    def assumptions(self) -> frozenset[Assumption]:
        # U moves the action's log odds by at most 1.
        held = STANDARD | {Assumption.BOUNDED_CONFOUNDING}
        if self.confounding:
            return held - {Assumption.UNCONFOUNDED}
        return held | {Assumption.INSTRUMENT}

    def graph(self) -> list[tuple[str, str]]:
        edges = [("state", "action"), ("state", "instrument"), ("instrument", "action")]
        edges += [("confounder", "action")] * bool(self.confounding)
        causes = ("state", "confounder", "action")
        return edges + [(cause, to) for cause in causes for to in ("reward", "next_state")]


class InstrumentToy(_InstrumentToy, FiniteModel):
    """Xu et al.'s two-state confounded MDP, whose instrument nearly identifies its values.

    From Xu, Zhu, Shi, Luo and Song (2023), "An instrumental variable approach to confounded
    off-policy evaluation". Hidden U and D are fair coins, drawn afresh each step. The instrument Z
    is 1 with chance expit(S + D/4 - 2), and the log's action with chance expit(S + 2Z + U/4 - 2),
    where ``confounding`` scales the U/4. The reward is 10, and independently the next state is 1,
    with chance expit(S + A + U - 2). The published values are for ``horizon=math.inf``.

    U changes both the instrument's strength and the effect, so the Wald formula is not exact: it
    tends to 50.13 where the value of always treating is 50. The instrument assumption is therefore
    stated to hold only at ``confounding=0``.

    Truth is exact, by dynamic programming.
    """

    def build_tables(self) -> Tables:
        state, hidden, instrument = np.indices((2, 2, 2))
        # D acts on nothing but the instrument, so it is averaged out.
        offered = (special.expit(state - 2) + special.expit(state - 1.75)) / 2
        situations = Situations(
            state=state,
            observation=state,
            probability=np.where(instrument, offered, 1 - offered) / 2,
            columns={"confounder": hidden, "instrument": instrument},
        )
        treats = special.expit(state + 2 * instrument + self.confounding * hidden / 4 - 2)

        state, hidden, instrument, action, paid, reached = np.indices((2,) * 6)
        outcomes = Outcomes(
            situation=4 * state + 2 * hidden + instrument,
            action=action,
            probability=two_coins(special.expit(state + action + hidden - 2), paid, reached),
            next_state=reached,
            reward=10.0 * paid,
        )
        return Tables(np.full(2, 0.5), np.stack([1 - treats, treats], -1), outcomes, situations)

    def roles(self) -> dict[str, Role]:
        return dict(ROLES)


def _draw_hidden_and_instrument(state: Array, noise: int) -> None:
    state[CONFOUNDER] = coin(noise, 0, 0.5) - 0.5
    state[INSTRUMENT] = coin(noise, 1, expit(state[0] + state[1]))


class ContinuousInstrumentToy(_InstrumentToy):
    """Xu et al.'s confounded MDP with a continuous state and an instrument.

    The state's two entries start standard normal, and z is their sum. A hidden U is a fair ±½,
    drawn afresh each step. The instrument Z is 1 with chance expit(z), and the log's action with
    chance expit(z + 2Z + U), where ``confounding`` scales the U. The reward is z + 2A + 5U. The
    first entry rises by U + A - ½ and the second falls by as much, so z never changes and the state
    has no stationary law. The paper discards the first 20 steps of each episode; this does not.

    The Wald formula is exact for policies that depend on z alone, constant ones among them. For
    others it is not, since U changes the effect on the next state's distribution. The instrument
    assumption, which is about every policy, is therefore stated to hold only at ``confounding=0``.

    Always treating is best, and is worth 20 at ``horizon=math.inf``. Policies that ignore the state
    have values in closed form. Other values are Monte Carlo, free of reward noise.
    """

    def variables(self) -> dict[str, Role]:
        return {"s0": Role.OBSERVED, "s1": Role.OBSERVED, **ROLES}

    def start(self, state: Array, noise: int) -> None:
        state[0], state[1] = normal(noise, 0), normal(noise, 1)
        _draw_hidden_and_instrument(state, noise)

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array:
        states[:, INSTRUMENT] = rng.random(len(states)) < special.expit(states[:, :2].sum(axis=1))
        return states

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        pull = 2 * state[INSTRUMENT] + self.confounding * state[CONFOUNDER]
        return toss(noise, expit(state[0] + state[1] + pull))

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        reward = state[0] + state[1] + 2 * action + 5 * state[CONFOUNDER]
        move = state[CONFOUNDER] + action - 0.5
        state[0], state[1] = state[0] + move, state[1] - move
        _draw_hidden_and_instrument(state, noise)
        return reward, False

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances = policy.constant_probabilities(self.spaces)
        return None if chances is None else 2 * chances[1] * geometric_sum(gamma, horizon)

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        return 2 * geometric_sum(gamma, horizon)

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        return (state[0] + state[1] + 2) * geometric_sum(gamma, horizon - t) - 2 * (1 - action)
