"""Parameters that mean the same in every environment that has them."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import parameter
from cdm_envs.envs.closed_forms import geometric_sum

_OVERLAP = "Smallest probability that the logging policy gives an action"

Overlap = Annotated[float, Field(ge=0, le=0.5, description=f"{_OVERLAP}.")]
Confounding = Annotated[
    float, Field(ge=0, le=1, description="How far the logging policy follows a hidden variable.")
]
Memory = Annotated[
    float, Field(ge=0, le=1, description="How far what happens next depends on an earlier state.")
]
Interference = Annotated[
    float, Field(ge=0, le=1, description="How far a unit's outcome depends on others' actions.")
]
Drift = Annotated[
    float, Field(ge=0, le=1, description="How far the model changes over an episode's steps.")
]
ChangePoint = Annotated[
    int,
    Field(ge=0, description="The step at which all of the drift arrives; 0 makes it gradual."),
]


def optional_overlap(unset: str) -> Any:
    """Declares an ``overlap`` whose default, which ``unset`` describes, depends on the rest."""
    return parameter(None, f"{_OVERLAP}; {unset} if unset.", 0, 0.5)


def overlap_among(actions: int, default: float) -> Any:
    """Declares an ``overlap`` for a fixed number of actions."""
    return parameter(default, f"{_OVERLAP}.", 0, 1 / actions)


def drift_at(t: Any, drift: float, change_point: int, horizon: int) -> Any:
    """How far the drift has gone at step ``t``, a number or an array. Equations may call it.

    It is 0 at the first step, and ``drift`` from the change point on. Gradual drift gets there at
    the last step of the model's own horizon, and stays there if a question looks further.
    """
    if change_point:
        return drift * (t >= change_point)
    return drift * np.minimum(t / max(horizon - 1, 1), 1.0)


def drift_phases(model: Any, gamma: float, horizon: float) -> tuple[Array, Array]:
    """Each extent of the model's drift that a question meets, and its steps' discounted count."""
    steps = np.arange(min(horizon, model.horizon))
    counts = float(gamma) ** steps
    counts[-1] *= geometric_sum(gamma, horizon - len(steps) + 1)
    drifted = drift_at(steps, model.drift, model.change_point, model.horizon)
    extents, phase = np.unique(drifted, return_inverse=True)
    return extents, np.bincount(phase, counts)


def check_change_point(change_point: int, horizon: int) -> None:
    if change_point >= horizon:
        raise InputError(f"change_point={change_point} must come before the horizon, {horizon}")


def mdp_assumptions(
    overlap: float, actions: int, horizon: int, memory: float = 0, drift: float = 0
) -> frozenset[Assumption]:
    """What holds at these dials, where the logging policy sees only the observation."""
    holds = dict.fromkeys(STANDARD, True) | {
        Assumption.OVERLAP: overlap > 0,
        Assumption.MARKOV: memory == 0,
        Assumption.STATIONARY: drift == 0,
        Assumption.RANDOMISED: horizon == 1 and overlap * actions > 1 - 1e-12,
    }
    return frozenset(assumption for assumption, true in holds.items() if true)


def mdp_graph(memory: float = 0, drift: float = 0) -> list[tuple[str, str]]:
    """The graph of a step whose logging policy sees the state."""
    causes = ["state", "action", *["previous_state"] * (memory > 0), *["t"] * (drift > 0)]
    edges = [("state", "action"), *[("previous_state", "state")] * (memory > 0)]
    return edges + [(cause, to) for cause in causes for to in ("reward", "next_state")]


def checked_overlap(overlap: float, actions: int) -> float:
    if overlap * actions > 1 + 1e-12:
        raise InputError(
            f"overlap={overlap} is more than 1/{actions}, the most for {actions} actions"
        )
    return overlap


def with_overlap(probabilities: Array, overlap: float) -> Array:
    """Mix a policy with the uniform one, so that no action has less than ``overlap``."""
    actions = probabilities.shape[-1]
    return overlap + max(0, 1 - actions * checked_overlap(overlap, actions)) * probabilities
