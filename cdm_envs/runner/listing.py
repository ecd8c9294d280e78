"""The catalogue in words, for the command line and the docs alike."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

from cdm_envs.core.assumption import STANDARD
from cdm_envs.core.catalogue import catalogue, method
from cdm_envs.core.model import Model
from cdm_envs.core.role import Role
from cdm_envs.data.collect import identity
from cdm_envs.interfaces.registration import model_class
from cdm_envs.interfaces.view import action_space, observation_space
from cdm_envs.runner.kinds import kind_of
from cdm_envs.truth.written import as_question

Line = dict[str, str]


def _first_line(documented: Any) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def environment_lines() -> list[Line]:
    return [
        {"id": env_id, "family": entry["family"], "what": _first_line(model_class(entry["model"]))}
        for env_id, entry in catalogue()["environments"].items()
    ]


def method_line(name: str) -> Line:
    built, extra = method(name), catalogue()["methods"][name].get("extra")
    return {
        "name": name,
        "kind": kind_of(built),
        "what": _first_line(built),
        "needs": ", ".join(
            [need.what for need in built.needs] + [f"the {extra} extra"] * bool(extra)
        ),
        "assumes": ", ".join(sorted(built.assumes)),
    }


def method_lines() -> list[Line]:
    return [method_line(name) for name in catalogue()["methods"]]


def suite_lines() -> list[Line]:
    return [{"name": k, "what": v["title"]} for k, v in catalogue()["suites"].items()]


LISTINGS: dict[str, Callable[[], list[Line]]] = {
    "environments": environment_lines,
    "methods": method_lines,
    "suites": suite_lines,
}


def _range(field: Any) -> str:
    if get_origin(field.annotation) is Literal:
        return ", ".join(map(str, get_args(field.annotation)))
    limits = {
        k: getattr(rule, k) for rule in field.metadata for k in ("ge", "le") if hasattr(rule, k)
    }
    if len(limits) == 2:
        return f"{limits['ge']:,} to {limits['le']:,}"
    return f"{limits['ge']:,} or more" if "ge" in limits else ""


def parameter_lines(model: Model) -> list[Line]:
    values = identity(model)["parameters"]
    return [
        {
            "name": name,
            "value": f"{values[name]:.4g}"
            if isinstance(values[name], float)
            else str(values[name]),
            "range": _range(field),
            "meaning": field.description or "",
        }
        for name, field in type(model).model_fields.items()
        # One-stage models have no use for either.
        if name not in ("horizon", "gamma")
        or _range(type(model).model_fields["horizon"]) != "1 to 1"
    ]


def facts(model: Model) -> Line:
    spaces, held = model.spaces, model.assumptions()
    logged = {n: r for n, r in model.roles().items() if r not in (Role.OBSERVED, Role.SCRATCH)}
    causes: dict[str, list[str]] = {}
    for cause, effect in model.graph():
        causes.setdefault(effect, []).append(cause)
    found = {
        "Observation": str(observation_space(spaces))
        if spaces.states
        else ", ".join(spaces.observed),
        "Action": str(action_space(spaces)),
        "Other variables": ", ".join(f"{name} ({role})" for name, role in logged.items()),
        "Propensities": "hidden" if model.hides_propensity() else "logged",
        "Graph": "; ".join(f"{effect} ← {', '.join(of)}" for effect, of in causes.items()),
        "Assumptions that hold": ", ".join(sorted(held)),
        "Assumptions that fail": ", ".join(sorted(STANDARD - held)),
        "Named policies": ", ".join(model.policies()),
        "Default question": repr(as_question(None, model)),
    }
    return {name: fact for name, fact in found.items() if fact}
