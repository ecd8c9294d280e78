"""What the graph learners share."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from cdm_agents.columns import standardised
from cdm_agents.structure.table import MOST_COLUMNS, as_table, determined
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.graphs import Graph, GraphEstimate
from cdm_envs.core.log import Log
from cdm_envs.core.method import Estimator
from cdm_envs.core.patterns import Knowledge, position
from cdm_envs.core.question import Question

SUFFICIENT = frozenset({Assumption.CAUSALLY_SUFFICIENT, Assumption.NO_INTERFERENCE})


@dataclass(kw_only=True)
class GraphLearner(Estimator):
    """Answers ``Graph``. A subclass writes ``search``."""

    finds_class: ClassVar[bool] = False

    columns: Sequence[Any] | None = None
    """The columns to use, if not all."""
    tiers: Sequence[Any] = ()
    """Lists of columns, earliest first. No edge runs back to an earlier list."""
    required: Sequence[Any] = ()
    """(cause, effect) pairs that are edges."""
    forbidden: Sequence[Any] = ()
    """(cause, effect) pairs that are not."""

    def search(self, blocks: list[Array], knowledge: Knowledge) -> Array:
        """The graph of these standardised columns."""
        raise NotImplementedError

    def assumptions(self, log: Log) -> frozenset[Assumption]:
        pooled = set() if log.one_stage else {Assumption.MARKOV, Assumption.STATIONARY}
        return self.assumes | pooled

    def estimate(self, log: Log, question: Question) -> GraphEstimate:
        if not isinstance(question, Graph):
            raise NotApplicable(f"{type(self).__name__} answers Graph, not {question!r}")
        return replace(self.learn(log), question=repr(question))

    def learn(self, data: Any) -> GraphEstimate:
        """The graph of a ``Log``, whose roles give an order, or of a DataFrame."""
        if isinstance(data, Log):
            self.check(data)
        table = as_table(data)
        every = tuple(table.columns)
        knowledge = Knowledge.of(
            every, [table.tiers, self.tiers], self.required, self.forbidden, table.tiers[0]
        )
        wanted = every if self.columns is None else self.columns
        chosen = sorted({position(every, name) for name in wanted})
        if not 2 <= len(chosen) <= MOST_COLUMNS:
            raise NotApplicable(f"a graph needs 2 to {MOST_COLUMNS} columns, not {len(chosen):,}")
        names, knowledge = tuple(every[j] for j in chosen), knowledge.among(chosen)
        blocks = {name: table.block(name) for name in names}
        rows, least = len(blocks[names[0]]), sum(b.shape[1] for b in blocks.values()) + 10
        if rows < least:
            raise NotApplicable(f"a graph of these columns needs {least} rows, not {rows}")
        blocks = {name: standardised(block) for name, block in blocks.items()}
        # What is carried over unchanged, or copies the action, has its causes in plain sight.
        copies = determined(blocks, excused=table.tiers[3])
        free = [j for j, name in enumerate(names) if name not in copies]
        graph = knowledge.required.copy()
        graph[np.ix_(free, free)] = self.search(
            [blocks[names[j]] for j in free], knowledge.among(free)
        )
        for name, sources in copies.items():
            places, effect = [names.index(source) for source in sources], names.index(name)
            graph[places, effect] = knowledge.allowed[places, effect]
        return GraphEstimate(graph, names=names, knowledge=knowledge, is_class=self.finds_class)


def require_share(name: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must be between 0 and 1, not {value!r}")


def require_numbers(method: object, blocks: Sequence[Array]) -> None:
    if any(block.shape[1] > 1 for block in blocks):
        raise NotApplicable(
            f"{type(method).__name__} cannot take a column of three or more unordered levels"
        )
