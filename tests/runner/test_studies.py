"""Study files, and runs that are interrupted, extended, changed or let down by their methods."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest

import cdm_envs as cdm
from cdm_envs.cli.main import main
from cdm_envs.runner.journal import Journal

OWN_METHODS = """
import os, time
from pathlib import Path

class Mean:
    def __init__(self, shift=0.0):
        self.shift = shift

    def estimate(self, log, question):
        with open("calls", "a") as calls:
            calls.write("x")
        while Path("stall").exists() and Path("calls").stat().st_size > 6:
            time.sleep(0.05)
        time.sleep(0.6 * (Path("stall").exists() and Path("calls").stat().st_size == 6))
        return log.returns().mean() + self.shift
"""
STUDY = """
envs:
  - id: cdm/MDP-v0
    grid: {overlap: [0.1, 0.2]}
methods:
  - pdis
  - {name: "own_methods:Mean", options: {shift: 1}, label: mean}
episodes: 50
replications: 5
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "own_methods", raising=False)
    (tmp_path / "own_methods.py").write_text(OWN_METHODS)
    (tmp_path / "study.yaml").write_text(STUDY)
    return tmp_path


def bench(*options):
    return main(["bench", "study.yaml", "--workers", "0", *options])


@contextmanager
def bench_in_the_background(*options):
    command = [sys.executable, "-m", "cdm_envs", "bench", "study.yaml", *options]
    # Tests that themselves run in the background would pass on an ignored Ctrl-C.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as running:
        try:
            yield running
        finally:
            running.kill()


def rows(name):
    return cdm.Results.load(name).rows.drop(columns="seconds")


def calls(folder):
    """How often the user's method has run since this was last asked."""
    path = folder / "calls"
    count = len(path.read_text()) if path.exists() else 0
    path.unlink(missing_ok=True)
    return count


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes_and_keeps_others_out(folder, capsys, how):
    assert bench("--out", "unbroken") == 0 and calls(folder) == 10
    (folder / "stall").touch()
    with bench_in_the_background("--workers", "1") as running:
        wait_until(lambda: (folder / "calls").exists() and (folder / "calls").stat().st_size > 6)
        assert bench() == 2 and "another run is using" in capsys.readouterr().err
        running.send_signal(how)
        assert "Traceback" not in running.communicate(timeout=60)[1]
    (folder / "stall").unlink()
    calls(folder)
    assert bench() == 0 and calls(folder) == 4
    pd.testing.assert_frame_equal(rows("results/study"), rows("unbroken"))


def test_a_full_disk_stops_the_run_and_loses_nothing_saved(folder, capsys, monkeypatch):
    assert bench("--out", "run", "--replications", "2") == 0
    add = Journal.add

    def add_to_a_full_disk(journal, batch):
        journal._database.execute("PRAGMA max_page_count = 1")
        add(journal, batch * 100)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", add_to_a_full_disk)
        assert bench("--out", "run") == 2 and "disk is full" in capsys.readouterr().err
    calls(folder)
    assert bench("--out", "run") == 0 and calls(folder) == 6
    assert bench("--out", "unbroken") == 0
    pd.testing.assert_frame_equal(rows("run"), rows("unbroken"))
    assert sqlite3.connect("run/journal.sqlite").execute("PRAGMA quick_check").fetchone() == ("ok",)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("study.yaml", "shift: 1", "shift: 2", "the method mean"),
        ("study.yaml", "episodes: 50", "episodes: 50\nseed: 1", "the seed"),
        ("study.yaml", "  - pdis\n", "", "leaves out"),
        ("own_methods.py", "+ self.shift", "- 2 * self.shift", "the method mean"),
    ],
)
def test_a_changed_study_is_not_mixed_with_old_rows(folder, capsys, file, old, new, message):
    assert bench("--replications", "1") == 0
    before = rows("results/study")
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    del sys.modules["own_methods"]
    assert bench("--replications", "1") == 2 and message in capsys.readouterr().err
    pd.testing.assert_frame_equal(rows("results/study"), before)


