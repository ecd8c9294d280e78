"""Who affects whom: the built-in kinds of network, and the checks on a user's own.

All are built in time and memory linear in the links.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import model_validator
from scipy.sparse import csr_array, issparse

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, unknown
from cdm_envs.core.model import Instance, Model, parameter

Links = tuple[Array, Array]
_CLUSTER = 4
_REWIRED = 0.1


def _ring(units: int, rng: np.random.Generator) -> Links:
    each = np.arange(units)
    return each, (each + 1) % units


def _lattice(units: int, rng: np.random.Generator) -> Links:
    width, each = math.isqrt(units), np.arange(units)
    across, down = each[:-1][each[1:] % width > 0], each[:-width]
    return np.r_[across, down], np.r_[across + 1, down + width]


def _random(units: int, rng: np.random.Generator) -> Links:
    first, second = rng.integers(units, size=(2, 3 * units // 2))
    return first, second


def _small_world(units: int, rng: np.random.Generator) -> Links:
    """Watts and Strogatz (1998)."""
    first = np.tile(np.arange(units), 2)
    near = (first + np.repeat([1, 2], units)) % units
    far = rng.integers(units, size=2 * units)
    return first, np.where(rng.random(2 * units) < _REWIRED, far, near)


def _clusters(units: int, rng: np.random.Generator) -> Links:
    return cliques(units, _CLUSTER).nonzero()


def _scale_free(units: int, rng: np.random.Generator) -> Links:
    """Barabási and Albert (1999): an end of a random link is a unit drawn by its degree."""
    ends = [1, 0]
    for unit, draw in enumerate(rng.random(units - 2).tolist(), start=2):
        ends += unit, ends[int(draw * len(ends))]
    return np.array(ends[::2]), np.array(ends[1::2])


KINDS: dict[str, Callable[[int, np.random.Generator], Links]] = {
    "ring": _ring,
    "lattice": _lattice,
    "random": _random,
    "small-world": _small_world,
    "clusters": _clusters,
    "scale-free": _scale_free,
}
NETWORKS = f"One of {', '.join(KINDS)}; or an adjacency matrix or networkx graph."


def _adjacency(rows: Array, columns: Array, units: int) -> csr_array:
    """One layout for every source, so that equal networks have equal arrays."""
    pairs = (rows.astype(np.int64), columns.astype(np.int64))
    matrix = csr_array((np.ones(len(rows)), pairs), shape=(units, units))
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def cliques(units: int, size: int) -> csr_array:
    """Units in order, in cliques of this size; the last may be smaller."""
    first = np.arange(units).repeat(size)
    second = first - first % size + np.tile(np.arange(size), units)
    linked = (second < units) & (first != second)
    return _adjacency(first[linked], second[linked], units)


def built_in(kind: str, units: int, instance: int) -> csr_array:
    if kind not in KINDS:
        raise unknown("network", kind, KINDS)
    first, second = KINDS[kind](units, np.random.default_rng([instance, 1]))
    first, second = first[first != second], second[first != second]
    return _adjacency(np.r_[first, second], np.r_[second, first], units)


def checked(given: Any) -> csr_array:
    """A user's matrix or networkx graph as an adjacency matrix, or an error naming its fault."""
    if hasattr(given, "adjacency"):
        given = _matrix_of(given)
    try:
        entries = given if issparse(given) else np.asarray(given)
    except ValueError:
        raise InputError("network must be a square matrix, but its rows differ in length") from None
    if entries.dtype.kind not in "biuf":
        raise InputError(
            f"network must be one of {', '.join(KINDS)}, a matrix of numbers or a networkx graph"
        )
    if entries.ndim != 2 or not 2 <= entries.shape[0] == entries.shape[1]:
        raise InputError(
            f"network must be a square matrix of at least 2 units, not of shape {entries.shape}"
        )
    links = csr_array(entries, dtype=np.float64).tocoo()
    rows, columns, values = (part[links.data != 0] for part in (links.row, links.col, links.data))
    for faulty, rule in (
        (values != 1, "entries must be 0 or 1"),
        (rows == columns, "a unit cannot be its own neighbour"),
    ):
        if faulty.any():
            at = faulty.argmax()
            raise InputError(f"network[{rows[at]}, {columns[at]}] is {values[at]:g}, but {rule}")
    return _adjacency(rows, columns, entries.shape[0])


def _matrix_of(graph: Any) -> Any:
    import networkx as nx

    if not len(graph):
        return np.zeros((0, 0))
    # An arrow from j to i means that j affects i, which puts j in row i.
    return nx.to_scipy_sparse_array(graph, weight=None).T > 0


class NetworkModel(Model):
    """Base of the models whose units sit on a built-in network or the user's own."""

    units: int = parameter(40, "Number of units; a network of your own sets it.", 2, 10**7)
    network: Any = parameter("small-world", NETWORKS)
    instance: Instance = 0

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        units = self.adjacency().shape[0]
        if not isinstance(self.network, str):
            if units != self.units and "units" in self.model_fields_set:
                raise InputError(f"units={self.units}, but the network has {units} units")
            # A copy in one layout, so that the log's digest of it names the network alone.
            vars(self).update(network=self.adjacency(), units=units)
        return self

    @cached_property
    def _links(self) -> csr_array:
        if isinstance(self.network, str):
            return built_in(self.network, self.units, self.instance)
        return checked(self.network)

    def adjacency(self) -> csr_array:
        return self._links

    @cached_property
    def is_cliques(self) -> bool:
        """Whether each unit is a neighbour of all those, and only those, in its component."""
        from scipy.sparse.csgraph import connected_components

        _, component = connected_components(self._links.copy(), directed=False)
        sizes = np.bincount(component)
        return bool(self._links.nnz == sizes @ (sizes - 1))
