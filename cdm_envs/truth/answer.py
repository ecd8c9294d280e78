"""Sends each kind of question to the best way of answering it.

A new kind's truth is a file in this package with a function under ``@answer.register``.
"""

import dataclasses
import importlib
import pkgutil
from functools import singledispatch
from typing import Any

from cdm_envs.core.assumption import Assumption
from cdm_envs.core.discounting import steps_that_matter
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.model import Model
from cdm_envs.core.planning import require_affordable
from cdm_envs.core.policies import LoggingPolicy
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Effect, OptimalValue, Question, Value
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.interfaces.registration import model_of
from cdm_envs.truth import beliefs, exact
from cdm_envs.truth.monte_carlo import (
    Sampling,
    best_of_rounds,
    simulated_contrast,
    simulated_optimum,
)
from cdm_envs.truth.written import as_question


def true_answer(env: Any, question: Any, episodes: int | None, seed: int) -> Estimate:
    model = model_of(env)
    question = as_question(question, model)
    if type(question) not in answer.registry:
        _load_every_kind()
    sampling, solved = Sampling.checked(episodes, seed), model.exact_answer(question)
    found = answer(question, model, sampling) if solved is None else Estimate.solved(solved)
    if isinstance(model, FiniteModel) and found.diagnostics.get("method") == "Monte Carlo":
        found.diagnostics["not exact"] = "too large to solve: states, steps or the policy's memory"
    return dataclasses.replace(found, question=repr(question))


def _load_every_kind() -> None:
    for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
        importlib.import_module(f"{__package__}.{module.name}")


@singledispatch
def answer(question: Question, model: Model, sampling: Sampling) -> Estimate:
    raise NotApplicable(f"the truth of {question!r} is not known for {type(model).__name__}")


@answer.register
def _(question: Value | Effect, model: Model, sampling: Sampling) -> Estimate:
    gamma, horizon = question.timing(model)
    total = 0.0
    for weight, policy in question.contrast():
        value = solved_value(model, policy, gamma, horizon)
        if value is None:
            return simulated_contrast(model, question.contrast(), gamma, horizon, sampling)
        total += weight * value
    return Estimate.solved(total)


def solved_value(model: Model, policy: Policy, gamma: float, horizon: Any) -> float | None:
    """A policy's exact value, if it can be had."""
    if isinstance(model, FiniteModel):
        return exact.policy_value(model, policy, gamma, horizon)
    return None if isinstance(policy, LoggingPolicy) else model.exact_value(policy, gamma, horizon)


@answer.register
def _(question: OptimalValue, model: Model, sampling: Sampling) -> Estimate:
    gamma, horizon = question.timing(model)
    value = model.exact_optimum(gamma, horizon)
    if value is not None:
        error = abs(value) * model.optimum_error
        if not error:
            return Estimate.solved(value)
        within = (value - error, value + error)
        return Estimate(value, error / 2, within, diagnostics={"method": "quadrature"})
    if isinstance(model, FiniteModel):
        if exact.observation_is_enough(model.tables):
            return Estimate.solved(
                exact.Planner.of_observations(model.tables).optimum(gamma, horizon)
            )
        require_affordable(10 * steps_that_matter(gamma, horizon), model.tables.moves.nnz)
        return beliefs.optimal_value(model.tables, gamma, horizon)
    if model.knows_action_values:
        return simulated_optimum(model, gamma, horizon, sampling)
    # Unless the observation sums up the history, a round's best action may be beyond any agent.
    if model.keeps_round_means and Assumption.MARKOV in model.assumptions():
        return best_of_rounds(model, gamma, horizon, sampling)
    raise NotApplicable(f"the optimal value of {type(model).__name__} is not known")
