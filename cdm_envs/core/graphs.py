"""The question of what causes what, and its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cdm_envs.core.errors import InputError
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.patterns import Knowledge, equivalence_class
from cdm_envs.core.question import Question
from cdm_envs.core.role import AFTER_THE_STEP, Role
from cdm_envs.core.spaces import Spaces

if TYPE_CHECKING:
    import networkx as nx

_BEFORE_THE_ACTION = (
    *(Role.COVARIATE, Role.INSTRUMENT, Role.EXPERIMENT),
    *(Role.ACTION_PROXY, Role.OUTCOME_PROXY),
)


def time_order(
    spaces: Spaces, roles: Mapping[Role, Sequence[str]], sequential: bool
) -> list[list[str]]:
    """A log's columns in five tiers: before the action, the action, after it, the next
    observation, and the reward."""
    observed = list(spaces.factors or spaces.observed)
    before = [name for role in _BEFORE_THE_ACTION for name in roles.get(role, ())]
    after = [name for role in sorted(AFTER_THE_STEP) for name in roles.get(role, ())]
    following = [f"next_{name}" for name in observed if sequential]
    first, third = list(dict.fromkeys(observed + before)), list(dict.fromkeys(after))
    return [first, spaces.action_names, third, following, ["reward"]]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GraphEstimate(Estimate):
    """``value[i, j]`` is 1 if ``names[i]`` causes ``names[j]``. An edge whose direction is not
    known is marked both ways."""

    names: tuple[Any, ...]
    knowledge: Knowledge
    is_class: bool
    """Whether it stands for an equivalence class, and not for one DAG."""

    @property
    def edges(self) -> list[tuple[Any, Any]]:
        """The (cause, effect) pairs."""
        return self._pairs(self.value > self.value.T)

    @property
    def undirected(self) -> list[tuple[Any, Any]]:
        return self._pairs(np.triu(self.value * self.value.T))

    def to_networkx(self) -> "nx.DiGraph":
        """An undirected edge is there both ways, with ``directed=False``."""
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(self.names)
        graph.add_edges_from(self.edges, directed=True)
        graph.add_edges_from(self._pairs(self.value * self.value.T), directed=False)
        return graph

    def _pairs(self, marked: Any) -> list[tuple[Any, Any]]:
        return [(self.names[i], self.names[j]) for i, j in np.argwhere(marked)]

    def _headline(self) -> str:
        shown = [f"{a} -> {b}" for a, b in self.edges] + [f"{a} -- {b}" for a, b in self.undirected]
        kind = "Equivalence class" if self.is_class else "DAG"
        return f"{kind} on {len(self.names)} columns: {', '.join(shown) or 'no edges'}"


@dataclass(frozen=True, repr=False)
class Graph(Question):
    """Which of a log's columns directly cause which, within one step and into the next.

    The truth is the DAG where the form of the model's equations identifies it. Otherwise it is the
    equivalence class given the order of the roles. ``as_class`` overrides that choice.
    """

    as_class: bool | None = None

    def distance(self, found: Any, true: Any) -> float:
        """The structural Hamming distance: how many pairs are joined differently."""
        if np.shape(found) != np.shape(true):
            raise InputError(f"{self!r} needs shape {np.shape(true)}, not {np.shape(found)}")
        differs = np.not_equal(found, 0) != np.not_equal(true, 0)
        return float(np.triu(differs | differs.T).sum())

    def scores(self, found: Estimate, true: Estimate) -> dict[str, float]:
        """That distance as ``error``, with precision and recall. An edge is right if its direction,
        or lack of one, is too. Against a class, a DAG is judged by its own class."""
        if not isinstance(true, GraphEstimate):
            raise InputError("the true graph must be a GraphEstimate, as cdm.truth gives")
        if getattr(found, "names", true.names) != true.names:
            raise InputError(f"the graph must be over the columns {', '.join(true.names)}")
        ours, theirs = np.not_equal(found.value, 0), true.value != 0
        if true.is_class and ours.shape == theirs.shape and not getattr(found, "is_class", False):
            ours = equivalence_class(ours, true.knowledge)
        error, alike = self.distance(ours, theirs), ours == theirs
        right = np.triu((ours | ours.T) & alike & alike.T).sum()
        claimed, present = (np.triu(graph | graph.T).sum() for graph in (ours, theirs))
        return {
            "error": error,
            "precision": float(right / claimed) if claimed else 1.0,
            "recall": float(right / present) if present else 1.0,
        }
