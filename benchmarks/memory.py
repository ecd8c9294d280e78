"""Time and memory, beyond the log's own, at one and ten million logged steps."""

import time
import tracemalloc

import numpy as np

import cdm_envs as cdm

SIZES = (1_000_000, 10_000_000)
EFFECT, VALUE = cdm.Effect(cdm.Always(1), cdm.Always(0)), cdm.Value(cdm.Uniform())
CASES = [
    ("ContextualBandit", 1, EFFECT, "logged", ("ipw", "direct", "aipw", "tmle")),
    ("ContextualBandit", 1, EFFECT, "estimated", ("ipw", "aipw")),
    ("MDP", 10, VALUE, "logged", ("pdis", "fqe", "dr", "drl")),
]


def cost(name, log, question):
    cdm.method(name).estimate(log.take(np.arange(500)), question)
    tracemalloc.start()
    begun = time.process_time()
    cdm.method(name).estimate(log.replace(), question)
    seconds, peak = time.process_time() - begun, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:,.0f} MB, {seconds:.1f} s"


if __name__ == "__main__":
    print(f"| environment | propensities | method | {SIZES[0]:,} steps | {SIZES[1]:,} steps |")
    print("|---" * 5 + "|")
    for env, horizon, question, propensities, names in CASES:
        logs = [cdm.collect(env, steps // horizon) for steps in SIZES]
        if propensities == "estimated":
            logs = [log.replace(propensities=None) for log in logs]
        for name in names:
            costs = " | ".join(cost(name, log, question) for log in logs)
            print(f"| {env} | {propensities} | `{name}` | {costs} |", flush=True)
