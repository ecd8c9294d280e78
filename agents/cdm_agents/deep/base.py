"""What the deep agents share: a library model for each run, and a start from a logged policy."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

from cdm_agents.bandits.warm import WarmAgent
from cdm_agents.deep.actor import Actor, require_same_observations
from cdm_agents.deep.imitation import imitate, lessons
from cdm_agents.deep.library import WITHOUT_ENV, isolated, set_up
from cdm_agents.online.features import width
from cdm_agents.online.options import at_most, number
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import STEADY
from cdm_envs.core.catalogue import method
from cdm_envs.core.errors import InputError, NotApplicable, whole_number
from cdm_envs.core.log import Log
from cdm_envs.core.method import Need, Task, Transition
from cdm_envs.core.policies import as_policy
from cdm_envs.core.policy import Policy, Seen

FEW_INPUTS = at_most(10_000, "the states or features", lambda source: width(source.spaces))
_BOUNDED = Need("bounded actions", lambda task: bool(np.isfinite(task.spaces.action_bounds).all()))
_EPISODES_TO_IMITATE_ON = 200


def layer_sizes(hidden: Any, least: int = 0) -> tuple[int, ...]:
    if not isinstance(hidden, list | tuple) or len(hidden) < least:
        raise InputError(f"hidden must be a list of {least} or more layer sizes, not {hidden!r}")
    return tuple(whole_number("a hidden layer's size", size, 1) for size in hidden)


class Run:
    """One run's model, and a copy of its network to act with."""

    def __init__(self, model: Any, actor: Actor, task: Task, seed: int) -> None:
        self.model, self.actor, self.task = model, actor, task
        self.rng = np.random.default_rng(seed)
        self.reward_scale: float | None = None
        set_up(model, actor, task.units, self.rng)
        self.copy_network()

    def copy_network(self) -> None:
        raise NotImplementedError

    def act(self, seen: Seen) -> Array:
        raise NotImplementedError

    def update(self, step: Transition) -> None:
        """``step`` holds this run's rows, and is the run's to keep."""
        raise NotImplementedError

    def fix_scales(self, observations: Array, rewards: Array) -> None:
        """The first observations, and the first rewards that are not all 0, fix their scales."""
        self.actor.fix_scales(observations)
        if self.reward_scale is None and rewards.any():
            self.reward_scale = math.sqrt(np.mean(rewards**2))

    def policy(self) -> Actor:
        return copy.deepcopy(self.actor)


@dataclass(kw_only=True)
class DeepAgent(WarmAgent):
    """A subclass writes ``build`` and ``outputs``, and names its kind of ``Run``."""

    learning_rate: float = 3e-3
    hidden: tuple[int, ...] = (64, 64)
    start_from: Any = field(default=None, repr=False)
    """A policy to imitate before playing, or a learner, or its name, that fits one on the log."""

    needs: ClassVar[tuple[Need, ...]] = (FEW_INPUTS, _BOUNDED)
    assumes = STEADY
    run_kind: ClassVar[type[Run]]
    actor_kind: ClassVar[type[Actor]] = Actor

    def __post_init__(self) -> None:
        if self.start_from is None:
            if self.log is not None or self.logged_episodes:
                raise InputError("a log is read only with start_from: give a policy or a learner")
        else:
            given = method(self.start_from) if isinstance(self.start_from, str) else self.start_from
            self.start_from = given if hasattr(given, "fit") else as_policy(given)
            self.logged_episodes = self.logged_episodes or _EPISODES_TO_IMITATE_ON
        super().__post_init__()
        self.learning_rate = number("learning_rate", self.learning_rate, positive=True)
        self.hidden = layer_sizes(self.hidden)

    def build(self, task: Task, copies: int, **given: Any) -> Any:
        """The library's model, for this many environments or units at once."""
        raise NotImplementedError

    def outputs(self, network: Any, observations: Any, sequences: int) -> Any:
        """The library's scores of the actions, or its action in a box, as a tensor."""
        raise NotImplementedError

    def after_imitation(self, model: Any) -> None:
        """Bring any other copy of the weights up to date."""

    def forget(self, task: Task) -> None:
        self.units = task.units
        self.runs = [
            self.run_kind(
                self.build(task, task.units, **WITHOUT_ENV),
                self.actor_kind(task.spaces, task.stages),
                task,
                seed,
            )
            for seed in task.seeds
        ]

    def read_logs(self, logs: Iterable[Log]) -> None:
        for run, log in zip(self.runs, logs, strict=True):
            actor, targets = run.actor, self._lessons(log, run.task, run.rng)
            actor.fix_scales(log.observations)
            targets = actor.out_of_box(targets) if actor.spaces.box else targets
            self._imitate(run.model, log, actor.inputs(log.observations, log.t), targets, run.rng)
            run.copy_network()

    def act(self, seen: Seen) -> Array:
        parts = (Seen(seen.spaces, seen.observations[rows], seen.t[rows]) for rows in self._rows())
        return np.concatenate([run.act(own) for run, own in zip(self.runs, parts, strict=True)])

    def update(self, step: Transition) -> None:
        for run, rows in zip(self.runs, self._rows(), strict=True):
            run.update(Transition._make([*(part[rows].copy() for part in step[:-1]), {}]))

    def policy(self, run: int = 0) -> Policy:
        return self.runs[run].policy()

    def sb3_model(self, env: Any, seed: int = 0) -> Any:
        """The library's model with these options, on a ``cdm.sb3_vec_env``, for its own ``learn``.

        It has the environment's discount, and sees observations and rewards as they come. ``seed``
        fixes its first weights. ``start_from`` needs a ``log`` here.
        """
        task = getattr(env, "task", None)
        if not isinstance(task, Task):
            raise InputError(f"sb3_model takes a cdm.sb3_vec_env, not a {type(env).__name__}")
        if task.network is not None or not isinstance(env.action_space, Box | Discrete):
            raise NotApplicable("sb3_model needs one unit with finite or real actions; use train")
        self.check(task)
        if self.logged_episodes:
            raise InputError("sb3_model needs a log to imitate start_from on; give log=")
        rng = np.random.default_rng(whole_number("seed", seed, 0))
        with isolated(rng):
            model = self.build(task, env.num_envs, env=env)
        if self.log is not None:
            targets, inputs = self._lessons(self.log, task, rng), self.log.observations
            if (normaliser := model.get_vec_normalize_env()) and normaliser.norm_obs:
                normaliser.obs_rms.update(inputs)
                inputs = normaliser.normalize_obs(inputs)
            self._imitate(model, self.log, inputs, targets, rng)
        return model

    def _rows(self) -> Iterable[slice]:
        return (slice(run * self.units, (run + 1) * self.units) for run in range(len(self.runs)))

    def _lessons(self, log: Log, task: Task, rng: np.random.Generator) -> Array:
        require_same_observations(task.spaces, log.spaces)
        if not np.isfinite(log.observations).all():
            raise InputError("the log must have no missing or infinite observations")
        source = self.start_from
        teacher = source if isinstance(source, Policy) else as_policy(source.fit(log))
        return lessons(teacher, log, task.spaces, rng)

    def _imitate(
        self, model: Any, log: Log, inputs: Array, targets: Array, rng: np.random.Generator
    ) -> None:
        starts = np.arange(len(log) + 1) if self.actor_kind is Actor else log.starts
        imitate(model.policy, self.outputs, inputs, targets, starts, rng)
        self.after_imitation(model)
