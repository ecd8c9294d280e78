"""Training an online agent: starting, stopping and resuming, and what comes of it."""

import pickle
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.catalogue import method
from cdm_envs.core.errors import InputError, NotApplicable, fraction, whole_number
from cdm_envs.core.files import atomically
from cdm_envs.core.log import Log
from cdm_envs.core.method import Task
from cdm_envs.core.model import Model
from cdm_envs.core.noise import named_seed, seed_key
from cdm_envs.core.policies import as_policy
from cdm_envs.core.policy import Policy
from cdm_envs.core.role import Role
from cdm_envs.data.collect import as_log, collect, identity
from cdm_envs.engine.batch import Batch
from cdm_envs.engine.episodes import record
from cdm_envs.engine.lanes import Record
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.interfaces.registration import is_modelled, model_of
from cdm_envs.runner.lockstep import UNPICKLABLE, Lockstep
from cdm_envs.truth.regret import Regret

_SIGNATURE = b"cdm training 1\n"


class Training:
    """What an agent did in each of its runs, up to the end or to where it was stopped.

    On a cdm environment only its choices are kept. The rest is rebuilt on request, by playing them
    again on the same noise.
    """

    def __init__(self, loop: Lockstep, seeds: Sequence[int], stop_after: int | None) -> None:
        quota = loop.task.episodes
        stop = quota if stop_after is None else whole_number("stop_after", stop_after, 1)
        self.seeds, self.episodes = seeds, min(stop, quota)
        self.model: Model | None = loop.batch.model if isinstance(loop.batch, Batch) else None
        self.finished = self.episodes == quota
        loop.play(self.episodes)
        # The caller may go on to use the agent or the environment for something else.
        self._loop = loop if self.finished else loop.copy()
        unfinished = [run for run in range(self.runs) if run not in loop.policies]
        self._policies = loop.policies | loop.policies_of(unfinished)
        if self.model is None:
            loop.batch.close()

    def __repr__(self) -> str:
        planned = "" if self.finished else f" of {self._loop.task.episodes:,}"
        return f"Training({self._name}, runs={self.runs:,}, episodes={self.episodes:,}{planned})"

    @property
    def agent(self) -> Any:
        return self._loop.agent

    @property
    def runs(self) -> int:
        return len(self.seeds)

    @cached_property
    def regret(self) -> Array:
        """``[runs, episodes]`` regret of each episode, from the truth. Sum it for the total."""
        if self.model is None:
            raise NotApplicable(
                f"regret needs the true optimum, and no model describes {self._loop.batch.name}; "
                "use returns, or cdm.from_toy_text for an environment with tables"
            )
        regret = Regret(self.model)
        return np.array([regret.of_episodes(self._record(run)) for run in range(self.runs)])

    @cached_property
    def returns(self) -> Array:
        """``[runs, episodes]`` discounted sums of the rewards paid, averaged over any units."""
        logs = map(self._log, range(self.runs))
        return np.array([log.episode_means(log.returns()) for log in logs])

    def log(self, run: int = 0) -> Log:
        """A run's history. Later episodes depend on earlier ones, as the agent was learning."""
        log = self._log(self._checked(run))
        source = log.provenance if self.model is None else identity(self.model)
        made_by = {"seed": self.seeds[run], "policy": self._name, "reveal": False}
        return log.replace(provenance={**source, **made_by})

    def policy(self, run: int = 0) -> Policy:
        """What a run had learned when its last episode ended, or when training was stopped."""
        if self._checked(run) not in self._policies:
            raise NotApplicable(f"{self._name} has no policy(run) method")
        return as_policy(self._policies[run])

    def resume(self, stop_after: int | None = None) -> "Training":
        """A stopped training taken on, exactly as if it had not stopped. This one is unchanged."""
        if self.finished:
            raise InputError(
                f"all {self.episodes:,} episodes have been played; to stop part of the way, "
                "give train more episodes and a stop_after"
            )
        if stop_after is not None:
            whole_number("stop_after", stop_after, self.episodes + 1)
        return Training(self._loop.copy(), self.seeds, stop_after)

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the agent, the environments and the history to one file, as a pickle."""
        with atomically(path, overwrite) as partial, partial.open("wb") as file:
            file.write(_SIGNATURE)
            try:
                pickle.dump(self, file)
            except UNPICKLABLE as error:
                raise InputError(f"the agent or environment cannot be saved: {error}") from error

    @staticmethod
    def load(path: str | PathLike[str]) -> "Training":
        """Read what ``save`` wrote. A pickle can run code, so load only files that you trust."""
        with Path(path).open("rb") as file:
            if file.read(len(_SIGNATURE)) != _SIGNATURE:
                raise InputError(f"{path} was not written by Training.save")
            try:
                return pickle.load(file)
            except (pickle.UnpicklingError, EOFError) as error:
                raise InputError(f"{path} is damaged: {error}") from error

    @property
    def _name(self) -> str:
        return type(self.agent).__name__

    def _checked(self, run: int) -> int:
        if whole_number("run", run, 0) >= self.runs:
            raise InputError(f"there is no run {run}: they are numbered from 0 to {self.runs - 1}")
        return run

    def _log(self, run: int) -> Log:
        chances = self._loop.choices(run, self.episodes)[1]
        if self.model is None:
            return self._loop.batch.log(run, self.episodes, chances)
        return as_log(self.model, self._record(run), propensities=not np.isnan(chances).any())

    def _record(self, run: int) -> Record:
        assert self.model is not None
        root, choices = seed_key(self.seeds[run]), self._loop.choices(run, self.episodes)
        return record(self.model, root, range(self.episodes), self.model.horizon, True, choices)


def train(
    env: Any,
    agent: Any,
    episodes: int,
    seed: int = 0,
    runs: int = 1,
    gamma: float | None = None,
    stop_after: int | None = None,
) -> Training:
    """Train an agent from scratch on ``env``, an id or an environment, in independent runs.

    The agent is a registered name, or any object with ``act(seen)`` and ``update(step)``; see
    ``cdm.Agent``. The first n runs are the same for any larger n, and run 0 meets the noise of
    ``cdm.collect(env, seed=seed)``. An agent whose ``logged_episodes`` is above 0 is first handed,
    by ``read_logs(logs)``, an independent log of the logging policy for each run.

    Any Gymnasium environment will do, or a parallel PettingZoo one whose agents share their spaces
    and end together, but only a cdm one has regret. ``gamma`` replaces the
    environment's discount, which for a third party's is 1. With ``stop_after``, training stops
    once every run has played that many of the episodes, and can be saved and resumed.
    """
    seed, runs = whole_number("seed", seed, 0), whole_number("runs", runs, 1)
    seeds = [seed, *(named_seed("run", seed, run) for run in range(1, runs))]
    agent = method(agent) if isinstance(agent, str) else agent
    gamma = None if gamma is None else fraction("gamma", gamma)
    if is_modelled(env):
        model = model_of(env) if gamma is None else model_of(env, gamma=gamma)
        return train_runs(model, agent, episodes, seeds, stop_after)
    from cdm_envs.runner.outside_batch import OutsideBatch

    batch = OutsideBatch(env, [seed_key(seed) for seed in seeds], gamma)
    task = _task(batch, episodes, seeds, network=batch.network)
    _start(agent, task, env, seeds)
    return Training(Lockstep(batch, agent, task), seeds, stop_after)


def train_runs(
    model: Model, agent: Any, episodes: int, seeds: Sequence[int], stop_after: int | None = None
) -> Training:
    """One run for each seed, in lockstep. A run's results depend on its own seed alone."""
    seeds = [whole_number("seed", seed, 0) for seed in seeds]
    task = _task(
        model,
        episodes,
        seeds,
        network=model.adjacency(),
        endless=_never_terminates(model),
        feedback=tuple(name for name, role in model.roles().items() if role == Role.FEEDBACK),
    )
    _start(agent, task, model, seeds)
    batch = Batch(model, task.runs)
    batch.seed([seed_key(seed) for seed in seeds])
    return Training(Lockstep(batch, agent, task), seeds, stop_after)


