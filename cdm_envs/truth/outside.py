"""Monte Carlo truth for an environment that can only be reset and stepped."""

import dataclasses
import math
from typing import Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.model import Model
from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Effect, Value
from cdm_envs.data.outside import Outside, opened
from cdm_envs.truth.monte_carlo import Sampling, simulated_steps
from cdm_envs.truth.written import as_question

_STEPS = 100_000


def simulated_answer(env: Any, question: Any, episodes: int | None, seed: int) -> Estimate:
    """Every policy meets the same seeds, and draws its actions from the same uniform numbers."""
    with opened(env) as outside:
        question = as_question(question, Model() if outside.model is None else outside.model)
        if not isinstance(question, Value | Effect):
            raise NotApplicable(
                f"only Value and Effect can be simulated, and no model describes {outside.env}; "
                "if it is a cdm environment under a wrapper, env.unwrapped has one"
            )
        sampling, size = Sampling.checked(episodes, seed), outside.limit * outside.units
        count = sampling.episodes or int(np.clip(_STEPS / size, 1000, 10_000))
        terms = sum(
            weight * _returns(outside, question, policy, sampling.root, count)
            for weight, policy in question.contrast()
        )
    found = sampling.labelled(Estimate.mean_of(np.asarray(terms)), count)
    return dataclasses.replace(found, question=repr(question))


def _returns(
    outside: Outside, question: Value | Effect, policy: Policy, root: int, episodes: int
) -> Array:
    gamma = outside.gamma if question.gamma is None else question.gamma
    asked = question.horizon
    if asked == math.inf and gamma < 1:
        asked = simulated_steps(gamma, asked)
    # Among several agents, cutting one short would change what the others meet.
    cut = asked if asked and outside.units == 1 else math.inf
    returns = np.zeros(episodes)
    for episode, trajectories in enumerate(outside.play(policy, root, episodes, cut)):
        for each in trajectories:
            steps = len(each.rewards)
            if asked and each.truncated and steps < asked:
                raise NotApplicable(
                    f"the environment cuts episodes at step {steps}, short of the question's "
                    f"horizon of {question.horizon}; give it a longer time limit"
                )
            counted = int(min(steps, asked or steps))
            returns[episode] += each.rewards[:counted] @ gamma ** np.arange(counted, dtype=float)
    return returns / outside.units
