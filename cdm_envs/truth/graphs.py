"""A model's true causal graph, as a networkx graph and drawn."""

from os import PathLike
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np

from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.role import Role
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.interfaces.registration import model_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"action": "#f6c177", "reward": "#9ccfa8"}


def graph(env: Any) -> nx.DiGraph:
    """The true causal graph of one step, as a networkx ``DiGraph`` from causes to effects.

    Each node has a ``role``, and is ``hidden`` if no log shows it. ``next_x`` is ``x`` one step on.
    """
    model = model_of(env)
    found = nx.DiGraph(model.graph())
    if not found:
        raise NotApplicable(f"{type(model).__name__} does not state its graph")
    observed = list(model.spaces.factors or model.spaces.observed)
    roles: dict[str, str] = dict.fromkeys(observed, Role.OBSERVED)
    roles.update(model.roles(), action="action", reward="reward")
    # Whatever a logging policy could follow, at these parameters it may follow nothing.
    if isinstance(model, FiniteModel) and np.ptp(model.tables.behaviour, axis=0).max() < 1e-12:
        found.remove_edges_from(list(found.in_edges("action")))

    def role_of(name: str) -> str | None:
        return roles.get(name) or roles.get(name.removeprefix("next_").removeprefix("previous_"))

    # A node that is no variable may stand for several, which are then not isolated.
    if all(map(role_of, found)):
        found.add_nodes_from(name for name, role in roles.items() if role != Role.SCRATCH)
        # In a graph that reaches into the next step, a column with no edge is drawn afresh.
        if any(name not in roles and name.startswith("next_") for name in found):
            found.add_nodes_from(f"next_{name}" for name in observed)
    for name, facts in found.nodes.items():
        role = role_of(name) or "derived"
        facts.update(role=str(role), hidden=role in (Role.HIDDEN, Role.SCRATCH))
    return found


def draw_graph(env: Any, path: str | PathLike[str] | None = None) -> "Figure":
    """Draw the graph of an environment, or any acyclic ``DiGraph``, and save it if given a path.

    Causes lie to the left of their effects, and what is hidden is dashed.
    """
    from matplotlib.figure import Figure
    from matplotlib.patches import FancyArrowPatch

    drawn = env if isinstance(env, nx.DiGraph) else graph(env)
    if not drawn or not nx.is_directed_acyclic_graph(drawn):
        raise InputError("only a graph with some nodes and no cycle can be drawn")
    layers = list(nx.topological_generations(drawn))
    places = {
        name: (x, (len(layer) - 1) / 2 - y)
        for x, layer in enumerate(layers)
        for y, name in enumerate(layer)
    }
    height, spacing = max(map(len, layers)) + 1, 1.2 + max(len(str(n)) for n in drawn) / 12
    figure = Figure((min(spacing * len(layers), 40), min(0.75 * height + 0.5, 40)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, len(layers) - 0.5))
    axes.set(ylim=(-height / 2, height / 2))
    axes.axis("off")
    styles = {name: "--" if hidden else "-" for name, hidden in drawn.nodes(data="hidden")}
    boxes = {}
    for name, place in places.items():
        colour = "white" if styles[name] == "--" else _COLOURS.get(name, "#dde6f2")
        box = {"boxstyle": "round,pad=0.45", "facecolor": colour, "linestyle": styles[name]}
        boxes[name] = axes.text(*place, name, ha="center", va="center", bbox=box).get_bbox_patch()
    # Arrows are cut at the boxes, which have no size until they are drawn.
    figure.draw_without_rendering()
    for cause, effect in drawn.edges:
        (x0, y0), (x1, y1) = places[cause], places[effect]
        bend = 0 if x1 - x0 == 1 else (-0.5 if y0 + y1 > 0 else 0.5) / (x1 - x0)
        arrow = FancyArrowPatch(
            (x0, y0),
            (x1, y1),
            patchA=boxes[cause],
            patchB=boxes[effect],
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={bend}",
            mutation_scale=12,
            linestyle=styles[cause],
            color="#444444",
            zorder=4,
        )
        axes.add_patch(arrow)
    if path is not None:
        figure.savefig(path)
    return figure
