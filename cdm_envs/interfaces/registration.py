"""Registers ids with Gymnasium and PettingZoo, and finds the model behind an id or environment."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

import gymnasium
import pettingzoo

from cdm_envs.core.catalogue import catalogue
from cdm_envs.core.errors import InputError, unknown

if TYPE_CHECKING:
    from cdm_envs.core.model import Model

ENTRY_POINT = "cdm_envs.interfaces.single:ModelEnv"
_PASSIVE_WRAPPERS = {"OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Monitor"}
_PASSIVE_WRAPPERS |= {"ModelTurnEnv", "OrderEnforcingWrapper", "parallel_to_aec_wrapper"}


def register_catalogue() -> None:
    for env_id, entry in catalogue()["environments"].items():
        register(env_id, entry["model"], entry.get("parameters"), entry["family"] == "interference")


def register(
    env_id: str,
    model: "str | type[Model]",
    parameters: dict[str, Any] | None = None,
    many_agents: bool = False,
) -> None:
    """Make an id for a model, given as a class or as ``"module:Class"``.

    ``parameters`` are values that the id fixes. ``many_agents`` registers a model that has a
    network with PettingZoo too.
    """
    if not isinstance(env_id, str) or not (isinstance(model, str) or hasattr(model, "variables")):
        raise InputError('give an id and a subclass of cdm.Model: register("Clinic-v0", Clinic)')
    kwargs = {"model": model, **(parameters or {})}
    vector = "cdm_envs.interfaces.vector:ModelVectorEnv"
    # The environment makes these wrappers' checks itself, and they would take a third of its time.
    bare: dict[str, Any] = {"order_enforce": False, "disable_env_checker": True}
    gymnasium.register(env_id, ENTRY_POINT, vector_entry_point=vector, kwargs=kwargs, **bare)
    if many_agents:
        module = "cdm_envs.interfaces.parallel"
        pettingzoo.register("parallel", env_id, f"{module}:ModelParallelEnv", kwargs=kwargs)
        pettingzoo.register("aec", env_id, f"{module}:turn_based", kwargs=kwargs)


def _our_ids() -> dict[str, dict[str, Any]]:
    specs = gymnasium.registry.items()
    return {env_id: spec.kwargs for env_id, spec in specs if spec.entry_point == ENTRY_POINT}


def model_class(model: "str | type[Model]") -> "type[Model]":
    return pkgutil.resolve_name(model) if isinstance(model, str) else model


def build_model(model: "str | type[Model] | Model", parameters: dict[str, Any]) -> "Model":
    if isinstance(model, str | type):
        return model_class(model)(**parameters)
    return type(model)(**model.parameters() | parameters) if parameters else model


def full_id(name: str) -> str:
    """The registered id that ``name`` stands for; ``cdm/`` and the version may be left out."""
    ids, bare = _our_ids(), name.removeprefix("cdm_envs:")
    for env_id in sorted(ids, reverse=True):
        short = env_id.removeprefix("cdm/")
        if bare in (env_id, short, env_id.rpartition("-v")[0], short.rpartition("-v")[0]):
            return env_id
    if name in gymnasium.registry:
        raise InputError(f"{name} has no cdm model, so only collect, truth and train can take it")
    raise unknown("environment", name, [*ids, *gymnasium.registry])


def model_of(env: Any, **parameters: Any) -> "Model":
    """The model of an id, or of any interface to it."""
    from cdm_envs.core.model import Model

    if isinstance(env, str):
        registered = dict(_our_ids()[full_id(env)])
        return build_model(registered.pop("model"), registered | parameters)
    model = env if isinstance(env, Model) else getattr(getattr(env, "unwrapped", 0), "model", None)
    if not isinstance(model, Model):
        raise InputError(f"{env!r} is not a cdm environment or id")
    if wrapper := altering_wrapper(env, model.horizon):
        raise InputError(
            f"the wrapper {wrapper} changes the environment, so its model no longer describes it; "
            "pass env.unwrapped to ask about the environment without it"
        )
    return build_model(model, parameters)


def is_modelled(env: Any) -> bool:
    """Whether a model describes ``env``. If none does, it can only be run."""
    from cdm_envs.core.model import Model

    if isinstance(env, str):
        module, _, name = env.rpartition(":")
        known = name in gymnasium.registry or module not in ("", "cdm_envs")
        if module and known:
            importlib.import_module(module)
        return not known or name in _our_ids()
    if not hasattr(env, "reset"):
        return True
    model = getattr(getattr(env, "unwrapped", None), "model", None)
    return isinstance(model, Model) and not altering_wrapper(env, model.horizon)


def altering_wrapper(env: Any, horizon: float) -> str | None:
    while env is not getattr(env, "unwrapped", env):
        name = type(env).__name__
        if name not in _PASSIVE_WRAPPERS and getattr(env, "_max_episode_steps", 0) < horizon:
            return name
        env = getattr(env, "env", None)
    return None


def id_of(model: "Model") -> str:
    """The id under which this model is registered, or else its class's name."""
    path = f"{type(model).__module__}:{type(model).__qualname__}"
    for env_id, kwargs in _our_ids().items():
        fixed = {name: value for name, value in kwargs.items() if name != "model"}
        if kwargs["model"] in (path, type(model)) and all(
            getattr(model, name) == value for name, value in fixed.items()
        ):
            return env_id
    return type(model).__name__
