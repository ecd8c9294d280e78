"""Truth by simulation, with common random numbers."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.discounting import steps_that_matter
from cdm_envs.core.errors import NotApplicable, whole_number
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.model import Model
from cdm_envs.core.noise import named_seed
from cdm_envs.core.policies import LoggingPolicy
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.engine.batch import Batch
from cdm_envs.engine.compiler import kernel
from cdm_envs.engine.episodes import chunks, run
from cdm_envs.engine.lanes import Record
from cdm_envs.truth.exact import row_maxima

_CELLS_AT_ONCE = 2_000_000
_MOST_STEPS = 1_000_000


@dataclass(frozen=True)
class Sampling:
    """How many episodes to simulate, and with which seed."""

    episodes: int | None = None
    seed: int = 0

    @classmethod
    def checked(cls, episodes: int | None, seed: int) -> "Sampling":
        count = None if episodes is None else whole_number("episodes", episodes, 2)
        return cls(count, whole_number("seed", seed, 0))

    @property
    def root(self) -> int:
        # Named, so that the truth shares no noise with a log of the same seed.
        return named_seed("truth", self.seed)

    def mean(
        self, model: Model, horizon: int, terms: Callable[[int, range], Array], kept: bool = True
    ) -> Estimate:
        """The mean of ``terms(root key, episodes)``, which gives one term an episode.

        ``kept`` is whether ``terms`` holds all of an episode's steps at once.
        """
        found = self.terms(model, horizon, terms, kept)
        return self.labelled(Estimate.mean_of(found), len(found))

    def terms(
        self, model: Model, horizon: int, terms: Callable[[int, range], Array], kept: bool = True
    ) -> Array:
        episodes = self.episodes or min(10**6, max(100, 10**7 // (horizon * model.unit_count)))
        pieces = in_pieces(model, episodes, horizon if kept else min(horizon, 4))
        return np.concatenate([terms(self.root, piece) for piece in pieces])

    @staticmethod
    def labelled(estimate: Estimate, episodes: int) -> Estimate:
        diagnostics = {"method": "Monte Carlo", "episodes": episodes}
        return dataclasses.replace(estimate, diagnostics=diagnostics)


def in_pieces(model: Model, episodes: int, steps: int) -> Iterator[range]:
    """Split episodes so that this many steps of each, and the chances of its actions, fit."""
    return chunks(model, episodes, steps + model.spaces.actions // 4, _CELLS_AT_ONCE)


def steps_of(recorded: Record) -> tuple[Array, Array]:
    """Each episode's first row, and each row's step."""
    firsts = np.cumsum(recorded.lengths) - recorded.lengths
    return firsts, np.arange(len(recorded.rewards)) - np.repeat(firsts, recorded.lengths)


def action_values(model: Model, states: Array, t: Array, gamma: float, horizon: int) -> Array:
    """Q*, ``[n, actions]``, at ``[n, variables]`` states of a model that knows it."""
    q = np.empty((len(states), model.spaces.actions))
    arguments = (np.array(states, np.float64), np.array(t, np.int64), float(gamma), horizon, q)
    kernel(model, "fill_action_values", *arguments)(*arguments)
    return q


def begun(model: Model, root: int, episodes: range, horizon: int = 1) -> Batch:
    """These episodes side by side, before their first step."""
    batch = Batch(model, len(episodes), horizon)
    batch.seed(root, np.arange(episodes.start, episodes.stop))
    batch.restart()
    return batch


def returns(
    model: Model, policy: Policy, gamma: float, horizon: int, root: int, episodes: range
) -> Array:
    """One term an episode, whose mean is the policy's value."""
    if not isinstance(policy, LoggingPolicy):
        return played_out(begun(model, root, episodes, horizon), policy, gamma)
    # The logging policy may act on what Q* averages over, which would bias the gaps from it.
    recorded = run(model, policy, root, episodes, horizon, states=False)
    firsts, t = steps_of(recorded)
    return np.add.reduceat(recorded.rewards.mean(axis=1) * gamma**t, firsts)


