"""Each method's time at the usual size and at ten times it. Usage: python every_method.py [NAME...]

A method is timed where the calibration suite names it, with the options given there. Otherwise it
is timed on the first environment and question that it can take with its assumptions holding, or
failing that on the first that it can take at all. Both extras, deep and causal, must be installed.
"""

import sys
import time
from contextlib import suppress
from functools import partial

from threadpoolctl import threadpool_limits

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
    {"id": "GreedyCasino", "parameters": {"sees_intent": True}, "methods": "intent-thompson"},
]


def trials(name, scenarios):
    """The pairs of a method and a scenario to try, best first."""
    for scenario in scenarios:
        for contender in scenario.contenders:
            if contender.name.partition("(")[0] == name:
                yield contender.method, scenario
    method = cdm.method(name)
    for scenario in sorted(scenarios, key=lambda scenario: bool(scenario.broken(method))):
        yield method, scenario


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


def line(name, scenarios):
    episodes = FEWER_EPISODES.get(name, EPISODES)
    for method, scenario in trials(name, scenarios):
        with suppress(cdm.InputError):
            # The first call loads and compiles.
            sizes = episodes // 2, episodes, 10 * episodes
            _, small, large = (milliseconds(method, scenario, size) for size in sizes)
            return f'{name},{kind_of(method)},"{scenario.name}",{episodes},{small:.1f},{large:.1f}'
    sys.exit(f"{name} takes none of the settings: add one to OTHER_SETTINGS.")


if __name__ == "__main__":
    print("method,kind,environment,episodes,ms,ms at ten times the episodes")
    settings = [*read_study("calibration").envs, *OTHER_SETTINGS]
    scenarios = plan(checked({"envs": settings, "methods": "naive"}))
    with threadpool_limits(1):
        for name in sys.argv[1:] or catalogue()["methods"]:
            print(line(name, scenarios), flush=True)
