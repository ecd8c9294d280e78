"""The runner's overhead, its gain from a second worker, and the memory of ``cdm generate``."""

import sys
import tempfile
from pathlib import Path

from timing import command


def runner(folder):
    import pandas as pd

    part = ["bench", "calibration", "--envs", "DTR"]
    command(*part, "--replications", 1, "--out", folder / "warm")
    times = [command(*part, "--workers", n, "--out", folder / str(n)).seconds for n in (1, 2)]
    methods = pd.read_parquet(folder / "1" / "rows.parquet").seconds.sum()
    print(f"one worker {times[0]:.1f} s, of which {1 - methods / times[0]:.1%} outside the methods")
    print(f"two workers {times[1]:.1f} s: {times[0] / times[1]:.2f} times as fast")


def generate(folder):
    for episodes in (10**6, 10**7):
        path = folder / f"{episodes}.parquet"
        seconds, _, memory = command("generate", "MDP", "--episodes", episodes, "--out", path)
        print(f"{10 * episodes:,} rows: {seconds:.1f} s, peak {memory / 1e6:.0f} MB")


def small_commands(folder):
    for line in (
        "list",
        "describe Sepsis",
        "truth Sepsis",
        f"generate ContextualBandit --overwrite --out {folder}/small.parquet",
        f"estimate {folder}/small.parquet --policy 1 --baseline 0",
        f"diagnose {folder}/small.parquet",
    ):
        seconds = min(command(*line.split()).seconds for _ in range(2))
        print(f"cdm {line.split()[0]}: {seconds:.1f} s")


if __name__ == "__main__":
    for measure in (runner, generate, small_commands):
        if not sys.argv[1:] or measure.__name__ in sys.argv:
            with tempfile.TemporaryDirectory() as scratch:
                measure(Path(scratch))
