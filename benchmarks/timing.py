"""Times cdm beside its peers, each side in a fresh process on one thread."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
PEERS = Path(os.environ.get("CDM_PEERS", HERE.parent / ".venv-peers"))
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
WITH_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
"""As in an installed package."""


def best_of(work, repeats=5):
    """The least time that ``work`` takes, after one call to warm it up."""
    work()
    times = []
    for _ in range(repeats):
        begun = time.perf_counter()
        work()
        times.append(time.perf_counter() - begun)
    return min(times)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def command(*arguments):
    """What one ``cdm`` command costs, from the start of its process."""
    line, begun = [sys.executable, "-m", "cdm_envs", *map(str, arguments)], time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(line, env=os.environ | ONE_THREAD | WITH_BYTECODE, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, line)
    return Cost(time.perf_counter() - begun, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10)


@dataclass(frozen=True)
class Side:
    """A module-level function that returns seconds for each unit of work."""

    function: object
    arguments: tuple = ()
    peers: str | None = None
    """Which of ``install_peers.sh``'s environments it runs in, if not this one."""

    def seconds(self):
        python = PEERS / self.peers / "bin" / "python" if self.peers else Path(sys.executable)
        if not python.exists():
            sys.exit("A peer is missing: run benchmarks/install_peers.sh first.")
        module = Path(self.function.__code__.co_filename).stem
        code = f"import {module}; print({module}.{self.function.__name__}(*{self.arguments!r}))"
        settings = os.environ | ONE_THREAD
        output = subprocess.check_output([python, "-c", code], cwd=HERE, env=settings)
        return float(output.split()[-1])


@dataclass(frozen=True)
class Race:
    work: str
    ours: Side
    peer_name: str
    peer: Side
    goal: float
    """How many times faster than the peer cdm should be."""
    unit: str | None = None
    """What is counted each second; without it, times are shown."""

    def _shown(self, seconds):
        if not self.unit:
            return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"
        scale, letter = (1e6, "M") if seconds <= 1e-6 else (1e3, "k")
        return f"{1 / seconds / scale:.3g}{letter} {self.unit}/s"

    def line(self, rounds):
        # The sides take turns, so that a noisy spell slows both.
        pairs = [(self.ours.seconds(), self.peer.seconds()) for _ in range(rounds)]
        ours, peer = map(min, zip(*pairs, strict=True))
        verdict = "met" if peer / ours >= self.goal else "**missed**"
        cells = (self.work, self._shown(ours), self.peer_name, self._shown(peer))
        return f"| {' | '.join(cells)} | {peer / ours:.3g}× | {self.goal:.3g}× | {verdict} |"


def main(races):
    """Print a Markdown table of the races whose names contain any word on the command line."""
    print("| work | cdm | peer | its figure | ratio | goal | |\n|---|---|---|---|---|---|---|")
    for race in races:
        if not sys.argv[1:] or any(word in race.work for word in sys.argv[1:]):
            print(race.line(int(os.environ.get("ROUNDS", 2))), flush=True)
