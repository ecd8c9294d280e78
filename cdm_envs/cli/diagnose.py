"""``cdm diagnose``."""

import dataclasses
import json
from typing import Annotated

import typer

import cdm_envs
from cdm_envs.cli.common import Json
from cdm_envs.cli.log_file import LogOptions, TableFile, with_log_options


@with_log_options
def diagnose(
    file: TableFile,
    log_options: LogOptions,
    alpha: Annotated[float, typer.Option(help="The level of each test.")] = 0.05,
    as_json: Json = False,
) -> None:
    """Check a table's Markov order, stationarity, overlap, balance and instrument strength."""
    log, notes = log_options.read(file)
    findings = cdm_envs.diagnose(log, alpha)
    if as_json:
        listed = {name: dataclasses.asdict(finding) for name, finding in findings.items()}
        facts = {"rows": len(log), "episodes": log.episodes, "notes": notes}
        print(json.dumps({"findings": listed, **facts}, allow_nan=False))
        return
    print(f"{len(log):,} steps of {log.episodes:,} episodes", findings, sep="\n")
    for note in notes:
        print(f"Note: {note}")
