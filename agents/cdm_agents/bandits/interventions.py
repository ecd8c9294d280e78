"""Where on a causal diagram it can be best to intervene (Lee and Bareinboim, 2018)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cdm_agents.bandits.arms import FixedChances, Thompson
from cdm_agents.bandits.tally import Tally
from cdm_agents.online.exploration import greedy
from cdm_envs.core.arrays import Array
from cdm_envs.core.log import Log
from cdm_envs.core.method import ONE_STAGE, Need, Task, Transition
from cdm_envs.core.policy import Policy, Seen

Edges = list[tuple[str, str]]


def _reached(links: Edges) -> set[str]:
    """The reward, and all that these links lead to from it."""
    found = {"reward"}
    while more := {end for start, end in links if start in found} - found:
        found |= more
    return found


def _border(arrows: Edges, confounded: Edges, fixed: set[str]) -> set[str]:
    """The interventional border, once the ``fixed`` variables are cut off from their causes."""
    arrows = [(cause, effect) for cause, effect in arrows if effect not in fixed]
    free = _reached([(effect, cause) for cause, effect in arrows]) - fixed
    links = arrows + confounded + [(second, first) for first, second in confounded]
    territory = _reached([link for link in links if free.issuperset(link)])
    return {cause for cause, effect in arrows if effect in territory} - territory


def possibly_optimal_sets(diagram: str, variables: Sequence[str]) -> list[set[str]]:
    """The minimal sets that are best to set in some model: those that are their own border."""
    edges = re.findall(r"(\w+)\s*(<?->)\s*(\w+)", diagram)
    arrows, confounded = ([(a, b) for a, kind, b in edges if kind == k] for k in ("->", "<->"))
    sets = (set(s) for size in range(len(variables) + 1) for s in combinations(variables, size))
    return [fixed for fixed in sets if _border(arrows, confounded, fixed) == fixed]


def _has_diagram(task: Task) -> bool:
    return "diagram" in task.spaces.categories and task.spaces.actions == 3 ** len(task.feedback)


@dataclass(kw_only=True)
class InterventionThompson(Thompson):
    """Thompson sampling among the interventions that a causal diagram says could be best.

    These set a possibly-optimal minimal intervention set (POMIS; Lee and Bareinboim, 2018). The
    diagram and the coding of actions are those of ``CausalBandit``. It assumes that the diagram
    leaves out no edge. Other actions are never played, whatever ``epsilon`` is.
    """

    needs = (Need("a causal diagram whose interventions are the actions", _has_diagram), ONE_STAGE)

    def forget(self, task: Task) -> None:
        variables = np.array(task.feedback)
        sets = possibly_optimal_sets(task.spaces.categories["diagram"][0], task.feedback)
        digits = np.arange(task.spaces.actions)[:, None] // 3 ** np.arange(len(variables)) % 3
        self.arms = np.flatnonzero([set(variables[row > 0]) in sets for row in digits])
        self.tally = Tally(task.runs, len(self.arms))

    def _among_all(self, chances: Array) -> Array:
        spread = np.zeros((*chances.shape[:-1], self.spaces.actions))
        spread[..., self.arms] = chances
        return spread

    def read(self, run: int, log: Log) -> None:
        kept = np.flatnonzero(np.isin(log.actions, self.arms))
        if len(kept):
            log = log.take(kept)
            super().read(run, log.replace(actions=self.arms.searchsorted(log.actions)))

    def act(self, seen: Seen) -> Array:
        return self._among_all(super().act(seen))

    def update(self, step: Transition) -> None:
        super().update(step._replace(actions=self.arms.searchsorted(step.actions)))

    def policy(self, run: int = 0) -> Policy:
        return FixedChances(self._among_all(greedy(self.posterior_means()[run])))
