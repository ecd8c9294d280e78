"""Each environment's time to log and to answer. Usage: python every_environment.py [ID...]

An environment is timed at its defaults and on its default question, after a call to warm it up.
Each call names it by its id, and so builds the model again. Then ``cdm generate`` is timed, in a
process of its own. All times are CPU times.
"""

import sys
import tempfile
import time
from functools import partial

from threadpoolctl import threadpool_limits
from timing import command

import cdm_envs as cdm
from cdm_envs.core.catalogue import catalogue

SIZES = (1000, 10_000)


def timed(work):
    begun = time.process_time()
    return work(), 1000 * (time.process_time() - begun)


def line(env_id):
    cdm.collect(env_id, 10)
    cdm.truth(env_id, episodes=10)
    (_, small), (log, large) = (timed(partial(cdm.collect, env_id, size)) for size in SIZES)
    true, solving = timed(partial(cdm.truth, env_id))
    with tempfile.TemporaryDirectory() as folder:
        generate = ("generate", env_id, "--overwrite", "--out", f"{folder}/log.parquet")
        commands = ",".join(f"{command(*generate, '--episodes', n).cpu_seconds:.1f}" for n in SIZES)
    return f"{env_id},{small:.1f},{large:.1f},{len(log)},{solving:.1f},{true.exact},{commands}"


if __name__ == "__main__":
    print(
        "environment,ms at 1000 episodes,ms at 10000 episodes,rows at 10000 episodes,"
        "ms for the truth,exact,s for the command at 1000,s for the command at 10000"
    )
    with threadpool_limits(1):
        for env_id in sys.argv[1:] or catalogue()["environments"]:
            print(line(env_id), flush=True)
