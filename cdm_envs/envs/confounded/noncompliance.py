"""A bandit whose arms are assignments, which patients may not follow."""

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.model import Model, parameter
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.envs.coins import coin, toss
from cdm_envs.envs.confounded.bandit import MEAN_SIZE_OF_GAIN, draw_covariates, mean_reward
from cdm_envs.envs.dials import Confounding

CONFOUNDER, TREATMENT = 2, 3


def _chance_of_taking(compliance: float, assigned: float, wish: float) -> float:
    return compliance * assigned + (1 - compliance) * wish


class NonCompliance(Model):
    """The agent assigns a treatment, and the patient decides whether to take it.

    An instrument-armed bandit, after Kallus (2018). A patient takes what was assigned with chance
    ``compliance``, and otherwise what they wish. Those who are secretly unwell wish for treatment,
    so the treated do worse than the untreated although treatment helps. What was taken is logged as
    ``treatment``, and given in ``info``. The reward is 0 or 1, and the covariates act on it as in
    ``ConfoundedBandit``. The logging policy is a fair coin.

    Values are those of assignments, so an effect is that of the intention to treat. The effect of
    the treatment itself, 0.18 on average, is that divided by ``compliance``.

    The optimum and the values of policies that ignore the covariates are in closed form. Other
    values are Monte Carlo over covariates, free of reward noise.
    """

    compliance: float = parameter(0.5, "The chance that an assignment is followed.", 0, 1)
    confounding: Confounding = parameter(1.0, "How far patients' wishes follow a hidden variable.")

    def variables(self) -> dict[str, Role]:
        covariates = dict.fromkeys(("x0", "x1"), Role.OBSERVED)
        return covariates | {"confounder": Role.HIDDEN, "treatment": Role.FEEDBACK}

    def start(self, state: Array, noise: int) -> None:
        draw_covariates(state, noise, 2)
        state[CONFOUNDER] = coin(noise, 0, 0.5)

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array:
        return states

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        return toss(noise, 0.5)

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        wish = 0.5 + self.confounding * (state[CONFOUNDER] - 0.5)
        state[TREATMENT] = coin(noise, 5, _chance_of_taking(self.compliance, action, wish))
        return 1.0 * coin(noise, 6, mean_reward(state, state[TREATMENT], state[CONFOUNDER])), True

    def assumptions(self) -> frozenset[Assumption]:
        return STANDARD | {Assumption.RANDOMISED, Assumption.LINEAR}

    def graph(self) -> list[tuple[str, str]]:
        edges = [("action", "treatment")] + [("confounder", "treatment")] * bool(self.confounding)
        return edges + [(cause, "reward") for cause in self.variables()]

    def exact_value(self, policy: Policy, gamma: float, horizon: float) -> float | None:
        chances = policy.constant_probabilities(self.spaces)
        if chances is None:
            return None
        return mean_reward(np.zeros(2), _chance_of_taking(self.compliance, chances[1], 0.5), 0.5)

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        return 0.5 + self.compliance / 2 * MEAN_SIZE_OF_GAIN

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        return mean_reward(state, _chance_of_taking(self.compliance, action, 0.5), 0.5)
