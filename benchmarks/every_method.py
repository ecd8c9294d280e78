"""Each method's time at the usual size and at ten times it. Usage: python every_method.py [NAME...]

A method is timed where the calibration suite names it, with the options given there. Otherwise it
is timed on the first environment and question that it can take with its assumptions holding, or
failing that on the first that it can take at all. Both extras, deep and causal, must be installed.

It is timed warm in Python, and then through the command that users would call, in a process of its
own: ``cdm estimate`` or ``cdm diagnose`` on a file, or ``cdm bench``. All times are CPU times.
"""

import json
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError

from threadpoolctl import threadpool_limits
from timing import command

import cdm_envs as cdm
from cdm_envs.core.catalogue import catalogue
from cdm_envs.runner.kinds import kind_of
from cdm_envs.runner.plan import plan
from cdm_envs.runner.study import checked, read_study

EPISODES = 1000
FEWER_EPISODES = {"recurrent-ppo": 300, "shared-ppo": 200}
"""For those that would take over 10 s at ten times the usual size."""
OTHER_SETTINGS = [
    {"id": "NieWager", "questions": "ConditionalEffect(Always(1), Always(0), states=200)"},
    {"id": "Mediation", "questions": "Graph()"},
    {"id": "MultiArmedBandit", "parameters": {"task_spread": 1, "horizon": 5, "features": 2}},
    {
        "id": "GreedyCasino",
        "parameters": {"sees_intent": True},
        "methods": [{"name": "intent-thompson"}],
    },
]


def scenarios():
    """Each scenario, with the keys that give it in a study file."""
    suite = [each.model_dump(exclude_unset=True) for each in read_study("calibration").envs]
    every = [{"id": env_id} for env_id in catalogue()["environments"]]
    for keys in (*every, *(keys for keys in suite if keys["id"] != "all"), *OTHER_SETTINGS):
        yield keys, plan(checked({"envs": keys, "methods": "naive"}))[0]


def trials(name, candidates):
    """The options, keys and scenarios to try, best first."""
    for keys, scenario in candidates:
        for entry in keys.get("methods", ()):
            if entry["name"] == name:
                yield entry.get("options", {}), keys, scenario
    method = cdm.method(name)
    for keys, scenario in sorted(candidates, key=lambda pair: bool(pair[1].broken(method))):
        yield {}, keys, scenario


def milliseconds(method, scenario, episodes):
    kind = kind_of(method)
    if kind == "agent":
        work = partial(cdm.train, scenario.model, method, episodes)
    elif kind == "estimator":
        work = partial(method.estimate, scenario.given(episodes, 0).log, scenario.questions[0])
    else:
        work = partial(
            method.fit if kind == "learner" else method.diagnose, scenario.given(episodes, 0).log
        )
    begun = time.process_time()
    work()
    return 1000 * (time.process_time() - begun)


def through_command(name, options, keys, scenario, episodes):
    """The subcommand, and its seconds. What ``estimate`` cannot ask goes to ``bench``."""
    kind = kind_of(cdm.method(name))
    with tempfile.TemporaryDirectory() as folder:
        file, study = Path(folder, "log.parquet"), Path(folder, "study.yaml")
        if kind in ("estimator", "diagnostic"):
            scenario.given(episodes, 0).log.save(file)
        if kind == "diagnostic":
            return "diagnose", command("diagnose", file).cpu_seconds
        if kind == "estimator" and type(scenario.questions[0]) in (cdm.Value, cdm.Effect):
            asked = ["--method", name, "--policy", 1, "--baseline", 0]
            asked += [f"--set={key}={value}" for key, value in options.items()]
            with suppress(CalledProcessError):
                return "estimate", command("estimate", file, *asked).cpu_seconds
        setting = keys | {"methods": [{"name": name, "options": options}]}
        study.write_text(json.dumps({"envs": [setting], "episodes": episodes, "replications": 1}))
        return "bench", command("bench", study, "--workers", 0, "--out", folder).cpu_seconds


def line(name, candidates):
    episodes = FEWER_EPISODES.get(name, EPISODES)
    sizes = episodes, 10 * episodes
    for options, keys, scenario in trials(name, candidates):
        method = cdm.method(name, **options)
        with suppress(cdm.InputError):
            milliseconds(method, scenario, episodes // 2)  # Loads and compiles.
            warm = [milliseconds(method, scenario, size) for size in sizes]
            (used, small), (_, large) = (
                through_command(name, options, keys, scenario, size) for size in sizes
            )
            figures = f"{warm[0]:.1f},{warm[1]:.1f},{used},{small:.1f},{large:.1f}"
            return f'{name},{kind_of(method)},"{scenario.name}",{episodes},{figures}'
    sys.exit(f"{name} takes none of the settings: add one to OTHER_SETTINGS.")


if __name__ == "__main__":
    print("method,kind,environment,episodes,ms,ms at ten times,command,s,s at ten times")
    candidates = list(scenarios())
    with threadpool_limits(1):
        for name in sys.argv[1:] or catalogue()["methods"]:
            print(line(name, candidates), flush=True)
