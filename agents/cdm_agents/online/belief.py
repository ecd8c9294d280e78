"""Acting on a belief about a hidden state, in a model that the agent learns for itself."""

import math
from dataclasses import dataclass, fields

import numpy as np

from cdm_agents.online.exploration import greedy, with_floor
from cdm_agents.online.hidden_model import HiddenModel, baum_welch, point_based_plan
from cdm_agents.online.options import at_most, number, number_or_none
from cdm_agents.tabular.model_based import lookahead
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import whole_number
from cdm_envs.core.method import FINITE_ACTIONS, FINITE_STATES, Agent, Need, Task, Transition
from cdm_envs.core.policy import Policy, Seen

_BANDS = 4
"""Rewards inform beliefs by their band. Each band is two payoffs: going on, and terminating."""
_POINTS = 32
_FIRST_FIT, _GROWTH = 50, 2
_GUESSES, _TRIAL_ITERATIONS, _ITERATIONS, _TRIAL_ROWS = 6, 25, 60, 5000


@dataclass(repr=False, eq=False)
class BeliefPolicy(Policy):
    """Filters a belief through a learned model, and takes the best action for it.

    Its memory is the belief before the present observation, then the last action. Every array has
    one entry for each of several runs. As a policy it follows the first.
    """

    edges: Array
    payoffs: Array
    moves: Array
    shows: Array
    plan: Array

    def __post_init__(self) -> None:
        self.timed = self.plan.shape[1] > 1

    def first_memory(self, n: int, run: Array | int = 0) -> Array:
        memory = np.full((n, self.moves.shape[-1] + 1), -1.0)
        memory[:, :-1] = self.moves[run, -1, 0]
        return memory

    def _beliefs(self, seen: Seen, run: Array | int) -> Array:
        last = seen.memory[:, -1].astype(np.int64)
        beliefs = seen.memory[:, :-1] * self.shows[run, last, :, seen.observations]
        return beliefs / beliefs.sum(axis=1, keepdims=True)

    def decide(self, seen: Seen, run: Array | int = 0) -> Array:
        vectors = self.plan[run, np.minimum(seen.t, self.plan.shape[1] - 1) if self.timed else 0]
        worth = np.einsum("...paz,...z->...pa", vectors, self._beliefs(seen, run))
        return greedy(worth.max(axis=1))

    def remember(self, seen: Seen, actions: Array, rewards: Array, run: Array | int = 0) -> Array:
        payoff = 2 * (rewards[:, None] > self.edges[run]).sum(axis=1)
        beliefs = self._beliefs(seen, run) * self.payoffs[run, actions, :, payoff]
        beliefs = (beliefs[:, :, None] * self.moves[run, actions]).sum(axis=1)
        return np.column_stack([beliefs / beliefs.sum(axis=1, keepdims=True), actions])


