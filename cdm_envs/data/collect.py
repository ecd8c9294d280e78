"""Logs from models: fresh ones, and counterfactual replays."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, whole_number
from cdm_envs.core.log import Log, concatenate
from cdm_envs.core.model import Model
from cdm_envs.core.noise import seed_key
from cdm_envs.core.policies import LoggingPolicy, as_policy
from cdm_envs.core.role import LOGGED_ROLES, Role, by_role
from cdm_envs.engine.episodes import chunks, record, run
from cdm_envs.engine.lanes import Record
from cdm_envs.interfaces.registration import id_of, is_modelled, model_of

# Large, because joining chunks costs as much as simulating them.
_CELLS_AT_ONCE = 200_000_000
_PILOT_ROWS = 20_000
_CHECKED_ROWS = 2_000


def collect(
    env: Any, episodes: int, seed: int = 0, policy: Any = None, reveal: bool = False
) -> Log:
    """Log episodes of ``env``, an id or an environment, under its own logging policy or another.

    The first n episodes are the same for any larger n. ``reveal=True`` adds the hidden variables,
    and the propensities that depend on them. Any other Gymnasium or PettingZoo environment is
    reset and stepped, and its logging policy is uniform.
    """
    if is_modelled(env):
        require_memory(model_of(env), whole_number("episodes", episodes, 1), policy, reveal)
    return concatenate(list(stream(env, episodes, seed, policy, reveal, _CELLS_AT_ONCE)))


def pilot(model: Model, policy: Any = None, reveal: bool = False) -> Log:
    """A short log, from which to judge the size of a long one."""
    episodes = max(1, _PILOT_ROWS // (model.horizon * model.unit_count))
    return next(stream(model, episodes, 0, policy, reveal, _CELLS_AT_ONCE))


def require_memory(model: Model, episodes: int, policy: Any = None, reveal: bool = False) -> None:
    """Refuse at once a log that would not fit in memory."""
    if episodes * model.horizon * model.unit_count * len(model.variables()) < _CELLS_AT_ONCE // 10:
        return
    import psutil

    sample = pilot(model, policy, reveal)
    arrays = [*vars(sample).values(), *sample.columns.values()]
    # Chunks and the log that joins them are held together for a moment.
    needed = 2 * sum(getattr(a, "nbytes", 0) for a in arrays) / sample.episodes * episodes
    if needed > (available := psutil.virtual_memory().available):
        raise InputError(
            f"{episodes:,} episodes need about {needed / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is free; `cdm generate` writes a log of any size to a file"
        )


def stream(
    env: Any,
    episodes: int,
    seed: int = 0,
    policy: Any = None,
    reveal: bool = False,
    cells: int = 8_000_000,
) -> Iterator[Log]:
    """The log that ``collect`` gives, in chunks of about ``cells`` numbers."""
    policy = LoggingPolicy() if policy is None else as_policy(policy)
    if not is_modelled(env):
        from cdm_envs.data.outside import outside_log

        yield outside_log(env, whole_number("episodes", episodes, 1), seed, policy, reveal)
        return
    model, root = model_of(env), seed_key(seed)
    known = reveal or not isinstance(policy, LoggingPolicy) or not model.hides_propensity()
    provenance = {**identity(model), "seed": int(seed), "policy": repr(policy), "reveal": reveal}
    for chunk in chunks(model, whole_number("episodes", episodes, 1), model.horizon, cells):
        recorded = run(model, policy, root, chunk, model.horizon, bool(logged_roles(model, reveal)))
        yield as_log(model, recorded, reveal, known).replace(
            provenance=provenance,
            episode_ids=np.arange(chunk.start, chunk.stop) if chunk.start else None,
        )


def replay(env: Any, log: Log, policy: Any = None) -> Log:
    """What the log's episodes would have been under ``policy``: the same noise, other actions.

    With no policy the logged actions are taken again, which gives the log back. The log is refused
    if they do not give its first episodes back, as after an edit to the model's equations.
    """
    model, source = model_of(env), log.provenance
    if "transforms" in source:
        raise InputError("this log cannot be replayed: replay the log before it was transformed")
    if "seed" not in source:
        raise InputError("this log cannot be replayed: it does not record the seed that made it")
    now = identity(model)
    for name, made, given in (
        ("id", source["env"], now["env"]),
        *((key, source["parameters"].get(key), value) for key, value in now["parameters"].items()),
    ):
        if made != given:
            raise InputError(f"the log was made with {name}={made}, but this env has {given}")
    checked = max(1, _CHECKED_ROWS * log.episodes // len(log))
    _require_same_equations(model, log.take(np.arange(min(checked, log.episodes))), source)
    if policy is not None:
        return collect(model, log.episodes, source["seed"], policy, source["reveal"])
    return _retaken(model, log, source)


def _require_same_equations(model: Model, first: Log, source: Mapping[str, Any]) -> None:
    """Refuse a model in which the logged actions do not bring back these first episodes."""
    changed = InputError(
        f"this log cannot be replayed: {type(model).__name__} no longer gives its first episodes, "
        "so the equations or the log have changed since it was made"
    )
    if model.spaces != first.spaces or model.unit_count != first.units:
        raise changed
    try:
        again = _retaken(model, first, source)
    except InputError as error:
        raise changed from error
    for old, new in (
        (first.starts, again.starts),
        (first.observations, again.observations),
        (first.next_observations, again.next_observations),
        (first.rewards, again.rewards),
        *((first.columns[name], again.columns.get(name, np.zeros(0))) for name in first.columns),
    ):
        # Another machine may round the last digits differently.
        if new.shape != old.shape or not np.allclose(old, new, 1e-6, 1e-9, equal_nan=True):
            raise changed


def _retaken(model: Model, log: Log, source: Mapping[str, Any]) -> Log:
    """The log's episodes, under its own actions."""
    known = log.propensities is not None
    chances = np.ones(len(log)) if log.propensities is None else log.propensities
    choices = (_by_step(log, log.actions), _by_step(log, chances))
    root = seed_key(source["seed"])
    recorded = record(model, root, range(log.episodes), model.horizon, True, choices)
    return as_log(model, recorded, source["reveal"], known).replace(provenance=source)


