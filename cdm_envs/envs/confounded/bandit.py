"""One decision, confounded, with every route to the truth that its log can offer."""

from typing import Literal

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.effects import EffectOnTreated
from cdm_envs.core.model import parameter
from cdm_envs.core.noise import normal, uniform
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Question
from cdm_envs.core.role import Role
from cdm_envs.envs.coins import coin, toss
from cdm_envs.envs.confounded.additive import AdditiveModel
from cdm_envs.envs.confounded.routes import (
    BYPASS,
    CONFOUNDER,
    INSTRUMENT,
    UPTAKE,
    Switch,
    chance_of_treating,
    draw_situation,
    logged_as,
    mediate,
)

EXPERIMENT, SURROGATE = -7, -6
# At their extremes these take the chance of success to 0 and 1, and no further.
RISK, GAIN, RESPONSE, HARM, BLUR = 0.03, 0.18, 0.3, 0.2, 0.03
MEAN_SIZE_OF_GAIN = (GAIN**2 + RESPONSE**2) / (2 * RESPONSE)
"""E |GAIN + RESPONSE × x1|."""


def draw_covariates(state: Array, noise: int, features: int) -> None:
    for j in range(features):
        state[j] = 2 * uniform(noise, 16 + j) - 1


def lift(x: Array, acting: float) -> float:
    """What treatment adds to the mean reward, measured from midway."""
    return (acting - 0.5) * (GAIN + RESPONSE * x[1])


def mean_reward(x: Array, acting: float, confounder: float) -> float:
    return 0.5 - RISK * x[0] + lift(x, acting) - HARM * (2 * confounder - 1)


def mean_acting(treated: float) -> float:
    """The chance that the effect is carried, given the chance of treatment."""
    return 0.5 + UPTAKE * (treated - 0.5)


class ConfoundedBandit(AdditiveModel):
    """One decision: treatment helps most patients, but goes to those who are secretly unwell.

    The covariates are uniform from -1 to 1. ``x0`` lowers the reward and draws treatment, ``x1``
    raises the effect, which is negative below -0.6, and any others are noise. Action 1 treats. It
    makes a binary *mediator* likely, which raises a short-term *surrogate*, which is the mean of
    the reward. A hidden binary *confounder* lowers the surrogate and draws treatment, so that at
    ``confounding=1`` an average effect of 0.108 looks negative, even given the covariates. Rewards
    are continuous, or 0 and 1 with the same means, so that Manski's and Balke and Pearl's bounds
    apply. ``odds_ratio_bound`` gives the confounder's strength, for sensitivity analyses.

    The log offers five ways to the truth. Each can be ``"valid"``, ``"invalid"`` or ``"off"``, and
    no choice changes any true value of a policy that an agent could follow.

    - ``instrument``: the treatment assigned by a fair coin. The action is the treatment taken.
      Many do not comply, but none defies, and compliers have the average effect. If invalid, the
      coin leans towards the confounder, in proportion to ``confounding``.
    - ``mediator``: if invalid, three quarters of the action's effect go round it.
    - ``proxies``: two binary readings of the confounder with independent errors. If invalid, the
      outcome proxy is often a copy of the action proxy.
    - ``experiment``: marks a random few rows in which a fair coin chose the action. If invalid, up
      to three quarters of those, in proportion to ``confounding``, choose as the other rows do.
    - ``surrogate``: with the experiment's actions and surrogates, and the other rows' surrogates
      and rewards, it gives the effect. If invalid, three quarters of the effect go round it.

    The optimum and the values and effects of policies that ignore the covariates are in closed
    form. Other values are Monte Carlo over covariates, free of reward noise.
    """

    features: int = parameter(3, "Number of covariates.", 2, 1000)
    reward: Literal["continuous", "binary"] = parameter("continuous", "The kind of reward.")
    experiment: Switch = parameter("valid", "The randomised rows: valid, invalid or off.")
    experiment_share: float = parameter(0.1, "The share of rows in the experiment.", 0.001, 0.9)
    surrogate: Switch = parameter("valid", "The logged surrogate: valid, invalid or off.")
    noise: float = parameter(0.1, "Standard deviation of a continuous reward's own noise.", 0, 1000)

    response = RESPONSE

    @property
    def binary(self) -> bool:
        return self.reward == "binary"

    @property
    def enrolled(self) -> float:
        return self.experiment_share * (self.experiment != "off")

    @property
    def subverted(self) -> float:
        """The chance that a row of the experiment is not randomised after all."""
        return 0.75 * self.confounding * (self.experiment == "invalid")

    @property
    def missed(self) -> float:
        """The share of the effect that the surrogate does not show."""
        return BYPASS * (self.surrogate == "invalid")

    @property
    def odds_ratio_bound(self) -> float:
        """The least Γ of Tan's (2006) marginal sensitivity model that holds given the covariates,
        in the whole log, with the experiment's rows among the rest."""
        if not self.enrolled:
            return super().odds_ratio_bound
        return self.assignment.odds_ratio(1 - self.enrolled * (1 - self.subverted))

    def variables(self) -> dict[str, Role]:
        return {
            **{f"x{j}": Role.OBSERVED for j in range(self.features)},
            "experiment": logged_as(Role.EXPERIMENT, self.experiment),
            "surrogate": logged_as(Role.SURROGATE, self.surrogate),
            **self.route_variables(),
        }

    def start(self, state: Array, noise: int) -> None:
        draw_covariates(state, noise, self.features)
        draw_situation(state, noise, self.assignment.lean, self.copied)
        state[EXPERIMENT] = coin(noise, 8, self.enrolled)

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        chance = chance_of_treating(self.assignment, state[CONFOUNDER], state[INSTRUMENT], state[0])
        return toss(noise, 0.5 + self.subverted * (chance - 0.5) if state[EXPERIMENT] else chance)

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        acting = mediate(state, action, noise, self.bypass)
        mean = mean_reward(state, acting, state[CONFOUNDER]) + BLUR * (2 * uniform(noise, 8) - 1)
        state[SURROGATE] = mean - self.missed * lift(state, acting)
        if self.binary:
            return 1.0 * coin(noise, 9, mean), True
        return mean + self.noise * normal(noise, 0), True

    def holds(self) -> dict[Assumption, bool]:
        spoilt = self.subverted > 0 and self.overlap < 0.5
        return super().holds() | {
            Assumption.LINEAR: True,
            Assumption.NO_SELECTION_ON_GAIN: True,
            Assumption.EXPERIMENT: self.experiment != "off" and not spoilt,
            Assumption.SURROGATE: self.surrogate == "valid",
        }

    def graph(self) -> list[tuple[str, str]]:
        causes = ["x0", "x1", "confounder", *self.carriers()]
        edges = self.route_edges("x0", *["experiment"] * (self.experiment != "off"))
        if self.surrogate == "off":
            return edges + [(cause, "reward") for cause in causes]
        edges += [(cause, "surrogate") for cause in causes] + [("surrogate", "reward")]
        return edges + [(cause, "reward") for cause in ("x1", *self.carriers()) if self.missed]

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances = policy.constant_probabilities(self.spaces)
        return None if chances is None else mean_reward(np.zeros(2), mean_acting(chances[1]), 0.5)

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        return 0.5 + UPTAKE / 2 * MEAN_SIZE_OF_GAIN

    def exact_answer(self, question: Question) -> float | Array | None:
        if isinstance(question, EffectOnTreated):
            # Only x1 modifies the effect, and it has no say in who is treated.
            return self.constant_effect(question.policy, question.baseline, question)
        return super().exact_answer(question)

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        return mean_reward(state, mean_acting(action), 0.5)
