"""``cdm bench``, ``sweep`` and ``report``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cdm_envs.cli.common import EnvId, Overwrite, Settings, comma_separated, parameters, print_table
from cdm_envs.cli.log_file import LogOptions, with_log_options
from cdm_envs.core.errors import InputError
from cdm_envs.interfaces.registration import full_id

if TYPE_CHECKING:
    from cdm_envs.runner.results import Results
    from cdm_envs.runner.study import Study

Names = Annotated[list[str] | None, typer.Option(help="Comma-separated.")]
Number = Annotated[int | None, typer.Option()]
Out = Annotated[Path | None, typer.Option(help="Folder for the results; a study in it resumes.")]
Workers = Annotated[int | None, typer.Option(help="Processes; by default one a core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Of a Dask scheduler.")]


def _for_like(kind: Any, help: str, *flags: str) -> Any:
    return Annotated[kind | None, typer.Option(*flags, help=help, rich_help_panel="Your own data")]


Like: Any = _for_like(Path, "Score estimators on simulators fitted to this table or log.")
Rule: Any = _for_like(str, "As in cdm estimate; by default the second action against the first.")
Forms: Any = _for_like(list[str], "Classes of simulator; by default linear,trees,kernel.")
Dials: Any = _for_like(list[str], "effect, overlap or confounding, as KEY=VALUE.", "--set")


@with_log_options
def bench(
    log_options: LogOptions,
    suite: Annotated[
        str | None, typer.Argument(help="A suite's name, or a YAML study; by default quick.")
    ] = None,
    out: Out = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    envs: Names = None,
    methods: Names = None,
    episodes: Names = None,
    replications: Number = None,
    seed: Number = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds that one row may take.")] = None,
    overwrite: Overwrite = False,
    like: Like = None,
    policy: Rule = None,
    baseline: Rule = None,
    forms: Forms = None,
    dials: Dials = None,
) -> None:
    """Score methods against the truth, print the table and write a report.

    Options that the suite or study also sets replace its own.
    """
    from cdm_envs.runner.study import read_study

    changes = _given(methods, episodes, replications=replications, seed=seed, timeout=timeout)
    if like is not None:
        if suite or envs:
            raise InputError("--like takes the place of a suite and of --envs")
        changes |= {"forms": comma_separated(forms)} if forms else {}
        changes |= {"overwrite": overwrite, "workers": workers, "scheduler": scheduler}
        changes |= {"dials": parameters(dials), "out": out or Path("results", f"like-{like.stem}")}
        return _bench_like(like, log_options, policy, baseline, changes)
    if log_options.given or policy or baseline or forms or dials:
        raise InputError("column options, --policy, --baseline, --forms and --set need --like FILE")
    suite = suite or "quick"
    study = _changed(read_study(suite), list(map(full_id, comma_separated(envs))), changes)
    _run(study, out or Path("results", Path(suite).stem), overwrite, workers, scheduler)


def _bench_like(
    file: Path, log_options: LogOptions, policy: str | None, baseline: str | None, keys: Any
) -> None:
    from cdm_envs.core.question import Effect, Value
    from cdm_envs.data.rules import read_policy
    from cdm_envs.runner.like import benchmark_like

    if baseline is not None and policy is None:
        raise InputError("--baseline needs a --policy")
    log, notes = log_options.read(file)
    policies = [read_policy(text, log.spaces) for text in (policy, baseline) if text is not None]
    kind: Any = Value if baseline is None else Effect
    results = benchmark_like(log, kind(*policies) if policies else None, **keys)
    _print_results(results)
    for caption, lines in results.sections().items():
        print_table(caption, lines)
    print(*results.verdict, *(f"Note: {note}" for note in notes), sep="\n")
    print(f"Report: {keys['out'] / 'report.html'}")


def sweep(
    env: EnvId,
    dial: Annotated[str, typer.Option(help="A parameter, or episodes.")],
    values: Annotated[list[str], typer.Option(help="Comma-separated.")],
    methods: Annotated[list[str], typer.Option(help="Comma-separated.")],
    question: Annotated[str | None, typer.Option(help="By default, the registry's.")] = None,
    settings: Settings = None,
    episodes: Names = None,
    replications: Number = 100,
    seed: Number = None,
    out: Out = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Plot bias, RMSE, coverage and regret against a dial or the sample size."""
    from cdm_envs.runner.study import checked, swept

    points = [parameters([f"{dial}={value}"])[dial] for value in comma_separated(values)]
    keys = swept({"id": env, "parameters": parameters(settings)}, dial, points)
    keys |= _given(methods, episodes, questions=question, replications=replications, seed=seed)
    _run(checked(keys), out or Path("results", f"sweep-{dial}"), overwrite, workers, scheduler)


def report(folder: Annotated[Path, typer.Argument(help="Written by cdm bench.")]) -> None:
    """Draw a study's report again from its saved rows."""
    from cdm_envs.runner.results import Results
    from cdm_envs.runner.verdict import LikeResults

    results = Results.load(folder)
    if "like" in results.about:
        results = LikeResults(results.rows, results.about)
    print(f"Report: {results.report(folder, overwrite=True)}")


def _given(methods: list[str] | None, episodes: list[str] | None, **others: Any) -> dict[str, Any]:
    keys = {"methods": comma_separated(methods), "episodes": comma_separated(episodes), **others}
    return {key: value for key, value in keys.items() if value not in (None, [])}


def _changed(study: "Study", ids: list[str], changes: dict[str, Any]) -> "Study":
    from cdm_envs.runner.study import checked

    keys = study.model_dump(exclude_unset=True)
    entries = keys["envs"]
    if ids:
        of_id = {i: [e | {"id": i} for e in entries if e["id"] in (i, "all")] for i in ids}
        entries = [e for i in ids for e in of_id[i] or [{"id": i}]]
    kept = [{key: value for key, value in e.items() if key not in changes} for e in entries]
    return checked({**keys, **changes, "envs": kept})


def _run(
    study: "Study", out: Path, overwrite: bool, workers: int | None, scheduler: str | None
) -> None:
    from cdm_envs.runner.benchmark import run

    _print_results(run(study, out, overwrite, workers, scheduler, progress=True))
    print(f"Report: {out / 'report.html'}")


def _print_results(results: "Results") -> None:
    from cdm_envs.runner import tables

    for (env, _), lines in results.summary.groupby(["env", "question"], sort=False):
        print_table(f"{env}: {tables.caption(lines)}", tables.readable(lines))
    problems = results.problems[results.problems.status != "no interval"]
    for (status, method, reason), group in problems.groupby(["status", "method", "reason"]):
        print(f"{status.capitalize()} {method} on {', '.join(group.env)}: {reason}")
