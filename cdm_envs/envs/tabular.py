"""A finite MDP from the user's own tables."""

from typing import Any

import numpy as np
from scipy import sparse

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.errors import InputError
from cdm_envs.core.model import Gamma, Horizon
from cdm_envs.core.policies import as_policy
from cdm_envs.core.policy import Policy
from cdm_envs.core.spaces import Spaces
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Outcomes, Tables


class TabularMDP(FiniteModel):
    """A finite MDP given as tables. Truth is exact, by dynamic programming."""

    outcomes: np.ndarray
    """Rows of state, action, next state, probability, reward and termination."""
    initial: np.ndarray
    behaviour: np.ndarray
    horizon: Horizon = 100
    gamma: Gamma = 1.0

    def build_tables(self) -> Tables:
        state, action, following = self.outcomes[:, :3].T.astype(np.int64)
        probability, reward, terminated = self.outcomes[:, 3:].T
        outcomes = Outcomes(
            situation=state,
            action=action,
            next_state=following,
            probability=probability,
            reward=reward,
            terminated=terminated,
        )
        return Tables(self.initial, self.behaviour, outcomes)

    @property
    def _decides(self) -> Array:
        """Whether an action can be taken in each state."""
        decides = self.initial > 0
        decides[self.tables.moves.indices] = True
        return decides

    def assumptions(self) -> frozenset[Assumption]:
        explores = self.behaviour[self._decides].all()
        return STANDARD if explores else STANDARD - {Assumption.OVERLAP}

    def graph(self) -> list[tuple[str, str]]:
        rows = self.outcomes[self._decides[self.outcomes[:, 0].astype(np.int64)]]
        state, action, following, chance, reward, _ = rows.T
        paying = {"next_state": following, "action": action, "state": state}
        for name in list(paying):
            others = {other: values for other, values in paying.items() if other != name}
            if _distinct(*others.values(), reward) == _distinct(*others.values()):
                paying = others
        # A cause is idle if each of its values comes with the same table of the rest.
        moving = [
            name
            for name, own, other in (("state", state, action), ("action", action, state))
            if _distinct(other, following, chance.round(12)) * _distinct(own) != len(rows)
        ]
        edges = [("state", "action"), *((cause, "next_state") for cause in moving)]
        return edges + [(cause, "reward") for cause in paying]


def _distinct(*columns: Array) -> int:
    """How many combinations of values these columns take."""
    return len(np.unique(np.column_stack(columns), axis=0)) if columns else 1


