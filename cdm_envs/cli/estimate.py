"""``cdm estimate``."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cdm_envs
from cdm_envs.cli.common import Json, Settings, estimate_as_json, parameters
from cdm_envs.cli.log_file import LogOptions, TableFile, with_log_options
from cdm_envs.core.errors import InputError

if TYPE_CHECKING:
    from cdm_envs.core.log import Log

_POLICY = "An action, 'uniform', a rule such as 'A if age > 50 else B', or one a stage: 'A,B'."


@with_log_options
def estimate(
    file: TableFile,
    log_options: LogOptions,
    policy: Annotated[str, typer.Option(help=_POLICY)],
    baseline: Annotated[
        str | None, typer.Option(help="Likewise. Without it, the policy's value is estimated.")
    ] = None,
    method: Annotated[str, typer.Option(help="An estimator from `cdm list methods`.")] = "auto",
    on_treated: Annotated[
        bool, typer.Option("--on-treated", help="The effect on those who got --policy's action.")
    ] = False,
    horizon: Annotated[float | None, typer.Option(help="Steps to count; may be inf.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Estimate an effect, or a policy's value, from a table of your own."""
    from cdm_envs.runner.kinds import assumed_by

    estimator = cdm_envs.method(method, **parameters(settings))
    if not hasattr(estimator, "estimate"):
        raise InputError(f"{method} is not an estimator; see `cdm list methods`")
    log, notes = log_options.read(file)
    question = _question(log, policy, baseline, on_treated, horizon)
    found = estimator.estimate(log, question)
    assumed = map(str, assumed_by(estimator, log, found))
    facts: dict[str, Any] = {
        "method": method,
        "assumptions": sorted(assumed),
        "rows": len(log),
        "episodes": log.episodes,
        "notes": notes,
    }
    if as_json:
        print(estimate_as_json(found, **facts))
        return
    print(dataclasses.replace(found, diagnostics={}))
    print(f"Method: {method}, on {len(log):,} steps of {log.episodes:,} episodes")
    print(f"Assumptions: {', '.join(facts['assumptions'])}")
    print("Diagnostics:", *repr(found).splitlines()[1:], sep="\n")
    for note in notes:
        print(f"Note: {note}")


def _question(
    log: "Log", policy: str, baseline: str | None, on_treated: bool, horizon: float | None
) -> Any:
    from cdm_envs.data.rules import read_policy

    policies = [read_policy(text, log.spaces) for text in (policy, baseline) if text is not None]
    if not on_treated:
        kind: Any = cdm_envs.Value if baseline is None else cdm_envs.Effect
        return kind(*policies, horizon=horizon)
    if baseline is None or horizon is not None:
        raise InputError("--on-treated needs a --baseline, and takes no --horizon")
    return cdm_envs.EffectOnTreated(*policies)
