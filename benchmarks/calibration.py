"""Writes the tables of docs/calibration.md. Usage: python calibration.py FOLDER

The folder holds a run of ``cdm bench calibration``.
"""

import sys
from pathlib import Path

import pandas as pd

import cdm_envs as cdm

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- Written by benchmarks/calibration.py from here on. -->"
LOWEST, HIGHEST = 0.92, 0.98


def markdown(table):
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def percent(share):
    return "" if pd.isna(share) else f"{100 * share:.1f}"


def by_method(cells):
    lines = [
        {
            "method": f"`{method}`",
            "cells": len(own),
            "lowest": percent(own.coverage.min()),
            "median": percent(own.coverage.dropna().median()),
            "highest": percent(own.coverage.max()),
            "intervals given": percent(own.intervals.sum() / own.replications.sum()),
        }
        for method, own in cells.groupby("method")
    ]
    return pd.DataFrame(lines)


def each(cells):
    shown = cells[["env", "question", "method"]].assign(
        coverage=cells.coverage.map(percent), error=cells.coverage_se.map(percent)
    )
    return shown.assign(
        intervals=cells.intervals.astype(str) + " of " + cells.replications.astype(str)
    )


def by_place(cells, figure):
    named = cells.assign(methods="`" + cells.method + "` " + figure.map(percent))
    return named.groupby(["env", "question"], sort=False, as_index=False).methods.agg(", ".join)


def main(folder):
    results, cell = cdm.Results.load(folder), ["env", "question", "method"]
    endless = results.rows.assign(unbounded=results.rows.width == float("inf"))
    cells = results.summary.join(endless.groupby(cell).unbounded.sum(), on=cell)
    kept = [*cell, "episodes", "replications", "intervals", "unbounded", "failures"]
    kept += ["coverage", "coverage_se", "bias", "rmse", "width"]
    cells[kept].to_csv(DOCS / "calibration.csv", index=False, float_format="%.4g")
    cells["env"] = cells.env.str.replace("cdm/", "").str.replace("-v0", "")
    low, high = cells[cells.coverage < LOWEST], cells[cells.coverage > HIGHEST]
    given, unbounded = cells.intervals / cells.replications, cells.unbounded / cells.replications
    parts = [
        "## Results",
        f"Of {len(cells)} cells, {cells.coverage.between(LOWEST, HIGHEST).sum()} cover 92-98%, "
        f"{len(high)} cover more, {len(low)} cover less, and {(cells.intervals == 0).sum()} never "
        f"give an interval. {cells.failures.sum():,} of {cells.replications.sum():,} fits gave no "
        "estimate. [calibration.csv](calibration.csv) has every cell. Figures are percentages.",
        markdown(by_method(cells)),
        "### Below 92%",
        markdown(each(low)) if len(low) else "None.",
        "### Above 98%",
        markdown(by_place(high, high.coverage)),
        "### Intervals given in under 90% of replications",
        markdown(by_place(cells[given < 0.9], given[given < 0.9])),
        "### Intervals unbounded in over 10% of replications",
        markdown(by_place(cells[unbounded > 0.1], unbounded[unbounded > 0.1])),
    ]
    page = DOCS / "calibration.md"
    page.write_text("\n\n".join([page.read_text().partition(MARK)[0] + MARK, *parts]) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
