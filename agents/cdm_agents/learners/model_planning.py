"""Planning in a model that is fitted to the log."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.learners.iteration import Backup, CellBackup, Iterating, greedy_backup, iterate
from cdm_agents.learners.policy import Rule
from cdm_agents.nuisance import Basis, Covariates, OutcomeModel
from cdm_agents.online.options import number
from cdm_agents.sequential.backward import Stage
from cdm_agents.sequential.steps import by_step, first_steps
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable, whole_number
from cdm_envs.core.log import Log

_BANDWIDTH = 0.2


class SmoothedCells(CellBackup):
    """The backup of a model that mixes each cell's outcomes with ``prior`` of its state's."""

    def __init__(self, stage: Stage, prior: float) -> None:
        super().__init__(stage)
        self.trust = self.counts / np.maximum(self.counts + prior, 1)
        self.shares = self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)

    def action_values(self, targets: Array) -> Array:
        q = self.means.fit(targets)
        by_state = (self.shares * q).sum(axis=1, keepdims=True)
        return np.where(self.counts > 0, by_state + self.trust * (q - by_state), q)


class Dynamics:
    """What follows some of a log's rows: regressions of the reward, the ending and each column."""

    def __init__(self, log: Log, rows: Array, spec: Any) -> None:
        self.spaces, now, self.actions = log.spaces, log.observations[rows], log.actions[rows]
        x = Covariates.of(log.spaces, now)
        self.model = OutcomeModel(spec, x, self.actions, log.spaces.actions)
        design, going = self.model.design(x), ~log.terminated[rows]
        self.reward, self.ending = (
            self.model.fit(design, self.actions, 1.0 * y) for y in (log.rewards[rows], ~going)
        )
        design, actions, now = design[going], self.actions[going], now[going]
        self.after = after = log.next_observations[rows][going]
        self.moves, self.two_valued = {}, set()
        self.residuals = np.zeros(after.shape)
        for j in np.flatnonzero((after != now).any(axis=0)).tolist():
            target = after[:, j] - now[:, j]
            if len(np.unique(after[:, j])) <= 2:
                target = 1.0 * (after[:, j] == after[:, j].max())
                self.two_valued.add(j)
            elif x.names[j] in x.levels:
                raise NotApplicable(f"cannot model {x.names[j]!r}, which moves between many levels")
            self.moves[j] = fit = self.model.fit(design, actions, target)
            self.residuals[:, j] = target - fit.predict(design)[np.arange(len(design)), actions]

    def step(self, now: Array, rng: np.random.Generator) -> tuple[Array, Array, Array, Array]:
        """Actions drawn evenly from those logged, mean rewards, endings and next observations."""
        actions = rng.choice(np.unique(self.actions), len(now))
        design = self.model.design(Covariates.of(self.spaces, now))

        def mean(fit: Any) -> Array:
            return fit.predict(design)[np.arange(len(now)), actions]

        after, ended = now.copy(), np.ones(len(now), bool)
        if len(self.after):
            ended = rng.random(len(now)) < mean(self.ending)
            noise = rng.choice(self.residuals, len(now))
        for j, fit in self.moves.items():
            low, high = self.after[:, j].min(), self.after[:, j].max()
            if j in self.two_valued:
                after[:, j] = np.where(rng.random(len(now)) < mean(fit), high, low)
            else:
                after[:, j] = (now[:, j] + mean(fit) + noise[:, j]).clip(low, high)
        return actions, mean(self.reward), ended, after


@dataclass(kw_only=True)
class ModelPlanning(Iterating):
    """Model-based planning: fits the rewards and transitions, and solves the fitted model.

    For finite states the model is the posterior mean of a Dirichlet prior that is centred on the
    state's outcomes under all actions, and is solved by value iteration. With ``prior=0`` that is
    certainty equivalence. Otherwise each column's change is regressed on the observation and
    action, with resampled residuals, and ``FQI`` solves ``simulated`` steps of that model. That
    assumes that the noise is additive and alike everywhere, except in columns of two values.
    """

    prior: float = 5.0
    """How many rows the prior is worth, in each state and action."""
    dynamics_model: Any = None
    """``"linear"``, a list of terms, or a scikit-learn estimator, where states are not finite."""
    simulated: int = 20_000
    seed: int = 0

    name = "model-planning"

    def backup(self, stage: Stage) -> Backup:
        return SmoothedCells(stage, number("prior", self.prior))

    def plan(self, log: Log, horizon: float) -> tuple[list[Rule], dict[str, Any]]:
        if log.spaces.states:
            if self.dynamics_model is not None:
                raise NotApplicable("finite states are counted, so take no dynamics_model")
            return super().plan(log, horizon)
        if log.final_observations is None and not log.ended.all():
            raise NotApplicable("needs the final observation of each truncated episode")
        return iterate(self._simulate(log), horizon, None, greedy_backup)

    def _simulate(self, log: Log) -> Log:
        """Whole episodes if there are stages, and otherwise single steps from logged states."""
        rng = np.random.default_rng(whole_number("seed", self.seed, 0))
        log = first_steps(log, log.horizon) if log.ends_at_horizon else log
        groups = by_step(log.t) if log.ends_at_horizon else [np.arange(len(log))]
        n = max(whole_number("simulated", self.simulated, 1) // len(groups), 1000)
        now, alive = _first_states(log, groups[0], n, rng), np.arange(n)
        steps = []
        for rows in groups:
            actions, rewards, ended, after = Dynamics(log, rows, self.dynamics_model).step(
                now[alive], rng
            )
            steps.append((alive, now[alive], actions, rewards))
            now[alive], alive = after, alive[~ended]
            if not len(alive):
                break
        episode, observations, actions, rewards = map(np.concatenate, zip(*steps, strict=True))
        order = np.argsort(episode, kind="stable")
        return Log(
            spaces=log.spaces,
            starts=np.append(0, np.bincount(episode).cumsum()),
            observations=observations[order],
            actions=actions[order],
            rewards=rewards[order],
            ended=~np.isin(np.arange(n), alive),
            final_observations=now,
            horizon=log.horizon,
            gamma=log.gamma,
            ends_at_horizon=log.ends_at_horizon,
        )


def _first_states(log: Log, rows: Array, n: int, rng: np.random.Generator) -> Array:
    """A smoothed resample. Exact repeats of a small log's rows would be taken for a few cells."""
    x = Covariates.of(log.spaces, log.observations[rows])
    drawn = rng.choice(x.values, n)
    if Basis(x.matrix()).cells is None:
        for j, column in enumerate(x.values.T):
            if x.names[j] not in x.levels and len(np.unique(column)) > 2:
                drawn[:, j] += _BANDWIDTH * column.std() * rng.normal(size=n)
    return drawn
