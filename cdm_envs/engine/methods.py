"""Lets a user's compiled equations call methods on ``self``."""

import inspect
from functools import cache
from types import FunctionType
from typing import Any

from numba import types
from numba.extending import models, overload_method, register_jitable, register_model

from cdm_envs.core.model import Model
from cdm_envs.engine.constants import Reach, is_library
from cdm_envs.engine.faults import EQUATIONS

# Nothing calls equations from C, and a wrapper for that takes a tenth of the time to compile.
JIT_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_OPTIONS = {**JIT_OPTIONS, "forceinline": True, "boundscheck": True}
_PREFIX = "Self-"


def is_users(function: Any) -> bool:
    return not (getattr(function, "__module__", None) or "").startswith("cdm_envs.")


def methods_reached(model: Model) -> tuple[dict[str, Any], Reach]:
    """The model's equations and the methods that they call, by name, and all that these reach."""
    kind, found = type(model), dict[str, Any]()
    names = set(EQUATIONS)
    while True:
        known = len(found)
        for name in sorted(names):
            member = inspect.getattr_static(kind, name, None)
            inherited = member is inspect.getattr_static(Model, name, None)
            if isinstance(member, FunctionType | staticmethod) and not inherited:
                found[name] = member
        reach = Reach(
            (name, type(member).__name__, getattr(member, "__func__", member))
            for name, member in found.items()
        )
        if len(found) == known:
            return found, reach
        names = reach.names


@cache
def self_type(fingerprint: str) -> Any:
    """Numba's type for ``self``: a named tuple, of a class that only these equations use."""

    def initialise(self: Any, fields: Any, constants: type) -> None:
        types.NamedTuple.__init__(self, fields, constants)
        self.name += fingerprint

    members = {"__module__": __name__, "__init__": initialise}
    built = type(types.NamedTuple)(_PREFIX + fingerprint, (types.NamedTuple,), members)
    register_model(built)(models.TupleModel)
    return built


def __getattr__(name: str) -> Any:
    # Numba's disk cache pickles these classes by name.
    if name.startswith(_PREFIX):
        return self_type(name.removeprefix(_PREFIX))
    raise AttributeError(name)


def attach(kind: Any, methods: dict[str, Any]) -> None:
    """Give a ``self_type`` its methods."""
    copies: dict[FunctionType, FunctionType] = {}
    for name, member in methods.items():
        function = _snapshot(getattr(member, "__func__", member), copies)
        method = _ignoring_self(function) if isinstance(member, staticmethod) else function
        overload_method(kind, name, strict=False, jit_options=_OPTIONS)(_choosing(method))


def _choosing(function: Any) -> Any:
    def choose(*arguments: Any, **options: Any) -> Any:
        return function

    choose.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return choose


def _ignoring_self(function: Any) -> Any:
    return lambda self, *arguments: function(*arguments)


def _snapshot(function: FunctionType, copies: dict[FunctionType, FunctionType]) -> FunctionType:
    """A copy to compile. Numba would keep the original with its globals as they first were."""
    if function not in copies:
        scope = dict(function.__globals__)
        copy = FunctionType(
            function.__code__, scope, None, function.__defaults__, function.__closure__
        )
        copies[function] = register_jitable(**_OPTIONS)(copy)
        for name in Reach([function]).names & scope.keys():
            value = scope[name]
            plain = isinstance(value, FunctionType) and not is_library(value.__module__)
            if plain and is_users(value):
                scope[name] = _snapshot(value, copies)
    return copies[function]
