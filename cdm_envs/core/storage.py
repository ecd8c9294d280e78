"""The log file: Parquet, with a JSON header in its metadata. See docs/log-format.md."""

import dataclasses
import json
import zlib
from collections.abc import Iterable
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError
from cdm_envs.core.files import atomically
from cdm_envs.core.log import Log
from cdm_envs.core.role import Role
from cdm_envs.core.spaces import ActionBox, Spaces
from cdm_envs.core.to_frame import coded_columns

FORMAT_VERSION = 1


def save(chunks: Iterable[Log], path: str | PathLike[str], overwrite: bool = False) -> None:
    """Write consecutive chunks of one log, holding one at a time."""
    with atomically(path, overwrite) as partial:
        chunks = iter(chunks)
        first = next(chunks)
        checksums: dict[str, int] = {}
        schema = pa.table(coded_columns(first)).schema
        whole = [field.name for field in schema if pa.types.is_integer(field.type)]
        with pq.ParquetWriter(partial, schema, use_dictionary=whole, store_schema=False) as writer:
            for chunk in chain([first], chunks):
                table = pa.table(coded_columns(chunk))
                writer.write_table(table)
                checksums = _checksums(_arrays(table), checksums)
            header = json.dumps({**_header(first), "checksums": checksums}, default=_plain).encode()
            writer.add_key_value_metadata({"cdm": header, "cdm.crc32": str(zlib.crc32(header))})


def load(path: str | PathLike[str]) -> Log:
    """Read a log written by ``Log.save`` or ``cdm generate``. Runs no code that the file names."""
    with open(path, "rb") as file:
        try:
            parquet = pq.ParquetFile(file)
            header = _checked_header(parquet.metadata.metadata or {})
            table = _arrays(parquet.read())
            if _checksums(table, {}) != header["checksums"]:
                raise InputError("it is damaged: its columns fail their checksums")
            return _restore(header, table)
        except InputError as error:
            raise InputError(f"cannot load {path}: {error}") from None
        except (pa.ArrowException, OSError, LookupError, TypeError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise InputError(
                f"cannot load {path}: it is damaged or not a log ({reason})"
            ) from error


def _arrays(table: pa.Table) -> dict[str, Array]:
    return {name: table[name].to_numpy() for name in table.column_names}


def _checksums(table: dict[str, Array], so_far: dict[str, int]) -> dict[str, int]:
    """Each column's running CRC-32. Parquet's own checksums leave out names and page headers."""

    def content(values: Array) -> Any:
        if values.dtype.kind in "biuf":
            return values.data
        return "".join(f"{value}\0" for value in values.tolist()).encode()

    return {name: zlib.crc32(content(v), so_far.get(name, 0)) for name, v in table.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(f"a log file cannot hold {value!r}: use numbers or text")


def _header(log: Log) -> dict[str, Any]:
    network = log.network
    return {
        "format": FORMAT_VERSION,
        "spaces": dataclasses.asdict(log.spaces),
        "columns": list(log.columns),
        "roles": dict(log.roles),
        "horizon": log.horizon,
        "gamma": log.gamma,
        "ends_at_horizon": log.ends_at_horizon,
        "shared_calendar": log.shared_calendar,
        "network": None if network is None else [network.data, network.indices, network.indptr],
        "provenance": dict(log.provenance),
    }


def _checked_header(metadata: dict[bytes, bytes]) -> dict[str, Any]:
    if b"cdm" not in metadata:
        raise InputError("it has no cdm header; read a table of your own with Log.from_frame")
    if zlib.crc32(metadata[b"cdm"]) != int(metadata[b"cdm.crc32"]):
        raise InputError("it is damaged: its header fails its checksum")
    header = json.loads(metadata[b"cdm"])
    if header["format"] > FORMAT_VERSION:
        raise InputError(f"it has format version {header['format']}, which needs a newer cdm")
    return header


def _restore_spaces(stored: dict[str, Any]) -> Spaces:
    box = stored["box"]
    return Spaces(
        observed=tuple(stored["observed"]),
        actions=stored["actions"],
        states=stored["states"],
        box=box and ActionBox(tuple(box["low"]), tuple(box["high"]), box["integer"]),
        labels=stored["labels"] and tuple(stored["labels"]),
        factors=stored["factors"],
        categories={name: tuple(levels) for name, levels in stored["categories"].items()},
        choices=stored["choices"] and tuple(stored["choices"]),
        action_column=stored["action_column"],
    )


def _restore(header: dict[str, Any], table: dict[str, Array]) -> Log:
    spaces, rows = _restore_spaces(header["spaces"]), len(table["t"])
    starts = np.append(np.flatnonzero(table["t"] == 0), rows)
    last = starts[1:] - 1

    def block(names: Iterable[str], shape: tuple[int, ...]) -> Array:
        stacked = np.column_stack([table[name] for name in names] or [np.empty((rows, 0))])
        return stacked.reshape(rows, *shape)

    following = [f"next_{name}" for name in spaces.observed]
    has_finals = following and following[0] in table.keys() - {*spaces.observed, *header["columns"]}
    network = None
    if header["network"]:
        from scipy.sparse import csr_array

        network = csr_array(tuple(header["network"]), shape=(len(header["network"][2]) - 1,) * 2)
        network.check_format()
    ids = table["episode"][starts[: -1 : 1 if network is None else network.shape[0]]]
    return Log(
        spaces=spaces,
        starts=starts,
        observations=block(spaces.observed, spaces.observation_shape),
        actions=spaces.checked_actions(block(spaces.action_names, spaces.action_shape)),
        rewards=table["reward"],
        propensities=table.get("propensity"),
        ended=table["terminated"][last],
        final_observations=block(following, spaces.observation_shape)[last] if has_finals else None,
        columns={name: table[name] for name in header["columns"]},
        roles={Role(role): tuple(names) for role, names in header["roles"].items()},
        horizon=header["horizon"],
        gamma=header["gamma"],
        ends_at_horizon=header["ends_at_horizon"],
        shared_calendar=header["shared_calendar"],
        network=network,
        episode_ids=None if np.array_equal(ids, np.arange(len(ids))) else ids,
        provenance=header["provenance"],
    )