def played_out(batch: Batch, policy: Policy, gamma: float, first: int | None = None) -> Array:
    """One term a lane, whose mean is the value of going on with ``policy``, after the action
    ``first`` if given. No step is kept, so memory does not grow with the horizon.

    Where Q* is known, the actions' gaps from the best stand in for the noisy rewards.
    """
    model, units, totals = batch.model, batch.model.unit_count, np.zeros(len(batch.actions))
    # Until a lane ends, a slice spares gathering every array.
    rows: slice | Array = slice(None)
    memory = policy.first_memory(len(totals))
    for t in range(batch.horizon):
        shown = batch.observations[rows].copy()
        seen = Seen(model.spaces, shown, np.full(len(shown), t), memory)
        actions, _ = policy.sample(seen, batch.policy_uniforms()[rows])
        if t == 0 and first is not None:
            actions = np.full(len(shown), first)
        if model.knows_action_values:
            q = action_values(model, batch.lanes.states[rows, 0], seen.t, gamma, batch.horizon)
            totals[rows] += gamma**t * (q[np.arange(len(q)), actions] - (t and row_maxima(q)))
        batch.actions[rows] = actions
        batch.advance()
        if not model.knows_action_values:
            totals[rows] += gamma**t * batch.rewards[rows]
        going = ~batch.lanes.over.repeat(units)[rows]
        if not going.any():
            break
        if memory is not None:
            memory = policy.remember(seen, actions, batch.rewards[rows].copy())[going]
        if not going.all():
            rows = np.arange(len(totals))[rows][going]
    return totals.reshape(-1, units).mean(axis=1)


def simulated_steps(gamma: float, horizon: Any) -> int:
    """No earlier cut is safe, since common random numbers can leave no error to hide it in."""
    steps = steps_that_matter(gamma, horizon)
    if steps > _MOST_STEPS:
        raise NotApplicable(
            f"simulating this takes {steps:,} steps an episode, and the limit is {_MOST_STEPS:,}; "
            "try a shorter horizon or a smaller gamma"
        )
    return steps


def simulated_contrast(
    model: Model,
    contrast: Sequence[tuple[float, Policy]],
    gamma: float,
    horizon: Any,
    sampling: Sampling,
) -> Estimate:
    steps = simulated_steps(gamma, horizon)

    def terms(root: int, episodes: range) -> Array:
        each = [w * returns(model, policy, gamma, steps, root, episodes) for w, policy in contrast]
        return np.sum(each, axis=0)

    kept = any(isinstance(policy, LoggingPolicy) for _, policy in contrast)
    return sampling.mean(model, steps, terms, kept)


def simulated_optimum(model: Model, gamma: float, horizon: Any, sampling: Sampling) -> Estimate:
    steps = simulated_steps(gamma, horizon)

    def terms(root: int, episodes: range) -> Array:
        states = begun(model, root, episodes).lanes.states[:, 0]
        return row_maxima(action_values(model, states, np.zeros(len(states)), gamma, steps))

    return sampling.mean(model, 1, terms)


def round_sums(recorded: Record, gamma: float) -> Array:
    """``[2, episodes]`` discounted sums of the taken and the best actions' mean rewards."""
    firsts, t = steps_of(recorded)
    means = recorded.after[..., -2:].mean(axis=1)
    return np.add.reduceat(means.T * gamma**t, firsts, axis=1)


def best_of_rounds(model: Model, gamma: float, horizon: Any, sampling: Sampling) -> Estimate:
    """The value of taking each round's best action, in a model that keeps its rounds' means."""
    steps = simulated_steps(gamma, horizon)

    def terms(root: int, episodes: range) -> Array:
        return round_sums(run(model, LoggingPolicy(), root, episodes, steps, states=True), gamma)[1]

    return sampling.mean(model, steps, terms)
