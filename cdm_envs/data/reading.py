"""A log from a user's file. Commands that take such a file all read it here."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cdm_envs.core.cells import spelling
from cdm_envs.core.errors import InputError
from cdm_envs.core.log import Log
from cdm_envs.core.role import LOGGED_ROLES
from cdm_envs.core.storage import load
from cdm_envs.data.spelling import typed
from cdm_envs.data.tables import Table, is_parquet, key, parquet_file

_ONE_COLUMN = ("reward", "episode", "time", "unit", "propensity", "truncated")
_NAMING = ("action", *_ONE_COLUMN, "state", "next_state", *LOGGED_ROLES)
_TELLING = {"episode": "each row is taken as independent", "propensity": "they are estimated"}


def read_log(
    path: Path,
    *,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    day_first: bool | None = None,
    **options: Any,
) -> tuple[Log, list[str]]:
    """The file's log, and notes on whatever was passed over or respelled.

    ``options`` are those of ``Log.from_frame``, with lists for the columns, a list of lists for
    ``state`` and a file of links for ``network``. Several action columns make the table wide, and
    then each list in ``state`` is a stage. A cdm log file needs no options.
    """
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes . or , and not {decimal!r}")
    try:
        if is_parquet(path) and b"cdm" in (parquet_file(path).metadata.metadata or {}):
            return _with_changes(load(path), options), []
        if not (options.get("action") and options.get("reward")):
            raise InputError("name the table's columns with --action and --reward")
        table = Table(path, _wanted(options), sheet, encoding)
        options = _with_cuts(options, table.header)
        frame = _typed(table, options, decimal, day_first)
        if "actions" in options:
            options["actions"] = _declared(options["actions"], frame[options["action"][0]])
        if "network" in options:
            options["network"] = _links(options["network"], frame, options.get("unit"), encoding)
        return _log(frame, options), table.notes + _unused(table.header, options)
    except InputError as error:
        raise InputError(_with_flags(str(error))) from None


def _states(options: Mapping[str, Any]) -> list[str]:
    return [name for stage in options.get("state", ()) for name in stage]


def _wanted(options: Mapping[str, Any]) -> list[str]:
    named = [name for option in _NAMING if option != "state" for name in options.get(option, ())]
    return list(dict.fromkeys([*named, *_states(options)]))


def _with_cuts(options: dict[str, Any], header: Sequence[str]) -> dict[str, Any]:
    """The options, with the columns in which ``cdm generate`` writes what followed a cut."""
    following = [f"next_{name}" for name in _states(options)]
    cuts = {"truncated": ["truncated"], "next_state": following}
    written = set(map(key, ["truncated", *following])) <= set(map(key, header))
    return cuts | options if written and following and "episode" in options else options


def _typed(
    table: Table, options: Mapping[str, Any], decimal: str | None, day_first: bool | None
) -> pd.DataFrame:
    return typed(
        table.read(_wanted(options)),
        separator=table.separator,
        decimal=decimal,
        exact=options.get("categorical", ()),
        identifiers=[*options.get("episode", ()), *options.get("unit", ())],
        times=options.get("time", ()),
        day_first=day_first,
        notes=table.notes,
    )


def _declared(texts: Sequence[str], column: pd.Series) -> list[Any]:
    """The listed actions, in the file's own spelling where it has them."""
    own = {spelling(label): label for label in column.dropna().unique().tolist()}
    numbers = pd.to_numeric(pd.Series(texts), errors="coerce")
    if pd.api.types.is_numeric_dtype(column) and numbers.notna().all():
        return numbers.tolist()
    as_number = [
        t if pd.isna(n) or n not in own.values() else n for t, n in zip(texts, numbers, strict=True)
    ]
    return [own.get(spelling(label), label) for label in as_number]


def _links(path: Path, frame: pd.DataFrame, unit: Any, encoding: str) -> pd.DataFrame:
    links = Table(path, ["from", "to"], None, encoding).read(["from", "to"])
    if not unit:
        return links
    own = {str(name): name for name in frame[unit[0]].unique().tolist()}
    return links.map(lambda name: own.get(str(name).strip(), name))


def _log(frame: pd.DataFrame, options: dict[str, Any]) -> Log:
    wide = len(options["action"]) > 1
    for option in options.keys() & set(_ONE_COLUMN):
        if len(options[option]) > 1 and not (wide and option in ("reward", "propensity")):
            raise InputError(f"--{option} takes one column, not {options[option]}")
    given = dict(options)
    given |= {o: c[0] for o, c in options.items() if o in _ONE_COLUMN and len(c) == 1}
    if not wide:
        if given.pop("ragged", False):
            raise InputError("--ragged is for a wide table, which has several --action columns")
        given["state"] = _states(options)
        return Log.from_frame(frame, **given)
    for option in options.keys() & {"time", "unit", "truncated", "next_state"}:
        raise InputError(f"{option}= is for a long table, which has one --action column")
    stages = list(options.get("state", ()))
    stages += [[]] * (len(options["action"]) - len(stages))
    stages[0] = [*stages[0], *(name for role in LOGGED_ROLES for name in options.get(role, ()))]
    given |= {"state": stages, "propensity": options.get("propensity", ())}
    return Log.from_wide(frame, **given)


def _with_changes(log: Log, options: dict[str, Any]) -> Log:
    """A saved log, read again as a table if the options ask for anything that it does not have."""
    own: dict[str, Any] = {role: list(columns) for role, columns in log.roles.items()}
    own |= {"action": log.spaces.action_names, "reward": ["reward"], "episode": ["episode"]}
    own |= {"time": ["t"], "state": [list(log.spaces.observed)], "gamma": log.gamma}
    own |= {} if log.propensities is None else {"propensity": ["propensity"]}
    own |= {} if log.network is None else {"unit": ["unit"]}
    if all(own.get(option) == value for option, value in options.items()):
        return log
    frame, options = log.to_frame(), own | {"network": log.network} | options
    frame.index += 1
    if not log.ended.all() and "next_state" not in options:
        # Naming these makes it an error, and not an ending, if a new state column has no sequel.
        following = [f"next_{name}" for name in _states(options)]
        options |= {"truncated": ["truncated"], "next_state": following}
    if "actions" in options:
        options["actions"] = _declared(options["actions"], frame[options["action"][0]])
    return _log(frame, options)


def _unused(header: Sequence[str], options: Mapping[str, Any]) -> list[str]:
    notes = [
        f"the file has a column {option!r}, but without --{option} {result}"
        for option, result in _TELLING.items()
        if option not in options and option in map(key, header)
    ]
    return notes + ["without --state, nothing is adjusted for"] * (not _states(options))


def _with_flags(message: str) -> str:
    """The message with each Python argument that it names spelled as the command's option."""
    arguments = {*inspect.signature(Log.from_frame).parameters, "ragged"}
    return re.sub(
        r"(?<![\w'])(\w+)=(?!\w)",
        lambda found: f"--{found[1].replace('_', '-')}" if found[1] in arguments else found[0],
        message,
    )