def test_rows_from_other_code_of_cdm_are_not_resumed(folder, capsys, monkeypatch):
    assert bench("--replications", "1") == 0
    monkeypatch.setattr("cdm_envs.runner.journal._own_code", lambda: ["edited"])
    assert bench("--replications", "1") == 2
    assert "the code of cdm has changed" in capsys.readouterr().err


def test_an_added_method_runs_alone(folder):
    assert bench() == 0 and calls(folder) == 10
    (folder / "study.yaml").write_text(STUDY.replace("- pdis", "- pdis\n  - fqe"))
    assert bench() == 0 and calls(folder) == 0 and len(rows("results/study")) == 30


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replications", "replication", "nearest is 'replications'"),
        ("grid", "grids", "envs[0]: unknown key 'grids'"),
        ("overlap", "overlaps", "envs[0]: unknown RandomMDP parameter 'overlaps'"),
        ("0.2]", "0.9]", "envs[0]: RandomMDP cannot take overlap=0.9"),
        ("episodes: 50", "episodes: [50, -1]", "episodes[1]"),
        ("episodes: 50", "episodes: 50\nepisodes: 60", "repeated in line 9"),
        ("- pdis", "- pdsi", "methods[0]: unknown method 'pdsi'"),
        ("shift", "shfit", "methods[1]: cannot build"),
        (":Mean", ":Meen", "methods[1]: cannot import"),
        ("methods:\n", "methods: [\n", "cannot read study.yaml"),
        ("episodes: 50", "questions: Valu(Uniform())", "nearest is 'Value'"),
    ],
)
def test_mistakes_are_reported_by_key_before_any_work(folder, capsys, old, new, message):
    (folder / "study.yaml").write_text(STUDY.replace(old, new))
    assert bench() == 2 and message in capsys.readouterr().err
    assert not (folder / "results").exists()


def test_a_method_that_hangs_crashes_or_eats_memory_costs_only_its_row():
    first = cdm.benchmark("MDP", lambda log, _: log.rewards[0], 20, 2, workers=0).rows.estimate[0]

    def at_first(trouble):
        return lambda log, question: trouble() if log.rewards[0] == first else print("fine") or 1.0

    class Brittle:
        def act(self, seen):
            return np.zeros(len(seen), int)

        def update(self, step):
            if first in step.rewards or len(step.rewards) > 1:
                os._exit(3)

    methods = {
        "hangs": at_first(lambda: time.sleep(1000)),
        "crashes": at_first(lambda: os.kill(os.getpid(), signal.SIGKILL)),
        "eats": at_first(lambda: [np.ones(10**7) for _ in range(200)]),
        "threads": lambda log, question: float(os.environ["NUMBA_NUM_THREADS"]),
        "agent": Brittle(),
    }
    found = cdm.benchmark("MDP", methods, 20, 2, workers=1, timeout=10, memory=0.8).rows
    failed = found[(found.status == "failed") & (found.method != "agent")]
    assert failed.replication.tolist() == [0, 0, 0]
    assert [*map(str.count, failed.reason, ["timeout", "exit code -9", "memory"])] == [1, 1, 1]
    assert found.estimate.dropna().tolist() == [1] * 5
    assert found[found.method == "agent"].status.iloc[1] == "ok"


def test_a_cluster_that_loses_a_worker_gives_the_same_rows(folder):
    distributed = pytest.importorskip("distributed")
    assert bench("--out", "here") == 0 and calls(folder) == 10
    (folder / "stall").touch()
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        address = cluster.scheduler_address
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--nthreads", "1"]
        worker += ["--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        workers = [subprocess.Popen(worker) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            with bench_in_the_background("--scheduler", address) as running:
                # Eight calls, of which six may finish: both workers are now in mid-job.
                wait_until(
                    lambda: (folder / "calls").exists() and (folder / "calls").stat().st_size > 7
                )
                workers[0].kill()
                (folder / "stall").unlink()
                assert running.wait(timeout=120) == 0
        finally:
            for process in workers:
                process.kill()
                process.wait()
    assert calls(folder) > 10
    pd.testing.assert_frame_equal(rows("results/study"), rows("here"))