def _task(source: Any, episodes: int, seeds: Sequence[int], **known: Any) -> Task:
    return Task(
        spaces=source.spaces,
        horizon=source.horizon,
        gamma=source.gamma,
        episodes=whole_number("episodes", episodes, 1),
        # The environment's own seeds would give its noise away. Some libraries take only 32 bits.
        seeds=tuple(named_seed("agent", seed) % 2**32 for seed in seeds),
        ends_at_horizon=source.ends_at_horizon,
        **known,
    )


def _start(agent: Any, task: Task, env: Any, seeds: Sequence[int]) -> None:
    if isinstance(agent, type):
        raise InputError(f"{agent.__name__} is a class; write {agent.__name__}(...)")
    if not (hasattr(agent, "act") and hasattr(agent, "update")):
        raise InputError(f"{type(agent).__name__} is not an online agent: it needs act and update")
    if hasattr(agent, "check"):
        agent.check(task)
    if hasattr(agent, "start"):
        agent.start(task)
    if logged := getattr(agent, "logged_episodes", 0):
        logs = (collect(env, logged, named_seed("log", seed)) for seed in seeds)
        agent.read_logs(log.replace(provenance={}) for log in logs)


def _never_terminates(model: Model) -> bool:
    if isinstance(model, FiniteModel):
        return not model.tables.outcomes.terminated.any()
    return model.adjacency() is not None
