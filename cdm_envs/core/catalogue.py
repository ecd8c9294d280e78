"""Reads ``registry.yaml``, the one list of environments, methods and suites."""

import inspect
import pkgutil
from functools import cache
from pathlib import Path
from typing import Any, get_args

import yaml

from cdm_envs.core.errors import InputError, unknown


@cache
def catalogue() -> dict[str, dict[str, Any]]:
    package = Path(__file__).parents[1]
    shipped = package / "registry.yaml"
    # An editable install has the file at the root of the checkout.
    path = shipped if shipped.exists() else package.parent / "registry.yaml"
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def entry(kind: str, name: str) -> dict[str, Any]:
    """The entry of an "environment", "method" or "suite"."""
    entries = catalogue()[f"{kind}s"]
    if name not in entries:
        raise unknown(kind, name, entries)
    return entries[name]


def method(name: str, **options: Any) -> Any:
    """The method registered under this name, with these options."""
    listed = entry("method", name)
    build = pkgutil.resolve_name(listed["class"])
    accepted = inspect.signature(build).parameters
    for option in options.keys() - accepted.keys():
        raise unknown(f"option of {name}", option, accepted)
    given = {k: _from_text(accepted[k], v) if isinstance(v, str) else v for k, v in options.items()}
    return build(**listed.get("options", {}) | given)


def _from_text(option: inspect.Parameter, text: str) -> Any:
    """YAML and ``--set`` leave ``1e-3`` and ``no`` as text, and any text would count as true."""
    kinds = set(get_args(option.annotation) or [option.annotation])
    if not kinds <= {bool, int, float, type(None)}:
        return text
    from pydantic import TypeAdapter

    try:
        return TypeAdapter(option.annotation).validate_python(None if text == "None" else text)
    except ValueError:
        wanted = "true or false" if bool in kinds else f"a {'whole ' * (float not in kinds)}number"
        raise InputError(f"{option.name} must be {wanted}, not {text!r}") from None