def identity(model: Model) -> dict[str, Any]:
    """The model's id and parameters, as plain data. A large parameter stands as its digest."""
    parameters = {name: _plain(value) for name, value in model.parameters().items()}
    return {"env": id_of(model), "parameters": parameters}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple) and len(value) <= 100:
        return [_plain(item) for item in value]
    parts = (value.data, value.indices, value.indptr) if hasattr(value, "indptr") else (value,)
    digest = hashlib.sha256()
    for part in map(np.asarray, parts):
        digest.update(
            repr(value).encode() if part.dtype == object else part.astype(float).tobytes()
        )
    return f"sha256:{digest.hexdigest()[:16]}"


def logged_roles(model: Model, reveal: bool) -> dict[str, Role]:
    """The variables, beyond the observed ones, that go into a log."""
    shown = [role for role in LOGGED_ROLES if reveal or role != Role.HIDDEN]
    return {name: role for name, role in model.roles().items() if role in shown}


def as_log(model: Model, recorded: Record, reveal: bool = False, propensities: bool = True) -> Log:
    """Recorded episodes as a log. Their whole states are needed if ``logged_roles`` has any."""
    spaces, units, roles = model.spaces, model.unit_count, logged_roles(model, reveal)

    def by_row(values: Array, shape: tuple[int, ...] = ()) -> Array:
        if units > 1:
            values = values.reshape(-1, model.horizon, *values.shape[1:]).swapaxes(1, 2)
        return values.reshape(-1, *shape)

    chances, finals = recorded.propensities, recorded.final_observations
    starts = np.zeros(len(recorded.lengths) * units + 1, np.int64)
    np.cumsum(recorded.lengths.repeat(units) if units > 1 else recorded.lengths, out=starts[1:])
    columns = model.read(roles, recorded.before, recorded.after) if roles else {}
    return Log(
        spaces=spaces,
        starts=starts,
        observations=by_row(recorded.observations, spaces.observation_shape),
        actions=by_row(recorded.actions, spaces.action_shape),
        rewards=by_row(recorded.rewards),
        propensities=by_row(chances) if propensities and not np.isnan(chances.flat[0]) else None,
        ended=recorded.ended.repeat(units) if units > 1 else recorded.ended,
        final_observations=finals.reshape(-1, *spaces.observation_shape) if finals.size else None,
        columns={name: by_row(values) for name, values in columns.items()},
        roles=by_role(roles),
        horizon=model.horizon,
        gamma=model.gamma,
        ends_at_horizon=model.ends_at_horizon,
        network=model.adjacency(),
    )


def _by_step(log: Log, values: Array) -> Array:
    """A log's column, reordered from unit by unit to step by step."""
    if log.units == 1:
        return values
    return values.reshape(log.episodes, log.units, -1).swapaxes(1, 2)
