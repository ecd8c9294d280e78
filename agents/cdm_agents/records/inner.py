"""What methods that build on other estimators, or on fixed policies, share."""

from typing import Any

from cdm_envs.core.arrays import Array
from cdm_envs.core.catalogue import method
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.log import Log
from cdm_envs.core.policy import Policy


def as_estimator(given: Any) -> Any:
    """An estimator, from itself or its registered name."""
    built = method(given) if isinstance(given, str) else given
    if isinstance(built, type) or not hasattr(built, "estimate"):
        raise InputError(f"estimator must be an estimator or the name of one, not {given!r}")
    return built


def fixed_chances(policy: Policy, log: Log, user: object) -> Array:
    """The probabilities of a policy that ignores what it sees."""
    chances = policy.constant_probabilities(log.spaces)
    if chances is None:
        raise NotApplicable(
            f"{type(user).__name__} needs policies that ignore the observation, not {policy!r}"
        )
    return chances