@dataclass(kw_only=True)
class BeliefAgent(Agent):
    """Learns a model with a hidden state from its own history, and acts on its belief in it.

    It sees only observations and rewards. The model is fitted by Baum-Welch, as in Chrisman
    (1992) but with a fixed number of ``hidden_states``: by default as many as there are
    observations, and at least 2. Rewards inform beliefs through four bands. The fit can stop at a
    local optimum, so the last model competes with six fresh starts. The plan is point-based value
    iteration (Pineau, Gordon and Thrun, 2003) at beliefs that it has held. Its policy has memory.

    It plays at random for 50 episodes, and refits whenever its history has doubled. Left unset,
    ``epsilon`` is 50/episodes. Stages and truncation are as in ``q-learning``.
    """

    hidden_states: int | None = None
    epsilon: float | None = None

    needs = (
        FINITE_ACTIONS,
        FINITE_STATES,
        Need("a single unit", lambda task: task.units == 1),
        at_most(20, "the observations", lambda task: task.spaces.states or 0),
        at_most(20, "the actions", lambda task: task.spaces.actions),
        at_most(1000, "the steps planned for", lookahead),
    )
    assumes = frozenset({Assumption.STATIONARY})

    def __post_init__(self) -> None:
        if self.hidden_states is not None:
            self.hidden_states = whole_number("hidden_states", self.hidden_states, 1)
            number("hidden_states", self.hidden_states, 50)
        self.epsilon = number_or_none("epsilon", self.epsilon, 1)

    def start(self, task: Task) -> None:
        observations, actions = task.spaces.states or 0, task.spaces.actions
        states = self.hidden_states or max(observations, 2)
        self.task, self.sizes = task, (actions, states, 2 * _BANDS, observations)
        self.runs, self.played = np.arange(task.runs), np.zeros(task.runs, np.int64)
        self.due = np.full(task.runs, _FIRST_FIT)
        by_state = (task.runs, actions + 1, states)
        self.learned = BeliefPolicy(
            edges=np.zeros((task.runs, _BANDS - 1)),
            payoffs=np.ones((*by_state, 2 * _BANDS)),
            moves=np.ones((*by_state, states)),
            shows=np.ones((*by_state, observations)),
            plan=np.zeros((task.runs, task.stages, _POINTS, actions, states)),
        )
        self.memory = self.learned.first_memory(task.runs, self.runs)
        self.history: list[Array] = []

    def act(self, seen: Seen) -> Array:
        opening = self.learned.first_memory(len(seen), self.runs)
        self.memory = np.where(seen.t[:, None] == 0, opening, self.memory)
        best = self.learned.decide(
            Seen(seen.spaces, seen.observations, seen.t, self.memory), self.runs
        )
        fading = _FIRST_FIT / np.maximum(self.played[:, None], _FIRST_FIT)
        epsilon = fading if self.epsilon is None else self.epsilon
        return with_floor(best, epsilon)

    def update(self, step: Transition) -> None:
        seen = Seen(self.task.spaces, step.observations, step.t, self.memory)
        self.memory = self.learned.remember(seen, step.actions, step.rewards, self.runs)
        # The end of the last stage says nothing of what the same step does at an earlier one.
        ended = step.terminated & ~(self.task.staged & (step.t + 1 == self.task.horizon))
        parts = step.t, step.observations, step.actions, step.rewards, step.next_observations, ended
        self.history.append(np.array(parts, np.float64))
        self.played += step.terminated | step.truncated
        for run in np.flatnonzero(self.played == self.due).tolist():
            self.due[run] *= _GROWTH
            fitted = self.policy(run)
            for part in fields(fitted):
                getattr(self.learned, part.name)[run] = getattr(fitted, part.name)[0]

    def policy(self, run: int = 0) -> BeliefPolicy:
        task, learned = self.task, self.learned
        rng = np.random.default_rng([task.seeds[run], len(self.history)])
        steps = np.array([each[:, run] for each in self.history])
        t, observations, actions, _, following, ended = steps.T.astype(np.int64)
        rewards, (firsts,) = steps[:, 3], np.nonzero(t == 0)
        edges = _edges(rewards)
        payoffs = 2 * (rewards[:, None] > edges).sum(axis=1) + ended
        openings = np.broadcast_arrays(task.spaces.actions, 0, observations[firsts])
        history = np.insert(
            np.column_stack([actions, payoffs, following]), firsts, np.column_stack(openings), 0
        )

        starts = [HiddenModel.guess(rng, *self.sizes) for _ in range(_GUESSES)]
        if self.due[run] > _FIRST_FIT * _GROWTH:
            starts.append(HiddenModel(learned.payoffs[run], learned.moves[run], learned.shows[run]))
        # The earliest episodes explored the most, so they tell the starts apart best.
        trials = [baum_welch(each, history[:_TRIAL_ROWS], _TRIAL_ITERATIONS) for each in starts]
        fit = baum_welch(max(trials, key=lambda f: f.likelihood).model, history, _ITERATIONS)

        hindsight = fit.hindsight[history[:, 0] < task.spaces.actions]
        taken = actions == np.arange(task.spaces.actions)[:, None]
        # One pseudo-observation keeps a state that was never met at the action's overall mean.
        overall = (taken @ rewards / np.maximum(taken.sum(axis=1), 1))[:, None]
        means = ((taken * rewards) @ hindsight + overall) / (taken @ hindsight + 1)
        going, points = np.arange(2 * _BANDS) % 2 == 0, _spread_out(fit.beliefs)
        plan = point_based_plan(fit.model, going, means, points, task.gamma, lookahead(task))
        return BeliefPolicy(*(part[None] for part in (edges, *fit.model, plan[: task.stages])))


def _edges(rewards: Array) -> Array:
    """Where bands of rewards meet: between their values if they take few, or else at quantiles."""
    values = np.unique(rewards)
    if len(values) > _BANDS:
        return np.quantile(rewards, np.arange(1, _BANDS) / _BANDS)
    return np.append((values[1:] + values[:-1]) / 2, [math.inf] * (_BANDS - len(values)))


def _spread_out(beliefs: Array) -> Array:
    """Some of the latest beliefs, each as far as can be from those before it."""
    beliefs = beliefs[-_TRIAL_ROWS:]
    chosen, distances = [], np.full(len(beliefs), math.inf)
    for _ in range(_POINTS):
        chosen.append(beliefs[distances.argmax()])
        distances = np.minimum(distances, np.abs(beliefs - chosen[-1]).sum(axis=1))
    return np.array(chosen)
