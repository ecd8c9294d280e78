"""Turns a model's equations into compiled kernels, cached on disk."""

import hashlib
import importlib.util
import re
import warnings
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from cdm_envs.core.errors import InputError
from cdm_envs.core.model import Model
from cdm_envs.engine.constants import Reach, constants_of
from cdm_envs.engine.faults import EQUATIONS, Guarded, explained, refuse_other_randomness
from cdm_envs.engine.methods import JIT_OPTIONS, attach, is_users, methods_reached, self_type
from cdm_envs.engine.results import COMPILED_FORMS

_KERNELS = ("restart_lanes", "step_lanes", "record_episodes", "fill_action_values")


@cache
def _allow_in_compiled_code(function: FunctionType) -> None:
    # Users' equations get their indices checked; ours are tested instead.
    if function not in COMPILED_FORMS:
        register_jitable(forceinline=True, boundscheck=is_users(function), **JIT_OPTIONS)(function)


class Program:
    """The kernels of one set of equations. Each is compiled when first called."""

    def __init__(self, settings: dict[str, Any], also: tuple[Any, ...] = ()) -> None:
        self.module = _fresh("kernels", settings)
        self.reach = Reach([*(getattr(self.module, name) for name in _KERNELS), *also])
        for function in self.reach.plain_functions:
            if function.__module__ in ("cdm_envs.engine.kernels", "cdm_envs.engine.guards"):
                function.__qualname__ += f"_{self.reach.fingerprint[:16]}"
            _allow_in_compiled_code(function)
        self._compiled: dict[Any, Callable[..., Any] | None] = {}
        self._obstacle = ""

    def bind(self, model: Model, name: str, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        """The kernel with the model filled in, for arguments of exactly these types."""
        constants = constants_of(model, self.reach.names)
        if compiled := self._compiled_for(name, (constants, *arguments)):
            return partial(compiled, constants)
        self._warn(model)
        return self.plain(model, name)

    def plain(self, model: Model, name: str) -> Callable[..., Any]:
        """Any function of ``kernels``, not compiled."""
        return partial(getattr(self.module, name), model)

    def _typeof(self, argument: Any) -> Any:
        return numba.typeof(argument)

    def _compiled_for(self, name: str, arguments: tuple[Any, ...]) -> Any:
        try:
            types = tuple(map(self._typeof, arguments))
        except ValueError as error:
            self._obstacle = _in_one_line(error)
            return None
        if (name, types) not in self._compiled:
            self._compiled[name, types] = self._compile(name, types)
        return self._compiled[name, types]

    def _compile(self, name: str, types: tuple[Any, ...]) -> Any:
        kernel = getattr(self.module, name)
        # One cache file for each variant: processes that share a file can mix up its entries.
        variant = hashlib.sha256(f"{self.reach.fingerprint}{types}".encode()).hexdigest()[:24]
        kernel.__qualname__ = f"{name}_{variant}"
        # Reference counting halves the speed, and only equations that allocate need it.
        for counts_references in (False, True):
            try:
                options = {**JIT_OPTIONS, "cache": True, "_nrt": counts_references}
                # The entry point skips Numba's type dispatch, which costs more than a step.
                return numba.njit(**options)(kernel).compile(types)
            except Exception as error:  # Numba refuses code with errors of many kinds.
                failure = error
        self._obstacle = _in_one_line(failure)
        return None

    def _warn(self, model: Model) -> None:
        obstacle, self._obstacle = self._obstacle, ""
        if obstacle:
            name = type(model).__name__
            message = f"Numba cannot compile {name}, so it runs as plain Python: {obstacle}"
            # With no file to quote from, it prints as one line.
            warnings.warn_explicit(message, RuntimeWarning, "cdm", 0)


class GuardedProgram(Program):
    """The kernels of a user's equations, whose results are checked."""

    def __init__(self, model: Model, settings: dict[str, Any]) -> None:
        methods, reach = methods_reached(model)
        if "step" not in methods:
            raise InputError(f"{type(model).__name__} needs step(self, state, action, t, noise)")
        written = {"STARTS": "start" in methods, "BEHAVES": "behave" in methods}
        guards = _fresh("guards", settings | written)
        equations = {name: getattr(guards, name) for name in EQUATIONS}
        also = (type(model).__qualname__, reach.fingerprint, *COMPILED_FORMS.values())
        super().__init__(settings | equations, also)
        for function in reach.plain_functions:
            _allow_in_compiled_code(function)
        self._names, self._self_type = reach.names, self_type(self.reach.fingerprint[:24])
        attach(self._self_type, methods)
        self._warned = False

    def bind(self, model: Model, name: str, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        guarded = Guarded.of(model)
        packed = guarded._replace(model=constants_of(model, self._names))
        if compiled := self._compiled_for(name, (packed, *arguments)):
            return partial(_explaining, partial(compiled, packed), guarded, name)
        return self.plain(model, name)

    def plain(self, model: Model, name: str) -> Callable[..., Any]:
        guarded = Guarded.of(model)

        def run(*arguments: Any) -> Any:
            with np.errstate(all="ignore"):
                loop = partial(getattr(self.module, name), guarded)
                result = _explaining(loop, guarded, name, *arguments)
            # Only now, so that equations with a fault get their error and no warning.
            if self._obstacle and not self._warned and name != "restart_lanes":
                self._warned = True
                self._warn(model)
            return result

        return run

    def _typeof(self, argument: Any) -> Any:
        if not isinstance(argument, Guarded):
            return numba.typeof(argument)
        constants, *others = map(numba.typeof, argument)
        own = self._self_type(constants.types, constants.instance_class)
        return numba.types.NamedTuple((own, *others), Guarded)


def _explaining(loop: Callable[..., Any], guarded: Guarded, name: str, *arguments: Any) -> Any:
    if name == "record_episodes":
        # The first length that is still 0 will mark the episode at fault.
        arguments[0].lengths[:] = 0
    try:
        return loop(*arguments)
    except Exception as error:
        raise explained(error, guarded, name, arguments) from error


def _in_one_line(error: Exception) -> str:
    """The innermost cause in one of Numba's nested reports."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    causes = re.findall(
        r"(?:Untyped global|Unknown attribute|Use of unsupported|No implementation of|Cannot |"
        r"Can't unify)[^\n]*",
        text,
    )
    cause = causes[-1] if causes else text.strip().splitlines()[0]
    return re.sub(r" of type (Constants|Module).*| found for signature:", "", cause)[:160]


def _fresh(template: str, settings: dict[str, Any]) -> ModuleType:
    spec = importlib.util.find_spec(f"cdm_envs.engine.{template}")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module).update(settings)
    return module


@cache
def _built_in(**settings: Any) -> Program:
    return Program(settings)


_guarded: dict[tuple[Any, ...], GuardedProgram] = {}


def program_of(model: Model) -> Program:
    equations = {name: getattr(type(model), name) for name in EQUATIONS}
    settings = {
        "NETWORKED": model.adjacency() is not None,
        "VECTOR_ACTIONS": model.spaces.box is not None,
        "ENDS_AT_HORIZON": model.ends_at_horizon,
    }
    complete = equations["start"] is not Model.start and equations["step"] is not Model.step
    if complete and not any(map(is_users, equations.values())):
        return _built_in(**equations, **settings)
    settings["WHOLE_ACTIONS"] = model.spaces.action_dtype is np.int64
    # Walked afresh, because a notebook can change a global or a helper at any time.
    _, reach = methods_reached(model)
    key = (type(model).__qualname__, reach.fingerprint, *settings.values())
    if key not in _guarded:
        refuse_other_randomness(model, filter(is_users, reach.plain_functions))
        _guarded[key] = GuardedProgram(model, settings)
    return _guarded[key]


def kernel(model: Model, name: str, *arguments: Any) -> Callable[..., Any]:
    """One of ``kernels``' loops for this model. Later calls must match these types exactly."""
    return program_of(model).bind(model, name, arguments)
