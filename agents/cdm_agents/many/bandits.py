"""Bandit agents that choose one joint action for the whole network, for the sum of its rewards."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from cdm_agents.many.base import OnNetwork, UnitPolicy
from cdm_agents.many.coordination import CoordinationGraph
from cdm_agents.many.local_rewards import LocalRewards
from cdm_agents.online.features import features, width
from cdm_agents.online.options import at_most, number
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.method import FINITE_ACTIONS, NETWORK, Agent, Task, Transition
from cdm_envs.core.policy import Policy, Seen

_ENTRIES_AT_ONCE = 2**22


@dataclass(repr=False, eq=False)
class BestJointAction(UnitPolicy):
    """Sees every unit, and takes the joint action with the best fitted rewards."""

    fit: LocalRewards
    timed = False

    def __post_init__(self) -> None:
        self.units = self.fit.graph.units

    def decide(self, seen: Seen) -> Array:
        fit, n = self.fit, len(seen)
        if n % self.units or not np.array_equal(seen.memory, self.first_memory(n)):
            raise NotApplicable(f"this policy chooses for all {self.units} units at once")
        x = _contexts(seen, self.units)
        parts = np.array_split(x, min(len(x), 1 + len(x) * fit.graph.arms // _ENTRIES_AT_ONCE))
        joint = [fit.best(fit.predict(part, fit.slopes), -1) for part in parts]
        return np.eye(seen.spaces.actions)[np.concatenate(joint).ravel()]


def _contexts(seen: Seen, units: int) -> Array:
    x = features(seen.spaces, seen.observations)[:, 1:]
    return np.ascontiguousarray(x).reshape(len(x) // units, units, x.shape[1])


@dataclass(kw_only=True)
class JointAgent(Agent, OnNetwork):
    """A subclass writes ``joint_action``, and ``act`` from ``choose``."""

    needs = (
        NETWORK,
        FINITE_ACTIONS,
        at_most(50, "the states or features", lambda task: width(task.spaces)),
    )
    assumes = frozenset({Assumption.EXPOSURE, Assumption.STATIONARY})

    def start(self, task: Task) -> None:
        graph = CoordinationGraph(self.links(task), task.spaces.actions)
        self.fits = [LocalRewards(graph, width(task.spaces) - 1) for _ in task.seeds]
        self.units = task.units

    def joint_action(self, run: int, x: Array) -> Array:
        raise NotImplementedError

    def choose(self, seen: Seen) -> Array:
        self.contexts = _contexts(seen, self.units)
        return np.concatenate([self.joint_action(run, x) for run, x in enumerate(self.contexts)])

    def update(self, step: Transition) -> None:
        outcomes = (part.reshape(-1, self.units) for part in (step.actions, step.rewards))
        for fit, *own in zip(self.fits, self.contexts, *outcomes, strict=True):
            fit.add(*own)

    def policy(self, run: int = 0) -> Policy:
        fit = self.fits[run]
        return BestJointAction(copy.deepcopy(fit, {id(fit.graph): fit.graph}))


@dataclass(kw_only=True)
class MultiAgentThompson(JointAgent):
    """Thompson sampling of a joint action, where rewards depend on a unit's neighbours alone.

    Each joint action of a unit and its neighbours is an arm. It draws every arm's mean from its
    posterior, and finds the joint action with the best sum exactly, by variable elimination. That
    is MATS (Verstraeten et al., 2020) with normal rewards, but for two departures. One noise
    variance is estimated for all arms, after a first pull of each. And a unit's reward also has
    slopes in its own observation, for each own action, which are drawn too.

    It looks one step ahead. Its draws tie units' actions together, so the log has no propensities.
    A network with hubs or many loops is refused, as elimination would take too long.
    """

    def start(self, task: Task) -> None:
        super().start(task)
        self.rngs = [np.random.default_rng(seed) for seed in task.seeds]

    def act(self, seen: Seen) -> Array:
        return seen.spaces.labelled(self.choose(seen))

    def joint_action(self, run: int, x: Array) -> Array:
        fit = self.fits[run]
        return fit.best(fit.draw(x, self.rngs[run]), 1)[0]


@dataclass(kw_only=True)
class MultiAgentUCB(JointAgent):
    """An optimistic joint action, where rewards depend on a unit's neighbours alone.

    It has the arms and regressions of ``multi-agent-thompson``. A joint action's index is its
    fitted reward plus ``alpha * sqrt(2 log t)`` standard errors of that sum. One bonus for the
    whole sum is the idea of MAUCE (Bargiacchi et al., 2018), but this is another method, with no
    claim to its regret bound. MAUCE maximises the square root exactly, with known reward ranges and
    no observations. Here the root is replaced by its tangent at the last joint action, which lies
    above it and lets plain variable elimination do the work.

    It looks one step ahead, does not randomise, and refuses a network with hubs or many loops.
    """

    alpha: float = 1.0

    def __post_init__(self) -> None:
        self.alpha = number("alpha", self.alpha)

    def start(self, task: Task) -> None:
        super().start(task)
        self.last_variances = np.full(task.runs, float(task.units))

    def act(self, seen: Seen) -> Array:
        return np.eye(seen.spaces.actions)[self.choose(seen)]

    def joint_action(self, run: int, x: Array) -> Array:
        fit = self.fits[run]
        variances = fit.variances(x)
        reach = self.alpha * fit.noise * math.sqrt(2 * math.log(fit.steps + 1))
        bonuses = reach * variances / (2 * math.sqrt(self.last_variances[run]))
        joint = fit.best(fit.predict(x[None], fit.slopes) + bonuses, 1)
        self.last_variances[run] = variances[fit.graph.arms_of(joint)].sum()
        return joint[0]
