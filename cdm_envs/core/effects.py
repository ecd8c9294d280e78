"""Questions about parts of an effect: where it falls, on whom, and by which path."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cdm_envs.core.arrays import Array, read_only
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.observations import read_observations
from cdm_envs.core.policies import Always
from cdm_envs.core.question import Question
from cdm_envs.core.spaces import Spaces


def _always(action: int) -> Any:
    return field(default_factory=lambda: Always(action))


class AtStates(Question):
    """A question with an answer for each of ``states``: a batch of first observations, or a table
    of them by column name. Where states are finite, ``None`` stands for all of them."""

    states: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.states is not None and not hasattr(self.states, "columns"):
            object.__setattr__(self, "states", read_only(_batch(self.states)))

    def observations(self, spaces: Spaces) -> Array:
        """``states`` as a checked batch of observations of these spaces."""
        given, names = self.states, spaces.observed
        if given is None:
            if spaces.states is None:
                raise NotApplicable(f"{type(self).__name__} needs states=, as they are not finite")
            return np.arange(spaces.states)
        if hasattr(given, "columns"):
            if not len(given):
                raise InputError("states has no rows")
        elif given.shape[1:] == (len(names),) or (given.ndim, len(names)) == (1, 1):
            given = given.reshape(-1, *spaces.observation_shape)
        else:
            raise InputError(f"states should have shape (n, {len(names)}), not {given.shape}")
        try:
            return read_observations(spaces, given)[0]
        except InputError as error:
            raise InputError(f"in states: {error}") from None


def _batch(states: Any) -> Array:
    try:
        batch = np.array(states)
    except ValueError:
        raise InputError("the rows of states must be of one length") from None
    if not (batch.ndim and batch.size and batch.dtype.kind in "biuf" and np.isfinite(batch).all()):
        raise InputError("states must be a batch of observations: finite numbers, one row each")
    return batch


@dataclass(frozen=True, repr=False, eq=False)
class StateValues(AtStates):
    """The value of ``policy``, or with none the optimal value, given each first observation."""

    policy: Any = None
    states: Any = None
    gamma: float | None = None
    horizon: float | None = None


@dataclass(frozen=True, repr=False, eq=False)
class ActionValues(AtStates):
    """``[states, actions]`` values of each first action, then ``policy`` or with none the best."""

    policy: Any = None
    states: Any = None
    gamma: float | None = None
    horizon: float | None = None


@dataclass(frozen=True, repr=False, eq=False)
class ConditionalEffect(AtStates):
    """The effect given each of these first observations. The answer has one entry for each."""

    policy: Any
    baseline: Any
    states: Any
    gamma: float | None = None
    horizon: float | None = None


@dataclass(frozen=True, repr=False)
class EffectOnTreated(Question):
    """The effect among those to whom the logging policy gave ``policy``'s action."""

    policy: Any = _always(1)
    baseline: Any = _always(0)


@dataclass(frozen=True, repr=False)
class NaturalDirectEffect(Question):
    """The effect with the mediators held at what they would have been under ``baseline``.

    Over time, at every step ``policy`` acts while the mediators respond to the action that
    ``baseline`` would take in the state reached.
    """

    policy: Any = _always(1)
    baseline: Any = _always(0)
    gamma: float | None = None
    horizon: float | None = None


@dataclass(frozen=True, repr=False)
class NaturalIndirectEffect(Question):
    """The rest of the effect: that of moving the mediators, with the action held at ``policy``."""

    policy: Any = _always(1)
    baseline: Any = _always(0)
    gamma: float | None = None
    horizon: float | None = None
