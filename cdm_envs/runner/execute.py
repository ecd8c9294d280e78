"""Splitting trials into jobs, and running them here, on all cores or on a Dask cluster."""

import itertools
import math
import operator
import os
import queue
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from cdm_envs.core.errors import import_extra
from cdm_envs.runner.kinds import Kind
from cdm_envs.runner.plan import Scenario
from cdm_envs.runner.sandbox import Job, Sandbox, packed
from cdm_envs.runner.study import Study
from cdm_envs.runner.trials import Row, Scorer, Trial

Work = Sequence[tuple[Scenario, Sequence[Trial]]]
Rows = Generator[list[Row], None, None]

# Logged episodes in one offline job: enough to dwarf the cost of sending it to a worker.
_EPISODES_A_JOB = 20_000
_LOCKSTEP_RUNS = 100


def _batches(scorer: Scorer, trials: Sequence[Trial], workers: int) -> Iterator[list[Trial]]:
    """One agent's runs go together, and so do the offline trials that share a log."""

    def group(trial: Trial) -> tuple[bool, str, int]:
        offline = scorer.contenders[trial.method].kind is not Kind.AGENT
        return offline, "" if offline else trial.method, trial.episodes

    ordered = sorted(trials, key=lambda trial: (group(trial), trial.replication))
    for (offline, _, episodes), members in itertools.groupby(ordered, group):
        runs = [list(run) for _, run in itertools.groupby(members, lambda t: t.replication)]
        most = max(1, _EPISODES_A_JOB // episodes) if offline else _LOCKSTEP_RUNS
        size = min(most, math.ceil(len(runs) / workers))
        for first in range(0, len(runs), size):
            yield [trial for run in runs[first : first + size] for trial in run]


def _jobs(work: Work, study: Study, workers: int) -> Iterator[Job]:
    search_path = [os.path.abspath(folder) for folder in sys.path]
    # Every truth comes first, so that a question without one stops the study before it starts.
    scorers = [Scorer(scenario) for scenario, _ in work]
    for scorer, (_, trials) in zip(scorers, work, strict=True):
        content = packed(scorer)
        for batch in _batches(scorer, trials, workers):
            yield Job(content, batch, study.timeout, study.memory, search_path)


def in_this_process(work: Work) -> Rows:
    for scenario, trials in work:
        scorer = Scorer(scenario)
        with threadpool_limits(1):
            for batch in _batches(scorer, trials, 1):
                yield from scorer.run(batch, lambda trials: None)


def on_cores(work: Work, study: Study, workers: int) -> Rows:
    sandboxes = [Sandbox(workers) for _ in range(min(workers, sum(len(t) for _, t in work)))]
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    waiting: queue.SimpleQueue[Job | None] = queue.SimpleQueue()

    def serve(sandbox: Sandbox) -> None:
        for job in iter(waiting.get, None):
            for rows in sandbox.run(job):
                finished.put(rows)

    with ThreadPoolExecutor(workers) as threads:
        try:
            for job in [*_jobs(work, study, workers), *[None] * len(sandboxes)]:
                waiting.put(job)
            for sandbox in sandboxes:
                threads.submit(serve, sandbox).add_done_callback(finished.put)
            for _ in sandboxes:
                while isinstance(message := finished.get(), list):
                    yield message
                message.result()
        finally:
            for sandbox in sandboxes:
                sandbox.close()


_each_thread = threading.local()


def _on_a_dask_worker(job: Job) -> list[Row]:
    if not hasattr(_each_thread, "sandbox"):
        _each_thread.sandbox = Sandbox()
    return [row for rows in _each_thread.sandbox.run(job) for row in rows]


def on_cluster(work: Work, study: Study, scheduler: str) -> Rows:
    """Dask runs a job again if its worker is lost."""
    distributed = import_extra("distributed", "cluster")
    with distributed.Client(scheduler, set_as_default=False) as client:
        jobs = list(_jobs(work, study, max(1, sum(client.nthreads().values()))))
        # Each job is wrapped, or Dask would search every one of its trials for dependencies.
        calls = [partial(_on_a_dask_worker, job) for job in jobs]
        futures = client.map(operator.call, calls, pure=False)
        for future in distributed.as_completed(futures, loop=client.loop):
            yield future.result()
