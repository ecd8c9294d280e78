"""The argument and options of every command that reads a user's table."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cdm_envs.cli.common import comma_separated
from cdm_envs.core.role import LOGGED_ROLES

if TYPE_CHECKING:
    from cdm_envs.core.log import Log

TableFile = Annotated[Path, typer.Argument(help="A CSV, Excel or Parquet table, or a cdm log.")]

_COLUMNS = {
    "action": "The action. Several make the table wide: a row an episode, a column a stage.",
    "reward": "The outcome.",
    "state": "What was known before the action. For a wide table, repeat it for each stage.",
    "episode": "Tells independent episodes apart. Without it each row is one.",
    "time": "Numbers or dates that order an episode.",
    "propensity": "The probability of the logged action. Estimated if absent.",
    "unit": "The node of --network that each row is about.",
    "truncated": "Marks a last step that is a cut, and not an ending.",
    "next_state": "What followed a cut.",
    "categorical": "Columns whose values are levels, exactly as they are written.",
    "keep_missing": "Columns that may have missing values, for a method that handles them.",
}
_ROLES = {
    str(role): f"Columns with the role '{role}'." for role in LOGGED_ROLES if role != "hidden"
}


def _option(kind: Any, panel: str, help: str, *flags: str, metavar: str | None = None) -> Any:
    option = typer.Option(*flags, help=help, metavar=metavar, rich_help_panel=panel)
    return Annotated[kind | None, option]


_OPTIONS = {
    **{n: _option(list[str], "Columns", text, metavar="COLS") for n, text in _COLUMNS.items()},
    **{n: _option(list[str], "Roles", text, metavar="COLS") for n, text in _ROLES.items()},
    "actions": _option(list[str], "Problem", "The possible actions; by default, those seen."),
    "finite": _option(bool, "Problem", "Whether states are finite.", "--finite/--not-finite"),
    "ragged": _option(bool, "Problem", "Blank later actions end a wide row.", "--ragged"),
    "network": _option(Path, "Problem", "A table of links, with columns 'from' and 'to'."),
    "gamma": _option(float, "Problem", "The discount; by default 1, or a log file's own."),
    "sheet": _option(str, "File", "The sheet of a workbook, if several have the columns."),
    "encoding": _option(str, "File", "Of a text file, if not UTF-8."),
    "decimal": _option(str, "File", "The decimal mark, . or , where the file leaves it open."),
    "day_first": _option(bool, "File", "How to read 01/02/2024.", "--day-first/--month-first"),
}


@dataclass(frozen=True)
class LogOptions:
    """What the user said about a file."""

    given: dict[str, Any]

    def read(self, path: Path) -> tuple["Log", list[str]]:
        """The file's log, and notes for the user on how it was read."""
        from cdm_envs.data.reading import read_log

        options: dict[str, Any] = {}
        for name, value in self.given.items():
            if name == "state":
                options[name] = [comma_separated([stage]) for stage in value]
            else:
                options[name] = comma_separated(value) if isinstance(value, list) else value
        return read_log(path, **options)


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command all these options in place of its ``log_options: LogOptions`` parameter."""

    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        given = {name: value for name in _OPTIONS if (value := values.pop(name)) is not None}
        command(**values, log_options=LogOptions(given))

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "log_options"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _OPTIONS.items()
    ]
    with_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in (*own, *added)}
    return with_options
