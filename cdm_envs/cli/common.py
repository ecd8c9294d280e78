"""Options and output that the subcommands share."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
import yaml

from cdm_envs.core.errors import InputError
from cdm_envs.interfaces.registration import model_of

if TYPE_CHECKING:
    from cdm_envs.core.model import Model

EnvId = Annotated[str, typer.Argument(metavar="ID", help="An environment, such as cdm/MDP-v0.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a parameter; may be repeated."),
]
Seed = Annotated[int, typer.Option(help="Fixes all the noise.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is already there.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def parameters(settings: Sequence[str] | None) -> dict[str, Any]:
    """``KEY=VALUE`` pairs. Lists are read here; the model or method converts single values."""
    parsed = {}
    for setting in settings or ():
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
        try:
            value = yaml.safe_load(text)
        except yaml.YAMLError:
            raise InputError(f"cannot read the value in --set {setting!r}") from None
        # YAML would read the word "off" as false.
        parsed[key] = text if isinstance(value, bool) and len(text) < 4 else value
    return parsed


def chosen_model(env: str, settings: Sequence[str] | None) -> "Model":
    return model_of(env, **parameters(settings))


def comma_separated(values: Sequence[str] | None) -> list[str]:
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]


def print_table(title: str, lines: Sequence[Mapping[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in lines[0]:
        table.add_column(name, overflow="fold")
    for line in lines:
        table.add_row(*map(str, line.values()))
    console.print(title, style="bold")
    console.print(table, "")


def estimate_as_json(estimate: Any, **facts: Any) -> str:
    """Strict JSON: what is not finite is null."""
    names = ("question", "value", "stderr", "lower", "upper", "level", "exact", "bounds")
    fields = {name: getattr(estimate, name) for name in (*names, "diagnostics")} | facts
    loose = json.dumps(fields, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    return json.dumps(json.loads(loose, parse_constant=lambda _: None))
