"""Telling what kind of method an object or a function is, and what it assumes."""

import inspect
from enum import StrEnum
from typing import Any

from cdm_envs.core.errors import InputError
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log


class Kind(StrEnum):
    ESTIMATOR = "estimator"
    LEARNER = "learner"
    AGENT = "agent"
    DIAGNOSTIC = "diagnostic"


def kind_of(method: Any) -> Kind:
    if hasattr(method, "estimate"):
        return Kind.ESTIMATOR
    if hasattr(method, "act") and hasattr(method, "update"):
        return Kind.AGENT
    if hasattr(method, "fit"):
        return Kind.LEARNER
    if hasattr(method, "diagnose"):
        return Kind.DIAGNOSTIC
    if callable(method):
        arguments = inspect.signature(method).parameters.values()
        required = [a for a in arguments if a.default is a.empty and a.kind < a.VAR_POSITIONAL]
        if len(required) in (1, 2):
            return Kind.LEARNER if len(required) == 1 else Kind.ESTIMATOR
    raise InputError(
        f"{method!r} is not a method: give a registered name, an object with estimate(log, "
        "question), fit(log) or act and update, or a function of (log, question) or of (log)"
    )


def assumed_by(method: Any, log: Log | None, found: Estimate | None = None) -> Any:
    """Its assumptions, or None if it does not say. One that chooses another reports that one's."""
    if found is not None and isinstance(reported := found.diagnostics.get("assumes"), str):
        return list(filter(None, reported.split(", ")))
    if log is not None and callable(getattr(method, "assumptions", None)):
        return method.assumptions(log)
    return getattr(method, "assumes", None)
