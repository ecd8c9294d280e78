"""What a variable is to the analyst."""

from collections.abc import Mapping
from enum import StrEnum


class Role(StrEnum):
    """Decides who sees a variable, and whether it is read before or after the step."""

    OBSERVED = "observed"
    """Seen by agents and policies."""
    HIDDEN = "hidden"
    """Shown only with ``reveal=True``."""
    SCRATCH = "scratch"
    """Working space for the equations; never shown."""
    COVARIATE = "covariate"
    """Logged before the action, but not seen by agents."""
    INSTRUMENT = "instrument"
    EXPERIMENT = "experiment"
    """1 in the rows of a randomised experiment, and 0 in the observational ones."""
    ACTION_PROXY = "action_proxy"
    OUTCOME_PROXY = "outcome_proxy"
    MEDIATOR = "mediator"
    SURROGATE = "surrogate"
    FEEDBACK = "feedback"
    """Logged after the action, and given to online agents in ``info``."""
    DROPOUT = "dropout"
    """1 on the last row of a trajectory that went on unrecorded, and 0 elsewhere."""
    REPLICATE = "replicate"
    """``x_replicate`` is a second reading of ``x``, with an error of its own."""
    VALIDATION = "validation"
    """``x_true`` is ``x`` without error where that is known, and NaN elsewhere."""


AFTER_THE_STEP = frozenset({Role.MEDIATOR, Role.SURROGATE, Role.FEEDBACK})
LOGGED_ROLES = tuple(role for role in Role if role not in (Role.OBSERVED, Role.SCRATCH))


def by_role(roles: Mapping[str, Role]) -> dict[Role, tuple[str, ...]]:
    """The names that have each role, as a log keeps them."""
    return {role: tuple(name for name in roles if roles[name] == role) for role in roles.values()}
