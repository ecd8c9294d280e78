"""The equations, dials and exact truth of a model whose states are enumerated in a ``Fit``."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STANDARD, Assumption
from cdm_envs.core.discounting import steps_that_matter
from cdm_envs.core.effects import ActionValues, AtStates, ConditionalEffect, EffectOnTreated
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.model import Model, parameter
from cdm_envs.core.noise import uniform
from cdm_envs.core.policies import LoggingPolicy
from cdm_envs.core.policy import Policy, Seen
from cdm_envs.core.question import Question
from cdm_envs.core.role import Role
from cdm_envs.core.sampling import pick
from cdm_envs.core.spaces import Spaces
from cdm_envs.envs.dials import Confounding, optional_overlap
from cdm_envs.envs.fitted.laws import Laws, laws_of, mean_next_values, tempered
from cdm_envs.envs.fitted.tables import Fit
from cdm_envs.envs.lottery import draw

ROW, LUCK = -2, -1
_MOST_WORK = 2e9


def _enter(laws: Laws, state: Array, row: int, luck: float) -> None:
    for column in range(laws.observations.shape[1]):
        state[column] = laws.observations[row, column]
    state[ROW], state[LUCK] = row, luck


class Enumerated(Model):
    """A subclass writes ``tables``. The hidden luck of a step is the quantile of its reward."""

    effect: float = parameter(
        1.0, "Multiplies the differences between actions; at 0 no action matters.", 0, 100
    )
    overlap: float | None = optional_overlap("as fitted")
    confounding: Confounding = 0.0

    @property
    def tables(self) -> Fit:
        raise NotImplementedError

    @cached_property
    def spaces(self) -> Spaces:
        return self.tables.spaces

    @property
    def ends_at_horizon(self) -> bool:
        return self.tables.stages is not None

    @cached_property
    def assignment(self) -> Array:
        """``[states, actions]`` chances of the logging policy, given what is observed."""
        fitted = self.tables.assignment
        return fitted if self.overlap is None else tempered(fitted, self.overlap)

    @cached_property
    def laws(self) -> Laws:
        return laws_of(self.tables, self.assignment, self.effect, self.confounding)

    def variables(self) -> dict[str, Role]:
        variables = dict.fromkeys(self.spaces.observed, Role.OBSERVED)
        for name, role in (("row", Role.SCRATCH), ("luck", Role.HIDDEN)):
            while name in variables or name in self.spaces.factors:
                name += "_"
            variables[name] = role
        return variables

    def action_set(self) -> int:
        return self.spaces.actions

    def start(self, state: Array, noise: int) -> None:
        laws = self.laws
        row = laws.first_states[draw(laws.initial, 0, uniform(noise, 0))]
        _enter(laws, state, row, uniform(noise, 1))

    def behave(self, state: Array, t: int, noise: int) -> tuple[int, float]:
        chances = self.laws.behaviour[int(state[ROW]), int(state[LUCK] >= 0.5)]
        action = pick(chances, uniform(noise, 0))
        return action, chances[action]

    def step(self, state: Array, action: int, t: int, noise: int) -> tuple[float, bool]:
        laws, row, luck = self.laws, int(state[ROW]), state[LUCK]
        level, mover = pick(laws.level_chances[row, action], luck), action
        if uniform(noise, 0) >= laws.obeyed:
            mover = pick(laws.shares, uniform(noise, 1))
        if len(laws.levels) > 1:
            luck = uniform(noise, 2)
        cell, moves = (row * len(laws.shares) + mover) * len(laws.levels) + level, laws.moves
        outcome = moves.starts[cell] + int(luck * (moves.starts[cell + 1] - moves.starts[cell]))
        _enter(laws, state, moves.successors[outcome], uniform(noise, 3))
        reward = laws.levels[level] + laws.shifts[row, action] + moves.residuals[outcome]
        return reward, moves.ended[outcome]

    @property
    def knows_action_values(self) -> bool:
        return self.horizon == 1 and self.ends_at_horizon

    def optimal_action_value(
        self, state: Array, action: int, t: int, gamma: float, horizon: int
    ) -> float:
        return self.laws.mean_rewards[int(state[ROW]), action]

    @cached_property
    def confounded(self) -> bool:
        return self.confounding > 0 and bool((self.assignment.max(axis=1) < 1).any())

    @cached_property
    def ignores_state(self) -> bool:
        return bool(np.ptp(self.assignment, axis=0).max() < 1e-12)

    def hides_propensity(self) -> bool:
        return self.confounded or not self.tables.logs_propensities

    def assumptions(self) -> frozenset[Assumption]:
        return self._assumptions

    @cached_property
    def _assumptions(self) -> frozenset[Assumption]:
        one_stage = self.knows_action_values
        holds = dict.fromkeys(STANDARD, True) | {
            Assumption.UNCONFOUNDED: not self.confounded,
            Assumption.OVERLAP: self.assignment.min() > 0,
            # Each stage has its own states and fits, whether or not the observation shows it.
            Assumption.STATIONARY: one_stage or not self.ends_at_horizon,
            Assumption.RANDOMISED: one_stage and self.ignores_state and not self.confounded,
            Assumption.LINEAR: one_stage and self._is_linear(),
        }
        return frozenset(assumption for assumption, held in holds.items() if held)

    def _is_linear(self) -> bool:
        means = self.laws.mean_rewards - self.laws.mean_rewards.mean(axis=0)
        x = self.tables.observations[: len(means)]
        x = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300)
        return bool(np.abs(means - x @ np.linalg.lstsq(x, means)[0]).max() <= 1e-8 * np.ptp(means))

    def graph(self) -> list[tuple[str, str]]:
        names, luck = list(self.spaces.factors or self.spaces.observed), list(self.variables())[-1]
        outcomes = ["reward", *(f"next_{name}" for name in names if not self.knows_action_values)]
        causes = [*names, luck, *["action"] * (self.effect > 0)]
        steering = names * (not self.ignores_state) + [luck] * self.confounded
        return [(c, o) for c in causes for o in outcomes] + [(c, "action") for c in steering]

    def exact_value(self, policy: Policy | None, gamma: float, horizon: float) -> float | None:
        solved = self._first_values(policy, gamma, horizon)
        return None if solved is None else float(self.tables.initial[: len(solved[1])] @ solved[1])

    def exact_optimum(self, gamma: float, horizon: float) -> float | None:
        return self.exact_value(None, gamma, horizon)

    def exact_answer(self, question: Question) -> float | Array | None:
        if isinstance(question, AtStates):
            return self._at_states(question)
        if isinstance(question, EffectOnTreated) and self.knows_action_values:
            rows, means = self._rows(0), self.laws.mean_rewards[self._rows(0)]
            given, instead = (self._chances(p, 0) for p in (question.policy, question.baseline))
            treated = (self.tables.initial[:, None] * self.assignment)[rows] * given
            gain = means - (instead * means).sum(axis=1, keepdims=True)
            if treated.any() and not self.confounded:
                return float((treated * gain).sum() / treated.sum())
        return None

    def _at_states(self, question: Any) -> Array:
        known = self.tables.observations[self._rows(0)]
        places = {tuple(observation): place for place, observation in enumerate(known.tolist())}
        asked = question.observations(self.spaces).reshape(-1, known.shape[1]).tolist()
        rows = [places.get(tuple(observation), -1) for observation in asked]
        if -1 in rows:
            raise NotApplicable("the truth is known only at the states that the model was given")

        def values(policy: Policy | None) -> Array:
            solved = self._first_values(policy, *question.timing(self))
            if solved is None:
                raise NotApplicable("values by state need a memoryless policy and fewer steps")
            return solved[0 if isinstance(question, ActionValues) else 1][rows]

        contrasted = isinstance(question, ConditionalEffect)
        return values(question.policy) - (values(question.baseline) if contrasted else 0)

    def _rows(self, t: int) -> slice:
        """The states that can be met at this step."""
        stages = self.tables.stages
        return slice(0, len(self.assignment)) if stages is None else slice(*stages[t : t + 2])

    def _chances(self, policy: Policy, t: int) -> Array:
        if isinstance(policy, LoggingPolicy):
            raise NotApplicable("this question needs a policy that sees only the observation")
        spaces, shown = self.spaces, self.tables.observations[self._rows(t)]
        shown = shown.reshape(-1, *spaces.observation_shape).astype(spaces.observation_dtype)
        memory = policy.first_memory(len(shown))
        return policy.probabilities(Seen(spaces, shown, np.full(len(shown), t), memory))

    def _first_values(
        self, policy: Policy | None, gamma: float, horizon: float
    ) -> tuple[Array, Array] | None:
        """Q and V at the first step, by backward induction; with no policy, the optimal ones."""
        laws, fit = self.laws, self.tables
        if fit.stages is not None:
            horizon = min(horizon, len(fit.stages) - 1)
        else:
            horizon = steps_that_matter(gamma, horizon)
        too_long = fit.stages is None and horizon * (len(fit.moves.ended) + 1e4) > _MOST_WORK
        if too_long or (policy is not None and policy.has_memory and horizon > 1):
            return None
        values = np.zeros(len(fit.observations))
        for t, chances in self._backwards(policy, int(horizon)):
            rows = self._rows(t)
            q = laws.mean_rewards[rows]
            if t + 1 < horizon:
                q = q + gamma * mean_next_values(laws, values, rows)
            values[rows] = q.max(axis=1) if chances is None else (chances * q).sum(axis=1)
        return q, values[rows]

    def _backwards(self, policy: Policy | None, steps: int) -> Iterator[tuple[int, Array | None]]:
        chances = None
        for t in reversed(range(steps)):
            if policy is not None and (chances is None or policy.timed or self.ends_at_horizon):
                chances = self._chances(policy, t)
            yield t, chances
