"""A structural causal model: the one thing that an environment's author writes."""

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError, unknown
from cdm_envs.core.role import AFTER_THE_STEP, Role
from cdm_envs.core.spaces import ActionBox, Spaces

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from cdm_envs.core.policy import Policy
    from cdm_envs.core.question import Question


def parameter(default: Any, about: str, low: float | None = None, high: float | None = None) -> Any:
    """Declare a model's parameter, with its meaning and inclusive range."""
    return Field(default, description=about, ge=low, le=high)


Horizon = Annotated[int, Field(ge=1, le=100_000, description="Most steps in an episode.")]
Gamma = Annotated[float, Field(ge=0, le=1, description="Discount on each further step.")]
Instance = Annotated[int, Field(ge=0, description="Draws the model's coefficients.")]

ROUND_MEANS = {"mean_reward": Role.SCRATCH, "best_mean_reward": Role.SCRATCH}
"""A bandit without Q* (a box of actions, or many rounds) may end its variables with these. Its
``step`` writes there the mean reward of the action taken and that of the best, which free regret
of reward noise. No action may change what later rounds offer. On a network, their means over
the units are those of the joint action taken and of the best joint action."""


class Place(NamedTuple):
    """A slot of the state, read before or after the step. With a table, it holds an index there."""

    slot: int
    after: bool
    table: Array | None = None


