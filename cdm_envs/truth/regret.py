"""Regret from the truth, not from noisy rewards."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.model import Model
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import OptimalValue
from cdm_envs.engine.episodes import run
from cdm_envs.engine.lanes import Record
from cdm_envs.envs.finite import SITUATION, FiniteModel
from cdm_envs.truth.answer import answer, solved_value
from cdm_envs.truth.exact import Planner, observation_is_enough, row_maxima
from cdm_envs.truth.monte_carlo import (
    Sampling,
    action_values,
    best_of_rounds,
    round_sums,
    simulated_contrast,
    steps_of,
)

_STEPS_A_POLICY = 100_000


def _shortfall(recorded: Record, q: Array, firsts: Array, discounts: Array) -> Array:
    """Each episode's discounted sum of its actions' gaps from the best."""
    gaps = row_maxima(q) - q[np.arange(len(q)), recorded.actions[:, 0, 0]]
    return np.add.reduceat(gaps * discounts, firsts)


class Regret:
    """Scores against one model's optimum, under its own discount and horizon.

    An episode's regret is the discounted sum of its actions' gaps from the best. By the
    performance-difference lemma (Kakade and Langford, 2002) its mean is the optimal value less
    the value of the policy that played. In a bandit that draws a hidden task each episode, the
    best action is the task's, so the optimum is that of an agent who is told the task.
    """

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def optimum(self) -> float:
        model = self.model
        if model.keeps_round_means and model.exact_optimum(model.gamma, model.horizon) is None:
            return best_of_rounds(model, model.gamma, model.horizon, Sampling()).value
        found = answer(OptimalValue(), model, Sampling())
        if found.bounds:
            raise NotApplicable("regret needs the optimal value, and only bounds on it are known")
        return found.value

    @cached_property
    def _finite_action_values(self) -> tuple[Callable[[Array, Array], Array], float]:
        """Q* as a function of situations and steps, and the optimum that goes with it."""
        model = self.model
        assert isinstance(model, FiniteModel)
        enough = observation_is_enough(model.tables)
        planner = (Planner.of_observations if enough else Planner.of_situations)(model.tables)
        timing = model.gamma, model.horizon
        return planner.lookup(*timing), self.optimum if enough else planner.optimum(*timing)

    def of_episodes(self, recorded: Record) -> Array:
        """The regret of each episode, which must have been recorded with its states."""
        model, states, (firsts, t) = self.model, recorded.before[:, 0], steps_of(recorded)
        if isinstance(model, FiniteModel):
            lookup, informed = self._finite_action_values
            q = lookup(states[:, SITUATION].astype(np.int64), t)
            # With a hidden state, part of each gap is beyond any agent's reach.
            return _shortfall(recorded, q, firsts, model.gamma**t) - (informed - self.optimum)
        if model.keeps_round_means:
            taken, best = round_sums(recorded, model.gamma)
            return best - taken
        if not model.knows_action_values:
            raise NotApplicable(
                f"regret needs optimal action values, which {type(model).__name__} does not know"
            )
        q = action_values(model, states, t, model.gamma, model.horizon)
        return _shortfall(recorded, q, firsts, model.gamma**t)

    def of_policy(self, policy: Policy, seed: int = 0) -> float:
        """The optimal value less the policy's. ``seed`` draws the noise, if it is simulated."""
        model = self.model
        value = solved_value(model, policy, model.gamma, model.horizon)
        if value is not None:
            return self.optimum - value
        sampling = Sampling(max(20, _STEPS_A_POLICY // (model.horizon * model.unit_count)), seed)
        if not (model.knows_action_values or model.keeps_round_means):
            found = simulated_contrast(model, [(1, policy)], model.gamma, model.horizon, sampling)
            return self.optimum - found.value

        def terms(root: int, episodes: range) -> Array:
            return self.of_episodes(run(model, policy, root, episodes, model.horizon, states=True))

        return sampling.mean(model, model.horizon, terms).value
