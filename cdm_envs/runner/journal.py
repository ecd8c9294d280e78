"""Finished rows, saved as they come, so that a study can be resumed or extended.

SQLite makes each write whole or absent whatever interrupts it, and its lock, which ends with the
process, keeps a second run out.
"""

import hashlib
import inspect
import json
import re
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from cdm_envs.core.errors import InputError
from cdm_envs.core.model import Model
from cdm_envs.data.collect import identity
from cdm_envs.runner.plan import Scenario
from cdm_envs.runner.results import check_folder
from cdm_envs.runner.trials import Row, Trial

NAME = "journal.sqlite"
_REMEDY = "choose another folder, or pass --overwrite (overwrite=True) to discard them"


def trial_of(row: Row) -> Trial:
    return Trial(*(row[name] for name in Trial._fields))


class Journal:
    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database, self._folder = database, folder

    def resume(self, definitions: dict[str, str], wanted: Collection[Trial]) -> list[Row]:
        """The saved rows, provided that this study is the saved one or an extension of it."""
        saved = dict(self._database.execute("SELECT name, digest FROM definitions"))
        rows = [
            row
            for (batch,) in self._database.execute("SELECT rows FROM batches")
            for row in json.loads(batch)
        ]
        changes = [f"{n} has changed" for n in saved if saved[n] != definitions.get(n, saved[n])]
        if stray := next((trial for trial in map(trial_of, rows) if trial not in wanted), None):
            changes.append(f"this one leaves out {stray}")
        if changes and rows:
            raise InputError(f"{self._folder} has rows of another study ({changes[0]}); {_REMEDY}")
        with self._database:
            self._database.executemany(
                "REPLACE INTO definitions VALUES (?, ?)", definitions.items()
            )
        return rows

    def add(self, rows: Sequence[Row]) -> None:
        """A row that was skipped for want of an extra is not kept, so it is tried again."""
        lasting = json.dumps([row for row in rows if not row.get("provisional")], default=float)
        with self._database:
            self._database.execute("INSERT INTO batches VALUES (?)", [lasting])


@contextmanager
def open_journal(folder: Path | None, overwrite: bool) -> Iterator[Journal]:
    """With no folder, nothing is kept."""
    if folder:
        check_folder(folder, overwrite or (folder / NAME).exists())
    try:
        with closing(
            sqlite3.connect(folder / NAME if folder else ":memory:", timeout=1)
        ) as database:
            database.executescript(
                f"""
                PRAGMA locking_mode = EXCLUSIVE;
                BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS definitions (name TEXT PRIMARY KEY, digest TEXT);
                CREATE TABLE IF NOT EXISTS batches (rows TEXT);
                {"DELETE FROM definitions; DELETE FROM batches;" * overwrite}
                COMMIT;
                """
            )
            yield Journal(database, folder or Path())
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(f"another run is using {folder}") from None
        raise OSError(
            f"cannot use {folder}/{NAME}: {error}; once that is mended, the same command resumes"
        ) from None


def definitions(scenarios: Sequence[Scenario], versions: dict[str, str]) -> dict[str, str]:
    """A digest of everything that a name in the rows stands for."""
    parts: dict[str, Any] = {f"the version of {name}": v for name, v in versions.items()}
    parts["the code of cdm"] = _own_code()
    for s in scenarios:
        parts["the seed"] = s.seed
        parts[f"the environment {s.name}"] = (s.model, s.transforms, s.logged_by)
        parts |= {f"the question {q!r} on {s.name}": q for q in s.questions}
        parts |= {f"the method {c.name} on {s.name}": c.method for c in s.contenders}
    return {
        n: hashlib.sha256(repr(_content(part)).encode()).hexdigest() for n, part in parts.items()
    }


def _own_code() -> list[str]:
    """Installs from git share a version, though their methods may differ."""
    packages = (resources.files(name) for name in ("cdm_envs", "cdm_agents"))
    files = (file for package in packages for file in Path(str(package)).rglob("*.py"))
    return sorted(file.read_text(encoding="utf-8") for file in files)


def _content(value: Any, depth: int = 8) -> Any:
    """A value as data that is the same in every process, with the source of the user's own code."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, Model):
        return identity(value), _content(type(value))
    if depth and isinstance(value, list | tuple | set | frozenset | dict):
        items = [
            _content(item, depth - 1)
            for item in (value.items() if isinstance(value, dict) else value)
        ]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    if inspect.isclass(value) or inspect.isfunction(value):
        if not value.__module__.startswith(("cdm_envs", "cdm_agents")):
            with suppress(OSError, TypeError):
                return inspect.getsource(value)
        return value.__qualname__
    if depth and hasattr(value, "__dict__") and not inspect.ismodule(value):
        return _content(type(value)), _content(vars(value), depth - 1)
    return re.sub(r" at 0x\w+", "", repr(value))