def _numbers(name: str, table: Any) -> Any:
    """A dense array, or a sparse one in coordinate form."""
    try:
        if sparse.issparse(table):
            return sparse.coo_array(table, dtype=np.float64)
        if isinstance(table, list | tuple) and table and all(map(sparse.issparse, table)):
            if len({part.shape for part in table}) > 1:
                raise ValueError
            stacked = sparse.coo_array(sparse.vstack(table), dtype=np.float64)
            return _Stack(stacked, (len(table), *table[0].shape))
        return np.array(table, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular table of numbers") from None


class _Stack:
    """One sparse ``[a, s']`` matrix for each state."""

    def __init__(self, rows: sparse.coo_array, shape: tuple[int, ...]) -> None:
        self.rows, self.shape = rows, shape


def _by_pair(table: Any) -> sparse.csr_array:
    """``[s, a, s']`` as ``[s × a, s']``."""
    if isinstance(table, _Stack):
        return sparse.csr_array(table.rows)
    return sparse.csr_array(table.reshape((np.prod(table.shape[:-1]), table.shape[-1])))


def _size(transitions: Any) -> tuple[int, int]:
    shape = transitions.shape
    if 0 not in shape and len(shape) == 3 and shape[0] == shape[2]:
        return shape[:2]
    if 0 not in shape and sparse.issparse(transitions) and len(shape) == 2:
        actions, left = divmod(shape[0], shape[1])
        if not left:
            return shape[1], actions
    raise InputError(
        f"transitions has shape {shape}; expected (states, actions, states), "
        "or if sparse (states × actions, states)"
    )


def _rewards_at(rewards: Any, size: tuple[int, int], rows: Array, following: Array) -> Array:
    (states, actions), shape = size, rewards.shape
    if shape == size:
        return (rewards.toarray() if sparse.issparse(rewards) else rewards).ravel()[rows]
    if shape == (*size, states) or (
        sparse.issparse(rewards) and shape == (states * actions, states)
    ):
        return _by_pair(rewards)[rows, following] if len(rows) else np.zeros(0)
    raise InputError(f"rewards has shape {shape}; expected {size} or {(*size, states)}")


def _terminal_states(terminal: Any, states: int) -> Array:
    listed = np.ravel(
        [] if terminal is None else [*terminal] if type(terminal) is set else terminal
    )
    if listed.size and listed.dtype.kind not in "iu":
        raise InputError(f"terminal must list state numbers, not values of type {listed.dtype}")
    for state in listed[(listed < 0) | (listed >= states)]:
        raise InputError(f"terminal lists state {state}, but states are from 0 to {states - 1}")
    return np.isin(np.arange(states), listed)


def outcomes_of(transitions: Any, rewards: Any, terminal: Any) -> tuple[Array, tuple[int, int]]:
    """``TabularMDP.outcomes``, and the numbers of states and actions."""
    transitions = _numbers("transitions", transitions)
    states, actions = size = _size(transitions)
    ends, moves = _terminal_states(terminal, states), _by_pair(transitions).tocoo()
    kept = ~ends[moves.row // actions] & (moves.data != 0)
    rows, following = moves.row[kept], moves.col[kept]
    paid = _rewards_at(_numbers("rewards", rewards), size, rows, following)
    going = [*np.divmod(rows, actions), following, moves.data[kept], paid, ends[following]]
    # An episode that begins in a terminal state ends at once, unpaid.
    state, action = np.nonzero(np.broadcast_to(ends[:, None], size))
    resting = np.broadcast_arrays(state, action, state, 1, 0, 1)
    return np.vstack([np.column_stack(going), np.column_stack(resting)]), size


def _behaviour(policy: Any, states: int, actions: int) -> Array:
    if policy is None:
        return np.full((states, actions), 1 / actions)
    if not (isinstance(policy, Policy) or callable(policy)):
        shape = _numbers("logging_policy", policy).shape
        if shape not in ((states,), (states, actions)):
            raise InputError(f"logging_policy has shape {shape}; expected {(states, actions)}")
        if len(shape) == 2:
            return _numbers("logging_policy", policy)
    policy = as_policy(policy)
    if policy.timed or policy.has_memory:
        raise InputError("logging_policy must depend on the state alone, and have timed = False")
    return policy.table(Spaces(("state",), actions, states))


def tabular_mdp(
    outcomes: Array, size: tuple[int, int], initial: Any, logging_policy: Any, **timing: Any
) -> TabularMDP:
    """The model, with every table checked."""
    states, actions = size
    if isinstance(initial, int | np.integer) and 0 <= initial < states:
        initial = np.arange(states) == initial
    initial = _numbers("initial", initial)
    if initial.shape != (states,):
        raise InputError(
            f"initial has shape {initial.shape}; expected ({states},) probabilities, "
            f"or one state from 0 to {states - 1}"
        )
    if not len(outcomes):
        raise InputError("the probabilities for state 0, action 0 must sum to 1; they sum to 0")
    for state, action, _, _, reward, _ in outcomes[~np.isfinite(outcomes[:, 4])]:
        raise InputError(f"the reward for state {state:.0f}, action {action:.0f} is {reward}")
    outcomes[:, 3] = _rescaled(outcomes[:, 3], outcomes[:, 0] * actions + outcomes[:, 1])
    initial = initial.toarray() if sparse.issparse(initial) else initial
    behaviour = _behaviour(logging_policy, states, actions)
    model = TabularMDP(
        outcomes=outcomes,
        initial=_rescaled(initial, np.zeros(states)),
        behaviour=_rescaled(behaviour.ravel(), np.arange(states).repeat(actions)).reshape(size),
        **timing,
    )
    _ = model.tables
    return model


def _rescaled(chances: Array, rows: Array) -> Array:
    """Undo the rounding of single precision, and leave larger faults to be refused."""
    rows = rows.astype(np.int64)
    totals = np.bincount(rows, chances)[rows]
    return chances / np.where(abs(totals - 1) < 1e-6, totals, 1)
