"""Which estimator can be trusted on data like the user's: a study on simulators fitted to it.

The simulators hold the user's rows. Nothing that is written may, so methods' words are scrubbed.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdm_envs.core.errors import InputError, whole_number
from cdm_envs.core.log import Log
from cdm_envs.core.noise import named_seed
from cdm_envs.core.policies import Always
from cdm_envs.core.question import Effect, Question
from cdm_envs.data.collect import collect
from cdm_envs.envs.fitted.forms import FORMS
from cdm_envs.envs.fitted.resemblance import FAR, compare
from cdm_envs.envs.fitted.simulator import from_log
from cdm_envs.interfaces.registration import model_of
from cdm_envs.runner import tables
from cdm_envs.runner.benchmark import run
from cdm_envs.runner.discreet import Discreet
from cdm_envs.runner.kinds import Kind
from cdm_envs.runner.plan import plan
from cdm_envs.runner.study import checked
from cdm_envs.runner.verdict import LikeResults

ONE_STAGE = ("naive", "direct", "ipw", "snipw", "aipw", "tmle", "matching")
SEQUENTIAL = ("naive", "pdis", "wpdis", "dr", "fqe", "drl", "g-formula", "regime-aipw")


def resemblance(env: Any, log: Log, replications: int = 30, seed: int = 0) -> pd.DataFrame:
    """Statistics of ``log`` beside those of logs of its size from ``env``, one a line.

    ``simulated`` and ``spread`` are their mean and standard deviation, and ``gap`` is the distance
    from ``real`` in spreads. Beyond 3, the environment is unlike the log in that respect.
    """
    if not isinstance(log, Log) or model_of(env).spaces != log.spaces or log.spaces.box:
        raise InputError("give an environment from cdm.from_log, and a log with the same columns")
    repeats = range(whole_number("replications", replications, 2))
    seeds = (named_seed("resemblance", seed, repeat) for repeat in repeats)
    return compare(log, (collect(env, log.episodes, each) for each in seeds))


def benchmark_like(
    log: Log,
    question: Question | None = None,
    methods: Any = None,
    replications: int = 100,
    seed: int = 0,
    *,
    forms: Sequence[str] = tuple(FORMS),
    dials: Mapping[str, Any] | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    **keys: Any,
) -> LikeResults:
    """Score estimators on simulators of several ``forms`` fitted to ``log``, at the log's size.

    The question is by default the second action's effect against the first, and the methods are the
    usual ones for the log's shape. ``dials`` go to ``from_log``; the rest is as in ``benchmark``.
    """
    forms = list(dict.fromkeys([forms] if isinstance(forms, str) else forms))
    fitted = [from_log(log, form, seed) for form in forms]
    if not fitted:
        raise InputError(f"give at least one of the forms {', '.join(FORMS)}")
    if question is None:
        question = Effect(Always(log.spaces.label(1)), Always(log.spaces.label(0)))
    keys = {"title": "Estimators on data like yours", "episodes": log.episodes} | keys
    keys |= {"questions": question, "replications": replications, "seed": seed}
    keys["envs"] = [model_of(env, **dials or {}) for env in fitted]
    usual = ONE_STAGE if log.one_stage else SEQUENTIAL
    scenarios = plan(checked(keys | {"methods": usual if methods is None else methods}))
    if len(scenarios[0].questions) > 1:
        raise InputError("ask one question at a time")
    levels, discreet = [str(v) for each in log.spaces.categories.values() for v in each], {}
    for contender in scenarios[0].contenders:
        if contender.kind is not Kind.ESTIMATOR:
            raise InputError(f"{contender.name} is no estimator; use cdm.benchmark on cdm.from_log")
        discreet[contender.name] = Discreet(contender.method, levels)
    folder = None if out is None else Path(out)
    study = checked(keys | {"methods": discreet})
    found = run(study, folder, overwrite, workers, scheduler, progress)
    like = {
        "forms": {scenario.name: form for scenario, form in zip(scenarios, forms, strict=True)},
        "resemblance": [
            _likeness(form, resemblance(env, log, seed=seed))
            for form, env in zip(forms, fitted, strict=True)
        ],
        "left out": list(log.columns),
    }
    results = LikeResults(found.rows, found.about | {"like": like})
    if folder:
        results.save(folder, overwrite=True)
    return results


def _likeness(form: str, table: pd.DataFrame) -> tables.Line:
    gaps = table.gap.abs().fillna(np.inf)
    return {
        "simulator": form,
        f"statistics within {FAR:g} sd of the real log's": f"{(gaps <= FAR).sum()} of {len(gaps)}",
        "furthest": f"{gaps.idxmax()} ({gaps.max():.1f} sd)",
    }
