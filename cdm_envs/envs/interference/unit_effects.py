"""What the networked models share for direct, spillover and total effects."""

from collections.abc import Callable

from cdm_envs.core.policy import Policy
from cdm_envs.core.question import Question
from cdm_envs.core.spillover import Coverage, UnitEffect


def high_and_low() -> dict[str, Coverage]:
    """The two coverages that every networked model names, for written questions."""
    return {"high": Coverage(0.7), "low": Coverage(0.3)}


def sum_of_arms(question: Question, value: Callable[[Policy, int], float | None]) -> float | None:
    """A direct, spillover or total effect, if ``value(others' policy, own action)`` is known."""
    if not isinstance(question, UnitEffect):
        return None
    total = 0.0
    for weight, own, others in question.arms():
        if (found := value(others, own)) is None:
            return None
        total += weight * found
    return total