class Model(BaseModel):
    """Parameters, variables and three equations: ``start``, ``behave`` and ``step``.

    The equations are scalar Python, which Numba compiles. They may read numbers and arrays from
    ``self`` (parameters and properties) and call plain functions; outside this package they may
    call methods too, and ``start`` and ``behave`` are optional (docs/own-environment.md).
    ``state`` is a float vector laid out by ``variables``, changed in place. All randomness comes
    from ``uniform(noise, slot)`` and ``normal(noise, slot)``: give each use a slot of its own, and
    a counterfactual meets the same luck.

    In a model with an ``adjacency``, ``state`` is ``[units, variables]``; actions, propensities and
    rewards have one entry a unit; and every episode runs to the horizon. An equation returns a
    vector as a view of scratch variables, such as ``state[:, 3]``.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    horizon: int = parameter(1, "Most steps in an episode.", 1, 1)
    gamma: Gamma = 1.0

    staged: ClassVar[bool] = False
    """Whether the horizon is part of the problem, so that reaching it terminates."""
    optimum_error: ClassVar[float] = 0.0
    """The most relative error in ``exact_optimum``, where it is had on a grid and is not exact."""

    def __init__(self, **parameters: Any) -> None:
        try:
            super().__init__(**parameters)
        except ValidationError as error:
            raise _parameter_error(type(self), error) from None

    # What every model states.

    def variables(self) -> dict[str, Role]:
        """The state vector's entries in order, observed ones first."""
        raise NotImplementedError

    def action_set(self) -> int | ActionBox:
        """How many actions there are, or the box that they come from."""
        return getattr(self, "actions", 2)

    def start(self, state: Array, noise: int) -> None:
        """Draw the first state. ``state`` arrives as zeros."""
        raise NotImplementedError

    def behave(self, state: Array, t: int, noise: int) -> tuple[Any, Any]:
        """The logging policy: an action and its probability (or density)."""
        raise NotImplementedError

    def step(self, state: Array, action: Any, t: int, noise: int) -> tuple[Any, bool]:
        """Move to the next state. Returns the reward, and whether the episode has terminated."""
        raise NotImplementedError

    def assumptions(self) -> frozenset[Assumption]:
        """What holds at these parameters, for logs of the model's own logging policy."""
        return frozenset()

    def graph(self) -> list[tuple[str, str]]:
        """The causal graph of one step, as (cause, effect) pairs."""
        return []

    # What some models add.

    def adjacency(self) -> "csr_array | None":
        """Under interference, who affects whom: row i lists the neighbours of unit i."""
        return None

    def policies(self) -> dict[str, Any]:
        """Policies worth evaluating here, by the names that written questions may use."""
        return {}

    def hides_propensity(self) -> bool:
        """Whether the logging policy's probabilities depend on something that is not logged."""
        hidden = self.has_behave and Role.HIDDEN in self.variables().values()
        return hidden and Assumption.UNCONFOUNDED not in self.assumptions()

    def exact_answer(self, question: "Question") -> "float | Array | None":
        """The answer to any other kind of question, where a closed form exists."""
        return None

    def exact_value(self, policy: "Policy", gamma: float, horizon: float) -> float | None:
        """The policy's value, where a closed form exists."""
        return None

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        """The optimal value, where a closed form exists."""
        return None

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        """A fourth equation, where it is known: Q*, with every later decision made at its best.

        With one stage it is the mean reward. It averages over what an agent cannot know. It frees
        Monte Carlo truth and regret of reward noise.
        """
        raise NotImplementedError

    def hidden_given(self, states: Array, rng: np.random.Generator) -> Array | None:
        """For truth at given states, where ``start`` also draws variables that are not observed.

        ``states`` is ``[n, variables]``, drawn by ``start``, with the observed variables then
        overwritten. Return it with the rest redrawn from their law given the observed ones, or as
        it is if they are independent of those. This is plain NumPy, and not an equation.
        """
        return None

    def crossed_step(
        self, state: Array, action: int, mediated: int, t: int, noise: int
    ) -> tuple[float, bool]:
        """An equation for natural effects: ``step``, but the mediators respond to the action
        ``mediated``, and all else to ``action``. With the two equal it must be ``step``."""
        raise NotImplementedError

    # Derived.

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).model_fields}

    def __getstate__(self) -> dict[Any, Any]:
        # What was derived and cached can be large, and is derived again.
        return {**super().__getstate__(), "__dict__": self.parameters()}

    @cached_property
    def spaces(self) -> Spaces:
        variables = self.variables()
        observed = tuple(name for name, role in variables.items() if role == Role.OBSERVED)
        if not observed or observed != tuple(variables)[: len(observed)]:
            raise InputError(f"{type(self).__name__}.variables must begin with the observed ones")
        actions = self.action_set()
        if isinstance(actions, ActionBox):
            return Spaces(observed, box=actions)
        return Spaces(observed, actions)

    @cached_property
    def unit_count(self) -> int:
        network = self.adjacency()
        return 1 if network is None else network.shape[0]

    @property
    def ends_at_horizon(self) -> bool:
        """Whether reaching the horizon terminates an episode; otherwise it truncates."""
        return self.staged or type(self).model_fields["horizon"].default == self.horizon == 1

    @property
    def has_behave(self) -> bool:
        """Without ``behave`` the logging policy is uniform, and so reads nothing."""
        return type(self).behave is not Model.behave

    @property
    def knows_action_values(self) -> bool:
        return type(self).optimal_action_value is not Model.optimal_action_value

    @property
    def keeps_round_means(self) -> bool:
        return list(self.variables().items())[-2:] == list(ROUND_MEANS.items())

    def roles(self) -> dict[str, Role]:
        """The role of each named variable."""
        return {name: Role(role) for name, role in self.variables().items()}

    @cached_property
    def places(self) -> dict[str, Place]:
        """Where each named variable is found."""
        variables = enumerate(self.variables().items())
        return {name: Place(slot, role in AFTER_THE_STEP) for slot, (name, role) in variables}

    def read(self, names: Collection[str], before: Array, after: Array) -> dict[str, Array]:
        """The named variables, from ``[..., variables]`` states on each side of a step."""
        found = {}
        for name, (slot, is_after, table) in self.places.items():
            if name in names:
                values = (after if is_after else before)[..., slot]
                found[name] = np.array(values) if table is None else table[values.astype(int)]
        return found

    def describe(self, observation: Array) -> str:
        """One observation in words, for rendering."""
        columns = self.spaces.columns(observation[None])
        return "  ".join(f"{name}={values[0]:.4g}" for name, values in columns.items())


def _parameter_error(model: type[Model], error: ValidationError) -> InputError:
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not first["loc"]:
        return InputError(f"{model.__name__}: {reason}")
    name = first["loc"][0]
    if first["type"] == "extra_forbidden":
        return unknown(f"{model.__name__} parameter", name, model.model_fields)
    given = " ".join(repr(first["input"]).split())[:60]
    return InputError(f"{model.__name__} cannot take {name}={given}: {reason}")
